// Package txn owns transactions across nodes: their commit and recovery, the
// gate that keeps readers from seeing half of one, deadlocks between them, and
// the leases by which several proxies share a cluster.
//
// It reaches a client's connections only through Branch, and knows neither the
// protocol nor the client's SQL.
package txn

import (
	"cmp"
	"context"
	_ "embed"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Schema is the SQL to install on each node, once schema pgshard exists and
// every role may use it. It can be run again.
//
//go:embed schema.sql
var Schema string

const (
	// serviceTimeout bounds each of the proxy's own queries.
	serviceTimeout = 3 * time.Second
	// waitLimit bounds a client's wait for a lease, for recovery or at the gate.
	waitLimit = 10 * time.Second
)

// Config is the txn block. A zero field takes its default.
type Config struct {
	// RecoveryInterval is the time between searches for abandoned transactions. Default: 2s.
	RecoveryInterval time.Duration
	// DeadlockCheck is the age at which a transaction across nodes is checked for deadlock. Default: 100ms.
	DeadlockCheck time.Duration
}

// Coordinator is one proxy's share of a cluster's transactions. It is safe for concurrent use.
type Coordinator struct {
	log *zap.Logger
	// proxy tells this run of this proxy from all others.
	proxy int64

	setup atomic.Pointer[setup]
	epoch atomic.Int64
	// serial numbers the leases and their terms.
	serial atomic.Int64
	// changed fires when a lease or the recovery of a node has moved on.
	changed signal

	gate      gate
	tableGate tableGate
	commits   registry[decisionID, *commit]
	watches   registry[label, *Watch]
	// lastTracked keeps the labels of watches distinct.
	lastTracked atomic.Int64

	stats counters

	// mu orders Configure and Close.
	mu       sync.Mutex
	lifetime context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup
}

// setup is what Configure was last told. It is immutable.
type setup struct {
	Config
	cluster string
	members catalog.NodeSet
	nodes   [catalog.MaxNodes]*node
}

// reachable returns the members that answered their last renewal.
func (s *setup) reachable() (up catalog.NodeSet) {
	for id := range s.members.All() {
		if s.nodes[id].lease.Load().held() {
			up |= id.Set()
		}
	}
	return up
}

// each calls f for all of the nodes at once, and returns the first failure.
func (s *setup) each(nodes catalog.NodeSet, f func(*node) error) error {
	var group errgroup.Group
	for id := range nodes.All() {
		group.Go(func() error { return f(s.nodes[id]) })
	}
	return group.Wait()
}

// New returns a Coordinator with no nodes. It does not dial.
func New(log *zap.Logger) *Coordinator {
	c := &Coordinator{log: log, proxy: rand.Int64()} //nolint:gosec // It must be unique, not secret.
	c.lifetime, c.stop = context.WithCancel(context.Background())
	c.setup.Store(&setup{})
	return c
}

// Configure sets the settings and the members. The cluster's id must never change.
func (c *Coordinator) Configure(config Config, clusterID string, nodes []Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lifetime.Err() != nil {
		return
	}
	config.RecoveryInterval = cmp.Or(config.RecoveryInterval, 2*time.Second)
	config.DeadlockCheck = cmp.Or(config.DeadlockCheck, 100*time.Millisecond)

	old, next := c.setup.Load(), &setup{Config: config, cluster: clusterID}
	for _, member := range nodes {
		n := old.nodes[member.ID]
		if n == nil || n.Node != member {
			n = newNode(member)
		}
		next.members |= member.ID.Set()
		next.nodes[member.ID] = n
	}
	c.setup.Store(next)

	for id := range (old.members | next.members).All() {
		if old.nodes[id] != next.nodes[id] {
			c.replaceWorkers(old.nodes[id], next.nodes[id])
		}
	}
	if old.Config == (Config{}) {
		c.workers.Go(func() { c.keepForgetting(c.lifetime) })
		c.workers.Go(func() { c.keepEndingStalls(c.lifetime) })
		c.workers.Go(func() { c.keepBreakingDeadlocks(c.lifetime) })
	}
}

// replaceWorkers stops one node's background work and starts another's. Either may be nil.
func (c *Coordinator) replaceWorkers(old, next *node) {
	if old != nil {
		old.stop()
	}
	if next != nil {
		ctx, stop := context.WithCancel(c.lifetime)
		next.stop = stop
		c.workers.Go(func() { c.keepLease(ctx, next) })
		c.workers.Go(func() { c.keepRecovering(ctx, next) })
	}
}

// Close stops the background work and gives up the leases.
func (c *Coordinator) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop()
	c.workers.Wait()
}
