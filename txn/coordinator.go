// Package txn owns transactions across nodes: their commit and recovery, the
// gate that keeps readers from seeing half of one, deadlocks between them, and
// the leases by which several proxies share a cluster.
package txn

import (
	"context"
	_ "embed"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Schema is the SQL to install on each node, once schema pgshard exists and
// every role may use it. It can be run again.
//
//go:embed schema.sql
var Schema string

// Prefix starts the name of every transaction that a proxy prepares.
const Prefix = "pgshard:"

// Config is the txn block. A zero field takes its default.
type Config struct {
	// RecoveryInterval is the time between searches for abandoned transactions. Default: 2s.
	RecoveryInterval time.Duration
	// DeadlockCheck is the age at which a transaction across nodes is checked for deadlock. Default: 100ms.
	DeadlockCheck time.Duration
}

// Node is a member of the cluster, with Schema installed.
type Node struct {
	ID   catalog.NodeID
	Name string
	// Service holds the service role's connections. The caller closes it.
	Service *pgxpool.Pool
}

// Coordinator is one proxy's share of a cluster's transactions.
type Coordinator struct{}

var errUnfinished = errors.ErrUnsupported

// New returns a Coordinator with no nodes. It does not dial.
func New(*zap.Logger) *Coordinator { return &Coordinator{} }

// Configure sets the settings and the members. The cluster's id must never change.
func (c *Coordinator) Configure(config Config, clusterID string, nodes []Node) {}

// Close stops the background work and gives up the leases.
func (c *Coordinator) Close() {}

// SetEpoch tells the other proxies that this one now routes by that epoch.
func (c *Coordinator) SetEpoch(epoch int64) {}

// AwaitEpoch returns once no proxy can start a statement under an older epoch.
func (c *Coordinator) AwaitEpoch(ctx context.Context, epoch int64) error { return nil }

// Admit returns once this proxy may start work on the nodes. It seldom waits and does not allocate.
func (c *Coordinator) Admit(ctx context.Context, nodes catalog.NodeSet) error { return nil }

// Commit commits all of the branches or none, and ends each whatever happens.
func (c *Coordinator) Commit(ctx context.Context, branches []Branch) error { return errUnfinished }

// Ticket is a reader's stay inside the gate.
type Ticket struct{}

// BeginRead enters the gate; attempt counts from 0. The reader takes its snapshots and calls End.
func (c *Coordinator) BeginRead(ctx context.Context, nodes catalog.NodeSet, attempt int) (Ticket, error) {
	return Ticket{}, nil
}

// End leaves the gate, exactly once. If it reports false the reader must take its snapshots again.
func (t Ticket) End() (valid bool) { return true }

// Watch is a transaction that is checked for deadlocks. A victim's waiting
// statement is cancelled on its node. Cause and End accept a nil Watch.
type Watch struct{}

// Track starts watching a transaction that has come to span nodes.
func (c *Coordinator) Track() *Watch { return &Watch{} }

// Add names a backend of the transaction; its first one must be named too.
func (w *Watch) Add(node catalog.NodeID, pid uint32) {}

// Cause turns the cancellation of a deadlock's victim into 40P01, and returns any other error unchanged.
func (w *Watch) Cause(err error) error { return err }

// End stops watching. Call it after Commit and before the connections go back to their pools.
func (w *Watch) End() {}

// RestorePoint creates one consistent recovery target, and returns its WAL location by node name.
func (c *Coordinator) RestorePoint(ctx context.Context, name string) (map[string]string, error) {
	return nil, errUnfinished
}

// InDoubt is a prepared transaction that its commit has left behind on a node.
type InDoubt struct {
	Name, Node, Decider string
	Age                 time.Duration
}

// InDoubt lists what recovery has found and not yet finished.
func (c *Coordinator) InDoubt() []InDoubt { return nil }
