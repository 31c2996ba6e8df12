// Package routing turns SQL and a catalog snapshot into a plan. It does no I/O,
// and is the only package that imports the SQL parser.
package routing

import (
	"sync/atomic"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Config is the Caddyfile's routing block.
type Config struct {
	// Strict refuses statements that would ship rows between nodes.
	Strict bool
	// ReplicaReads lets one-node reads go to replicas.
	ReplicaReads bool
	// MaxReplicaLag is how old the data of such a replica may be. Default: 1s.
	MaxReplicaLag time.Duration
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
	// path lists the schemas that are searched, in order.
	path []string
	// firstSchema takes the objects that are created without a schema.
	firstSchema string
	// anyPath marks the scope of code that runs under its caller's search path.
	anyPath bool
	index   func() *relationIndex
	// keyNode is the node that Key names, if keyIsSet.
	keyNode  catalog.NodeID
	keyIsSet bool
	// sharedKeys holds one value of pgshard.key for each node.
	sharedKeys [catalog.MaxNodes]atomic.Pointer[string]
	// plans is nil if this scope's plans are not worth keeping.
	plans *planCache
}

func newScope(spec ScopeSpec) *Scope {
	schemas := usableSchemas(spec)
	s := &Scope{ScopeSpec: spec, path: withImplicitSchemas(schemas), index: lazyIndex(spec.Snapshot)}
	if len(schemas) > 0 {
		s.firstSchema = schemas[0]
	}
	if spec.Key != "" {
		node, err := s.nodeOfKey(spec.Key)
		s.keyNode, s.keyIsSet = node, err == nil
	}
	return s
}

// Plan returns the plan of a statement. It keeps no reference to text, and
// does not allocate if a statement of the same shape was planned before.
func (s *Scope) Plan(text *Text) (*Plan, error) {
	if plan := s.plans.get(s, text); plan != nil {
		return plan, nil
	}
	own := text.Clone()
	plan, err := s.build(own)
	if err != nil {
		return nil, err
	}
	if plan.Kind != DDL {
		s.plans.put(s, own, plan)
	}
	return plan, nil
}
