package routing

import (
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Lookup is a read of one row by a unique index. No value can change its plan or
// the type of anything in its answer, so a node may keep it prepared even when
// the client sends it as text.
type Lookup struct {
	// SQL has a parameter in the place of each of the Literals. It is nil if the
	// client's text has no values of its own.
	SQL      []byte
	Types    []uint32
	Literals []int
}

// lookupOf returns the statement as a Lookup, or nil.
func (s *Scope) lookupOf(text *Text, query *pg.SelectStmt) *Lookup {
	if len(query.GetFromClause()) != 1 || query.WithClause != nil || len(find[*pg.SubLink](query)) > 0 {
		return nil
	}
	from := query.FromClause[0].GetRangeVar()
	if from == nil || len(from.GetAlias().GetColnames()) > 0 {
		return nil
	}
	table := s.relation(from.Schemaname, from.Relname)
	if table == nil || table.Kind != catalog.Table || table.RowSecurity {
		return nil
	}
	equated, lifted := comparisons(text, query.WhereClause)
	covered := func(index []string) bool {
		return !slices.ContainsFunc(index, func(column string) bool { return !slices.Contains(equated, column) })
	}
	limit := query.LimitCount.GetAConst()
	if !slices.ContainsFunc(table.Uniques, covered) {
		return nil
	}
	written := len(text.Literals)
	if _, _, literal := text.literalAt(limit.GetLocation()); limit != nil && literal {
		written--
	}
	if len(lifted) != written || written > 0 && len(find[*pg.ParamRef](query)) > 0 {
		return nil
	}
	text.pin(limit)
	return text.lift(lifted)
}

// comparisons reads the conditions that compare a column with a value. It returns
// the columns that are equated, and the literals, in the order of the text.
func comparisons(text *Text, where *pg.Node) (equated []string, literals []int) {
	if and := where.GetBoolExpr(); and.GetBoolop() == pg.BoolExprType_AND_EXPR {
		for _, condition := range and.Args {
			columns, values := comparisons(text, condition)
			equated, literals = append(equated, columns...), append(literals, values...)
		}
		return equated, literals
	}
	expr := where.GetAExpr()
	if expr.GetKind() != pg.A_Expr_Kind_AEXPR_OP || len(expr.Name) != 1 || expr.Lexpr.GetColumnRef() == nil {
		return nil, nil
	}
	if constant := expr.Rexpr.GetAConst(); constant != nil {
		i, _, ok := text.literalAt(constant.Location)
		if !ok || text.Literals[i].Start != int(constant.Location) || text.Literals[i].Kind == BitsLiteral {
			return nil, nil
		}
		literals = []int{i}
	} else if expr.Rexpr.GetParamRef() == nil {
		return nil, nil
	}
	if _, operator := qualifiedName(expr.Name); operator == "=" {
		_, column := qualifiedName(expr.Lexpr.GetColumnRef().Fields)
		equated = []string{column}
	}
	return equated, literals
}

// literalTypes are the types that Postgres gives literals. A string has none yet.
var literalTypes = map[LiteralKind]uint32{
	Int4Literal: pgtype.Int4OID, Int8Literal: pgtype.Int8OID, NumericLiteral: pgtype.NumericOID,
}

func (t *Text) lift(literals []int) *Lookup {
	lookup, copied := &Lookup{Literals: literals}, 0
	for n, i := range literals {
		literal := t.Literals[i]
		lookup.SQL = append(append(lookup.SQL, t.SQL[copied:literal.Start]...), " $"+strconv.Itoa(n+1)+" "...)
		lookup.Types, copied = append(lookup.Types, literalTypes[literal.Kind]), literal.End
	}
	if copied > 0 {
		lookup.SQL = append(lookup.SQL, t.SQL[copied:]...)
	}
	return lookup
}
