package routing

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// spread is a way to run a block on several nodes, so that their rows together
// are its rows. Each row stems from one row of a driver table. Every other split
// table is tied to the drivers' key by facts, so its rows that matter are on
// the same node.
type spread struct {
	// drivers has one table, or one for each side of a UNION ALL or a FULL JOIN.
	drivers []*fromItem
	// nodes hold the drivers.
	nodes catalog.NodeSet
	// local holds the columns whose values that matter belong to the running node.
	local map[column]keyPart
	// missing lists the tables that keep the spread from working: split ones
	// that are not tied to a driver, and others that some node lacks.
	missing []*fromItem
	// repartitioned is set, in place of drivers, if the nodes join shares of two
	// parts. It has the tables' names, the rule for the nodes and the inputs.
	repartitioned *Step
}

// keyPart is one column of the key of a colocation group.
type keyPart struct {
	group           *catalog.PartitionMap
	position, width int
}

// nodeRule picks the nodes of a spread for one execution.
type nodeRule []keyRoute

// nodes leaves out those that own none of the keys that the statement names.
// One is always kept, to give the answer for no rows.
func (rule nodeRule) nodes(args *Args) (nodes catalog.NodeSet) {
	for i := range rule {
		nodes |= rule[i].nodes(args)
	}
	if nodes == 0 {
		return rule[0].placement.Nodes.First().Set()
	}
	return nodes
}

func (a *analysis) nodeRule(drivers []*fromItem) (rule nodeRule) {
	known := a.knownValues()
	for _, driver := range drivers {
		rule = append(rule, a.keyRoute(driver, known))
	}
	return rule
}

// spreads returns each way to spread b's FROM and WHERE. What b then does with
// those rows is not considered, but the tables in its other clauses are.
func (a *analysis) spreads(b *block) (ways []*spread) {
	for _, drivers := range a.coreDrivers(b) {
		ways = append(ways, a.spreadBy(b, drivers))
	}
	return ways
}

func (a *analysis) spreadBy(b *block, drivers []*fromItem) *spread {
	s := &spread{drivers: drivers, local: a.localColumns(b, drivers)}
	for _, driver := range drivers {
		s.nodes |= driver.relation.Placement.Nodes
	}
	for _, table := range a.tables {
		if b.contains(table.block) && !table.unread && !slices.Contains(drivers, table) &&
			!s.tied(table) && !a.wholeOn(table).Covers(s.nodes) {
			s.missing = append(s.missing, table)
		}
	}
	return s
}

// tied reports whether the rows of a hash table that matter are on the running node.
func (s *spread) tied(table *fromItem) bool {
	return s.holdsKey(table.keyColumns(), table.relation.Placement.Map)
}

// holdsKey reports whether columns, in order, are a key of group that the running node owns.
func (s *spread) holdsKey(columns []column, group *catalog.PartitionMap) bool {
	for i, c := range columns {
		if s.local[c] != (keyPart{group, i, len(columns)}) {
			return false
		}
	}
	return group != nil
}

// separates reports whether rows that are equal in columns are on the same node.
// A column that an outer join can make NULL does not count, as NULLs are everywhere.
func (s *spread) separates(columns []column) bool {
	var first keyPart
	positions := map[int]bool{}
	for _, c := range columns {
		part, local := s.local[c]
		if local && neverPadded(c) && (first.group == nil || first.group == part.group) {
			first, positions[part.position] = part, true
		}
	}
	return first.group != nil && len(positions) == first.width
}

// neverPadded reports whether neither an outer join nor a grouping set turns c into NULL.
func neverPadded(c column) bool {
	if c.item == nil || c.item.outerJoin() != nil {
		return false
	}
	query := c.item.query
	if c.item == c.item.block.result {
		query = c.item.block
	}
	switch {
	case query == nil:
		return true
	case c.index >= len(query.outputs), slices.ContainsFunc(query.stmt.GetGroupClause(), isGroupingSet):
		return false
	case query.arms != nil:
		return !query.correlated && neverPadded(column{query.arms[0].result, c.index}) &&
			neverPadded(column{query.arms[1].result, c.index})
	}
	return neverPadded(query.outputs[c.index].column)
}

func isGroupingSet(item *pg.Node) bool { return item.GetGroupingSet() != nil }

