package querygen

import "strconv"

func (g *generator) small() string { return strconv.Itoa(g.constants.IntN(9)) }

func (g *generator) constant(k kind) string {
	among := func(choices ...string) string { return choices[g.constants.IntN(len(choices))] }
	switch k {
	case text:
		return among("'a'", "'B'", "'b'", "'é'", "'_z'")
	case number:
		return among("0.00", "2.50", "6.25")
	case mood:
		return among("'sad'", "'calm'", "'glad'") + "::mood"
	}
	return g.small()
}

func (g *generator) column(aliases []string, k kind) string {
	if k == integer {
		return g.pick(aliases...) + "." + g.pick("k", "a", "b")
	}
	return g.pick(aliases...) + "." + string(k)
}

// key returns an integer column that is most often the key.
func (g *generator) key(aliases []string) string {
	return g.pick(aliases...) + "." + g.pick("k", "k", "k", "k", "a", "b")
}

// value returns a constant or a scalar subquery.
func (g *generator) value(visible []string, k kind) string {
	if g.tablesLeft <= 0 || g.chance(75) {
		return g.constant(k)
	}
	from, own := g.from(nil)
	if len(visible) > 0 && g.chance(60) {
		from += " WHERE " + g.equality(own, visible)
	}
	return "(SELECT " + g.aggregate(own, k, false) + from + ")"
}

func (g *generator) expression(visible []string, k kind) string {
	switch column := g.column(visible, k); {
	case g.chance(75):
		return column
	case k == integer && g.chance(40):
		return "(" + column + g.pick(" + ", " - ", " * ") + g.value(visible, k) + ")"
	case g.chance(50):
		return "coalesce(" + column + ", " + g.value(visible, k) + ")"
	default:
		return "CASE WHEN " + g.comparison(visible) + " THEN " + column + " END"
	}
}

func (g *generator) equality(left, right []string) string {
	x, y := []string{g.pick(left...)}, []string{g.pick(right...)}
	texts := g.column(x, text) + " = " + g.column(y, text)
	keys := g.key(x) + " = " + g.key(y)
	return g.pick(keys, keys, keys, keys, keys+" AND "+texts, texts)
}

func (g *generator) comparison(aliases []string) string {
	key, k := g.key(aliases), kind(g.pick("i", "i", "t", "n", "m")[0])
	switch g.shape.IntN(9) {
	case 0, 1:
		return key + " = " + g.small()
	case 2:
		return key + g.pick(" IN (", " IN (", " NOT IN (") + g.small() + ", " + g.small() + g.pick(")", ", NULL)")
	case 3:
		return key + " = ANY ('{" + g.small() + "," + g.small() + "}')"
	case 4:
		return g.column(aliases, k) + g.pick(" IS NULL", " IS NOT NULL")
	case 5:
		return "(" + g.comparison(aliases) + g.pick(" OR ", " OR NOT ", " AND ") + g.comparison(aliases) + ")"
	case 6:
		return g.column(aliases, k) + g.pick(" = ", " < ", " IS DISTINCT FROM ") + g.column(aliases, k)
	}
	return g.column(aliases, k) + g.pick(" = ", " < ", " >= ", " <> ") + g.constant(k)
}

func (g *generator) condition(own, visible []string) string {
	if g.tablesLeft <= 0 || g.chance(55) {
		return g.comparison(own)
	}
	if g.chance(50) {
		query, _ := g.query(visible, []kind{integer}, false)
		return g.pick("EXISTS (", "EXISTS (", "NOT EXISTS (") + query + ")"
	}
	if g.chance(30) {
		return g.key(own) + g.pick(" = ", " > ") + g.value(visible, integer)
	}
	if g.chance(80) {
		visible = nil
	}
	query, _ := g.query(visible, []kind{integer}, false)
	return g.key(own) + g.pick(" IN (", " IN (", " NOT IN (", " > ALL (") + query + ")"
}
