package txn

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// lockGate takes the readers' side on one node. The node lets go by itself if the proxy hangs.
const lockGate = `BEGIN; SET LOCAL lock_timeout = '1s'; SET LOCAL idle_in_transaction_session_timeout = %d;
LOCK TABLE pgshard.gate IN SHARE MODE`

// tableGate is the readers' side of the gate between proxies: a SHARE lock on
// pgshard.gate of each node, against the ROW EXCLUSIVE lock that a prepared
// transaction holds. Readers of the same nodes share one set of locks.
type tableGate struct {
	mu sync.Mutex
	// boarding has an entry for each lane whose goroutine runs: its next batch, or nil.
	boarding map[lane]*lockBatch
}

// lane is the readers that can go in one batch.
type lane struct {
	nodes    catalog.NodeSet
	patience time.Duration
}

// lockBatch is one taking of the locks.
type lockBatch struct {
	mu      sync.Mutex
	readers int
	// over is set before the locks are let go.
	over bool
	left alarm

	// tried is closed once locked is known, and released once intact is.
	tried, released chan struct{}
	locked, intact  bool
}

// lockTableGate returns a batch that holds the locks, or nil if this try failed.
func (c *Coordinator) lockTableGate(ctx context.Context, nodes catalog.NodeSet, patience time.Duration) *lockBatch {
	l := lane{nodes, patience}
	b, first := c.tableGate.board(l)
	if first {
		go c.runLane(l)
	}
	select {
	case <-b.tried:
		if b.locked {
			return b
		}
	case <-ctx.Done():
	}
	b.leave()
	return nil
}

// board joins the lane's next batch. The first reader of a lane must start it.
func (g *tableGate) board(l lane) (b *lockBatch, first bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	b, running := g.boarding[l]
	if b == nil {
		b = &lockBatch{left: make(alarm, 1), tried: make(chan struct{}), released: make(chan struct{})}
		if g.boarding == nil {
			g.boarding = map[lane]*lockBatch{}
		}
		g.boarding[l] = b
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.readers++
	return b, !running
}

// depart closes the lane's batch to newcomers.
func (g *tableGate) depart(l lane) *lockBatch {
	g.mu.Lock()
	defer g.mu.Unlock()
	b := g.boarding[l]
	g.boarding[l] = nil
	return b
}

// closeIfEmpty ends a lane for which nobody waits.
func (g *tableGate) closeIfEmpty(l lane) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.boarding[l] != nil {
		return false
	}
	delete(g.boarding, l)
	return true
}

func (c *Coordinator) runLane(l lane) {
	for !c.tableGate.closeIfEmpty(l) {
		conns, err := c.takeLocks(l)
		b := c.tableGate.depart(l)
		b.locked = err == nil
		close(b.tried)
		if b.locked {
			b.awaitReaders(l.patience)
		}
		b.intact = releaseLocks(c.lifetime, conns)
		close(b.released)
		if err != nil {
			// A waiting reader holds up later committers, so give them their turn.
			sleep(c.lifetime, busyPause, nil)
		}
	}
}

// takeLocks goes in the order of the nodes, as committers do. It returns the connections to release, also on failure.
func (c *Coordinator) takeLocks(l lane) (conns []*pgxpool.Conn, err error) {
	ctx, cancel := context.WithTimeout(c.lifetime, serviceTimeout)
	defer cancel()
	sql := fmt.Sprintf(lockGate, (serviceTimeout + l.patience).Milliseconds())
	for id := range l.nodes.All() {
		n := c.setup.Load().nodes[id]
		if n == nil {
			return conns, ErrLost
		}
		conn, err := n.Service.Acquire(ctx)
		if err != nil {
			return conns, err
		}
		conns = append(conns, conn)
		if err := conn.Conn().PgConn().Exec(ctx, sql).Close(); err != nil {
			if pgerr.Is(err, pgerr.LockNotAvailable) {
				n.recoverNow.ring()
			}
			return conns, err
		}
	}
	return conns, nil
}

// releaseLocks reports whether every connection still had its lock.
func releaseLocks(ctx context.Context, conns []*pgxpool.Conn) (intact bool) {
	ctx, cancel := context.WithTimeout(ctx, serviceTimeout)
	defer cancel()
	replies := make([]*pgconn.MultiResultReader, len(conns))
	for i, conn := range conns {
		replies[i] = conn.Conn().PgConn().Exec(ctx, "ROLLBACK")
	}
	intact = true
	for i, conn := range conns {
		intact = replies[i].Close() == nil && intact
		conn.Release()
	}
	return intact
}

// awaitReaders returns when the last reader has left, or patience has run out.
func (b *lockBatch) awaitReaders(patience time.Duration) {
	limit := time.After(patience)
	for expired := false; ; {
		b.mu.Lock()
		over := expired || b.readers == 0
		b.over = over
		b.mu.Unlock()
		if over {
			return
		}
		select {
		case <-b.left:
		case <-limit:
			expired = true
		}
	}
}

// leave reports whether the reader left in time. It accepts a nil batch.
func (b *lockBatch) leave() bool {
	if b == nil {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.readers--; b.readers == 0 {
		b.left.ring()
	}
	return !b.over
}

// heldThroughout waits for the release, since only its success shows that no
// connection broke, and so lost its lock, while snapshots were being taken.
func (b *lockBatch) heldThroughout() bool {
	<-b.released
	return b.intact
}
