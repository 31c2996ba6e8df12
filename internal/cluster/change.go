package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Change is what a DDL statement does that the nodes' event triggers cannot see.
type Change struct {
	// Placing is what the statement says about placement, if anything.
	Placing *routing.Placing
	// Everything has the whole schema read again, as REASSIGN OWNED needs.
	Everything bool
}

// privateState ties a view to the transaction whose changes it shows.
type privateState struct {
	// base is the published view that the changes were applied to.
	base *view
	// positions holds the last change that was applied, by node.
	positions map[catalog.NodeID]int64
	xids      map[catalog.NodeID]string
	// goals are the tables whose rows the transaction has asked to move.
	goals []uint32
}

// statement is one DDL statement being taken into its transaction's view.
type statement struct {
	via    *clientCaller
	before *view
	material
	// touched and rewritten are the home node's relations that it changed.
	touched   []*relationRow
	rewritten []uint32
	records   map[uint32]*record
}

// AfterDDL runs after a statement has succeeded on every node, inside its
// transaction. It places new tables, fences them and checks the rules, and
// returns the snapshot by which the transaction goes on. before is the snapshot
// that the statement was planned by. An error must abort the statement.
func (c *Cluster) AfterDDL(ctx context.Context, asker Asker, before *catalog.Snapshot, change Change) (*catalog.Snapshot, error) {
	s := c.newStatement(asker, before.Origin.(*view))
	if err := s.logUnseen(ctx, change); err != nil {
		return nil, err
	}
	if err := s.catchUp(ctx); err != nil {
		return nil, err
	}
	if s.roster().all() != before.Members || s.private.base.snapshot.Members != before.Members {
		return nil, pgerr.New(pgerr.SerializationFailure, "a node joined or left the cluster during the statement", "Run the transaction again.")
	}
	if err := s.place(ctx, change.Placing); err != nil {
		return nil, err
	}

	d := newDraft(s.via, s.before, s.material, s.records, s.touched)
	d.rewritten = s.rewritten
	if err := d.checkRules(); err != nil {
		return nil, err
	}
	misplaced, err := d.misplaced(ctx, true)
	if err == nil && len(misplaced) > 0 {
		d, err = s.postpone(ctx, d, misplaced, change.Placing)
	}
	if err != nil {
		return nil, err
	}
	return d.after.snapshot, d.write(ctx)
}

// postpone turns a placement that needs rows moved into the goal of a move,
// which starts once the transaction has committed.
func (s *statement) postpone(ctx context.Context, d *draft, misplaced []*relationRow, placing *routing.Placing) (*draft, error) {
	if placing == nil || placing.Action != routing.Replace && placing.Action != routing.Deploy {
		return nil, errMisplaced(misplaced[0])
	}
	if err := d.checkMovable(ctx, misplaced); err != nil {
		return nil, err
	}
	p := newPlacer(s.via, &s.material)
	for oid, goal := range s.records {
		if table := s.home().relations[oid]; goal != nil && !goal.samePlace(p.current(table)) {
			r := *p.current(table)
			r.Goal, r.Staged = goal, nil
			s.records[oid], s.private.goals = &r, append(slices.Clip(s.private.goals), oid)
		}
	}
	return newDraft(s.via, s.before, s.material, s.records, s.touched), nil
}

func errMisplaced(table *relationRow) error {
	return pgerr.Refuse(fmt.Sprintf("%s has rows that would then be on the wrong node, or have no key", table.name()),
		"Do this while the table is empty, or copy its rows into a table that is placed as you want.")
}

// newStatement starts from the newest published view. If that is not the one
// that before was made from, all of the transaction's changes are applied again.
func (c *Cluster) newStatement(asker Asker, before *view) *statement {
	newest := c.view.Load()
	s := &statement{before: before, material: newest.material, records: map[uint32]*record{}}
	private := &privateState{base: newest, positions: map[catalog.NodeID]int64{}, xids: map[catalog.NodeID]string{}}
	if earlier := before.private; earlier != nil {
		private.xids, private.goals = earlier.xids, earlier.goals
		if maps.Equal(earlier.base.mirrors, newest.mirrors) {
			s.mirrors, private.positions = before.mirrors, maps.Clone(earlier.positions)
		}
	} else {
		s.before = newest
	}
	s.private = private
	s.via = &clientCaller{asker: asker, secret: c.identity.Load().Secret, xids: private.xids}
	return s
}

// logUnseen makes the changes that are the proxy's own, or that left no trace in the log.
func (s *statement) logUnseen(ctx context.Context, change Change) error {
	switch placing := change.Placing; {
	case change.Everything:
		return do(ctx, s.via, s.homeMember(), opLogChange, "everything")
	case placing != nil && (placing.Action == routing.CreateGroup || placing.Action == routing.DropGroup):
		return s.changeGroup(ctx, placing)
	}
	return nil
}

