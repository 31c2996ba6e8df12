package txn

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Node is a member of the cluster, with Schema installed.
type Node struct {
	ID   catalog.NodeID
	Name string
	// Service holds the service role's connections. The caller closes it.
	Service *pgxpool.Pool
}

// node is what this proxy knows of a member.
type node struct {
	Node
	lease atomic.Pointer[lease]
	// setbacks counts the commits that this proxy could not finish here.
	setbacks atomic.Int64
	// recovered is the stamp at which the last whole pass of recovery began.
	recovered atomic.Int64
	leftovers atomic.Pointer[[]leftover]

	renewNow, recoverNow alarm
	stop                 context.CancelFunc
}

func newNode(member Node) *node {
	n := &node{Node: member, renewNow: make(alarm, 1), recoverNow: make(alarm, 1)}
	n.lease.Store(&lease{})
	n.leftovers.Store(new([]leftover))
	return n
}

// stamp rises with every event after which the node may hold half of a commit.
func (n *node) stamp() int64 { return n.lease.Load().term + n.setbacks.Load() }

// usable reports whether the node may be given a statement of its own.
func (n *node) usable() bool { return n.lease.Load().held() && n.recovered.Load() == n.stamp() }

// committable reports whether the node may take part in a commit across nodes.
func (n *node) committable() bool {
	l := n.lease.Load()
	return l.held() && l.standing != queued
}

// readable reports whether the node may take part in a read across nodes.
func (n *node) readable() bool { return n.committable() && n.recovered.Load() == n.stamp() }

// exec runs one of the proxy's own statements.
func (n *node) exec(ctx context.Context, sql string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, serviceTimeout)
	defer cancel()
	_, err := n.Service.Exec(ctx, sql, args...)
	return err
}

// query runs one of the proxy's own queries and returns its rows.
func query[T any](ctx context.Context, n *node, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, serviceTimeout)
	defer cancel()
	rows, err := n.Service.Query(ctx, sql, args...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, scan)
}

// Admit returns once this proxy may start work on the nodes: it holds their
// leases, so its catalog is current, and it has finished the commits that a
// crash left there. Admit seldom waits, and otherwise does not allocate.
func (c *Coordinator) Admit(ctx context.Context, nodes catalog.NodeSet) error {
	return c.await(ctx, nodes, (*node).usable)
}

// await returns once each of the nodes has been ready, or as soon as one is found to be down.
func (c *Coordinator) await(ctx context.Context, nodes catalog.NodeSet, ready func(*node) bool) error {
	s := c.setup.Load()
	for id := range nodes.All() {
		if n := s.nodes[id]; n != nil && ready(n) {
			continue
		}
		if err := c.awaitNode(ctx, id, ready); err != nil {
			return err
		}
	}
	return nil
}

func (c *Coordinator) awaitNode(ctx context.Context, id catalog.NodeID, ready func(*node) bool) error {
	began, limit := time.Now(), time.After(waitLimit)
	if n := c.setup.Load().nodes[id]; n != nil {
		n.renewNow.ring()
		// The next try at a node that hangs would keep the client for its whole timeout.
		if errors.Is(n.lease.Load().failure, context.DeadlineExceeded) {
			limit = time.After(busyPause)
		}
	}
	for {
		changed := c.changed.next()
		n := c.setup.Load().nodes[id]
		if n == nil {
			return pgerr.New(pgerr.SerializationFailure, "a node of this transaction has left the cluster", hintRetry)
		}
		if ready(n) {
			return nil
		}
		if l := n.lease.Load(); l.failure != nil && l.at.After(began) {
			return errUnreachable(n.Name, l.failure)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-c.lifetime.Done():
			return errShuttingDown()
		case <-limit:
			return errNotReady(n.Name, n.lease.Load(), c.epoch.Load())
		}
	}
}

// nameOf names a node in a message, even one that has just left.
func (c *Coordinator) nameOf(id catalog.NodeID) string {
	if n := c.setup.Load().nodes[id]; n != nil {
		return n.Name
	}
	return fmt.Sprintf("#%d", id)
}
