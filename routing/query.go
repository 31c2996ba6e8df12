package routing

import (
	"crypto/rand"
	"slices"
	"sync"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// harmlessEffects do not keep a statement from being run twice.
const harmlessEffects = catalog.Clock | catalog.ReadsSettings

// planQuery plans a SELECT, INSERT, UPDATE, DELETE or MERGE.
func (s *Scope) planQuery(text *Text, stmt *pg.Node) (*Plan, error) {
	a, err := s.analyze(text, stmt)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Kind: Read, Effects: s.reachOf(text, stmt).Effects, route: a.route(), query: newQuery(s, text)}
	plan.Sequences = a.sequenceUse()
	if len(a.targets) > 0 {
		plan.Kind = Write
	}
	if name := a.root.where.GetCurrentOfExpr().GetCursorName(); name != "" {
		plan.Cursor = &Cursor{Name: name}
	}
	// System views show the state of the backend that reads them.
	plan.Repeatable = plan.Effects&^harmlessEffects == 0 && !a.unknown && !slices.ContainsFunc(a.tables, isSystemTable)
	return plan, nil
}

// query is what a plan keeps for planning across nodes.
type query struct {
	scope   *Scope
	text    *Text
	clocked func() (template, error)

	mu    sync.Mutex
	reads map[readKey]*ReadPlan
	id    func() string
	write func() (*writeShape, error)
	// abridged is true if text has only some rows of a long INSERT.
	abridged bool
}

func newQuery(s *Scope, text *Text) *query {
	q := &query{scope: s, text: text}
	q.clocked = sync.OnceValues(q.clockTemplate)
	q.id = sync.OnceValue(rand.Text)
	q.write = sync.OnceValues(q.writeShape)
	return q
}

// route returns the rule by which one node may run the statement as it stands.
func (a *analysis) route() *route {
	snapshot := a.scope.Snapshot
	if snapshot.Members.Len() == 1 {
		return fixedRoute(snapshot.Home.Set())
	}
	r := &route{anyOf: snapshot.Members}
	for _, c := range a.calls {
		r.anyOf &= c.nodes
	}
	if len(a.tables) == 0 && r.anyOf.Has(snapshot.Home) {
		r.anyOf = snapshot.Home.Set()
	}
	known := a.knownValues()
	for _, table := range a.tables {
		if !table.relation.Placement.Split() {
			r.anyOf &= a.wholeOn(table)
		} else if !table.unread && !a.atCursor(table) {
			r.keys = append(r.keys, a.keyRoute(table, known))
		}
	}
	for _, t := range a.targets {
		if !a.routeTarget(r, t, known) {
			return fixedRoute(0)
		}
	}
	return r
}

// atCursor reports whether table is the target of a write WHERE CURRENT OF.
func (a *analysis) atCursor(table *fromItem) bool {
	return table.block == a.root && table.node == nil && a.root.where.GetCurrentOfExpr() != nil
}

// wholeOn returns the nodes that can each read all of a table. Row locks are
// taken on the first copy, where writers start too.
func (a *analysis) wholeOn(table *fromItem) catalog.NodeSet {
	nodes := a.scope.nodesOf(table.relation)
	switch {
	case table.relation.Placement.Split():
		return 0
	case table.lock != nil:
		return nodes.First().Set()
	}
	return nodes
}

// keyRoute returns the rule for the nodes whose rows of a split table matter.
func (a *analysis) keyRoute(table *fromItem, known map[column][]*valueSet) keyRoute {
	r := keyRoute{snapshot: a.scope.Snapshot, placement: &table.relation.Placement}
	key := table.keyColumns()
	if len(key) == 0 || slices.ContainsFunc(key, func(c column) bool { return known[c] == nil }) {
		return r
	}
	for _, first := range known[key[0]] {
		sets := []*valueSet{first}
		for _, c := range key[1:] {
			paired := slices.IndexFunc(known[c], func(set *valueSet) bool { return set.choice == first.choice })
			sets = append(sets, known[c][max(paired, 0)])
		}
		r.limits = append(r.limits, keyListOf(sets))
	}
	return r
}

// keyListOf combines a value set for each key column, case by case where they come from one OR.
func keyListOf(sets []*valueSet) keyList {
	choice := sets[0].choice
	list := make(keyList, 1)
	if len(sets) > 1 && choice != nil {
		list = make(keyList, len(sets[0].cases))
	} else {
		choice = new(int)
	}
	for i := range list {
		for _, set := range sets {
			if set.choice == choice {
				list[i] = append(list[i], set.cases[i])
			} else {
				list[i] = append(list[i], set.values)
			}
		}
	}
	return list
}

// routeTarget adds what a write asks of its node. It fails if no one node can do it.
func (a *analysis) routeTarget(r *route, t *target, known map[column][]*valueSet) bool {
	if t.table == nil {
		return true
	}
	placement := &t.table.relation.Placement
	if !placement.Split() {
		return !hasCopies(t.table.relation)
	}
	if len(t.inserts) > 0 {
		list := make(keyList, len(t.inserts))
		for i, row := range t.inserts {
			if list[i] = a.insertedKey(t, row, known); list[i] == nil {
				return false
			}
		}
		r.keys = append(r.keys, keyRoute{a.scope.Snapshot, placement, []keyList{list}, true})
	}
	for _, set := range t.updates {
		for _, key := range placement.Key {
			if value, assigned := set[key.Name]; assigned {
				before := known[t.table.tableColumn(key.Name)]
				after, ok := a.valueOf(t.block, value.expr, key.Type, pghash.Assign)
				if !ok || before == nil || len(before[0].values) != 1 || before[0].values[0].array {
					return false
				}
				r.kept = append(r.kept, keptKey{a.scope.Snapshot, before[0].values[0], after})
			}
		}
	}
	return true
}

// insertedKey returns the values that a new row's key can have, or nil if they are unknown.
func (a *analysis) insertedKey(t *target, row assignments, known map[column][]*valueSet) (key keySet) {
	for _, c := range t.table.keyColumns() {
		definition := c.definition()
		keyType, _ := pghash.TypeOf(definition.Type, definition.Typmod)
		given := row[definition.Name]
		if t.ignoresIdentity && definition.Identity != 0 {
			return nil
		}
		if value, ok := a.valueOf(t.block, given.expr, keyType, pghash.Assign); ok {
			key = append(key, []keyValue{value})
		} else if sets := known[given.column]; sets != nil && storesUnchanged(given.column.definition(), definition) {
			key = append(key, sets[0].values)
		} else {
			return nil
		}
	}
	return key
}

// storesUnchanged reports whether values of one column keep their hash when they are stored in another.
func storesUnchanged(from, to *catalog.Column) bool {
	return sameFamily(from, to) && (to.Typmod < 0 || to.Typmod == from.Typmod)
}
