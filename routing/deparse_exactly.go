package routing

import (
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
)

// deparseExactly is deparse for statements whose meaning must not change. The
// deparser leaves out parentheses that are needed, as in (a IS NULL) = b, so
// each compound operand is passed as the argument of a call whose name is then
// removed. It changes stmt.
func deparseExactly(stmt *pg.Node) (string, error) {
	var compound []*pg.Node
	walk(stmt, func(part proto.Message) bool {
		avoidDeparserFaults(part)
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
	return strings.NewReplacer(marker+"(", "(", marker+".", systemSchema+".", ", "+marker+"_", " ").Replace(sql), err
}

func avoidDeparserFaults(part proto.Message) {
	switch part := part.(type) {
	case *pg.FuncCall:
		// Special syntax such as AT TIME ZONE is only a spelling of a plain call.
		part.Funcformat = pg.CoercionForm_COERCE_EXPLICIT_CALL
	case *pg.TypeName:
		// It would write bpchar as char, which is char(1).
		if name := dottedName(part.Names); name.Schema == systemSchema && len(part.Typmods) == 0 {
			part.Names = nameNodes(marker, name.Name)
		}
	case *pg.WindowDef:
		// It does not quote a window's name.
		if part.Name != "" {
			part.Name = sqltext.Ident(part.Name)
		}
	case *pg.LockingClause:
		// It leaves no space between the last table and NOWAIT or SKIP LOCKED.
		if len(part.LockedRels) > 0 {
			part.LockedRels = append(part.LockedRels, pg.MakeSimpleRangeVarNode(marker+"_", -1))
		}
	}
}

// checkDeparses refuses a parsed statement that would not mean the same once it is written out again.
func checkDeparses(stmt *pg.Node) error {
	sql, err := deparseExactly(cloneNode(stmt))
	if err != nil {
		return err
	}
	if again, err := parse(sql); err != nil || !new(comparison).messages(stmt.ProtoReflect(), again.ProtoReflect()) {
		return pgerr.Refuse("the statement has syntax that the proxy cannot rewrite for several nodes",
			"Spell it another way, or name its key so that it runs on one node.")
	}
	return nil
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
