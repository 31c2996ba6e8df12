package pool

import (
	"container/list"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

const (
	// trustedIdleTime is how long a connection may rest without being checked.
	trustedIdleTime = 300 * time.Microsecond
	// overflowDelay is how long a client that holds a connection waits for
	// another before its pool grows past Size.
	overflowDelay = 50 * time.Millisecond
)

var errRemoved = pgerr.New(pgerr.ConnectionFailure, "the node has left the cluster", "Try again.")

// nodePool shares out one node's connections. A slot is the right to have one
// connection: it is counted from before the dial until after the close.
type nodePool struct {
	set *Set

	mu sync.Mutex
	// node is nil while no node has this ID.
	node *Node
	down error
	// outages counts the times that down was set.
	outages int
	queues  map[*Role]*queue
	conns   map[*Conn]struct{}
	slots   int
	// waiting counts the waiters of all queues, and turns numbers them.
	waiting int
	turns   uint64
}

// queue is one role's share of a node.
type queue struct {
	node  *nodePool
	role  *Role
	slots int
	// idle has the most recently used last.
	idle []*Conn
	// holders wait with another connection in hand, and go before newcomers.
	holders, newcomers list.List
	lanes              map[Settings]*lane
	pace               pace
	// crowded counts down the calls for which Busy still expects company.
	crowded int

	waits  int64
	waited time.Duration
}

// generation is what a connection was made under.
type generation struct {
	node     *Node
	defaults *string
	outages  int
}

type waiter struct {
	turn     uint64
	holding  bool
	overflow bool
	// granted gets a connection, or nil for an empty slot.
	granted chan *Conn
	place   *list.Element
	failure error
}

func (p *nodePool) name() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.node == nil {
		return "(removed)"
	}
	return p.node.Name
}

func (p *nodePool) queueOf(role *Role) *queue {
	q := p.queues[role]
	if q == nil {
		q = &queue{node: p, role: role, lanes: map[Settings]*lane{}, pace: pace{drivers: 1, batch: maxBatch}}
		if p.queues == nil {
			p.queues, p.conns = map[*Role]*queue{}, map[*Conn]struct{}{}
		}
		p.queues[role] = q
	}
	return q
}

func (q *queue) generation() generation {
	return generation{q.node.node, q.role.defaults.Load(), q.node.outages}
}

func (p *nodePool) refusal() error {
	if p.node == nil {
		return errRemoved
	}
	return p.down
}

func (p *nodePool) acquire(ctx context.Context, want *Want) (*Conn, error) {
	p.mu.Lock()
	if err := p.refusal(); err != nil {
		p.mu.Unlock()
		return nil, err
	}
	q := p.queueOf(want.Role)
	var conn *Conn
	// A queue with waiters has no idle connection, so this jumps no queue.
	if len(q.idle) > 0 {
		conn = q.takeIdle(want)
	} else {
		var err error
		if conn, err = q.wait(ctx, want); err != nil {
			p.mu.Unlock()
			return nil, err
		}
	}
	current := q.generation()
	p.mu.Unlock()

	if conn != nil && conn.generation == current && conn.suits(want) &&
		(time.Since(conn.idleSince) < trustedIdleTime || conn.alive()) {
		return conn, nil
	}
	return q.replace(ctx, conn, current)
}

// takeIdle prefers a connection that needs no change of settings.
func (q *queue) takeIdle(want *Want) *Conn {
	best := len(q.idle) - 1
	for i, conn := range slices.Backward(q.idle) {
		if !conn.suits(want) {
			continue
		}
		if conn.Settings == want.Settings {
			best = i
			break
		}
		best = i
	}
	conn := q.idle[best]
	q.idle = slices.Delete(q.idle, best, best+1)
	return conn
}

// wait joins the queue, and returns with a slot. It drops the lock meanwhile.
func (q *queue) wait(ctx context.Context, want *Want) (*Conn, error) {
	p := q.node
	p.turns++
	w := &waiter{turn: p.turns, holding: want.Holding, granted: make(chan *Conn, 1)}
	w.place = q.line(w).PushBack(w)
	p.waiting++
	p.serve()
	if w.place == nil {
		return <-w.granted, w.failure
	}

	began, timeout := time.Now(), p.set.Config().WaitTimeout
	defer func() { q.waits, q.waited = q.waits+1, q.waited+time.Since(began) }()
	if w.holding && overflowDelay < timeout {
		if conn, served := q.sleep(ctx, w, overflowDelay); served {
			return conn, w.failure
		}
		w.overflow = true
		p.serve()
	}
	if conn, served := q.sleep(ctx, w, timeout-time.Since(began)); served {
		return conn, w.failure
	}
	q.leave(w)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return nil, pgerr.New(pgerr.TooManyConnections,
		fmt.Sprintf("no connection to node %s came free within %v", p.node.Name, timeout),
		"End long transactions, or raise size, node_limit or wait_timeout in the pool block.")
}

