package session

import (
	"fmt"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

// fixMoments puts the home node's time in the place of 'now' and its kin, so that
// every node stores the same constant.
func (r *ddlRun) fixMoments() error {
	sql := r.sql
	for _, moment := range slices.Backward(routing.MomentsIn(sql, r.s.settings.backslashQuotes)) {
		before, word, after := sql[:moment.Start], sql[moment.Start:moment.End], sql[moment.End:]
		isTime, err := r.failsAsTime(before + "never" + after)
		if err != nil {
			return err
		}
		if !isTime {
			continue
		}
		format := "YYYY-MM-DD"
		if len(word) == len("now") {
			format += " HH24:MI:SS.USTZH:TZM"
		}
		time, err := r.s.Ask(r.s.ctx, r.home.node,
			fmt.Sprintf("SELECT pg_catalog.to_char(%s::pg_catalog.timestamptz, '%s')", sqltext.Literal(word), format))
		if err != nil {
			return err
		}
		sql = before + time + after
	}
	r.sql, r.othersSQL = sql, sql
	return nil
}

// failsAsTime tries a statement in which one literal has been spoiled, and undoes
// it. Only Postgres knows whether that literal is a time, or text such as an enum's label.
func (r *ddlRun) failsAsTime(sql string) (bool, error) {
	home := []*branch{r.home}
	r.hidden(home, "SAVEPOINT pgshard_moment")
	r.home.quiet = true
	err := r.s.execAll(home, sql)
	if r.home.quiet = false; pgerr.Is(err, pgerr.QueryCanceled) {
		return false, err
	}
	r.s.stopBranches()
	return pgerr.Is(err, pgerr.InvalidDatetime), r.s.execAll(home, "ROLLBACK TO pgshard_moment; RELEASE pgshard_moment")
}
