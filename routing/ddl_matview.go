package routing

import (
	"fmt"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Refill is a materialized view whose query the home node cannot answer alone.
// The statement leaves it empty, and the query's rows are then inserted.
type Refill struct {
	View catalog.Name
	// Tag answers the statement. If it is empty, the count of rows does.
	Tag string
}

// planMaterializedView keeps the view's rows on the home node, as a global table's are.
func (s *Scope) planMaterializedView(text *Text, plan *Plan, name catalog.Name, stmt *pg.CreateTableAsStmt, reach catalog.Reach) error {
	if stmt.Into.SkipData {
		return nil
	}
	// The definition is stored, so every node gets the client's own words.
	plan.DDL.OthersSQL, plan.DDL.NoRetry = withNoData(text), true
	if s.isAllAtHome(reach) || s.relationIn(name.Schema, name.Name) != nil {
		return nil
	}
	plan.DDL.SQL, plan.DDL.Refill = plan.DDL.OthersSQL, &Refill{View: name}
	return checkRefill(name, reach, true)
}

func withNoData(text *Text) string {
	end := len(text.SQL)
	for l := text.lexer(); l.peek().kind != endToken; l.next() {
		if ahead := l; ahead.take("with", "data") && ahead.peek().kind == endToken {
			end = l.pos
		}
	}
	return string(text.SQL[:end]) + " WITH NO DATA"
}

func (s *Scope) planRefresh(text *Text, stmt *pg.RefreshMatViewStmt) (*Plan, error) {
	plan := s.atHome(Local)
	plan.Effects = catalog.Writes
	if stmt.Concurrent {
		plan.Effects |= catalog.UsesTemporary
	}
	// Postgres words the errors.
	view := s.relation(stmt.Relation.Schemaname, stmt.Relation.Relname)
	if view == nil || view.Kind != catalog.MaterializedView || stmt.SkipData || stmt.Concurrent && len(view.Uniques) == 0 {
		return plan, nil
	}
	reach := s.resolve(sqlMentions(view.Definition))
	if s.isAllAtHome(reach) {
		return plan, nil
	}
	plan = s.everywhere(text)
	plan.Effects = catalog.Writes
	plan.DDL = &DDLPlan{
		Nodes: s.Snapshot.Home.Set(), SQL: "REFRESH MATERIALIZED VIEW " + view.Name.SQL() + " WITH NO DATA",
		Refill: &Refill{View: view.Name, Tag: "REFRESH MATERIALIZED VIEW"},
	}
	return plan, checkRefill(view.Name, reach, view.Owner == s.Role)
}

// checkRefill stands in for the restrictions under which Postgres runs a view's query.
func checkRefill(view catalog.Name, reach catalog.Reach, byOwner bool) error {
	switch {
	case reach.Effects.Any(catalog.Opaque | catalog.ChangesSchema | catalog.ChangesSettings | catalog.SessionState):
		return pgerr.Refuse(fmt.Sprintf("the query of %s runs dynamic SQL or changes its session", view),
			"Use CREATE TABLE AS, and refresh it with TRUNCATE and INSERT ... SELECT.")
	case reach.Effects.Any(catalog.UserCode) && !byOwner:
		return pgerr.Refuse(fmt.Sprintf("refreshing %s across nodes would run its owner's functions in your session", view),
			"Refresh it as its owner.")
	}
	return nil
}