func (q *queue) sleep(ctx context.Context, w *waiter, limit time.Duration) (conn *Conn, served bool) {
	q.node.mu.Unlock()
	timer := time.NewTimer(limit)
	select {
	case conn = <-w.granted:
		served = true
	case <-timer.C:
	case <-ctx.Done():
	}
	timer.Stop()
	q.node.mu.Lock()
	if !served && w.place == nil {
		return <-w.granted, true
	}
	return conn, served
}

func (q *queue) line(w *waiter) *list.List {
	if w.holding {
		return &q.holders
	}
	return &q.newcomers
}

func (q *queue) leave(w *waiter) {
	q.line(w).Remove(w.place)
	w.place = nil
	q.node.waiting--
}

func (q *queue) first() *waiter {
	for _, line := range [...]*list.List{&q.holders, &q.newcomers} {
		if front := line.Front(); front != nil {
			return front.Value.(*waiter)
		}
	}
	return nil
}

// serve gives what is free to those who have waited longest, whatever their role.
func (p *nodePool) serve() {
	for p.waiting > 0 {
		var next *waiter
		var from *queue
		for _, q := range p.queues {
			if w := q.first(); w != nil && q.canServe(w) && (next == nil || w.before(next)) {
				next, from = w, q
			}
		}
		if next == nil {
			return
		}
		from.leave(next)
		next.granted <- from.grant(next)
	}
}

func (w *waiter) before(other *waiter) bool {
	if w.holding != other.holding {
		return w.holding
	}
	return w.turn < other.turn
}

func (q *queue) canServe(w *waiter) bool {
	p := q.node
	if len(q.idle) > 0 {
		return true
	}
	return (w.overflow || q.slots < p.set.Config().Size) && (p.hasRoom(w) || p.longestIdle() != nil)
}

// hasRoom keeps the last part of the node's limit for transactions that are
// under way, if Size leaves any: they must be able to finish.
func (p *nodePool) hasRoom(w *waiter) bool {
	config := p.set.Config()
	if w.holding {
		return p.slots < config.NodeLimit
	}
	return p.slots < min(config.NodeLimit, max(config.Size, config.NodeLimit-config.NodeLimit/4))
}

func (q *queue) grant(w *waiter) *Conn {
	p := q.node
	if n := len(q.idle); n > 0 {
		conn := q.idle[n-1]
		q.idle = q.idle[:n-1]
		return conn
	}
	if !p.hasRoom(w) {
		p.longestIdle().dropIdle(func(i int, _ *Conn) bool { return i == 0 })
	}
	q.slots++
	p.slots++
	return nil
}

// longestIdle returns the queue of the connection that has rested longest, if any.
func (p *nodePool) longestIdle() *queue {
	var oldest *queue
	for _, q := range p.queues {
		if len(q.idle) > 0 && (oldest == nil || q.idle[0].idleSince.Before(oldest.idle[0].idleSince)) {
			oldest = q
		}
	}
	return oldest
}

func (p *nodePool) release(conn *Conn) {
	conn.idleSince = time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	q := conn.queue
	surplus := q.slots > p.set.Config().Size && q.holders.Len() == 0
	if conn.Closed() || conn.generation != q.generation() || surplus {
		q.free(conn)
	} else {
		q.idle = append(q.idle, conn)
	}
	p.serve()
}

// free gives up a slot, and closes its connection if it has one.
func (q *queue) free(conn *Conn) {
	if conn != nil {
		conn.hangUp()
		delete(q.node.conns, conn)
	}
	q.slots--
	q.node.slots--
}

func (q *queue) dropIdle(unwanted func(int, *Conn) bool) {
	kept := q.idle[:0]
	for i, conn := range q.idle {
		if unwanted(i, conn) {
			q.free(conn)
		} else {
			kept = append(kept, conn)
		}
	}
	clear(q.idle[len(kept):])
	q.idle = kept
}
