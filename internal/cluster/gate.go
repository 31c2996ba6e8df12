package cluster

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// earliest is an epoch that no snapshot is older than.
	earliest = 1
	// busyLock is the first key of the advisory lock that a proxy shares while it
	// has transactions that a switch must wait for. The second is the switch's serial.
	busyLock = "hashtext('pgshard switch')"
)

// gate keeps this proxy's transactions and the switches of a move apart.
//
// While tables are moving, a transaction that touches one goes inside the gate
// and stays until it ends. A switch shuts the gate, and waits for those inside
// and for those that began before this proxy knew of the move.
type gate struct {
	mu     sync.Mutex
	passes map[*Pass]struct{}
	inside int
	// opened is nil while the gate is open.
	opened chan struct{}
	// moving is the list of moving tables, and since the first epoch that had it.
	moving []uint32
	since  int64
	// serial is that of the switch that has shut the gate.
	serial int32
}

// Pass tells moves what one client is doing. It belongs to that client's goroutine.
type Pass struct {
	cluster *Cluster
	// epoch is the one that the open transaction began in, or 0.
	epoch  atomic.Int64
	inside bool
}

// NewPass returns a Pass, which the caller must Close.
func (c *Cluster) NewPass() *Pass {
	p, g := &Pass{cluster: c}, &c.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.passes == nil {
		g.passes = map[*Pass]struct{}{}
	}
	g.passes[p] = struct{}{}
	return p
}

// Close ends the pass.
func (p *Pass) Close() {
	p.End()
	g := &p.cluster.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.passes, p)
}

// Ready is Cluster.Ready for a transaction that lasts until End.
func (p *Pass) Ready(ctx context.Context) (*State, error) {
	// The pass is marked before the state is read, so that no switch can miss it.
	first := p.epoch.CompareAndSwap(0, earliest)
	state, err := p.cluster.Ready(ctx)
	if first && err == nil {
		p.epoch.Store(state.Snapshot.Epoch)
	}
	return state, err
}

// Enter waits for any switch to end, and keeps off the next until End. A
// transaction calls it before it touches a moving table, or takes a snapshot
// that lasts. If it was not inside already, it must then plan by a new State.
func (p *Pass) Enter(ctx context.Context) error {
	g := &p.cluster.gate
	for !p.inside {
		g.mu.Lock()
		opened := g.opened
		if opened == nil {
			g.inside, p.inside = g.inside+1, true
		}
		g.mu.Unlock()
		if opened != nil {
			select {
			case <-opened:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
	return nil
}

// Inside reports whether the transaction has entered.
func (p *Pass) Inside() bool { return p.inside }

// End marks the end of the client's transaction.
func (p *Pass) End() {
	p.epoch.Store(0)
	if g := &p.cluster.gate; p.inside {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.inside, p.inside = g.inside-1, false
	}
}

// set shuts the gate for a switch, or opens it if serial is 0.
func (g *gate) set(v *view, serial int32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if moving := v.roster().Moving; !slices.Equal(moving, g.moving) {
		g.moving, g.since = moving, v.epoch
	}
	switch g.serial = serial; {
	case serial != 0 && g.opened == nil:
		g.opened = make(chan struct{})
	case serial == 0 && g.opened != nil:
		close(g.opened)
		g.opened = nil
	}
}

// unaware reports whether a transaction is open that began before the move was known.
func (g *gate) unaware() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for p := range g.passes {
		if epoch := p.epoch.Load(); epoch != 0 && epoch < g.since {
			return true
		}
	}
	return false
}

// busy reports whether a switch is still under way and must wait for this proxy.
func (g *gate) busy(serial int32) bool {
	g.mu.Lock()
	current, occupied := g.serial == serial, g.inside > 0
	g.mu.Unlock()
	return current && (occupied || g.unaware())
}

// followMove sets the gate as the home node says. If a switch must wait for
// this proxy, the lock that says so is taken before followMove returns.
func (c *Cluster) followMove(ctx context.Context, v *view, serial int32) error {
	c.gate.set(v, serial)
	if serial == 0 || serial == c.loader.reported || !c.gate.busy(serial) {
		return nil
	}
	tx, err := c.Service(v.snapshot.Home).Begin(ctx)
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, "SELECT pg_try_advisory_xact_lock_shared("+busyLock+", $1)", serial); err != nil {
		_ = tx.Rollback(ctx)
		return err
	}
	c.loader.reported = serial
	go func() {
		for c.gate.busy(serial) && sleep(c.ctx, time.Millisecond/2) {
		}
		_ = tx.Rollback(c.ctx) // a failure closes the connection, which also frees the lock
	}()
	return nil
}
