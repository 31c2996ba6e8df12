package routing

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// checkRowAddresses refuses a statement across nodes that takes a ctid for one
// row, since each node has a row of its own at that address. A ctid may be shown,
// counted and sorted by. If no rows leave their node, it may be compared with another.
func (a *analysis) checkRowAddresses(stmt *pg.Node, gathers bool) error {
	isAddress := func(expr *pg.Node) bool { return a.bindings[expr.GetColumnRef()].splitAddress }
	harmless := map[*pg.ColumnRef]bool{}
	if root := a.root; !root.grouped() && len(root.stmt.GetDistinctClause()) == 0 {
		for _, out := range root.outputs {
			harmless[out.expr.GetColumnRef()] = true
		}
		for _, key := range sortExpressions(root.stmt) {
			harmless[key.GetColumnRef()] = true
		}
	}
	walk(stmt, func(part proto.Message) bool {
		switch part := part.(type) {
		case *pg.NullTest:
			harmless[part.Arg.GetColumnRef()] = true
		case *pg.FuncCall:
			if lastName(part.Funcname) == "count" && !part.AggDistinct {
				harmless[firstArgument(part).GetColumnRef()] = true
			}
		case *pg.A_Expr:
			if !gathers && isAddress(part.Lexpr) && isAddress(part.Rexpr) {
				harmless[part.Lexpr.GetColumnRef()], harmless[part.Rexpr.GetColumnRef()] = true, true
			}
		}
		return true
	})
	for ref, bound := range a.bindings {
		if bound.splitAddress && !harmless[ref] {
			return pgerr.Refuse("a ctid does not identify a row across nodes",
				"Use the primary key in its place, or name one key so that the statement runs on one node.")
		}
	}
	return nil
}

// bindSystemColumn binds a name such as ctid, if the item is a table.
func (item *fromItem) bindSystemColumn(name string) (bound binding, ok bool) {
	if item.relation == nil || item.query != nil || !slices.Contains(systemColumns, name) {
		return bound, false
	}
	if !slices.Contains(item.systemColumns, name) {
		item.systemColumns = append(item.systemColumns, name)
	}
	return binding{block: item.block, splitAddress: name == "ctid" && item.relation.Placement.Split()}, true
}
