package txn

import (
	"sync"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// firstPatience is how long a reader's first attempt may hold up committers.
const firstPatience = 25 * time.Millisecond

// patience doubles with each attempt, so that a slow reader gets through in the end.
func patience(attempt int) time.Duration {
	if attempt < 0 {
		return firstPatience >> -attempt
	}
	return firstPatience << min(attempt, 12)
}

// BriefAttempt is for a reader that may wait for a committer's row locks, and so must soon give way.
const BriefAttempt = -3

// side is one of the two kinds of goroutine that the gate keeps apart.
type side uint8

const (
	readSide side = iota
	commitSide
)

func (s side) other() side { return 1 - s }

// gate keeps this proxy's readers and committers apart. The sides take turns:
// once one side waits, newcomers of the other queue for its next turn. A side
// that overstays is put out. A reader then learns that its turn is over, and a
// committer goes on as a hazard that stops only the readers who could see half of it.
type gate struct {
	mu     sync.Mutex
	turn   turn
	side   side
	inside int
	// patience is the greatest among those inside.
	patience time.Duration
	queues   [2]*queue
	// contested is when the other side began to wait for this turn to end.
	contested time.Time
	timer     *time.Timer

	hazards map[decisionID]*hazard
}

// turn numbers the stays of the sides.
type turn uint64

// queue is the goroutines that will enter together.
type queue struct {
	size     int
	patience time.Duration
	admitted chan struct{}
	turn     turn
}

// hazard is a commit that may be visible on some of its nodes only.
type hazard struct {
	writers catalog.NodeSet
	// pending are the nodes where it may still be prepared.
	pending catalog.NodeSet
	// committed spares recovery the need for the deciding node.
	committed bool
	settled   signal
}

// enterToRead lets a reader in. If it could see half of a commit, it is
// instead given a channel that is closed once that commit is settled.
func (g *gate) enterToRead(nodes catalog.NodeSet, patience time.Duration) (turn, <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	mine := g.enter(readSide, patience)
	for _, h := range g.hazards {
		// On one node a commit is atomic by itself.
		if (h.writers & nodes).Len() > 1 {
			g.exit(mine)
			return 0, h.settled.next()
		}
	}
	return mine, nil
}

// enterToCommit lets a committer in. It is a hazard until it is settled.
func (g *gate) enterToCommit(n name) turn {
	g.mu.Lock()
	defer g.mu.Unlock()
	mine := g.enter(commitSide, 0)
	g.hazardOf(n).pending = n.writers &^ n.decider.Set()
	return mine
}

// leave reports whether the turn lasted until now.
func (g *gate) leave(mine turn) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.exit(mine)
}

// enter is called with mu held, and lets go of it while it waits.
func (g *gate) enter(s side, patience time.Duration) turn {
	for g.inside > 0 && (g.side != s || g.queues[s.other()] != nil) {
		q := g.queues[s]
		if q == nil {
			q = &queue{admitted: make(chan struct{})}
			g.queues[s] = q
		}
		q.size++
		q.patience = max(q.patience, patience)
		if q.size == 1 && g.side != s {
			g.contest()
		}
		g.mu.Unlock()
		<-q.admitted
		g.mu.Lock()
		if q.turn == g.turn {
			return q.turn
		}
	}
	if g.inside == 0 {
		g.side, g.patience = s, 0
	}
	g.inside++
	g.patience = max(g.patience, patience)
	return g.turn
}

func (g *gate) exit(mine turn) bool {
	if mine != g.turn {
		return false
	}
	if g.inside--; g.inside == 0 && g.queues[g.side.other()] != nil {
		g.handOver()
	}
	return true
}

// handOver ends the turn and admits the other side, which is waiting.
func (g *gate) handOver() {
	g.turn++
	g.side = g.side.other()
	q := g.queues[g.side]
	g.queues[g.side] = nil
	g.inside, g.patience, q.turn = q.size, q.patience, g.turn
	close(q.admitted)
	if g.queues[g.side.other()] != nil {
		g.contest()
	}
}

// contest starts the clock on the side that is inside.
func (g *gate) contest() {
	g.contested = time.Now()
	if g.timer == nil {
		g.timer = time.AfterFunc(g.allowance(), g.putOut)
		return
	}
	g.timer.Reset(g.allowance())
}

// allowance is how long a contested turn may last. Committers wait for disks,
// so they get more, and more again from a reader that has met them before.
func (g *gate) allowance() time.Duration {
	if g.side == commitSide {
		return 4 * g.queues[readSide].patience
	}
	return g.patience
}

func (g *gate) putOut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.queues[g.side.other()] == nil {
		return
	}
	if left := g.allowance() - time.Since(g.contested); left > 0 {
		g.timer.Reset(left)
		return
	}
	g.handOver()
}

func (g *gate) hazardOf(n name) *hazard {
	h := g.hazards[n.id]
	if h == nil {
		if g.hazards == nil {
			g.hazards = map[decisionID]*hazard{}
		}
		h = &hazard{writers: n.writers}
		g.hazards[n.id] = h
	}
	return h
}

// suspect makes a hazard of a transaction that was found prepared on a node.
func (g *gate) suspect(n name, on catalog.NodeID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hazardOf(n).pending |= on.Set()
}

// settle records that the transaction is no longer prepared on the nodes.
func (g *gate) settle(id decisionID, nodes catalog.NodeSet) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if h := g.hazards[id]; h != nil {
		if h.pending &^= nodes; h.pending == 0 {
			delete(g.hazards, id)
			h.settled.fire()
		}
	}
}

func (g *gate) markCommitted(id decisionID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if h := g.hazards[id]; h != nil {
		h.committed = true
	}
}

// pendingOn returns the hazards that wait for a node, with what is known of their outcomes.
func (g *gate) pendingOn(node catalog.NodeID) map[decisionID]outcome {
	g.mu.Lock()
	defer g.mu.Unlock()
	pending := map[decisionID]outcome{}
	for id, h := range g.hazards {
		if h.pending.Has(node) {
			pending[id] = undecided
			if h.committed {
				pending[id] = committed
			}
		}
	}
	return pending
}
