// Package cluster owns what outlives a reload: the connections to the nodes,
// the catalog recorded on the home node, and the snapshot that routing reads.
// It never runs a client's SQL, and never parses SQL.
//
// Three loops keep a Cluster current. follow loads what has changed on the nodes
// and publishes a snapshot; converge records the declared layout and admits its
// nodes; move brings the tables to it. If there are replicas, a lookout watches
// every server, and says which is each node's primary.
package cluster

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/internal/activity"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/merge"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// applyWait bounds how long a reload waits for its layout to take effect.
const applyWait = 5 * time.Second

// Config is one cluster block, with its placeholders filled in.
type Config struct {
	// Name is the clients' dbname, and Database the one on the nodes.
	Name, Database string
	// ServiceUser is a superuser, for the proxy's own work only.
	ServiceUser, ServicePassword string

	Layout  catalog.Layout
	Routing routing.Config
	Merge   merge.Config
	Txn     txn.Config
	Pool    pool.Config

	// SlowStatement is the duration from which a statement is logged; zero logs none.
	SlowStatement time.Duration
}

// State is the config and the catalog at one moment. It is immutable.
type State struct {
	Config   Config
	Snapshot *catalog.Snapshot
	// published is a moment by which the nodes had committed all that Snapshot shows.
	published Moment
}

// Cluster is one proxy's hold on a set of nodes. It is safe for concurrent use.
type Cluster struct {
	// Activity is counted by the sessions.
	Activity activity.Counters

	log     *zap.Logger
	pools   *pool.Set
	txn     *txn.Coordinator
	planner *routing.Planner

	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	start sync.Once

	config   atomic.Pointer[Config]
	identity atomic.Pointer[identity]
	nodes    nodeTable
	lookout  lookout
	// lastWrite is a Moment; see NoteWrite.
	lastWrite atomic.Int64
	// view is the newest that was loaded. It reaches clients through state.
	view   atomic.Pointer[view]
	state  atomic.Pointer[State]
	hold   hold
	lapses lapses
	gate   gate

	// loading admits one refresh at a time, and guards loader.
	loading chan struct{}
	loader  loader
	// publishing orders the writers of state.
	publishing sync.Mutex
	following  *loop
	converging *loop
	moving     *loop
	mover      mover
	// admitting keeps tables from being spread over some of the nodes that are joining.
	admitting atomic.Bool
	// declared is the config that converge last recorded.
	declared atomic.Pointer[Config]
}

// New returns a Cluster that dials nothing before Check or Apply.
func New(name string, log *zap.Logger) *Cluster {
	log = log.With(zap.String("cluster", name))
	c := &Cluster{
		log: log, pools: pool.NewSet(), txn: txn.New(log), planner: routing.NewPlanner(),
		loading: make(chan struct{}, 1), lookout: lookout{known: timelines{}},
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.following = newLoop(log, "cannot load the catalog", c.follow)
	c.converging = newLoop(log, "cannot bring the cluster to its layout", c.converge)
	c.moving = newLoop(log, "cannot bring the data to its layout", c.move)
	return c
}

// Apply puts a config in force. On a running cluster it returns once what needs
// no data moved has taken effect; the first call does not wait for the nodes.
func (c *Cluster) Apply(config Config) {
	c.config.Store(&config)
	c.start.Do(func() {
		c.tasks.Go(func() { c.following.run(c.ctx) })
		c.tasks.Go(func() { c.converging.run(c.ctx) })
		c.tasks.Go(func() { c.moving.run(c.ctx) })
		c.tasks.Go(c.listen)
	})
	if c.State() == nil {
		c.converging.wake()
		return
	}
	c.publish()
	ctx, cancel := context.WithTimeout(c.ctx, applyWait)
	defer cancel()
	// The loops log their failures and try again.
	_ = c.converging.await(ctx)
	c.awaitQuickMoves(ctx)
}

// Close ends the background work and closes every connection.
func (c *Cluster) Close() {
	c.stop()
	c.tasks.Wait()
	c.txn.Close()
	c.pools.Close()
	c.nodes.close()
}

// State returns the newest state without waiting, or nil before the catalog is loaded.
func (c *Cluster) State() *State { return c.state.Load() }

// Ready returns the state to plan a statement by. It waits for the first load
// of the catalog, and while a schema change commits; otherwise it only reads.
func (c *Cluster) Ready(ctx context.Context) (*State, error) {
	if err := c.hold.wait(ctx); err != nil {
		return nil, err
	}
	if state := c.State(); state != nil {
		return state, nil
	}
	err := c.converging.await(ctx)
	if state := c.State(); state != nil {
		return state, nil
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return nil, pgerr.New(pgerr.CannotConnectNow, "the cluster is not ready: "+explain(err),
		"The proxy needs the home node to start, and keeps trying.")
}

// publish hands the newest config and view to clients.
func (c *Cluster) publish() {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	c.state.Store(&State{Config: *c.config.Load(), Snapshot: c.view.Load().snapshot, published: Now()})
}

// Log returns the logger, whose entries name the cluster.
func (c *Cluster) Log() *zap.Logger { return c.log }

// Pools returns the clients' connection pools.
func (c *Cluster) Pools() *pool.Set { return c.pools }

// Txn returns the coordinator of transactions across nodes.
func (c *Cluster) Txn() *txn.Coordinator { return c.txn }

// Planner returns the planner, with its plan cache.
func (c *Cluster) Planner() *routing.Planner { return c.planner }
