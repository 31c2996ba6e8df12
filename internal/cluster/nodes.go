package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/zap"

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
	if t.config == c.config.Load() && t.members.Load() == members {
		return nil
	}
	t.members.Store(members)
	return c.openNodes()
}

// rearrange follows a change of a node's primary.
func (c *Cluster) rearrange() {
	c.nodes.mu.Lock()
	defer c.nodes.mu.Unlock()
	if err := c.openNodes(); err != nil {
		c.log.Warn("cannot follow a change of primary", zap.Error(err))
	}
}

// openNodes does the work of arrange, under the table's lock.
func (c *Cluster) openNodes() error {
	t := &c.nodes
	config, members := c.config.Load(), t.roster()

	old, nodes := t.all(), map[string]*node{}
	specs := config.specsWith(members)
	c.watchServers(config, specs)
	for _, spec := range specs {
		n := old[spec.Name]
		if e := c.primary(config, spec); n == nil || n.endpoint != e {
			var err error
			if n, err = c.openNode(e); err != nil {
				closeUnused(nodes, old)
				return err
			}
		}
		nodes[spec.Name] = n
	}
	// No client may keep a connection to a server that has been replaced.
	for _, m := range members.Members {
		if n := old[m.Name]; n != nil && n.reign.err() != nil {
			c.shutPool(m, n.reign.err())
		}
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

// specsWith returns the declared nodes, and the members that are not among them.
func (config *Config) specsWith(members *roster) []catalog.NodeSpec {
	specs := slices.Clone(config.Layout.Nodes)
	for _, m := range members.Members {
		if !slices.ContainsFunc(specs, func(spec catalog.NodeSpec) bool { return spec.Name == m.Name }) {
			specs = append(specs, m.Spec)
		}
	}
	return specs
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
		lent = append(lent, id.poolNode(m.ID, n.endpoint))
		coordinated = append(coordinated, txn.Node{ID: m.ID, Name: m.Name, Service: n.service})
	}
	c.pools.Configure(config.Pool, lent)
	if len(coordinated) > 0 {
		c.txn.Configure(config.Txn, id.Cluster, coordinated)
	}
}

func (id *identity) poolNode(slot catalog.NodeID, e endpoint) pool.Node {
	return pool.Node{ID: slot, Name: e.name, Target: e.target, IdentityQuery: identityQuery, Identity: id.answer(e.name)}
}

// gatePools keeps clients off the members that hang, that have no primary, or whose OIDs are not yet known.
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
		if n.hangs() || n.reign.err() != nil || v.mirrors[m.Name] == nil {
			c.shutPool(m, n.err())
		} else if t.gated.Has(m.ID) {
			t.gated &^= m.ID.Set()
			c.pools.SetDown(m.ID, nil)
		}
	}
}

// shutPool breaks clients' connections to a member, and refuses them new ones.
func (c *Cluster) shutPool(m member, why error) {
	c.nodes.gated |= m.ID.Set()
	c.pools.SetDown(m.ID, pgerr.New(pgerr.ConnectionFailure, fmt.Sprintf("node %s is not available", m.Name), explain(why)))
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
