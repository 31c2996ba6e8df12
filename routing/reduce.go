package routing

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// readPlanner reduces a query until nodes can run it. Each round takes the
// largest piece that they can run out of the tree, makes it a part, and leaves
// a subquery over that part's rows in its place. Then the tree is analyzed afresh.
type readPlanner struct {
	scope *Scope
	// text is what the tree's locations point into. args has the same shape.
	text    *Text
	args    *Args
	options ReadOptions
	prober  Prober

	tree *pg.Node
	a    *analysis
	plan *ReadPlan
	// gathered names the tables whose rows had to meet those of other nodes.
	gathered []string
	// unites is true if a UNION has to compare the rows of several nodes.
	unites bool
	sizes  sizes
	// narrowed holds the tables that have been given the filters which the rest of the query implies.
	narrowed map[*pg.Node]bool
	// policiesApply caches whether row-level security binds the client.
	policiesApply map[*catalog.Relation]bool
}

// maxRounds bounds planning, whose work grows with the square of the number of parts.
const maxRounds = 500

var lastReadID atomic.Uint64

func planRead(q *query, args *Args, options ReadOptions, prober Prober) (*ReadPlan, error) {
	if err := prober.Check(); err != nil {
		return nil, err
	}
	options.Sealed = options.Sealed || options.Flat
	p := &readPlanner{
		scope: q.scope, text: args.Text.Clone(), args: args, options: options, prober: prober, plan: &ReadPlan{ID: lastReadID.Add(1)},
		sizes: newSizes(), narrowed: map[*pg.Node]bool{}, policiesApply: map[*catalog.Relation]bool{},
	}
	p.text.pinned = q.text.pinned
	var err error
	if p.tree, err = p.text.parse(); err != nil {
		return nil, err
	}
	if err := checkDeparses(p.tree); err != nil {
		return nil, err
	}
	original := cloneNode(p.tree)
	written, err := p.scope.analyze(p.text, original)
	if err != nil {
		return nil, err
	}
	if err := written.checkSettingOrder(); err != nil {
		return nil, err
	}
	for range maxRounds {
		if err := p.round(); err != nil {
			return nil, err
		}
		if p.plan.Final != nil {
			if err := p.judge(); err != nil {
				return nil, err
			}
			return p.plan, written.checkRowAddresses(original, p.plan.Strategy == Gather)
		}
	}
	return nil, pgerr.New(pgerr.LimitExceeded, "the query has too many parts that run on different nodes",
		"Split it into smaller statements, or colocate its tables with close_to.")
}

func (p *readPlanner) round() error {
	if err := p.reanalyze(); err != nil {
		return err
	}
	if changed, err := p.normalize(); changed || err != nil {
		return err
	}
	root, home := p.a.root, p.scope.Snapshot.Home.Set()
	nodes := p.nodesForWhole(root)
	if p.options.Home {
		nodes &= home
	}
	if nodes != 0 && (!p.sealed() || !slices.ContainsFunc(p.a.tables, needsSnapshot)) {
		return p.finish(&Step{What: "finish the query", anyOf: nodes}, root.stmt)
	}
	finishers := p.scope.Snapshot.Members
	for _, c := range p.a.calls {
		if c.table == nil && (c.block.view == nil || c.nodes == 0) {
			if finishers &= c.nodes; finishers == 0 {
				return c.refusal(p.scope)
			}
		}
	}
	if finishers.Covers(home) {
		finishers = home
	}
	return p.reduce(root, finishers.First().Set())
}

// sealed reports whether Final may no longer read tables.
func (p *readPlanner) sealed() bool { return p.options.Sealed && len(p.plan.Parts) > 0 }

// onceEffects must happen on one node, which the session can follow.
const onceEffects = catalog.ChangesSettings | catalog.Notifies | catalog.Writes

func (p *readPlanner) reanalyze() (err error) {
	if p.a, err = p.scope.analyzeWith(p.text, p.tree, p.carriedColumns()); err != nil {
		return err
	}
	clear(p.sizes.items)
	for _, c := range p.a.calls {
		routed := func(table *fromItem) bool { return table.routedCall == c }
		if c.reach.Effects.Any(onceEffects) && c.nodes.Len() > 1 && !slices.ContainsFunc(p.a.tables, routed) {
			c.nodes &= p.scope.Snapshot.Home.Set()
		}
		if c.table != nil && c.table.relation.RowSecurity && c.block.view == nil && c.nodes != p.scope.Snapshot.Members {
			if err := p.dropIdlePolicy(c); err != nil {
				return err
			}
		}
	}
	return nil
}

