package routing

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Each node numbers its objects by itself, and clients know the home node's
// numbers. So an expression between such a number and its object is evaluated there.

var (
	objectTypes = []string{"regclass", "regtype", "regproc", "regprocedure", "regnamespace", "regrole"}
	numberTypes = []string{"oid", "int4", "int8"}
)

// bindObjectNumber ties part to the home node if it takes or gives an OID.
func (a *analysis) bindObjectNumber(part proto.Message, b *block) {
	var numbered bool
	switch part := part.(type) {
	case *pg.TypeCast:
		numbered = castsTo(part, numberTypes) && castsTo(part.Arg.GetTypeCast(), objectTypes) ||
			castsTo(part, objectTypes) && !isName(part.Arg) && !isTableOID(part.Arg)
	case *pg.A_Expr:
		sides := []*pg.Node{part.Lexpr, part.Rexpr}
		isNamed := func(side *pg.Node) bool {
			return slices.ContainsFunc(find[*pg.TypeCast](side), func(cast *pg.TypeCast) bool { return castsTo(cast, objectTypes) })
		}
		isValue := func(side *pg.Node) bool { return len(find[*pg.ColumnRef](side)) == 0 && !isNamed(side) }
		numbered = slices.ContainsFunc(sides, isTableOID) && slices.ContainsFunc(sides, isValue)
	case *pg.ColumnRef:
		numbered = b == a.root && lastName(part.GetFields()) == "tableoid"
	}
	if numbered {
		a.bindCode(part, b, catalog.Reach{Effects: catalog.HomeOnly}).what = "an OID"
	}
}

func castsTo(cast *pg.TypeCast, types []string) bool {
	return slices.Contains(types, lastName(cast.GetTypeName().GetNames()))
}

func isTableOID(expr *pg.Node) bool { return lastName(expr.GetColumnRef().GetFields()) == "tableoid" }

// isName reports whether expr is sure to be text.
func isName(expr *pg.Node) bool {
	return expr.GetAConst().GetSval() != nil || castsTo(expr.GetTypeCast(), []string{"text", "varchar", "name"})
}
