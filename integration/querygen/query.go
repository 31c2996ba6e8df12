package querygen

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// Query returns a SELECT, and whether its rows have only one right order. Queries
// with the same shape seed differ only in their constants.
func Query(shape, constants uint64) (sql string, ordered bool) {
	g := &generator{shape: rand.New(rand.NewPCG(shape, 1)), constants: rand.New(rand.NewPCG(shape, constants)), tablesLeft: 5}
	with := ""
	if g.chance(12) {
		with = "WITH shared AS " + g.pick("", "MATERIALIZED ") + "(" + g.relationQuery(nil) + ") "
		g.hasCTE = true
	}
	kinds := make([]kind, 1+g.shape.IntN(3))
	for i := range kinds {
		kinds[i] = kind(g.pick("i", "i", "i", "t", "n", "m")[0])
	}
	sql, ordered = g.query(nil, kinds, true)
	return with + sql, ordered
}

type generator struct {
	shape, constants *rand.Rand
	// tablesLeft bounds the size of the query.
	tablesLeft int
	aliases    int
	hasCTE     bool
}

// kind is the type of an expression.
type kind byte

const (
	integer kind = 'i'
	text    kind = 't'
	number  kind = 'n'
	mood    kind = 'm'
)

func (g *generator) chance(percent int) bool       { return g.shape.IntN(100) < percent }
func (g *generator) pick(choices ...string) string { return choices[g.shape.IntN(len(choices))] }

// relationQuery returns a query with the columns that every table has.
func (g *generator) relationQuery(outer []string) string {
	sql, _ := g.query(outer, []kind{integer, integer, integer, text, number, mood}, false)
	return sql
}

var columnNames = []string{"k", "a", "b", "t", "n", "m"}