// dropIdlePolicy lifts a policy's demands if it does not apply to the client, as for the table's owner.
func (p *readPlanner) dropIdlePolicy(c *call) error {
	relation := c.table.relation
	if _, known := p.policiesApply[relation]; !known {
		row, err := p.prober.Row(p.scope.Snapshot.Home, "SELECT pg_catalog.row_security_active("+relationLiteral(relation)+")")
		if err != nil {
			return err
		}
		p.policiesApply[relation] = row[0] != "f"
	}
	if !p.policiesApply[relation] {
		c.nodes = p.scope.Snapshot.Members
	}
	return nil
}

// nodesForWhole returns the nodes of which each could run all of b.
func (p *readPlanner) nodesForWhole(b *block) catalog.NodeSet {
	nodes := p.scope.Snapshot.Members
	for _, table := range p.tablesIn(b) {
		nodes &= p.a.wholeOn(table)
	}
	for _, c := range p.a.calls {
		if b.contains(c.block) {
			nodes &= c.nodes
		}
	}
	return nodes
}

func (p *readPlanner) tablesIn(b *block) []*fromItem {
	return slices.DeleteFunc(slices.Clone(p.a.tables), func(table *fromItem) bool { return !b.contains(table.block) })
}

// runsOn reports whether all of nodes can run the code in b, but for that under the given parts of it.
func (p *readPlanner) runsOn(nodes catalog.NodeSet, b *block, except ...*pg.Node) bool {
	var spared []*call
	for _, part := range except {
		spared = append(spared, p.a.callsIn(part)...)
	}
	return all(p.a.calls, func(c *call) bool {
		return c.nodes.Covers(nodes) || !b.contains(c.block) || slices.Contains(spared, c)
	})
}

// reduce takes one step towards a form of b that every node in at can run. b stands alone.
func (p *readPlanner) reduce(b *block, at catalog.NodeSet) error {
	mayCut := !p.options.Flat || len(p.inputsIn(b)) == 0
	if nodes := p.nodesForWhole(b); nodes != 0 && mayCut && (b != p.a.root || !p.sealed()) {
		if done, err := p.cutWhole(b, nodes); done || err != nil {
			return err
		}
	}
	if mayCut {
		if done, err := p.reduceBySpread(b); done || err != nil {
			return err
		}
	}
	absent := slices.DeleteFunc(p.tablesIn(b), func(table *fromItem) bool {
		return p.stays(table, at) && (!p.options.Sealed || at.Len() > 1 || !needsSnapshot(table))
	})
	if len(absent) == 0 {
		return pgerr.Refuse("no node can run all the functions in this query next to the tables that they are applied to",
			"Split it into separate statements, or replicate the tables that the functions read.")
	}
	return p.removeLightest(absent, b, nil, at)
}

// stays reports whether every node in at can read a table, with the policies and views around it.
func (p *readPlanner) stays(table *fromItem, at catalog.NodeSet) bool {
	unit := outermostView(table)
	return p.a.wholeOn(table).Covers(at) && all(p.a.calls, func(c *call) bool {
		return c.nodes.Covers(at) || c.table != unit && (unit.query == nil || !unit.query.contains(c.block))
	})
}

// reduceBySpread runs b on the nodes of its split tables, or brings something that is missing to them.
func (p *readPlanner) reduceBySpread(b *block) (done bool, err error) {
	ways := slices.DeleteFunc(p.a.spreads(b), func(s *spread) bool {
		unsteady := p.a.unsteady(b, s)
		return !p.runsOn(s.nodes, b, upperClauses(b)...) ||
			unsteady != nil && (unsteady.view != nil || unsteady.correlated || s.drivenFrom(unsteady))
	})
	for _, s := range ways {
		if len(s.missing) == 0 && p.a.unsteady(b, s) == nil {
			if done, err := p.cutSpread(b, s); done || err != nil {
				return done, err
			}
		}
	}
	// The OIDs in system tables mean nothing on other nodes.
	if p.options.Flat || slices.ContainsFunc(p.tablesIn(b), isSystemTable) {
		return false, nil
	}
	if done, err := p.repartition(b, ways); done || err != nil {
		return done, err
	}
	s, err := p.cheapest(slices.DeleteFunc(ways, func(s *spread) bool {
		return len(s.missing) == 0 && p.a.unsteady(b, s) == nil
	}))
	switch {
	case s == nil || err != nil:
		return false, err
	case len(s.missing) > 0:
		return true, p.removeLightest(s.missing, b, s, s.nodes)
	}
	unsteady := p.a.unsteady(b, s)
	if nodes := p.nodesForWhole(unsteady); nodes != 0 {
		return p.cutWhole(unsteady, nodes)
	}
	return false, nil
}

func (s *spread) drivenFrom(b *block) bool {
	return s != nil && slices.ContainsFunc(s.drivers, func(driver *fromItem) bool { return b.contains(driver.block) })
}

func isLocked(table *fromItem) bool { return table.lock != nil }

