package routing

import (
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// route is the part of a plan that finds nodes from a statement's values.
type route struct {
	// anyOf holds the nodes of which each could run the statement alone, as far as no key says otherwise.
	anyOf catalog.NodeSet
	// keys must all lead to the same node.
	keys []keyRoute
	// kept lists new keys that must equal the old ones.
	kept []keptKey
}

// keyRoute finds the nodes that hold the rows of one table that matter.
type keyRoute struct {
	snapshot  *catalog.Snapshot
	placement *catalog.Placement
	// limits each hold all of those rows' keys.
	limits []keyList
	// stored is true for new rows, whose keys must not be NULL.
	stored bool
}

// keyList is a union of key sets.
type keyList []keySet

// keySet has some values for each column of a key, and stands for every combination.
type keySet [][]keyValue

// keptKey is `SET key = after WHERE key = before`.
type keptKey struct {
	snapshot      *catalog.Snapshot
	before, after keyValue
}

// fixedRoute sends a statement to one of nodes, whatever its values.
func fixedRoute(nodes catalog.NodeSet) *route { return &route{anyOf: nodes} }

func (r *route) oneNode(args *Args, prefer catalog.NodeSet) (catalog.NodeID, bool) {
	if r == nil || r.anyOf == 0 {
		return 0, false
	}
	nodes := r.anyOf
	for i := range r.keys {
		owners := r.keys[i].nodes(args)
		if owners.Len() > 1 {
			return 0, false
		}
		// No owner means that no row can match, which any node will find.
		if owners != 0 {
			nodes &= owners
		}
	}
	for i := range r.kept {
		if !r.kept[i].holds(args) {
			return 0, false
		}
	}
	if preferred := nodes & prefer; preferred != 0 {
		return preferred.First(), true
	}
	if nodes == 0 {
		return 0, false
	}
	return nodes.First(), true
}

// nodes returns the owners of the keys, or all of the table's nodes if it is not certain of them.
func (r *keyRoute) nodes(args *Args) catalog.NodeSet {
	nodes := r.placement.Nodes
	for _, list := range r.limits {
		var owners catalog.NodeSet
		for _, set := range list {
			if owners |= r.owners(set, 0, args); owners == r.placement.Nodes {
				break
			}
		}
		nodes &= owners
	}
	return nodes
}

// owners hashes the remaining columns of a key onto prefix.
func (r *keyRoute) owners(columns keySet, prefix uint64, args *Args) (nodes catalog.NodeSet) {
	if len(columns) == 0 {
		return r.placement.Map.Owner(prefix).Set()
	}
	var buf [64]byte
	for i := range columns[0] {
		values := columns[0][i].read(args, r.snapshot, buf[:])
		for hash, ok := values.next(); ok && nodes != r.placement.Nodes; hash, ok = values.next() {
			nodes |= r.owners(columns[1:], pghash.Combine(prefix, hash), args)
		}
		if values.uncertain || nodes == r.placement.Nodes || r.stored && nodes == 0 {
			return r.placement.Nodes
		}
	}
	return nodes
}

func (k *keptKey) holds(args *Args) bool {
	var buf [64]byte
	values := k.before.read(args, k.snapshot, buf[:])
	before, beforeOK := values.next()
	values = k.after.read(args, k.snapshot, buf[:])
	after, afterOK := values.next()
	return beforeOK && afterOK && before == after
}