// localColumns follows the facts that hold inside b from the drivers' keys.
func (a *analysis) localColumns(b *block, drivers []*fromItem) map[column]keyPart {
	local := map[column]keyPart{}
	for _, driver := range drivers {
		key := driver.keyColumns()
		for i, c := range key {
			local[c] = keyPart{driver.relation.Placement.Map, i, len(key)}
		}
	}
	a.chainFacts(func(f *fact) bool {
		if _, known := local[f.target]; known || f.from == nil {
			return false
		}
		part, ok := local[f.from[0]]
		if ok = ok && local[f.from[len(f.from)-1]] == part && b.contains(f.block); ok {
			local[f.target] = part
		}
		return ok
	})
	return local
}

// coreDrivers returns the sets of tables over whose shares b's FROM distributes.
func (a *analysis) coreDrivers(b *block) (ways [][]*fromItem) {
	if b.arms != nil {
		left, right := a.drivers(b.arms[0]), a.drivers(b.arms[1])
		if b.stmt.Op != pg.SetOperation_SETOP_UNION || len(left) == 0 || len(right) == 0 {
			return nil
		}
		return [][]*fromItem{slices.Concat(a.bestDrivers(b.arms[0], left), a.bestDrivers(b.arms[1], right))}
	}
	for _, item := range b.from {
		ways = append(ways, a.itemDrivers(item)...)
	}
	return ways
}

// bestDrivers picks the way that leaves the fewest tables missing.
func (a *analysis) bestDrivers(b *block, ways [][]*fromItem) []*fromItem {
	if len(ways) == 1 {
		return ways[0]
	}
	return slices.MinFunc(ways, func(x, y []*fromItem) int {
		return len(a.spreadBy(b, x).missing) - len(a.spreadBy(b, y).missing)
	})
}

// drivers is coreDrivers for a block whose every clause must distribute. An
// ORDER BY does not: Postgres keeps a subquery's order, and users rely on that.
func (a *analysis) drivers(b *block) [][]*fromItem {
	if b.stmt == nil || b.limited() || len(b.stmt.SortClause) > 0 {
		return nil
	}
	return slices.DeleteFunc(a.coreDrivers(b), func(drivers []*fromItem) bool {
		if !b.grouped() && !b.deduplicates() && len(b.windows) == 0 {
			return false
		}
		s := &spread{local: a.localColumns(b, drivers)}
		return !a.worksWithin(b, s.separates) || !s.keepsDistinct(b)
	})
}

// deduplicates reports whether b has DISTINCT in either form, or is a UNION without ALL.
func (b *block) deduplicates() bool {
	return len(b.stmt.GetDistinctClause()) > 0 || b.arms != nil && !b.stmt.All
}

// keepsDistinct reports whether rows from different nodes cannot be duplicates for DISTINCT or UNION.
func (s *spread) keepsDistinct(b *block) bool {
	if !b.deduplicates() || b.distinctOn() != nil {
		return true
	}
	var results []column
	for _, f := range b.result.fields {
		results = append(results, f.column)
	}
	return s.separates(results)
}

func (a *analysis) itemDrivers(item *fromItem) [][]*fromItem {
	switch {
	case item.join != nil:
		return a.joinDrivers(item)
	case item.cte != nil && (item.cte.uses > 1 || item.query.contains(item.block)):
	case item.query != nil:
		return a.drivers(item.query)
	case item.relation != nil && item.relation.Placement.Split() && !item.unread:
		return [][]*fromItem{{item}}
	}
	return nil
}

func (a *analysis) joinDrivers(join *fromItem) [][]*fromItem {
	switch join.join.Jointype {
	case pg.JoinType_JOIN_INNER:
		return append(a.itemDrivers(join.left), a.itemDrivers(join.right)...)
	case pg.JoinType_JOIN_LEFT:
		return a.itemDrivers(join.left)
	case pg.JoinType_JOIN_RIGHT:
		return a.itemDrivers(join.right)
	}
	// A full join distributes if it pairs two colocated tables by their keys.
	facts := append(a.conditionFacts(join.block, join.join.Quals), a.usingFacts(join)...)
	left, right := join.left, join.right
	if left.relation == nil || right.relation == nil || left.query != nil || right.query != nil ||
		!left.relation.Placement.Split() || !left.relation.Placement.Colocated(&right.relation.Placement) {
		return nil
	}
	for i, key := range left.keyColumns() {
		pairs := func(f *fact) bool { return f.target == key && slices.Equal(f.from, right.keyColumns()[i:i+1]) }
		if !slices.ContainsFunc(facts, pairs) {
			return nil
		}
	}
	return [][]*fromItem{{left, right}}
}

