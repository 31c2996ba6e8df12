package pool

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const sweepInterval = time.Second

// Node is a server to lend connections to.
type Node struct {
	ID     catalog.NodeID
	Name   string
	Target pgwire.Target
	// IdentityQuery runs on each new connection and must give Identity.
	IdentityQuery, Identity string
}

// Set holds a cluster's pools, one for each node and role. It is safe for
// concurrent use.
type Set struct {
	config atomic.Pointer[Config]
	nodes  [catalog.MaxNodes]nodePool
	roles  sync.Map
	stop   context.CancelFunc
	swept  sync.WaitGroup
}

// NewSet returns a Set with no nodes.
func NewSet() *Set {
	ctx, stop := context.WithCancel(context.Background())
	s := &Set{stop: stop}
	for i := range s.nodes {
		s.nodes[i].set = s
	}
	s.Configure(Config{}, nil)
	s.swept.Go(func() { s.sweepUntil(ctx.Done()) })
	return s
}

// Config returns the settings in force, with their defaults filled in.
func (s *Set) Config() *Config { return s.config.Load() }

// Configure replaces the settings and the nodes. Connections to a node that has
// changed or left are closed once their borrowers are done.
func (s *Set) Configure(config Config, nodes []Node) {
	config = config.WithDefaults()
	s.config.Store(&config)
	var byID [catalog.MaxNodes]Node
	for _, node := range nodes {
		byID[node.ID] = node
	}
	for i := range s.nodes {
		s.nodes[i].configure(byID[i])
	}
}

// SetDown breaks a node's connections and answers all who want one with
// the cause. Given nil, it lends connections again.
func (s *Set) SetDown(node catalog.NodeID, cause error) { s.nodes[node].setDown(cause) }

// Close closes every connection that is not lent, and the others as they return.
func (s *Set) Close() {
	s.stop()
	s.swept.Wait()
	s.Configure(*s.Config(), nil)
}

func (s *Set) sweepUntil(done <-chan struct{}) {
	tick := time.NewTicker(sweepInterval)
	defer tick.Stop()
	for {
		select {
		case <-done:
			return
		case <-tick.C:
			for i := range s.nodes {
				s.nodes[i].sweep()
			}
		}
	}
}

// Role is a Postgres role that clients have logged in as.
type Role struct {
	name string
	key  atomic.Pointer[pgwire.ScramKey]
	// defaults describes what Postgres gives the role's new connections.
	defaults atomic.Pointer[string]
}

// LogIn records a role's newest proven key. defaults is any text that changes
// when ALTER ROLE or ALTER DATABASE changes the role's settings; connections
// made under other defaults are not lent again.
func (s *Set) LogIn(name string, key *pgwire.ScramKey, defaults string) *Role {
	entry, _ := s.roles.LoadOrStore(name, &Role{name: name})
	role := entry.(*Role)
	role.key.Store(key)
	if old := role.defaults.Load(); old == nil || *old != defaults {
		role.defaults.Store(&defaults)
	}
	return role
}

// Want describes the connection that a client needs.
type Want struct {
	Node     catalog.NodeID
	Role     *Role
	Settings Settings
	// Custom lists the custom settings that the client has set. If ReadsSettings
	// is true, the connection will know of no others.
	Custom        []string
	ReadsSettings bool
	// Holding is true when the client holds another connection meanwhile. It then
	// goes first, and may exceed Size rather than deadlock with its like.
	Holding bool
}

// Acquire lends a connection, waiting its turn if the pool is used up. If ctx
// ends first it returns the cause.
func (s *Set) Acquire(ctx context.Context, want *Want) (*Conn, error) {
	conn, err := s.nodes[want.Node].acquire(ctx, want)
	if err != nil {
		return nil, err
	}
	if err := conn.Renew(want); err != nil {
		conn.Release()
		return nil, err
	}
	return conn, nil
}

// Renew brings a connection that its borrower has kept to the wanted settings.
func (c *Conn) Renew(want *Want) error {
	err := c.adopt(want)
	if err != nil && c.Closed() {
		return Unreachable(c.queue.node.name(), err)
	}
	return err
}

// Release returns the connection. Unless it is idle, it is closed.
func (c *Conn) Release() {
	c.AwaitCancels()
	if c.status != pgwire.TxIdle || len(c.requests) > 0 || c.next.leads > 0 {
		c.Close()
	}
	c.in.Rest()
	c.queue.node.release(c)
}

// Unreachable is the error for a node that cannot be talked to.
func Unreachable(node string, cause error) *pgerr.Error {
	return pgerr.New(pgerr.ConnectionFailure, fmt.Sprintf("node %s is unreachable: %v", node, cause),
		"Keys on other nodes keep working. Try again once the node is back.")
}

// Stats is the state of one node's pool for one role.
type Stats struct {
	Node, Role          string
	Idle, Lent, Waiting int
	// Waits counts the clients that have had to wait, and Waited sums their time.
	Waits  int64
	Waited time.Duration
}

// Stats describes every pool.
func (s *Set) Stats() []Stats {
	var all []Stats
	for i := range s.nodes {
		all = s.nodes[i].appendStats(all)
	}
	return all
}
