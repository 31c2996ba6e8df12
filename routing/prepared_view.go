package routing

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
)

// preparedView shows a connection's prepared statements, which under pooling
// are not the client's.
const preparedView = "pg_prepared_statements"

func (s *Scope) readsPreparedView(stmt *pg.Node) bool {
	return slices.ContainsFunc(find[*pg.RangeVar](stmt), func(from *pg.RangeVar) bool {
		table := s.relation(from.Schemaname, from.Relname)
		return from.Relname == preparedView && table != nil && table.Name.Schema == "pg_catalog"
	}) && !slices.ContainsFunc(find[*pg.CommonTableExpr](stmt), func(cte *pg.CommonTableExpr) bool {
		return cte.Ctename == preparedView
	})
}

// WithPreparedStatements returns a query whose plan ListsPrepared, reading the
// given rows, a JSON array, in the place of pg_prepared_statements.
func (t *Text) WithPreparedStatements(rows string) (string, error) {
	stmt, err := t.parse()
	if err != nil {
		return "", err
	}
	for _, from := range find[*pg.RangeVar](stmt) {
		if from.Relname == preparedView {
			from.Schemaname = ""
		}
	}
	holder, err := parse("WITH " + preparedView + " AS (SELECT * FROM pg_catalog.json_populate_recordset(NULL::pg_catalog." +
		preparedView + ", " + sqltext.Literal(rows) + ")) SELECT")
	if err != nil {
		return "", err
	}
	query, with := stmt.GetSelectStmt(), holder.GetSelectStmt().WithClause
	with.Ctes, with.Recursive = append(with.Ctes, query.WithClause.GetCtes()...), query.WithClause.GetRecursive()
	query.WithClause = with
	return deparse(stmt)
}
