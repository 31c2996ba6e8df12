package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// nodeTable holds a node for each declared node and each member.
type nodeTable struct {
	homeFacts atomic.Pointer[facts]
	// byName is replaced, never changed.
	byName atomic.Pointer[map[string]*node]

	mu sync.Mutex
	// config and members are what the table was last arranged for.
	config  *Config
	members atomic.Pointer[roster]
	// gated holds the members that the clients' pools were told are down.
	gated catalog.NodeSet
}

func (t *nodeTable) all() map[string]*node {
	if nodes := t.byName.Load(); nodes != nil {
		return *nodes
	}
	return nil
}

func (t *nodeTable) roster() *roster {
	if r := t.members.Load(); r != nil {
		return r
	}
	return new(roster)
}

// usable returns the named node if it is in service.
func (t *nodeTable) usable(name string) (*node, error) {
	n := t.all()[name]
	if n == nil {
		return nil, fmt.Errorf("node %s is not in the config", name)
	}
	return n, n.err()
}

func (t *nodeTable) close() {
	for _, n := range t.all() {
		n.close()
	}
}

// awaitChecks waits until the wanted nodes have each been tried once.
func (t *nodeTable) awaitChecks(ctx context.Context, wanted func(name string) bool) {
	for name, n := range t.all() {
		if !wanted(name) {
			continue
		}
		select {
		case <-n.checked:
		case <-ctx.Done():
		}
	}
}

// arrange matches the nodes, the clients' pools and the coordinator to the
// config and to members. A member that the config lacks is reached as recorded.
func (c *Cluster) arrange(members *roster) error {
	t := &c.nodes
	t.mu.Lock()
	defer t.mu.Unlock()
	config := c.config.Load()
	if t.config == config && t.members.Load() == members {
		return nil
	}
	t.members.Store(members)

	old, nodes := t.all(), map[string]*node{}
	specs := slices.Clone(config.Layout.Nodes)
	for _, m := range members.Members {
		specs = append(specs, m.Spec)
	}
	for _, spec := range specs {
		if nodes[spec.Name] != nil {
			continue
		}
		n := old[spec.Name]
		if e := config.endpoint(spec); n == nil || n.endpoint != e {
			var err error
			if n, err = c.openNode(e); err != nil {
				closeUnused(nodes, old)
				return err
			}
		}
		nodes[spec.Name] = n
	}
	t.byName.Store(&nodes)
	t.config = config
	c.configureUsers(config, members, nodes)
	// Closing a pool waits for its borrowers.
	if !maps.Equal(old, nodes) {
		c.tasks.Go(func() { closeUnused(old, nodes) })
	}
	return nil
}

func closeUnused(nodes, used map[string]*node) {
	for name, n := range nodes {
		if used[name] != n {
			n.close()
		}
	}
}

// configureUsers tells the pools and the coordinator of the members.
func (c *Cluster) configureUsers(config *Config, members *roster, nodes map[string]*node) {
	id := c.identity.Load()
	var lent []pool.Node
	var coordinated []txn.Node
	for _, m := range members.Members {
		n := nodes[m.Name]
		lent = append(lent, pool.Node{ID: m.ID, Name: m.Name, Target: n.target, IdentityQuery: identityQuery, Identity: id.answer(m.Name)})
		coordinated = append(coordinated, txn.Node{ID: m.ID, Name: m.Name, Service: n.service})
	}
	c.pools.Configure(config.Pool, lent)
	if len(coordinated) > 0 {
		c.txn.Configure(config.Txn, id.Cluster, coordinated)
	}
}

// gatePools keeps clients off the members that hang, or whose OIDs are not yet known.
func (c *Cluster) gatePools() {
	t := &c.nodes
	t.mu.Lock()
	defer t.mu.Unlock()
	v := c.view.Load()
	for _, m := range t.roster().Members {
		n := t.all()[m.Name]
		if n == nil || v == nil {
			continue
		}
		down := n.hangs() || v.mirrors[m.Name] == nil
		if down == t.gated.Has(m.ID) {
			continue
		}
		t.gated ^= m.ID.Set()
		var cause error
		if down {
			cause = pgerr.New(pgerr.ConnectionFailure, fmt.Sprintf("node %s is not available", m.Name), explain(n.err()))
		}
		c.pools.SetDown(m.ID, cause)
	}
}

// Service returns the service role's connections to a member, or nil for an
// empty slot. No client's SQL may run on them.
func (c *Cluster) Service(id catalog.NodeID) *pgxpool.Pool {
	for _, m := range c.nodes.roster().Members {
		if n := c.nodes.all()[m.Name]; m.ID == id && n != nil {
			return n.service
		}
	}
	return nil
}

// Health returns why the named node is out of service, or nil.
func (c *Cluster) Health(name string) error {
	_, err := c.nodes.usable(name)
	return err
}