// catchUp reads what the transaction has changed on each node.
func (s *statement) catchUp(ctx context.Context) error {
	for _, node := range s.before.roster().Members {
		log, err := call[changeLog](ctx, s.via, node, opOwnChanges, s.private.positions[node.ID])
		if err != nil {
			return err
		}
		home := node.Name == s.homeName
		q := log.inquiry(home)
		if home && len(log.Changes) == 0 {
			// Role DDL fires no event trigger. It may change who can use a schema, and a joining node must not miss it.
			q.Schemas = true
			if err := do(ctx, s.via, node, opLogChange, "schemas"); err != nil {
				return err
			}
		}
		q.Roster = home
		next, read, err := s.mirrors[node.Name].update(ctx, s.via, node, q)
		if err != nil {
			return err
		}
		s.material, s.private.positions[node.ID] = s.withMirror(node.Name, next), log.Position
		if home {
			s.touched, s.rewritten = read, q.rewritten
		}
	}
	return nil
}

// place decides the records of the tables that the statement made, freed or named.
func (s *statement) place(ctx context.Context, placing *routing.Placing) error {
	p := newPlacer(s.via, &s.material)
	p.leader = func(_ context.Context, table *relationRow) (*record, error) {
		if r := s.records[table.OID]; r != nil {
			return r, nil
		}
		return p.current(table), nil
	}
	if placing != nil && placing.Action != 0 && placing.Table != (catalog.Name{}) {
		if err := s.placeNamed(ctx, p, placing); err != nil {
			return err
		}
	}
	for _, table := range s.touched {
		if _, named := s.records[table.OID]; named || !table.placeable() {
			continue
		}
		if err := s.placeTouched(ctx, p, table); err != nil {
			return err
		}
	}
	return nil
}

func (s *statement) placeTouched(ctx context.Context, p *placer, table *relationRow) (err error) {
	earlier := s.before.home()
	old, recorded := earlier.relations[table.OID], s.home().records[table.OID]
	switch {
	case !table.isRoot():
		s.records[table.OID] = nil
	case recorded == nil && old == nil:
		s.records[table.OID], err = p.place(ctx, table, p.wish(table))
	case recorded == nil && !old.isRoot():
		root := earlier.root(old)
		s.records[table.OID], err = inherit(table, root, earlier.records[root.OID])
	case recorded != nil && old != nil && len(recorded.Pins) > 0 && keyFamilies(old, recorded) != keyFamilies(table, recorded):
		s.records[table.OID], err = p.place(ctx, table, p.wish(table)) // its pins hash otherwise now
	}
	return err
}

func keyFamilies(table *relationRow, r *record) string {
	key, _ := keyColumns(table, r.Key) // the rules report a broken key
	return families(key)
}

// inherit returns the record that leaves a detached table's rows where they are.
func inherit(table, root *relationRow, r *record) (*record, error) {
	if r == nil {
		return nil, nil
	}
	key, err := keyNumbers(table, quoteAll(root.columnNames(r.Key)))
	return &record{Policy: r.Policy, Targets: r.Targets, Key: key, Runs: r.Runs, Pins: r.Pins, To: r.To}, err
}

// Temporary reads the temporary relations of asker's client. It returns nil if there are none.
func (c *Cluster) Temporary(ctx context.Context, asker Asker) (*routing.Temporary, error) {
	v := c.view.Load()
	rows, err := call[[]*relationRow](ctx, &clientCaller{asker: asker}, v.homeMember(), opTemporary, nil)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	known := replace(v.home().relations, nil, rows, func(r *relationRow) uint32 { return r.OID })
	temporary := &routing.Temporary{Relations: make(map[string]*catalog.Relation, len(rows))}
	sources := catalog.Sources{Relations: map[*catalog.Relation]*catalog.RelationSource{}, ByOID: v.functions}
	for _, row := range rows {
		relation, source := row.relation(known)
		relation.Temporary = true
		relation.Placement = catalog.Placement{Policy: catalog.Global, Nodes: v.snapshot.Home.Set()}
		temporary.Relations[row.Name], sources.Relations[relation] = relation, source
	}
	routing.ResolveReach(v.snapshot, &sources)
	for relation, source := range sources.Relations {
		for i, trigger := range source.Triggers {
			if v.functions[trigger.Function] == nil { // a temporary function
				relation.Triggers[i].Reach.Effects |= catalog.Opaque | catalog.UserCode
			}
		}
	}
	return temporary, nil
}
