package catalog

import (
	"iter"
	"math/bits"
)

// MaxNodes is the most nodes that a cluster can have.
const MaxNodes = 64

// NodeID is a node's slot in its cluster. It is recorded on the home node and
// does not change while the node is a member.
type NodeID uint8

// Set returns the set that holds only n.
func (n NodeID) Set() NodeSet { return 1 << n }

// NodeSet is a set of nodes; | and & are union and intersection.
type NodeSet uint64

// Has reports whether n is in the set.
func (s NodeSet) Has(n NodeID) bool { return s&n.Set() != 0 }

// Covers reports whether every node of other is in the set.
func (s NodeSet) Covers(other NodeSet) bool { return other&^s == 0 }

// Len returns the number of nodes.
func (s NodeSet) Len() int { return bits.OnesCount64(uint64(s)) }

// First returns the lowest node of a set that is not empty.
func (s NodeSet) First() NodeID { return NodeID(bits.TrailingZeros64(uint64(s))) }

// All yields the nodes in rising order, which is also the order of locking.
func (s NodeSet) All() iter.Seq[NodeID] {
	return func(yield func(NodeID) bool) {
		for rest := s; rest != 0; rest &= rest - 1 {
			if !yield(rest.First()) {
				return
			}
		}
	}
}