// query returns a SELECT or a set operation, perhaps sorted and limited. outer holds the aliases that it may refer to.
func (g *generator) query(outer []string, kinds []kind, top bool) (sql string, ordered bool) {
	sql, extraKey := g.selection(outer, kinds, top)
	if g.tablesLeft > 0 && g.chance(12) {
		other, _ := g.selection(outer, kinds, top)
		operation := g.pick(" UNION ALL ", " UNION ALL ", " UNION ", " INTERSECT ", " EXCEPT ", " EXCEPT ALL ")
		if sql, extraKey = sql+operation+other, ""; !strings.Contains(operation, "UNION") && top {
			sql = withSettledTypes(sql, len(kinds))
		}
	}
	if !g.chance(15) && (!top || g.chance(50)) {
		return sql, false
	}
	var keys []string
	if extraKey != "" && g.chance(30) {
		keys = append(keys, extraKey)
	}
	for _, i := range g.shape.Perm(len(kinds)) {
		keys = append(keys, g.pick(strconv.Itoa(i+1), columnNames[i])+g.pick("", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"))
	}
	sql += " ORDER BY " + strings.Join(keys, ", ")
	if g.chance(25) {
		sql += " OFFSET " + g.small()
	}
	if g.chance(60) {
		sql += fmt.Sprintf(g.pick(" LIMIT %s", " LIMIT %s", " FETCH FIRST %s ROWS WITH TIES"), g.small())
	}
	return sql, true
}

// withSettledTypes hides a quirk: Postgres 18 gives the columns of INTERSECT and
// EXCEPT one typmod when it describes them, and another when it runs them.
func withSettledTypes(sql string, columns int) string {
	targets := make([]string, columns)
	for i, name := range columnNames[:columns] {
		targets[i] = "coalesce(" + name + ", " + name + ")"
	}
	return "SELECT " + selectList(targets) + " FROM (" + sql + ") settled"
}

// selection returns a plain SELECT, and an expression that it can be sorted by, if there is one.
func (g *generator) selection(outer []string, kinds []kind, top bool) (sql, sortKey string) {
	from, own := g.from(outer)
	visible := slices.Concat(own, outer)
	var conditions []string
	if len(outer) > 0 && g.chance(85) {
		conditions = append(conditions, g.equality(own, outer))
	}
	for g.chance(40) {
		conditions = append(conditions, g.condition(own, visible))
	}
	if conditions != nil {
		from += " WHERE " + strings.Join(conditions, " AND ")
	}
	if g.chance(35) {
		targets, clauses := g.grouping(own, kinds, top)
		return "SELECT " + selectList(targets) + from + clauses, ""
	}
	targets := make([]string, len(kinds))
	for i, k := range kinds {
		switch {
		case i == 0 && k == integer && g.chance(60):
			targets[i] = g.pick(own...) + ".k"
		case k == integer && g.chance(8):
			targets[i] = g.pick("rank()", "count(*)", "sum("+g.column(own, integer)+"::int)") + " OVER (" +
				g.pick("", "PARTITION BY "+g.key(own)) + " ORDER BY " + g.column(own, number) + ")"
		default:
			targets[i] = g.expression(visible, k)
		}
	}
	if g.chance(15) {
		return "SELECT DISTINCT " + selectList(targets) + from, ""
	}
	return "SELECT " + selectList(targets) + from, g.column(own, kind(g.pick("i", "t", "n")[0]))
}

func selectList(targets []string) string {
	for i := range targets {
		targets[i] += " AS " + columnNames[i]
	}
	return strings.Join(targets, ", ")
}

func (g *generator) grouping(own []string, kinds []kind, top bool) (targets []string, clauses string) {
	var keys []string
	for i, k := range kinds {
		target := g.aggregate(own, k, top)
		if i == 0 && g.chance(70) || g.chance(15) {
			if target = g.column(own, k); k == integer {
				target = g.pick(target, g.key(own), g.key(own), "("+target+" % "+strconv.Itoa(2+g.constants.IntN(3))+")")
			}
			keys = append(keys, g.pick(target, target, strconv.Itoa(i+1)))
		}
		targets = append(targets, target)
	}
	if keys != nil {
		clauses = fmt.Sprintf(g.pick(" GROUP BY %s", " GROUP BY %s", " GROUP BY %s", " GROUP BY %s", " GROUP BY ROLLUP (%s)"), strings.Join(keys, ", "))
	}
	if g.chance(20) {
		clauses += " HAVING " + g.aggregate(own, integer, top) + g.pick(" > ", " <> ") + g.value(nil, integer)
	}
	return targets, clauses
}

// aggregate keeps numbers at one scale, since which of 1.0 and 1.00 stands for both is not defined.
func (g *generator) aggregate(own []string, k kind, top bool) string {
	value := g.column(own, k)
	filter := ""
	if g.chance(12) {
		filter = " FILTER (WHERE " + g.comparison(own) + ")"
	}
	switch {
	case k == integer:
		return g.pick("count(*)", "count("+value+")", "count(DISTINCT "+g.column(own, text)+")", "sum("+value+"::int)",
			"sum(DISTINCT "+value+"::int)", "max("+value+")", "min("+value+")") + filter
	case k == number && g.chance(50):
		return "round(" + g.pick("avg", "sum", "var_samp", "stddev_pop") + "(" + value + ")" + filter + ", 2)"
	case k == text && top && g.chance(30):
		return "string_agg(" + value + ", ',' ORDER BY " + value + ")" + filter
	}
	return g.pick("min(", "max(") + value + ")" + filter
}

func (g *generator) from(outer []string) (sql string, aliases []string) {
	sql, alias := g.relation(outer)
	aliases = []string{alias}
	for g.tablesLeft > 0 && len(aliases) < 3 && g.chance(45) {
		join := g.pick("JOIN", "JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "LATERAL")
		if join == "LATERAL" {
			query := g.relationQuery(aliases)
			aliases = append(aliases, g.alias())
			sql += g.pick(" JOIN", " LEFT JOIN") + " LATERAL (" + query + ") " + aliases[len(aliases)-1] + " ON true"
			continue
		}
		right, alias := g.relation(outer)
		on := g.equality([]string{alias}, aliases)
		if aliases = append(aliases, alias); g.chance(30) {
			on += " AND " + g.comparison(aliases)
		}
		if len(aliases) == 2 && g.chance(15) {
			sql += " " + join + " " + right + g.pick(" USING (k)", " USING (k, t)", " USING (a)")
			break
		}
		sql += " " + join + " " + right + " ON " + on
	}
	return " FROM " + sql, aliases
}

func (g *generator) alias() string {
	g.aliases++
	return "r" + strconv.Itoa(g.aliases)
}

func (g *generator) relation(outer []string) (sql, alias string) {
	switch {
	case g.hasCTE && g.chance(40):
		sql = "shared"
	case g.tablesLeft > 1 && g.chance(20):
		if g.tablesLeft--; g.chance(80) {
			outer = nil
		}
		sql = "(" + g.relationQuery(outer) + ")"
	default:
		g.tablesLeft--
		sql = g.pick(relations...)
	}
	alias = g.alias()
	return sql + " " + alias, alias
}
