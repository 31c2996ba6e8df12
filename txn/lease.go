package txn

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const (
	// leaseLife is how long a renewal lasts, from the moment it was sent. Others
	// wait that long after they see its connection gone, so no clocks are compared.
	leaseLife = 2 * time.Second
	// renewInterval is the time between renewals, which only read.
	renewInterval = 200 * time.Millisecond
)

// standing is how a proxy shares a node with others.
type standing uint8

const (
	// absent holds no lease.
	absent standing = iota
	// queued waits for a proxy that claims to be alone.
	queued
	// shared uses the gate table, as do all others.
	shared
	// leaving uses the gate table, and keeps others queued until its commits that do not have ended.
	leaving
	// alone needs only the gate in memory.
	alone
)

// lease is this proxy's right to use one node, as of the last renewal. It is immutable.
type lease struct {
	standing standing
	// term rises whenever commits that the gate has not seen may have come or gone.
	term int64
	// at is when the last renewal, or try, ended.
	at    time.Time
	until time.Time
	// failure is why the last try to get the lease failed.
	failure error

	// announced is the epoch that this proxy has told the node of, at announcedAt.
	announced   int64
	announcedAt time.Time
	// newestEpoch is the highest epoch announced by any proxy, oldestEpoch the lowest by another.
	newestEpoch, oldestEpoch int64
}

func (l *lease) held() bool { return l.standing != absent && time.Until(l.until) > 0 }

// tenure sums up the leases on several nodes.
type tenure struct {
	// terms changes if any of the terms does, since they only rise.
	terms                 int64
	held, readable, alone bool
}

func (c *Coordinator) tenure(nodes catalog.NodeSet) tenure {
	s := c.setup.Load()
	if !s.members.Covers(nodes) {
		return tenure{}
	}
	t := tenure{held: true, readable: true, alone: true}
	for id := range nodes.All() {
		n := s.nodes[id]
		l := n.lease.Load()
		t.terms += l.term
		t.held = t.held && l.held()
		t.readable = t.readable && l.standing > queued && n.recovered.Load() == l.term+n.setbacks.Load()
		t.alone = t.alone && l.standing == alone
	}
	return t
}

// SetEpoch tells the other proxies that this one now routes by that epoch. A proxy
// that stays behind the others cannot renew its leases, so Admit stops its work.
func (c *Coordinator) SetEpoch(epoch int64) {
	if c.epoch.Swap(epoch) == epoch {
		return
	}
	s := c.setup.Load()
	for id := range s.members.All() {
		s.nodes[id].renewNow.ring()
	}
}

// AwaitEpoch returns once no proxy can start work under an older epoch on a node
// that this one can reach: each has acknowledged it, or its leases have run out.
// The epoch must have been given to SetEpoch.
func (c *Coordinator) AwaitEpoch(ctx context.Context, epoch int64) error {
	for id := range c.setup.Load().members.All() {
		if err := c.awaitEpochOn(ctx, id, epoch); err != nil {
			return err
		}
	}
	return nil
}

func (c *Coordinator) awaitEpochOn(ctx context.Context, id catalog.NodeID, epoch int64) error {
	var announcedAt time.Time
	for {
		changed := c.changed.next()
		n := c.setup.Load().nodes[id]
		if n == nil {
			return nil
		}
		l := n.lease.Load()
		if l.failure != nil {
			return nil
		}
		if l.standing != absent && l.announced >= epoch {
			announcedAt = cmp.Or(announcedAt, l.announcedAt)
			if l.oldestEpoch >= epoch || l.at.Sub(announcedAt) >= leaseLife {
				return nil
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-c.lifetime.Done():
			return errShuttingDown()
		}
	}
}

// noOthers is the oldest epoch among no proxies.
const noOthers = math.MaxInt64
