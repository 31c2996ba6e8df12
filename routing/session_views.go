package routing

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
)

// SessionView is a system view of one connection's state, which under pooling is
// not the client's. Only the session can fill it.
type SessionView string

// The session views.
const (
	PreparedView SessionView = "pg_prepared_statements"
	CursorsView  SessionView = "pg_cursors"
)

// sessionViewIn returns one of the session views that stmt reads, or "".
func (s *Scope) sessionViewIn(stmt *pg.Node) SessionView {
	for _, from := range find[*pg.RangeVar](stmt) {
		view := SessionView(from.Relname)
		if view != PreparedView && view != CursorsView {
			continue
		}
		table := s.relation(from.Schemaname, from.Relname)
		if table != nil && table.Name.Schema == systemSchema && !definesCTE(stmt, from.Relname) {
			return view
		}
	}
	return ""
}

func definesCTE(stmt *pg.Node, name string) bool {
	return slices.ContainsFunc(find[*pg.CommonTableExpr](stmt), func(cte *pg.CommonTableExpr) bool { return cte.Ctename == name })
}

// WithRows returns the query reading the given rows, a JSON array, in the place of view.
func (t *Text) WithRows(view SessionView, rows string) (string, error) {
	stmt, err := t.parse()
	if err != nil {
		return "", err
	}
	for _, from := range find[*pg.RangeVar](stmt) {
		if from.Relname == string(view) {
			from.Schemaname = ""
		}
	}
	holder, err := parse(fmt.Sprintf("WITH %s AS (SELECT * FROM pg_catalog.json_populate_recordset(NULL::pg_catalog.%[1]s, %s)) SELECT",
		view, sqltext.Literal(rows)))
	if err != nil {
		return "", err
	}
	query, with := stmt.GetSelectStmt(), holder.GetSelectStmt().WithClause
	with.Ctes, with.Recursive = append(with.Ctes, query.WithClause.GetCtes()...), query.WithClause.GetRecursive()
	query.WithClause = with
	return deparseExactly(stmt)
}
