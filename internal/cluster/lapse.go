package cluster

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// absence is how long a proxy can be silent before the others go on without it.
const absence = 2 * time.Second

var errLapsed = pgerr.New(pgerr.SerializationFailure,
	"the cluster changed while this proxy was out of touch with it", "Run the transaction again.")

// lapses notes what changed while this proxy was frozen or cut off. Its leases
// keep it off the nodes until it has caught up, but what it planned meanwhile
// must not run then.
type lapses struct {
	// Plans, and whole transactions, from before these epochs are void.
	plans, transactions atomic.Int64
	// heard is when the home node was last read. The loader guards it.
	heard time.Time
}

// noteLapse runs before v's epoch is acknowledged, and so before the leases come back.
func (c *Cluster) noteLapse(earlier, v *view, log *changeLog) {
	l := &c.lapses
	silent := time.Since(l.heard)
	if l.heard = time.Now(); earlier == nil || earlier.epoch == v.epoch {
		return
	}
	if silent > absence {
		l.plans.Store(v.epoch)
	}
	for _, change := range log.Changes {
		if serial := int32(change.Object); change.Kind == "switch" && (serial != c.loader.reported || c.gate.busy(serial)) {
			l.transactions.Store(v.epoch)
		}
	}
}

// Admit returns once a statement that was planned by snapshot may run on nodes.
func (p *Pass) Admit(ctx context.Context, snapshot *catalog.Snapshot, nodes catalog.NodeSet) error {
	c := p.cluster
	if err := c.txn.Admit(ctx, nodes); err != nil {
		return err
	}
	began := p.epoch.Load()
	if snapshot.Epoch < c.lapses.plans.Load() && !snapshot.Private || began != 0 && began < c.lapses.transactions.Load() {
		return errLapsed
	}
	return nil
}
