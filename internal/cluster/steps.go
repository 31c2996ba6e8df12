package cluster

import (
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// nextStep returns the records after a unit's next step. Each step leaves a
// placement that is valid in itself: first the opening, then up to stride
// partitions at a time, and last whatever cannot be done in parts.
func (a *agenda) nextStep(via caller, u *unit, stride int) map[uint32]*record {
	for _, step := range []map[uint32]*record{a.opening(u), a.batch(u, stride)} {
		if len(step) > 0 && a.draft(via, step).checkRules() == nil {
			return step
		}
	}
	return a.final(u)
}

// onTheWay returns a record that stands between a table's placement and its goal.
// It has no targets, so it is never taken for a finished map.
func onTheWay(goal *record, runs []catalog.Run, pins []pin) *record {
	r := *goal
	r.Targets, r.Runs, r.Pins, r.Goal = 0, runs, pins, goal
	return &r
}

func partitionwise(from, to *record) bool {
	return from.Policy == catalog.Hash && to.Policy == catalog.Hash &&
		slices.Equal(from.Key, to.Key) && from.partitions() == to.partitions()
}

// opening prepares for moving partitions. Replicated tables reach their new
// nodes, so that foreign keys to them hold there, and a table on one node
// becomes a hash table with all its partitions on that node.
func (a *agenda) opening(u *unit) map[uint32]*record {
	step := map[uint32]*record{}
	for _, root := range u.roots {
		current, goal := a.placer.current(root), a.goals[root.OID]
		var next *record
		switch {
		case goal.Policy == catalog.Replicated:
			next = onTheWay(goal, nil, nil)
			next.Targets = goal.Targets | current.nodes()
		case goal.Policy == catalog.Hash && current.nodes().Len() == 1 && !partitionwise(current, goal):
			next = onTheWay(goal, []catalog.Run{{Node: current.nodes().First(), Count: goal.partitions()}}, nil)
		}
		if next != nil && !next.samePlace(current) {
			step[root.OID] = next
		}
	}
	return step
}

// batch gives the first stride misplaced partitions their new owners. Tables
// that were colocated get the same new map, and so stay colocated.
func (a *agenda) batch(u *unit, stride int) map[uint32]*record {
	step := map[uint32]*record{}
	for _, root := range u.roots {
		current, goal := a.placer.current(root), a.goals[root.OID]
		if !partitionwise(current, goal) || slices.Equal(current.Runs, goal.Runs) {
			continue
		}
		owners, left := catalog.Owners(current.Runs), stride
		for partition, owner := range catalog.Owners(goal.Runs) {
			if owners[partition] != owner && left > 0 {
				owners[partition], left = owner, left-1
			}
		}
		step[root.OID] = onTheWay(goal, catalog.Runs(owners), current.Pins)
	}
	return step
}

// bulk returns the size of a unit's tables that a step must copy or search whole.
func (a *agenda) bulk(u *unit, step map[uint32]*record) (bytes int64) {
	for i, table := range u.tables {
		root := a.home().root(table)
		current, next := a.placer.current(root), step[root.OID]
		if next == nil || partitionwise(current, next) || next.nodes() == current.nodes() && next.nodes().Len() == 1 {
			continue
		}
		for _, sizes := range u.bytes {
			bytes += sizes[i]
		}
	}
	return bytes
}
