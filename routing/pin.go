package routing

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"
)

// pin makes the values of the literals under part a part of the cache key, so
// that the plan may depend on them. It counts only while Scope.Plan runs.
func (t *Text) pin(part proto.Message) {
	for _, constant := range find[*pg.A_Const](part) {
		if i, _, ok := t.literalAt(constant.Location); ok {
			t.pinned = append(t.pinned, i)
		}
	}
}

// pinAll pins every literal of the statement.
func (t *Text) pinAll() {
	for i := range t.Literals {
		t.pinned = append(t.pinned, i)
	}
}

// pinSyntax pins the literals that are syntax rather than values: positions in
// ORDER BY, GROUP BY and DISTINCT ON, type modifiers, and those that the
// grammar consumes, as in float(24).
func (t *Text) pinSyntax(stmt *pg.Node) {
	if len(t.Literals) == 0 {
		return
	}
	inTree := make([]bool, len(t.Literals))
	walk(stmt, func(m proto.Message) bool {
		switch part := m.(type) {
		case *pg.A_Const:
			if i, _, ok := t.literalAt(part.Location); ok {
				inTree[i] = true
			}
		case *pg.TypeName:
			return false
		case *pg.SelectStmt:
			t.pinPositions(slices.Concat(part.SortClause, part.GroupClause, part.DistinctClause))
		}
		return true
	})
	for i, found := range inTree {
		if !found {
			t.pinned = append(t.pinned, i)
		}
	}
}

func (t *Text) pinPositions(items []*pg.Node) {
	for _, item := range items {
		switch part := item.GetNode().(type) {
		case *pg.Node_AConst:
			t.pin(part.AConst)
		case *pg.Node_SortBy:
			t.pinPositions([]*pg.Node{part.SortBy.Node})
		case *pg.Node_GroupingSet:
			t.pinPositions(part.GroupingSet.Content)
		case *pg.Node_RowExpr:
			t.pinPositions(part.RowExpr.Args)
		}
	}
}
