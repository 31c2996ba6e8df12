package cluster

import (
	"context"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/internal/move"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// agenda is what separates a view from the layout in force.
type agenda struct {
	*view
	placer *placer
	// goals holds the record that each root table should have.
	goals map[uint32]*record
	// notes are the goals that leave every row and fence as it is.
	notes map[uint32]*record
	units []*unit
	// unfenced are the tables, in no unit, whose fence is missing or old on some node.
	unfenced []*relationRow
	// problems say why some tables have no goal.
	problems []error
}

// unit is a set of tables that move together, because they are joined by
// foreign keys or are to be colocated.
type unit struct {
	roots []*relationRow
	// tables also holds the roots' partitions and children, oldest first.
	tables []*relationRow
	// bytes holds the size of each of tables on each node, once it is measured.
	bytes map[catalog.NodeID][]int64
}

func newAgenda(ctx context.Context, via caller, v *view) *agenda {
	a := &agenda{view: v, placer: newPlacer(via, &v.material), goals: map[uint32]*record{}, notes: map[uint32]*record{}}
	a.placer.leader = a.goal
	tables := v.home().tables()
	var shifting []*relationRow
	for _, table := range tables {
		// A table that is being made directly on the nodes waits until all have it.
		if !table.isRoot() || !v.isEverywhere(table) {
			continue
		}
		switch goal, err := a.goal(ctx, table); {
		case err != nil:
			a.problems = append(a.problems, err)
		case !goal.samePlace(a.placer.current(table)):
			shifting = append(shifting, table)
		case !goal.equal(v.home().records[table.OID]):
			a.notes[table.OID] = goal
		}
	}
	unitOf := a.formUnits(shifting)
	for _, table := range tables {
		if u := unitOf[v.home().root(table).OID]; u != nil {
			u.tables = append(u.tables, table)
		} else if v.isEverywhere(table) && v.lacksFence(table) {
			a.unfenced = append(a.unfenced, table)
		}
	}
	return a
}

func (a *agenda) goal(ctx context.Context, table *relationRow) (*record, error) {
	if goal := a.goals[table.OID]; goal != nil {
		return goal, nil
	}
	a.goals[table.OID] = a.placer.current(table) // ends a circle of close_to
	goal, err := a.placer.place(ctx, table, a.placer.wish(table))
	if err != nil {
		delete(a.goals, table.OID)
		return nil, err
	}
	if goal.Line == "" {
		goal.Line = a.placer.staleLine(table)
	}
	a.goals[table.OID] = goal
	return goal, nil
}

// isEverywhere passes over the nodes that have not answered.
func (v *view) isEverywhere(table *relationRow) bool {
	return !slices.ContainsFunc(v.roster().Members, func(m member) bool {
		return v.mirrors[m.Name] != nil && v.onNode(table, m.ID) == nil
	})
}

func (v *view) lacksFence(table *relationRow) bool {
	return slices.ContainsFunc(v.roster().Members, func(m member) bool {
		return v.missingFences([]*relationRow{table}, m.ID) != nil
	})
}

// formUnits groups the roots that must move, and returns each one's unit.
func (a *agenda) formUnits(roots []*relationRow) map[uint32]*unit {
	unitOf := map[uint32]*unit{}
	for _, root := range roots {
		unitOf[root.OID] = &unit{roots: []*relationRow{root}}
	}
	join := func(x, y uint32) {
		if keep, gone := unitOf[x], unitOf[y]; keep != nil && gone != nil && keep != gone {
			keep.roots = append(keep.roots, gone.roots...)
			for _, root := range gone.roots {
				unitOf[root.OID] = keep
			}
		}
	}
	firstWithMap := map[string]uint32{}
	for _, root := range roots {
		if goal := a.goals[root.OID]; goal.Policy == catalog.Hash {
			name := keyFamilies(root, goal) + goal.mapKey()
			if firstWithMap[name] == 0 {
				firstWithMap[name] = root.OID
			}
			join(firstWithMap[name], root.OID)
		}
	}
	home := a.home()
	for _, from := range home.relations {
		for _, key := range from.Detail.ForeignKeys {
			if to := home.relations[key.To]; to != nil {
				join(home.root(to).OID, home.root(from).OID)
			}
		}
	}
	for _, root := range roots {
		if u := unitOf[root.OID]; u.roots[0] == root {
			a.units = append(a.units, u)
		}
	}
	return unitOf
}

// final returns the records that end a unit's move.
func (a *agenda) final(u *unit) map[uint32]*record {
	records := map[uint32]*record{}
	for _, root := range u.roots {
		records[root.OID] = a.goals[root.OID]
	}
	return records
}

func (a *agenda) draft(via caller, records map[uint32]*record) *draft {
	return newDraft(via, a.view, a.material, records, nil)
}

// vet measures a unit, and returns its final draft or why it cannot be reached.
func (a *agenda) vet(ctx context.Context, via caller, u *unit) (*draft, error) {
	d := a.draft(via, a.final(u))
	if err := d.checkRules(); err != nil {
		return nil, err
	}
	return d, a.measure(ctx, via, u)
}

func (v *view) measure(ctx context.Context, via caller, u *unit) (err error) {
	names := make([]string, len(u.tables))
	for i, table := range u.tables {
		names[i] = table.name().SQL()
	}
	u.bytes = map[catalog.NodeID][]int64{}
	for _, node := range v.roster().Members {
		if v.mirrors[node.Name] == nil {
			continue
		}
		if u.bytes[node.ID], err = call[[]int64](ctx, via, node, opSizes, names); err != nil {
			return err
		}
	}
	return nil
}

// filled returns the tables that have pages on some node, and their total size.
func (u *unit) filled() (tables []*relationRow, total int64) {
	for i, table := range u.tables {
		before := total
		for _, sizes := range u.bytes {
			total += sizes[i]
		}
		if total > before {
			tables = append(tables, table)
		}
	}
	return tables, total
}

// leftoverIndexes returns, by node, the indexes that a move has made.
func (v *view) leftoverIndexes() map[catalog.NodeID][]catalog.Name {
	indexes := map[catalog.NodeID][]catalog.Name{}
	for _, m := range v.roster().Members {
		if mirror := v.mirrors[m.Name]; mirror != nil {
			for _, row := range mirror.relations {
				if row.isIndex() && move.IsIndex(row.Name) {
					indexes[m.ID] = append(indexes[m.ID], row.name())
				}
			}
		}
	}
	return indexes
}

// done reports whether there is nothing left that could be done.
func (a *agenda) done() bool {
	return len(a.notes)+len(a.units)+len(a.unfenced)+len(a.roster().Moving)+len(a.dismissable())+len(a.leftoverIndexes()) == 0
}
