package move

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// A leg is some of one table's rows on their way from one node.
type leg struct {
	from catalog.NodeID
	// to is empty for rows that are only removed.
	to catalog.NodeSet
	// where selects the rows.
	where string
	// keep leaves them on from as well.
	keep bool
	// indexed is true if where can use the table's partition index.
	indexed bool
}

// ownRows leaves out the rows that earlier legs of this transaction brought.
const ownRows = "xmin <> pg_current_xact_id()::xid"

// legs lists, in order, what takes a table from one placement to another.
func legs(was, now *catalog.Placement) []leg {
	if Partitionwise(was, now) {
		return partitionLegs(was, now)
	}
	var all []leg
	sources := was.Nodes
	if was.Policy == catalog.Replicated {
		sources = was.Nodes.First().Set()
		if now.Policy == catalog.Replicated {
			if added := now.Nodes &^ was.Nodes; added != 0 {
				all = append(all, leg{from: sources.First(), to: added, where: "true", keep: true})
			}
			return append(all, removals(was.Nodes&^now.Nodes)...)
		}
		all = removals(was.Nodes &^ sources)
	}
	for from := range sources.All() {
		all = append(all, legsFrom(from, sources.Len() == 1, now)...)
	}
	return all
}

func removals(nodes catalog.NodeSet) (all []leg) {
	for node := range nodes.All() {
		all = append(all, leg{from: node, where: "true"})
	}
	return all
}

// legsFrom sends on one node's rows, of which no other node has a copy.
func legsFrom(from catalog.NodeID, onlySource bool, now *catalog.Placement) (all []leg) {
	others, stays := now.Nodes&^from.Set(), now.Nodes.Has(from)
	switch {
	case others == 0:
	case now.Policy == catalog.Hash:
		for to := range others.All() {
			all = append(all, leg{from: from, to: to.Set(), where: now.OwnsSQL(to, now.KeySQL(""))})
		}
	case now.Policy != catalog.Random:
		all = append(all, leg{from: from, to: others, where: ownRows, keep: stays})
	case onlySource || !stays:
		for share, to := range slices.Collect(now.Nodes.All()) {
			if to != from {
				all = append(all, leg{from: from, to: to.Set(), where: fmt.Sprintf("(hashtid(ctid) & 65535) %% %d = %d", now.Nodes.Len(), share)})
			}
		}
	}
	return all
}

// Partitionwise reports whether two placements differ only in who owns which partitions and pins.
func Partitionwise(was, now *catalog.Placement) bool {
	return was.Policy == catalog.Hash && now.Policy == catalog.Hash &&
		slices.Equal(was.Key, now.Key) && len(was.Map.Owners) == len(now.Map.Owners)
}

// partitionLegs has a leg for each pair of nodes between which something changes hands.
func partitionLegs(was, now *catalog.Placement) (all []leg) {
	partitions := map[[2]catalog.NodeID][]string{}
	add := func(partition int, from, to catalog.NodeID) {
		if pair := [2]catalog.NodeID{from, to}; from != to {
			partitions[pair] = append(partitions[pair], strconv.Itoa(partition))
		}
	}
	for partition, from := range was.Map.Owners {
		add(partition, from, now.Map.Owners[partition])
	}
	for _, pins := range []map[uint64]catalog.NodeID{was.Map.Pins, now.Map.Pins} {
		for hash := range pins {
			add(now.Map.Partition(hash), was.Map.Owner(hash), now.Map.Owner(hash))
		}
	}
	for pair, list := range partitions {
		where := fmt.Sprintf("%s = ANY ('{%s}') AND %s", partitionSQL(now), strings.Join(list, ","), now.OwnsSQL(pair[1], now.KeySQL("")))
		all = append(all, leg{from: pair[0], to: pair[1].Set(), where: where, indexed: true})
	}
	return all
}

// partitionSQL gives the number of a row's partition.
func partitionSQL(p *catalog.Placement) string {
	return p.Map.PartitionSQL(p.HashSQL(p.KeySQL("")))
}

// Share estimates the part of a node's rows that leave it or are copied from it.
func Share(was, now *catalog.Placement, node catalog.NodeID) float64 {
	if Partitionwise(was, now) {
		var owned, leaving float64
		for partition, owner := range was.Map.Owners {
			if owner == node {
				owned++
				if now.Map.Owners[partition] != node {
					leaving++
				}
			}
		}
		return leaving / max(owned, 1)
	}
	var share float64
	for _, l := range legs(was, now) {
		if l.from == node && now.Split() {
			share += float64(l.to.Len()) / float64(now.Nodes.Len())
		} else if l.from == node {
			share += float64(l.to.Len())
		}
	}
	return share
}
