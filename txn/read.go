package txn

import (
	"context"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Ticket is a reader's stay inside the gate.
type Ticket struct {
	// c is nil if the reader needed no gate.
	c     *Coordinator
	nodes catalog.NodeSet
	terms int64
	turn  turn
	// locks is nil if no other proxy uses the nodes.
	locks *lockBatch
}

// BeginRead enters the gate: no commit that touches two of the nodes is half
// done. The reader takes its snapshots and calls End. If it takes long, commits
// go ahead and End reports it. The attempts, counted from 0, are each given longer.
func (c *Coordinator) BeginRead(ctx context.Context, nodes catalog.NodeSet, attempt int) (Ticket, error) {
	if nodes.Len() < 2 {
		return Ticket{}, c.Admit(ctx, nodes)
	}
	for deadline := time.Now().Add(waitLimit); ; {
		if err := c.await(ctx, nodes, (*node).readable); err != nil {
			return Ticket{}, err
		}
		tenure := c.tenure(nodes)
		t := Ticket{c: c, nodes: nodes, terms: tenure.terms}
		if !tenure.readable {
			continue
		}
		// The table comes first, as it does for committers.
		if !tenure.alone {
			t.locks = c.lockTableGate(ctx, nodes, patience(attempt))
		}
		if tenure.alone || t.locks != nil {
			var settled <-chan struct{}
			if t.turn, settled = c.gate.enterToRead(nodes, patience(attempt)); settled == nil {
				return t, nil
			}
			t.locks.leave()
			sleep(ctx, time.Until(deadline), settled)
			attempt++
		}
		if ctx.Err() != nil {
			return Ticket{}, context.Cause(ctx)
		}
		if time.Now().After(deadline) {
			return Ticket{}, errInDoubt()
		}
	}
}

// End leaves the gate, and must be called exactly once. If it reports false,
// the snapshots may hold half of a commit and must be taken again.
func (t Ticket) End() (valid bool) {
	if t.c == nil {
		return true
	}
	valid = t.c.gate.leave(t.turn)
	if t.locks != nil {
		valid = t.locks.leave() && t.locks.heldThroughout() && valid
	}
	now := t.c.tenure(t.nodes)
	return valid && now.held && now.terms == t.terms
}
