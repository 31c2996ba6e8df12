package routing

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// fewRowsToScan is the most that a correlated subquery may scan again for each outer row.
const fewRowsToScan = 16

// spelledOneWay are the types whose equal values have the same text, under any settings.
var spelledOneWay = []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.TextOID, pgtype.VarcharOID, pgtype.UUIDOID, pgtype.BoolOID}

func hasOneSpelling(definition *catalog.Column) bool {
	_, deterministic := keyTypeOf(definition)
	return deterministic && slices.Contains(spelledOneWay, definition.Type)
}

// indexed stands in for the index that a table loses when it is fetched. If a
// correlated subquery picks the table's rows by a column of its outer query,
// they are grouped once into a jsonb object, whose keys are found by binary search.
func (p *readPlanner) indexed(item *fromItem, rows *pg.SelectStmt, columns []Column) (*pg.SelectStmt, error) {
	name, outer := p.correlation(item)
	key := slices.IndexFunc(columns, func(c Column) bool { return c.Name == name })
	if outer == nil || key < 0 {
		return rows, nil
	}
	texts, values := make([]string, len(columns)), make([]string, len(columns))
	for i, c := range columns {
		texts[i] = c.textSQL(positionName(i))
		value := fmt.Sprintf("pg_catalog.jsonb_array_element_text(_pgshard_entry, %d)::%s", i, c.carrierSQL())
		values[i] = c.unpackSQL(value) + " AS " + sqltext.Ident(c.Name)
	}
	groups, err := wrap(rows, len(columns), []string{
		positionName(key) + "::pg_catalog.text", "pg_catalog.jsonb_agg(ARRAY[" + strings.Join(texts, ", ") + "])",
	})
	if err != nil {
		return nil, err
	}
	groups.GroupClause = []*pg.Node{columnNode(positionName(key))}
	object, err := wrap(groups, 2, []string{"pg_catalog.jsonb_object_agg(_pgshard1, _pgshard2) FILTER (WHERE _pgshard1 IS NOT NULL)"})
	if err != nil {
		return nil, err
	}
	once := &pg.Node{Node: &pg.Node_SubLink{SubLink: &pg.SubLink{SubLinkType: pg.SubLinkType_EXPR_SUBLINK, Subselect: selectNode(object)}}}
	entries := builtinCall("jsonb_array_elements", builtinCall("jsonb_object_field", once, builtinCast(cloneNode(outer), "text")))
	lookup, err := parseGenerated("SELECT " + strings.Join(values, ", "))
	if err == nil {
		lookup.FromClause = []*pg.Node{functionNode(entries, "_pgshard_entries", "_pgshard_entry")}
	}
	return lookup, err
}

// textSQL turns a value of the column into text that its carrier type reads back.
func (c Column) textSQL(value string) string {
	switch {
	case slices.Contains(spelledOneWay, c.Type) || c.Type == pgtype.NumericOID:
		value += "::pg_catalog.text"
	case c.Binary():
		value = "pgshard.carry(" + value + ")"
	default:
		value = c.packSQL(value)
	}
	return value + ` COLLATE pg_catalog."C"`
}

// correlation finds `column = outer` in the WHERE over item, where outer is a column of an outer query.
func (p *readPlanner) correlation(item *fromItem) (column string, outer *pg.Node) {
	for _, condition := range conjuncts(item.block.where) {
		e := condition.GetAExpr()
		if e.GetKind() != pg.A_Expr_Kind_AEXPR_OP || !p.scope.isEquals(e.Name) {
			continue
		}
		for _, sides := range [][2]*pg.Node{{e.Lexpr, e.Rexpr}, {e.Rexpr, e.Lexpr}} {
			own, other := p.a.columnOf(sides[0]), p.a.columnOf(sides[1])
			if own.item == item && hasOneSpelling(own.definition()) && sameFamily(own.definition(), other.definition()) &&
				other.item.block != item.block {
				return item.fields[own.index].name, sides[1]
			}
		}
	}
	return "", nil
}
