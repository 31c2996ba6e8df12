package routing

import (
	"cmp"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
)

// clauses prints parts of a statement, which the deparser does only for whole
// ones. It keeps the first error, so that a caller checks once.
type clauses struct{ err error }

func (c *clauses) keep(sql string, err error) string {
	if c.err == nil {
		c.err = err
	}
	return sql
}

func (c *clauses) statement(stmt *pg.Node) string { return c.keep(deparseExactly(cloneNode(stmt))) }

func (c *clauses) expression(expr *pg.Node) string {
	return strings.TrimPrefix(c.query(newSelect([]*pg.Node{targetNode("", expr)})), "SELECT ")
}

func (c *clauses) query(query *pg.SelectStmt) string {
	query.Op, query.LimitOption = pg.SetOperation_SETOP_NONE, pg.LimitOption_LIMIT_OPTION_DEFAULT
	return c.statement(selectNode(query))
}

// with returns a WITH clause and a space, or nothing.
func (c *clauses) with(with *pg.WithClause) string {
	return strings.TrimSuffix(c.query(&pg.SelectStmt{WithClause: with}), "SELECT")
}

// fromWhere returns a space and the two clauses.
func (c *clauses) fromWhere(from []*pg.Node, where *pg.Node) string {
	return strings.TrimPrefix(c.query(&pg.SelectStmt{FromClause: from, WhereClause: where}), "SELECT")
}

// insert returns what follows the table's name in an INSERT of DEFAULT VALUES.
func (c *clauses) insert(stmt *pg.InsertStmt) string {
	stmt.Relation, stmt.Override = &pg.RangeVar{Relname: "t", Inh: true}, pg.OverridingKind_OVERRIDING_NOT_SET
	return strings.TrimPrefix(c.statement(&pg.Node{Node: &pg.Node_InsertStmt{InsertStmt: stmt}}), "INSERT INTO t ")
}

// column returns a column of INSERT or SET, with its subscripts and fields.
func (c *clauses) column(column *pg.ResTarget) string {
	bare := &pg.Node{Node: &pg.Node_ResTarget{ResTarget: &pg.ResTarget{Name: column.Name, Indirection: column.Indirection}}}
	return strings.TrimPrefix(strings.TrimSuffix(c.insert(&pg.InsertStmt{Cols: []*pg.Node{bare}}), ") DEFAULT VALUES"), "(")
}

// conflict returns a space and the clause, or nothing.
func (c *clauses) conflict(conflict *pg.OnConflictClause) string {
	return strings.TrimPrefix(c.insert(&pg.InsertStmt{OnConflictClause: conflict}), "DEFAULT VALUES")
}

// returning returns the list without its keyword.
func (c *clauses) returning(list []*pg.Node) string {
	return strings.TrimPrefix(c.query(newSelect(list)), "SELECT")
}

func rangeVarNode(relation *pg.RangeVar) *pg.Node {
	return &pg.Node{Node: &pg.Node_RangeVar{RangeVar: relation}}
}

// mentionsColumn reports whether part may refer to a column with one of these names.
func mentionsColumn(part proto.Message, names ...string) bool {
	return slices.ContainsFunc(find[*pg.ColumnRef](part), func(ref *pg.ColumnRef) bool {
		return slices.ContainsFunc(ref.Fields, func(field *pg.Node) bool {
			return slices.Contains(names, field.GetString_().GetSval())
		})
	})
}

func (c *clauses) parsed(expression string) *pg.Node {
	tree, err := parseExpression(expression)
	c.keep("", err)
	return tree
}

// isMomentary reports whether expr has a literal such as 'now'.
func (c *clauses) isMomentary(expr *pg.Node) bool {
	return slices.ContainsFunc(find[*pg.A_Const](expr), func(constant *pg.A_Const) bool {
		return scanText(sqltext.Literal(constant.GetSval().GetSval())).Momentary()
	})
}

func selectAll(from *pg.RangeVar, with *pg.WithClause) *pg.Node {
	star := pg.MakeResTargetNodeWithVal(pg.MakeColumnRefNode([]*pg.Node{pg.MakeAStarNode()}, -1), -1)
	query := newSelect([]*pg.Node{star}, rangeVarNode(from))
	query.WithClause = with
	return selectNode(query)
}

func cteNames(with *pg.WithClause) (names []string) {
	for _, item := range with.GetCtes() {
		names = append(names, item.GetCommonTableExpr().Ctename)
	}
	return names
}

// joinWith returns one WITH clause for two, or nil if they have no queries.
func joinWith(outer, inner *pg.WithClause) *pg.WithClause {
	ctes := slices.Concat(outer.GetCtes(), inner.GetCtes())
	if len(ctes) == 0 {
		return nil
	}
	return &pg.WithClause{Ctes: ctes, Recursive: outer.GetRecursive() || inner.GetRecursive()}
}

// writtenRelation returns the target of a write, or nil for a query.
func writtenRelation(stmt *pg.Node) *pg.RangeVar {
	return cmp.Or(stmt.GetInsertStmt().GetRelation(), stmt.GetUpdateStmt().GetRelation(),
		stmt.GetDeleteStmt().GetRelation(), stmt.GetMergeStmt().GetRelation())
}

// withOf returns the place of the WITH clause in a query or a write.
func withOf(stmt *pg.Node) **pg.WithClause {
	switch node := stmt.Node.(type) {
	case *pg.Node_InsertStmt:
		return &node.InsertStmt.WithClause
	case *pg.Node_UpdateStmt:
		return &node.UpdateStmt.WithClause
	case *pg.Node_DeleteStmt:
		return &node.DeleteStmt.WithClause
	case *pg.Node_MergeStmt:
		return &node.MergeStmt.WithClause
	}
	return &stmt.GetSelectStmt().WithClause
}

// whereOf returns the place of the WHERE clause in an UPDATE or a DELETE, and otherwise nil.
func whereOf(stmt *pg.Node) **pg.Node {
	switch node := stmt.Node.(type) {
	case *pg.Node_UpdateStmt:
		return &node.UpdateStmt.WhereClause
	case *pg.Node_DeleteStmt:
		return &node.DeleteStmt.WhereClause
	}
	return nil
}

// returningOf returns the place of the RETURNING list in an INSERT, an UPDATE or a DELETE.
func returningOf(stmt *pg.Node) *[]*pg.Node {
	switch node := stmt.Node.(type) {
	case *pg.Node_InsertStmt:
		return &node.InsertStmt.ReturningList
	case *pg.Node_UpdateStmt:
		return &node.UpdateStmt.ReturningList
	}
	return &stmt.GetDeleteStmt().ReturningList
}
