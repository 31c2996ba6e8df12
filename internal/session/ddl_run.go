package session

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// A statement that holds one node's locks waits this long for another's. The
// wait doubles each time that it runs out, so that a busy table gets its turn.
const firstPatience, lastPatience = 50 * time.Millisecond, 2 * time.Second

// ddlRun is one statement on its way through several nodes. The client hears
// the home node's notices and answer.
type ddlRun struct {
	s        *Session
	x        *execution
	home     *branch
	branches []*branch
	// sql is for the home node and othersSQL for the rest.
	sql, othersSQL string
	// frames and tag are the home node's answer, held until all have succeeded.
	frames []pgwire.Frame
	tag    string
}

func (s *Session) newDDLRun(x *execution) (*ddlRun, error) {
	plan := x.plan.DDL
	sql, err := s.homeSQL(plan)
	if err != nil {
		return nil, withoutPosition(err)
	}
	role := branchRole(x.plan.Effects)
	branches, err := s.joinAll(plan.Nodes, min(role, txn.Writer))
	if err != nil {
		return nil, err
	}
	// DDL can reach temporary objects through what they depend on.
	if s.temporary != nil && x.plan.Effects.Any(catalog.ChangesSchema) {
		role = txn.MustDecide
	}
	home, err := s.join(s.snapshot.Home, role)
	if err != nil {
		return nil, err
	}
	r := &ddlRun{s: s, x: x, home: home, branches: branches, sql: sql, othersSQL: cmp.Or(plan.OthersSQL, sql)}
	for _, b := range r.except(r.home) {
		b.quiet = true
	}
	return r, nil
}

func (r *ddlRun) except(b *branch) []*branch {
	return slices.DeleteFunc(slices.Clone(r.branches), func(other *branch) bool { return other == b })
}

// everywhere runs the statement on the home node and then on the others.
//
// It never waits long on one node while it holds another's locks, which would
// stall that node's clients for nothing and could deadlock with another
// migration. It lets go of all, and starts again with the node that was busy.
func (r *ddlRun) everywhere() error {
	plan := r.x.plan.DDL
	switch {
	case plan.SQL == "":
		r.tag = plan.Placing.Tag
		return nil
	case plan.NoRetry || len(r.branches) == 1:
		return r.patiently()
	}
	r.hidden(r.branches, "SAVEPOINT pgshard_ddl")
	for first, patience := r.home, firstPatience; ; patience = min(2*patience, lastPatience) {
		began := time.Now()
		if _, err := r.on(first); err != nil {
			return err
		}
		// Work that took long is worth a longer wait.
		rest, wait := r.except(first), max(patience, time.Since(began)/10)
		r.hidden(rest, fmt.Sprintf("SET LOCAL lock_timeout = %d; SET LOCAL application_name = %s",
			wait.Milliseconds(), sqltext.Literal(txn.GivesWay)))
		busy, err := r.on(rest...)
		if err == nil {
			r.hidden(rest, r.restoreLockTimeoutSQL())
			r.hidden(rest, string(r.s.encode([]byte("SET LOCAL application_name = "+sqltext.Literal(r.s.settings.values["application_name"])))))
			r.hidden(r.branches, "RELEASE pgshard_ddl")
			return nil
		}
		if !pgerr.Is(err, pgerr.LockNotAvailable) && !pgerr.Is(err, pgerr.Deadlock) {
			return err
		}
		r.s.stopBranches()
		if err := r.s.execAll(r.branches, "ROLLBACK TO pgshard_ddl"); err != nil {
			return err
		}
		first, r.home.quiet = busy, true
	}
}

func (r *ddlRun) patiently() error {
	if _, err := r.on(r.home); err != nil {
		return err
	}
	if fill := r.x.plan.DDL.Fill; fill != nil && len(r.branches) > 1 {
		query, err := r.s.Ask(r.s.ctx, r.home.node, fmt.Sprintf("SELECT pgshard.null_row(%s)", relationSQL(fill.Table)))
		if err != nil {
			return err
		}
		if r.othersSQL, err = fill.CreateLike(query); err != nil {
			return err
		}
	}
	_, err := r.on(r.except(r.home)...)
	return err
}

func (r *ddlRun) hidden(branches []*branch, sql string) {
	for _, b := range branches {
		b.conn.Hidden(sql)
	}
}

func (r *ddlRun) restoreLockTimeoutSQL() string {
	if value, set := r.s.settings.values["lock_timeout"]; set {
		return "SET LOCAL lock_timeout = " + sqltext.Literal(value)
	}
	return "SET LOCAL lock_timeout TO DEFAULT"
}

// on runs the statement on the branches at once, and stops at the first that fails.
func (r *ddlRun) on(branches ...*branch) (failed *branch, err error) {
	for _, b := range branches {
		if err := r.send(b); err != nil {
			return b, err
		}
	}
	for _, b := range branches {
		if err := r.receive(b); err != nil {
			return b, err
		}
	}
	return nil, nil
}

func (r *ddlRun) sqlFor(b *branch) (sql string, verbatim bool) {
	if sql = r.sql; b != r.home {
		sql = r.othersSQL
	}
	return sql, sql == string(r.x.args.Text.SQL)
}

func (r *ddlRun) send(b *branch) error {
	switch sql, verbatim := r.sqlFor(b); {
	case len(r.x.binding.Params) > 0 || r.x.stmt != nil && r.x.stmt.fields() != nil:
		b.send([]byte(sql), r.x.args.Types, r.x.binding, false)
		b.expectRows(r.x.stmt.fields(), r.x.binding.ResultFormats)
	case verbatim:
		b.conn.Query(r.x.sql) // with its leading comments, which an error's position counts
	default:
		b.query(sql)
	}
	return b.flush()
}

func (r *ddlRun) receive(b *branch) error {
	var frames []pgwire.Frame
	for {
		frame, err := b.next()
		if _, verbatim := r.sqlFor(b); err != nil && !verbatim {
			return withoutPosition(err)
		} else if err != nil {
			return err
		}
		switch {
		case frame.Type() == pgwire.MsgReadyForQuery:
			return nil
		case frame.Type() == pgwire.MsgCommandComplete && (b == r.home || r.tag == ""):
			r.frames, r.tag = frames, string(pgwire.Tag(frame))
		case b == r.home:
			frames = append(frames, slices.Clone(frame))
		}
	}
}

// answer passes on what the home node said.
func (r *ddlRun) answer() error {
	for _, frame := range r.frames {
		if err := r.s.emit(frame); err != nil {
			return err
		}
	}
	return r.s.complete(r.tag)
}

// withoutPosition drops an error's position in SQL that the client did not write.
func withoutPosition(err error) error {
	if e := pgerr.From(err); e.Position > 0 {
		bare := *e
		bare.Position = 0
		return &bare
	}
	return err
}
