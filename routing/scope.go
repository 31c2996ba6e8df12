// Package routing turns SQL and a catalog snapshot into a plan. It does no I/O,
// and is the only package that imports the SQL parser.
package routing

import "github.com/caddy-pgshard/caddy-pgshard/routing/catalog"

// Config is the Caddyfile's routing block.
type Config struct {
	// Strict refuses statements that would ship rows between nodes.
	Strict bool
	// ReplicaReads lets one-node reads go to replicas.
	ReplicaReads bool
}

// ScopeSpec is everything besides its text that a statement's plan depends on.
// It is comparable.
type ScopeSpec struct {
	Snapshot *catalog.Snapshot
	Config   Config
	// Role is current_user.
	Role string
	// SearchPath is the setting as Postgres shows it.
	SearchPath string
	// Key is the setting pgshard.key.
	Key string
	// BackslashQuotes is standard_conforming_strings = off.
	BackslashQuotes bool
	// Temporary is nil unless the client has temporary objects.
	Temporary *Temporary
}

// Temporary holds one client's temporary relations, by name.
type Temporary struct {
	Relations map[string]*catalog.Relation
}

// Scope plans statements for clients with the same ScopeSpec. It is safe for
// concurrent use.
type Scope struct {
	ScopeSpec
}
