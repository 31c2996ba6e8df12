package routing

import (
	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"
)

// This file builds parse trees. Their locations are negative, so that their
// constants are not taken for literals of the client's statement.

func nameNodes(parts ...string) (names []*pg.Node) {
	for _, part := range parts {
		names = append(names, pg.MakeStrNode(part))
	}
	return names
}

func columnNode(parts ...string) *pg.Node { return pg.MakeColumnRefNode(nameNodes(parts...), -1) }

// builtinCall calls a function of pg_catalog.
func builtinCall(name string, args ...*pg.Node) *pg.Node {
	return pg.MakeFuncCallNode(nameNodes(systemSchema, name), args, -1)
}

// builtinCast casts to a type of pg_catalog.
func builtinCast(expr *pg.Node, name string, typmods ...*pg.Node) *pg.Node {
	to := &pg.TypeName{Names: nameNodes(systemSchema, name), Typmods: typmods, Typemod: -1, Location: -1}
	return &pg.Node{Node: &pg.Node_TypeCast{TypeCast: &pg.TypeCast{Arg: expr, TypeName: to, Location: -1}}}
}

// compose parses an expression and puts args in the place of $1, $2 and so on.
func compose(sql string, args ...*pg.Node) (*pg.Node, error) {
	expr, err := parseExpression(sql)
	if err != nil {
		return nil, err
	}
	forgetLocations(expr)
	walk(expr, func(part proto.Message) bool {
		node, _ := part.(*pg.Node)
		if param := node.GetParamRef(); param != nil {
			node.Node = cloneNode(args[param.Number-1]).Node
			return false
		}
		return true
	})
	return expr, nil
}

// forgetLocations is for a tree that was not parsed from the client's statement.
func forgetLocations(root proto.Message) {
	for _, constant := range find[*pg.A_Const](root) {
		constant.Location = -1
	}
}

func newSelect(targets []*pg.Node, from ...*pg.Node) *pg.SelectStmt {
	return &pg.SelectStmt{
		TargetList: targets, FromClause: from,
		Op: pg.SetOperation_SETOP_NONE, LimitOption: pg.LimitOption_LIMIT_OPTION_DEFAULT,
	}
}

func targetNode(name string, expr *pg.Node) *pg.Node {
	return pg.MakeResTargetNodeWithNameAndVal(name, expr, -1)
}

func subqueryNode(stmt *pg.SelectStmt, alias string, columns ...string) *pg.Node {
	return &pg.Node{Node: &pg.Node_RangeSubselect{RangeSubselect: &pg.RangeSubselect{
		Subquery: selectNode(stmt), Alias: &pg.Alias{Aliasname: alias, Colnames: nameNodes(columns...)},
	}}}
}

// andNode joins the conditions that are not nil. It returns nil if there are none.
func andNode(conditions ...*pg.Node) *pg.Node {
	var parts []*pg.Node
	for _, condition := range conditions {
		parts = append(parts, conjuncts(condition)...)
	}
	switch len(parts) {
	case 0:
		return nil
	case 1:
		return parts[0]
	}
	return pg.MakeBoolExprNode(pg.BoolExprType_AND_EXPR, parts, -1)
}

func functionNode(call *pg.Node, alias string, columns ...string) *pg.Node {
	return &pg.Node{Node: &pg.Node_RangeFunction{RangeFunction: &pg.RangeFunction{
		Functions: []*pg.Node{pg.MakeListNode([]*pg.Node{call, {}})},
		Alias:     &pg.Alias{Aliasname: alias, Colnames: nameNodes(columns...)},
	}}}
}
