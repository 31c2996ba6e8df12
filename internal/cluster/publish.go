package cluster

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

const (
	// holdLimit is the longest that a commit of DDL holds other statements. A
	// deferred trigger may be waiting for a lock of theirs, or its proxy may have died.
	holdLimit = 3 * time.Second
	// publishTimeout bounds the wait for all proxies to load a committed change.
	publishTimeout = 30 * time.Second
)

// hold keeps new statements from being planned while the schema is between two states.
type hold struct {
	// over is nil while nothing is held.
	over atomic.Pointer[chan struct{}]

	mu      sync.Mutex
	holders int
}

// take starts a hold that lasts until release is called, or for holdLimit.
func (h *hold) take() (release func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.holders++; h.holders == 1 {
		h.over.Store(new(make(chan struct{})))
	}
	end := sync.OnceFunc(func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.holders--; h.holders == 0 {
			close(*h.over.Swap(nil))
		}
	})
	limit := time.AfterFunc(holdLimit, end)
	return func() {
		limit.Stop()
		end()
	}
}

func (h *hold) wait(ctx context.Context) error {
	over := h.over.Load()
	if over == nil {
		return nil
	}
	// Holds that overlap must not add up.
	limit := time.NewTimer(holdLimit)
	defer limit.Stop()
	select {
	case <-*over:
	case <-limit.C:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return nil
}

// Publish runs commit, which ends a transaction that changed the schema, and
// returns its error. Every proxy holds new statements from before the commit
// until it has loaded the change, so none is planned on a schema that is gone.
func (c *Cluster) Publish(ctx context.Context, commit func() error) error {
	ctx, id := context.WithoutCancel(ctx), rand.Text()
	// The transaction must end even if this fails; then so, most likely, will its commit.
	if err := c.announce(ctx, id, holdLimit, holdLimit/2); err != nil {
		c.log.Warn("cannot announce a schema change", zap.Error(err))
	}
	outcome := commit()
	if err := c.announce(ctx, id, 0, publishTimeout); err != nil {
		c.log.Warn("cannot publish a schema change", zap.Error(err))
	}
	return outcome
}

// announce posts a notice, or withdraws it if it is to last no time, and waits
// until every proxy has seen that.
func (c *Cluster) announce(ctx context.Context, id string, lasts, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	notice := struct {
		ID      string  `json:"id"`
		Seconds float64 `json:"seconds"`
	}{id, lasts.Seconds()}
	if err := do(ctx, &c.nodes, c.view.Load().homeMember(), opSetNotice, notice); err != nil {
		return err
	}
	v, err := c.refresh(ctx)
	for isLockTimeout(err) {
		v, err = c.refresh(ctx)
	}
	if err != nil {
		return err
	}
	return c.txn.AwaitEpoch(ctx, v.epoch)
}
