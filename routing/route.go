package routing

import "github.com/caddy-pgshard/caddy-pgshard/routing/catalog"

// route is the part of a plan that finds nodes from a statement's values.
type route struct {
	// anyOf holds the nodes of which each could run the statement alone.
	anyOf catalog.NodeSet
}

// fixedRoute sends a statement to one of nodes, whatever its values.
func fixedRoute(nodes catalog.NodeSet) *route { return &route{anyOf: nodes} }

func (r *route) oneNode(_ *Args, prefer catalog.NodeSet) (catalog.NodeID, bool) {
	if r == nil || r.anyOf == 0 {
		return 0, false
	}
	if preferred := r.anyOf & prefer; preferred != 0 {
		return preferred.First(), true
	}
	return r.anyOf.First(), true
}
