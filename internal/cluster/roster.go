package cluster

import (
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// roster is what the home node records about the cluster as a whole.
type roster struct {
	Members []member `json:"members"`
	// Groups are those made in SQL.
	Groups map[string][]string `json:"groups"`
	// Layout is the one in force, which need not be this proxy's own.
	Layout catalog.Layout `json:"layout"`
	Digest string         `json:"digest"`
	// Approved lets rows move under `rebalance manual`.
	Approved bool `json:"approved"`
	// Moving lists the tables that are being moved.
	Moving []uint32 `json:"moving"`
}

// member is a node that has the schema and may hold rows.
type member struct {
	ID        catalog.NodeID   `json:"id"`
	Name      string           `json:"name"`
	Spec      catalog.NodeSpec `json:"spec"`
	Installed bool             `json:"installed"`
}

// member returns the zero value for a node that is not one.
func (r *roster) member(name string) member {
	if i := slices.IndexFunc(r.Members, func(m member) bool { return m.Name == name }); i >= 0 {
		return r.Members[i]
	}
	return member{}
}

func (r *roster) isMember(name string) bool { return r.member(name).Name != "" }

// set returns the members among names.
func (r *roster) set(names ...string) (nodes catalog.NodeSet) {
	for _, m := range r.Members {
		if slices.Contains(names, m.Name) {
			nodes |= m.ID.Set()
		}
	}
	return nodes
}

func (r *roster) names(nodes catalog.NodeSet) (names []string) {
	for _, m := range r.Members {
		if nodes.Has(m.ID) {
			names = append(names, m.Name)
		}
	}
	return names
}

func (r *roster) all() (nodes catalog.NodeSet) {
	for _, m := range r.Members {
		nodes |= m.ID.Set()
	}
	return nodes
}

// open returns the members that may take rows: declared, and not draining.
func (r *roster) open() (nodes catalog.NodeSet) {
	for _, spec := range r.Layout.Nodes {
		if !spec.Drain {
			nodes |= r.set(spec.Name)
		}
	}
	return nodes
}

func (r *roster) declares(name string) bool {
	return slices.ContainsFunc(r.Layout.Nodes, func(spec catalog.NodeSpec) bool { return spec.Name == name })
}

// group returns a group's nodes, or nil. The Caddyfile's groups come first.
func (r *roster) group(name string) []string {
	if nodes := r.Layout.Groups[name]; nodes != nil {
		return nodes
	}
	return r.Groups[name]
}