// unsteady returns a block inside b that Postgres would evaluate once, and that
// could come out differently on each node of a spread. It returns b itself for
// a volatile function in its FROM, and nil if there is nothing of the kind.
func (a *analysis) unsteady(b *block, s *spread) *block {
	if !s.drivenFrom(b) && !b.correlated && (a.callsVolatile(b) || a.picksRows(b)) {
		return b
	}
	for _, item := range b.items {
		if item.node.GetRangeTableSample() != nil && !item.relation.Placement.Split() ||
			item.node.GetRangeFunction() != nil && a.effectsIn(item.node).Any(catalog.Volatile) {
			return b
		}
	}
	for _, child := range b.children {
		if found := a.unsteady(child, s); found != nil {
			return found
		}
	}
	return nil
}

func (a *analysis) callsVolatile(b *block) bool {
	return slices.ContainsFunc(a.calls, func(c *call) bool {
		return c.reach.Effects.Any(catalog.Volatile) && b.contains(c.block)
	})
}

// picksRows reports whether b's result may depend on the order in which a
// node stores the rows of a replicated table.
func (a *analysis) picksRows(b *block) bool {
	copied := func(table *fromItem) bool { return hasCopies(table.relation) && b.contains(table.block) }
	if !b.limited() && b.distinctOn() == nil && len(b.windows) == 0 || !slices.ContainsFunc(a.tables, copied) {
		return false
	}
	if len(b.items) != 1 || b.items[0].relation == nil || !b.items[0].relation.HasPrimaryKey || len(b.windows) > 0 {
		return true
	}
	decided := a.keyColumnsOf(b, sortExpressions(b.stmt))
	for _, f := range a.conditionFacts(b, b.where) {
		if f.values != nil && len(f.values.values) == 1 && !f.values.values[0].array {
			decided = append(decided, f.target)
		}
	}
	return slices.ContainsFunc(b.items[0].relation.Uniques[0], func(name string) bool {
		return !slices.Contains(decided, b.items[0].tableColumn(name))
	})
}

// spreadWrite reports whether each node can run a lone INSERT, UPDATE, DELETE or
// MERGE as it stands, on its own share of a split table. It does not consider
// the target's own defaults and triggers, nor whether the key is assigned.
func (a *analysis) spreadWrite() (nodeRule, bool) {
	if len(a.targets) != 1 || a.targets[0].block != a.root || a.targets[0].table == nil {
		return nil, false
	}
	t := a.targets[0]
	ways := [][]*fromItem{{t.table}}
	switch {
	case !t.table.relation.Placement.Split(), a.root.where.GetCurrentOfExpr() != nil:
		return nil, false
	case t.source != nil:
		ways = a.drivers(t.source)
	case t.mergeOn != nil:
		ways = a.itemDrivers(a.root.from[1])
	case len(t.inserts) > 0:
		return nil, false
	}
	for _, drivers := range ways {
		s := a.spreadBy(a.root, drivers)
		runs := func(c *call) bool { return c.target != nil || c.nodes.Covers(s.nodes) }
		inserts := func(row assignments) bool { return s.storesLocally(t, row) }
		if len(s.missing) == 0 && all(a.calls, runs) && all(t.inserts, inserts) && a.unsteady(a.root, s) == nil {
			return a.nodeRule(drivers), true
		}
	}
	return nil, false
}

// storesLocally reports whether a new row belongs on the node that computes it.
func (s *spread) storesLocally(t *target, row assignments) bool {
	placement := &t.table.relation.Placement
	if placement.Policy == catalog.Random {
		return placement.Nodes.Covers(s.nodes)
	}
	var given []column
	for _, key := range t.table.keyColumns() {
		from := row[key.definition().Name].column
		if !storesUnchanged(from.definition(), key.definition()) || t.ignoresIdentity {
			return false
		}
		given = append(given, from)
	}
	return s.holdsKey(given, placement.Map)
}

func all[T any](items []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !holds(item) })
}
