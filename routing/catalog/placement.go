package catalog

import "github.com/caddy-pgshard/caddy-pgshard/routing/pghash"

// Placement says where a table's rows are.
type Placement struct {
	Policy Policy
	// Nodes hold rows of the table. For a global table it is the home node.
	Nodes NodeSet
	// Key and Map are set for hash tables.
	Key []KeyColumn
	Map *PartitionMap
}

// KeyColumn is one column of a distribution key.
type KeyColumn struct {
	Name string
	Type pghash.Type
}

// Split reports whether no one node has all the rows.
func (p *Placement) Split() bool {
	return p.Policy != Replicated && p.Nodes.Len() > 1
}

// Colocated reports whether equal keys of the two tables are on the same node.
func (p *Placement) Colocated(other *Placement) bool {
	return p.Map != nil && p.Map == other.Map
}

// PartitionMap gives each key hash its node. Within a Snapshot, tables with
// the same key types and the same map share one *PartitionMap.
type PartitionMap struct {
	// Owners has the node of each partition, an equal range of unsigned hashes.
	Owners []NodeID
	// Pins overrides Owners for the hashes of pinned keys.
	Pins map[uint64]NodeID
}

// Partition returns the index of the range that holds hash.
func (m *PartitionMap) Partition(hash uint64) int {
	return int((hash >> 32) * uint64(len(m.Owners)) >> 32)
}

// Owner returns the node that holds the key with this hash.
func (m *PartitionMap) Owner(hash uint64) NodeID {
	if node, pinned := m.Pins[hash]; pinned {
		return node
	}
	return m.Owners[m.Partition(hash)]
}
