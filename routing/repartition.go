package routing

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// manyRows is the fewest rows whose broadcast is worth another step to avoid.
const manyRows = 10000

// joinSide is one of two tables that are repartitioned.
type joinSide struct {
	table *fromItem
	// key holds its columns that the join equates, in the order of the other side's.
	key []field
}

// repartition moves both tables of a join, so that each node joins the rows
// with one share of the join columns' hashes. It reports false if a broadcast
// by one of ways, the spreads of b, is as good.
func (p *readPlanner) repartition(b *block, ways []*spread) (bool, error) {
	tables := p.tablesIn(b)
	movable := func(table *fromItem) bool {
		return table.block == b && table.node != nil && table.routedCall == nil && table.relation.Placement.Split() &&
			!isLocked(table) && !table.open && !table.wholeRow && table.systemColumns == nil
	}
	broadcasts := func(s *spread) bool {
		isLocal := func(f field) bool { _, local := s.local[f.column]; return local }
		return len(s.missing) == 1 && !slices.ContainsFunc(s.missing[0].fields, isLocal) && p.a.unsteady(b, s) == nil
	}
	if len(ways) == 0 || len(tables) != 2 || !all(tables, movable) || !all(ways, broadcasts) {
		return false, nil
	}
	sides := p.joinSides(ways[0].drivers[0], ways[0].missing[0])
	if sides[0].key == nil {
		return false, nil
	}
	for _, s := range ways {
		if better, err := p.beatsBroadcast(s); !better {
			return false, err
		}
	}
	if fit, err := p.fitInMemory(tables); !fit {
		return false, err
	}
	return true, p.joinShares(b, sides)
}

// joinSides finds the columns in which a row of other must equal a row of driver
// to matter. It takes only types whose equal values travel as the same text or
// number, so that they meet even if the proxy cannot tell Postgres's hash of them.
func (p *readPlanner) joinSides(driver, other *fromItem) [2]joinSide {
	sides := [2]joinSide{{table: driver}, {table: other}}
	for _, f := range p.a.facts {
		if f.target.item == other && len(f.from) == 1 && f.from[0].item == driver &&
			hasOneSpelling(f.target.definition()) && hasOneSpelling(f.from[0].definition()) {
			sides[0].key = append(sides[0].key, driver.fields[f.from[0].index])
			sides[1].key = append(sides[1].key, other.fields[f.target.index])
		}
	}
	return sides
}

// beatsBroadcast counts each row as it reaches the proxy and as it leaves.
func (p *readPlanner) beatsBroadcast(s *spread) (bool, error) {
	moved, err := p.totalRows(s.missing)
	if err != nil || moved < manyRows {
		return false, err
	}
	kept, err := p.totalRows(s.drivers)
	// The keys of a much smaller side filter the broadcast, to a size that is not known.
	if err != nil || kept*smallSide < moved {
		return false, err
	}
	copies := p.a.nodeRule(s.drivers).nodes(p.args).Len()
	return 2*(moved+kept) < moved*float64(1+copies), nil
}

// fitInMemory leaves half the limit for one node's share, and for estimates that are too low.
func (p *readPlanner) fitInMemory(tables []*fromItem) (bool, error) {
	var total float64
	for _, table := range tables {
		bytes, err := p.bytes(table)
		if err != nil {
			return false, err
		}
		total += bytes
	}
	return 2*total < float64(p.options.MemoryLimit), nil
}

// joinShares fetches both sides and cuts b. If no cut applies, one node will join them whole.
func (p *readPlanner) joinShares(b *block, sides [2]joinSide) error {
	placement := &sides[0].table.relation.Placement
	shares := &catalog.PartitionMap{Owners: slices.Collect(placement.Nodes.All())}
	join := &Step{What: listTables(p.tablesIn(b)), rule: nodeRule{{snapshot: p.scope.Snapshot, placement: placement}}}
	for _, side := range sides {
		p.noteGathered(side.table)
		if err := p.fetch(p.a.root.itemAt(side.table.node)); err != nil {
			return err
		}
		input := Input{Part: len(p.plan.Parts) - 1, Map: shares, Disjoint: true}
		for _, f := range side.key {
			keyType, _ := keyTypeOf(f.definition)
			position := slices.IndexFunc(p.plan.Parts[input.Part].Columns, func(c Column) bool { return c.Name == f.name })
			input.Key = append(input.Key, InputKey{position, keyType})
		}
		join.Inputs = append(join.Inputs, input)
		if err := p.reanalyze(); err != nil {
			return err
		}
	}
	_, err := p.cutSpread(p.a.root.itemAt(sides[0].table.node).block, &spread{nodes: placement.Nodes, repartitioned: join})
	return err
}

// itemAt returns the item in b that has the given place in the tree, or nil.
func (b *block) itemAt(node *pg.Node) *fromItem {
	if i := slices.IndexFunc(b.items, func(item *fromItem) bool { return item.node == node }); i >= 0 {
		return b.items[i]
	}
	for _, child := range b.children {
		if item := child.itemAt(node); item != nil {
			return item
		}
	}
	return nil
}
