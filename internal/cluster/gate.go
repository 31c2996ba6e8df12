package cluster

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// busyLock is the key of the advisory lock that a proxy shares while it has
// transactions that a switch found in its way, even if that switch has given up.
const busyLock = "(hashtext('pgshard'), hashtext('switch'))"

// gate keeps this proxy's transactions and the switches of a move apart.
//
// While tables are moving, a transaction that touches one goes inside the gate
// and stays until it ends. A switch shuts the gate, and waits for those inside
// and for those that began before this proxy knew of the move.
type gate struct {
	mu     sync.Mutex
	passes map[*Pass]struct{}
	// inside counts the transactions that have entered, by the switch that they came after.
	inside map[int32]int
	// opened is nil while the gate is open.
	opened chan struct{}
	// readable lets plain reads in although the gate is shut.
	readable bool
	// moving is the list of moving tables, and since the first epoch that had it.
	moving []uint32
	since  int64
	// serial is that of the last switch that shut the gate.
	serial int32
}

// Access is what a transaction may do with the moving tables.
type Access uint8

// The levels of access.
const (
	Outside Access = iota
	// Reading is one statement that takes no lock and ends its transaction.
	Reading
	Full
)

// Pass tells moves what one client is doing. It belongs to that client's goroutine.
type Pass struct {
	cluster *Cluster
	// epoch is the one that the open transaction began in, or 0.
	epoch atomic.Int64
	// access is what the transaction has entered the gate for.
	access Access
	// after is the gate's serial when the transaction entered.
	after int32
}

// NewPass returns a Pass, which the caller must Close.
func (c *Cluster) NewPass() *Pass {
	p, g := &Pass{cluster: c}, &c.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.passes == nil {
		g.passes, g.inside = map[*Pass]struct{}{}, map[int32]int{}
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
	state, err := p.cluster.Ready(ctx)
	if err != nil || p.epoch.Load() != 0 {
		return state, err
	}
	// A switch that looked before the pass was marked had published a newer state.
	for {
		p.epoch.Store(state.Snapshot.Epoch)
		newest := p.cluster.State()
		if newest == state {
			return state, nil
		}
		state = newest
	}
}

// Enter waits for any switch to end, and keeps off the next until End. A
// transaction calls it before it touches a moving table, or takes a snapshot
// that lasts. If it was outside, it must then plan by a new State.
func (p *Pass) Enter(ctx context.Context, access Access) error {
	c := p.cluster
	for p.access < access {
		opened := c.gate.enter(p, access)
		if opened == nil {
			break
		}
		select {
		case <-opened:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(absence):
			// Only the home node can say how the switch has ended.
			if err := c.Health(c.identity.Load().Home); err != nil {
				return pgerr.New(pgerr.ConnectionFailure, "rows are moving and the home node is away: "+err.Error(), "Try again once it is back.")
			}
		}
	}
	return nil
}

// enter lets p in, or else returns what to wait for.
func (g *gate) enter(p *Pass, access Access) (opened <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil && (access != Reading || !g.readable) {
		return g.opened
	}
	if p.access == Outside {
		p.after = g.serial
		g.inside[p.after]++
	}
	p.access = access
	return nil
}

// Access returns what the transaction has entered the gate for.
func (p *Pass) Access() Access { return p.access }

// End marks the end of the client's transaction.
func (p *Pass) End() {
	p.epoch.Store(0)
	if g := &p.cluster.gate; p.access != Outside {
		g.mu.Lock()
		defer g.mu.Unlock()
		p.access = Outside
		if g.inside[p.after]--; g.inside[p.after] == 0 {
			delete(g.inside, p.after)
		}
	}
}

// set shuts the gate for a switch, or opens it if serial is 0.
func (g *gate) set(v *view, serial int32, readable bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if moving := v.roster().Moving; !slices.Equal(moving, g.moving) {
		g.moving, g.since = moving, v.epoch
	}
	g.readable = readable
	switch g.serial = cmp.Or(serial, g.serial); {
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

// busy reports whether a transaction is open that was in the way of that switch.
func (g *gate) busy(serial int32) bool {
	g.mu.Lock()
	occupied := false
	for after := range g.inside {
		occupied = occupied || after < serial
	}
	g.mu.Unlock()
	return occupied || g.unaware()
}

// followMove sets the gate as the home node says. If a switch must wait for
// this proxy, the lock that says so is taken before followMove returns.
func (c *Cluster) followMove(ctx context.Context, v *view, log *changeLog) error {
	serial := log.Switch
	c.gate.set(v, serial, log.Readable)
	if serial == 0 || serial == c.loader.reported {
		return nil
	}
	if c.gate.busy(serial) {
		tx, err := c.Service(v.snapshot.Home).Begin(ctx)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, "SET LOCAL lock_timeout = '1s'; SELECT pg_advisory_xact_lock_shared"+busyLock); err != nil {
			_ = tx.Rollback(ctx)
			return err
		}
		go func() {
			for began := time.Now(); c.gate.busy(serial) && sleep(c.ctx, min(time.Millisecond/2+time.Since(began)/20, pollInterval)); {
			}
			_ = tx.Rollback(c.ctx) // a failure closes the connection, which also frees the lock
		}()
	}
	c.loader.reported = serial
	return nil
}
