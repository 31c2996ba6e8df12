package routing

import (
	"encoding/binary"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/maypok86/otter/v2"
)

const (
	maxScopes = 4096
	// planCacheBytes bounds the estimated memory of a cluster's cached plans.
	planCacheBytes = 128 << 20
	// A plan, with its tree, is taken to cost this much, and as much again for
	// each byte of its shape.
	planBytes, planBytesPerShapeByte = 1024, 48
	// maxCachedSQL keeps one-off bulk statements from evicting the rest.
	maxCachedSQL = 256 << 10
)

// Planner holds the scopes and plans of one cluster. It is safe for concurrent use.
type Planner struct {
	scopes *otter.Cache[ScopeSpec, *Scope]
	plans  planCache
	// epoch is the newest that was seen.
	epoch atomic.Int64
	// newest lends its index to the next scope of the same snapshot.
	newest atomic.Pointer[Scope]
}

// NewPlanner returns a Planner with an empty cache.
func NewPlanner() *Planner {
	return &Planner{
		scopes: otter.Must(&otter.Options[ScopeSpec, *Scope]{MaximumSize: maxScopes}),
		plans: planCache{otter.Must(&otter.Options[planKey, planEntry]{
			MaximumWeight: planCacheBytes,
			Weigher:       func(_ planKey, entry planEntry) uint32 { return entry.bytes },
		})},
	}
}

// Scope returns the scope of spec. Clients with equal specs share it, and so its plans.
func (p *Planner) Scope(spec ScopeSpec) *Scope {
	// The cache would keep every step of a migration alive.
	if spec.Snapshot.Private {
		return newScope(spec)
	}
	if spec.Key != "" {
		spec.Key = p.sharedKey(spec)
	}
	if scope, ok := p.scopes.GetIfPresent(spec); ok {
		return scope
	}
	// Plans of an older epoch were popular, so eviction alone would keep them for long.
	if seen := p.epoch.Load(); spec.Snapshot.Epoch > seen && p.epoch.CompareAndSwap(seen, spec.Snapshot.Epoch) {
		p.scopes.InvalidateAll()
		p.plans.entries.InvalidateAll()
	}
	scope := newScope(spec)
	scope.plans = &p.plans
	if last := p.newest.Load(); last != nil && last.Snapshot == spec.Snapshot {
		scope.index = last.index
	}
	p.newest.Store(scope)
	scope, _ = p.scopes.SetIfAbsent(spec, scope)
	return scope
}

// sharedKey returns the first pgshard.key seen that names the same node as
// spec's, so that each tenant's transactions do not start with an empty cache.
func (p *Planner) sharedKey(spec ScopeSpec) string {
	key := spec.Key
	spec.Key = ""
	plain := p.Scope(spec)
	node, err := plain.nodeOfKey(key)
	if err != nil {
		return key
	}
	plain.sharedKeys[node].CompareAndSwap(nil, &key)
	return *plain.sharedKeys[node].Load()
}

// planCache finds a plan by its statement's shape. If the plan depends on the
// values of some literals, the shape's entry lists those instead, and the plan
// is under a second key that includes them.
type planCache struct {
	entries *otter.Cache[planKey, planEntry]
}

type planKey struct {
	scope         *Scope
	shape, values string
}

type planEntry struct {
	plan   *Plan
	pinned []int
	bytes  uint32
}

func (c *planCache) get(scope *Scope, text *Text) *Plan {
	if c == nil || len(text.SQL) > maxCachedSQL {
		return nil
	}
	key := planKey{scope: scope, shape: borrowString(text.Shape)}
	entry, _ := c.entries.GetIfPresent(key)
	if len(entry.pinned) > 0 {
		text.key = text.appendValues(text.key[:0], entry.pinned)
		key.values = borrowString(text.key)
		entry, _ = c.entries.GetIfPresent(key)
	}
	return entry.plan
}

func (c *planCache) put(scope *Scope, text *Text, plan *Plan) {
	if c == nil || len(text.SQL) > maxCachedSQL {
		return
	}
	key := planKey{scope: scope, shape: string(text.Shape)}
	// Which literals matter may itself depend on a pinned one, so the list only grows.
	known, _ := c.entries.GetIfPresent(key)
	if pinned := slices.Concat(known.pinned, text.pinned); len(pinned) > 0 {
		slices.Sort(pinned)
		pinned = slices.Compact(pinned)
		c.entries.Set(key, planEntry{pinned: pinned, bytes: uint32(planBytes + len(key.shape) + 8*len(pinned))})
		key.values = string(text.appendValues(nil, pinned))
	}
	size := planBytes + planBytesPerShapeByte*len(key.shape) + 2*len(text.SQL) + len(key.values)
	c.entries.Set(key, planEntry{plan: plan, bytes: uint32(size)})
}

func (t *Text) appendValues(key []byte, literals []int) []byte {
	for _, i := range literals {
		key = binary.AppendUvarint(key, uint64(i))
		key = append(append(key, t.source(i)...), 0)
	}
	return key
}

// borrowString views b as a string for one lookup, which does not keep it.
func borrowString(b []byte) string {
	return unsafe.String(unsafe.SliceData(b), len(b)) //nolint:gosec // see above
}
