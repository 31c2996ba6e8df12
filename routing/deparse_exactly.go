package routing

import (
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"
)

// deparseExactly is deparse for statements whose meaning must not change. The
// deparser leaves out parentheses that are needed, as in (a IS NULL) = b, so
// each compound operand is passed as the argument of a call whose name is then
// removed. It changes stmt.
func deparseExactly(stmt *pg.Node) (string, error) {
	var compound []*pg.Node
	walk(stmt, func(part proto.Message) bool {
		if call, ok := part.(*pg.FuncCall); ok {
			// Special syntax such as AT TIME ZONE is only a spelling of a plain call.
			call.Funcformat = pg.CoercionForm_COERCE_EXPLICIT_CALL
		}
		// The deparser's own spellings of types are not all equivalent: it writes bpchar as char, which is char(1).
		if name, ok := part.(*pg.TypeName); ok && dottedName(name.Names).Schema == systemSchema && len(name.Typmods) == 0 {
			name.Names = nameNodes(marker, dottedName(name.Names).Name)
		}
		for _, operand := range operandsOf(part) {
			if isCompound(operand) {
				compound = append(compound, operand)
			}
		}
		return true
	})
	for _, operand := range compound {
		operand.Node = pg.MakeFuncCallNode(nameNodes(marker), []*pg.Node{{Node: operand.Node}}, -1).Node
	}
	sql, err := deparse(stmt)
	return strings.NewReplacer(marker+"(", "(", marker+".", systemSchema+".").Replace(sql), err
}

// operandsOf returns the parts that the grammar puts next to an operator or a keyword.
func operandsOf(part proto.Message) []*pg.Node {
	switch e := part.(type) {
	case *pg.A_Expr:
		operands := []*pg.Node{e.Lexpr, e.Rexpr}
		if e.Kind == pg.A_Expr_Kind_AEXPR_SIMILAR {
			operands = append(operands, e.Rexpr.GetFuncCall().GetArgs()...)
		}
		return append(operands, e.Rexpr.GetList().GetItems()...)
	case *pg.NullTest:
		return []*pg.Node{e.Arg}
	case *pg.BooleanTest:
		return []*pg.Node{e.Arg}
	case *pg.TypeCast:
		return []*pg.Node{e.Arg}
	case *pg.CollateClause:
		return []*pg.Node{e.Arg}
	case *pg.SubLink:
		return []*pg.Node{e.Testexpr}
	case *pg.JsonIsPredicate:
		return []*pg.Node{e.Expr}
	case *pg.XmlExpr:
		if e.Op == pg.XmlExprOp_IS_DOCUMENT {
			return e.Args
		}
	case *pg.WindowDef:
		return []*pg.Node{e.StartOffset, e.EndOffset}
	case *pg.SelectStmt:
		return []*pg.Node{e.LimitCount, e.LimitOffset}
	case *pg.A_Indirection:
		// The deparser brackets some kinds by itself; twice does no harm.
		if e.Arg.GetColumnRef() == nil && e.Arg.GetParamRef() == nil {
			e.Arg = pg.MakeFuncCallNode(nameNodes(marker), []*pg.Node{e.Arg}, -1)
		}
	}
	return nil
}

func isCompound(expr *pg.Node) bool {
	switch e := expr.GetNode().(type) {
	case *pg.Node_AExpr, *pg.Node_BoolExpr, *pg.Node_NullTest, *pg.Node_BooleanTest, *pg.Node_CollateClause,
		*pg.Node_JsonIsPredicate, *pg.Node_XmlExpr, *pg.Node_TypeCast:
		return true
	case *pg.Node_SubLink:
		return e.SubLink.Testexpr != nil
	case *pg.Node_AConst:
		return e.AConst.GetIval().GetIval() < 0 || strings.HasPrefix(e.AConst.GetFval().GetFval(), "-")
	}
	return false
}