// needsSnapshot is false for the tables that no other client's commit across nodes changes.
func needsSnapshot(table *fromItem) bool { return !isSystemTable(table) && !table.relation.Temporary }

func isSystemTable(table *fromItem) bool {
	schema := table.relation.Name.Schema
	return schema == systemSchema || schema == "information_schema"
}

// cheapest returns the spread that has the fewest rows to be brought to it, or nil.
func (p *readPlanner) cheapest(ways []*spread) (best *spread, err error) {
	var least float64
	for _, s := range ways {
		moved, err := p.totalRows(s.missing)
		if err != nil {
			return nil, err
		}
		kept, err := p.totalRows(s.drivers)
		if err != nil {
			return nil, err
		}
		// A sealed plan reads what it brings twice, which pays only if that is little.
		// But a table that stays in place has just the rows locked that the join keeps.
		locks := slices.ContainsFunc(s.drivers, isLocked) && !slices.ContainsFunc(s.missing, isLocked)
		if locks {
			return s, nil
		}
		if (best == nil || moved < least) && (!p.options.Sealed || moved*smallSide < kept) {
			best, least = s, moved
		}
	}
	return best, nil
}

// removeLightest takes a step towards ridding b of the smallest of some tables.
// Its rows can then narrow the others. Whatever holds a driver of s stays in place.
func (p *readPlanner) removeLightest(tables []*fromItem, b *block, s *spread, at catalog.NodeSet) error {
	rows := map[*fromItem]float64{}
	for _, table := range tables {
		var err error
		if rows[table], err = p.rowsAfterLimits(table, b); err != nil {
			return err
		}
	}
	table := slices.MinFunc(tables, func(x, y *fromItem) int { return cmp.Compare(rows[x], rows[y]) })
	p.noteGathered(table)
	var largest *block
	for inner := table.block; inner != b; inner = inner.parent {
		if !inner.correlated && inner.view == nil && !s.drivenFrom(inner) {
			largest = inner
		}
	}
	unit := outermostView(table)
	switch {
	case largest != nil:
		return p.reduce(largest, at)
	case table.routedCall != nil && unit == table:
		return pgerr.Refuse(table.routedCall.what+" is routed by an argument that does not name one node here",
			"Pass a constant, a parameter or the key of a colocated table, and use no other node's rows in the statement.")
	case unit.query != nil && s.drivenFrom(unit.query):
		return p.expandView(unit)
	}
	return p.fetch(unit)
}

func (p *readPlanner) noteGathered(table *fromItem) {
	if name := table.relation.Name.Name; !slices.Contains(p.gathered, name) {
		p.gathered = append(p.gathered, name)
	}
}

// outermostView returns the view in the client's own text through which a table is read, or the table.
func outermostView(table *fromItem) *fromItem {
	for table.block.view != nil {
		table = table.block.view
	}
	return table
}

// finish makes stmt the plan's last step.
func (p *readPlanner) finish(step *Step, stmt *pg.SelectStmt) (err error) {
	if p.options.Carry {
		if step.Columns, err = p.columnsOf(stmt); err != nil {
			return err
		}
		if !canTravel(step.Columns) {
			return errCannotTravel()
		}
		if stmt, step.Columns, err = packed(stmt, step.Columns); err != nil {
			return err
		}
	}
	step.ReadsTables = slices.ContainsFunc(p.a.tables, needsSnapshot)
	p.plan.Final = step
	return p.render(step, stmt)
}

func errCannotTravel() error {
	return pgerr.Refuse("a value of an anonymous record or internal type would have to pass between nodes",
		"Cast it to a named type or to text.")
}

// judge names the plan's strategy, and refuses it under routing { strict }.
func (p *readPlanner) judge() error {
	plan := p.plan
	plan.Strategy, plan.Reason = Scatter, "no one key is named, so each node runs its share"
	if len(plan.Parts) == 0 || len(plan.Parts) == 1 && !p.unites && onlyMerges(p.a.root) {
		return nil
	}
	plan.Strategy, plan.Reason = Gather, "a window, subquery or set operation needs the rows of several nodes in one place"
	if len(p.gathered) > 0 {
		plan.Reason = "the rows of " + strings.Join(p.gathered, ", ") + " are not on the nodes where the rest of the query needs them"
	}
	if p.scope.Config.Strict {
		return pgerr.Refuse("routing is strict, and "+plan.Reason,
			"Name the key, join on the keys of tables that are close_to each other, or replicate the smaller table.")
	}
	return nil
}

// onlyMerges reports whether b does no more than sort, group, aggregate and limit one list of rows.
func onlyMerges(b *block) bool {
	if b.carries() {
		return true
	}
	return len(b.windows) == 0 && len(b.items) == 1 && len(b.children) == 1 &&
		b.items[0].query == b.children[0] && onlyMerges(b.children[0])
}
