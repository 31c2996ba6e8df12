package txn

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// bank moves money between nodes and adds it up, through any number of proxies.
type bank struct {
	*rig
	group     errgroup.Group
	done      atomic.Bool
	accounts  int
	transfers []*atomic.Int64
	sums      []*atomic.Int64
}

// serve starts two writers and two readers on a proxy.
func (b *bank) serve(c *Coordinator) {
	for writers := 2; writers <= 3; writers++ {
		b.accounts++
		account, to, from := b.accounts, b.begin(3, "ROLLBACK"), b.begin(3, "ROLLBACK")
		b.transfers = append(b.transfers, b.repeat(func() error { return transfer(c, to[3-writers:], account) }))
		b.sums = append(b.sums, b.repeat(func() error { return audit(c, from) }))
	}
}

func (b *bank) repeat(f func() error) *atomic.Int64 {
	count := new(atomic.Int64)
	b.group.Go(func() error {
		defer b.done.Store(true)
		for ; !b.done.Load(); count.Add(1) {
			if err := f(); err != nil {
				return err
			}
		}
		return nil
	})
	return count
}

// awaitProgress returns once every reader and every writer has had many more turns.
func (b *bank) awaitProgress() {
	for _, count := range append(b.transfers, b.sums...) {
		goal := count.Load() + 30
		b.eventually("nobody starves", func() bool { return count.Load() >= goal || b.done.Load() })
	}
}

func transfer(c *Coordinator, to []*branch, account int) error {
	for i, b := range to {
		amount := 1
		if i == 0 {
			amount = 1 - len(to)
		}
		if err := b.run(fmt.Sprintf(`BEGIN; UPDATE account SET balance = balance + %d WHERE id = %d`, amount, account)); err != nil {
			return err
		}
	}
	return commitAll(c, to...)
}

func audit(c *Coordinator, from []*branch) error {
	for attempt := 0; ; attempt++ {
		ticket, err := c.BeginRead(context.Background(), everyNode, attempt)
		if err != nil {
			return err
		}
		sum := 0
		for _, b := range from {
			result := b.conn.ExecParams(context.Background(), `SELECT sum(balance) FROM account`, nil, nil, nil, nil).Read()
			if result.Err != nil {
				ticket.End()
				return result.Err
			}
			part, _ := strconv.Atoi(string(result.Rows[0][0]))
			sum += part
		}
		if !ticket.End() {
			continue
		}
		if sum != 0 {
			return fmt.Errorf("a reader saw a total of %d", sum)
		}
		return nil
	}
}

func TestNoReaderSeesHalfACommitWhileAProxyJoins(t *testing.T) {
	t.Parallel()
	b := &bank{rig: newRig(t)}
	b.serve(b.proxies(1)[0])
	b.awaitProgress()
	b.serve(b.proxy())
	b.awaitProgress()
	b.done.Store(true)
	b.check(b.group.Wait())
}

func TestSlowReaderDoesNotHoldUpCommits(t *testing.T) {
	t.Parallel()
	forEachGate(t, func(r *rig, proxies []*Coordinator) {
		ticket, err := proxies[0].BeginRead(r.Context(), everyNode, 0)
		r.check(err)
		r.expect(proxies[len(proxies)-1], r.begin(2, credit), "")
		if ticket.End() {
			r.Error("the ticket is valid although a commit passed")
		}
	})
}

func TestSlowCommitHoldsUpOnlyItsReaders(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := r.proxies(1)[0]
	all := r.begin(2, credit)
	all[1].trigger, all[1].before = "COMMIT PREPARED", func() {
		ticket, err := c.BeginRead(t.Context(), 0b110, 0)
		if err != nil || !ticket.End() {
			t.Errorf("a read that shares one node with it: %v", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		if _, err := c.BeginRead(ctx, 0b011, 0); err == nil {
			t.Error("a read of both of its nodes was let in")
		}
	}
	r.expect(c, all, "")
}

func TestTicketIsInvalidIfItsLockWasLost(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ticket, err := r.proxies(2)[0].BeginRead(t.Context(), everyNode, 8)
	r.check(err)
	r.total(`SELECT count(pg_terminate_backend(pid, 5000)) FROM pg_locks WHERE relation = 'pgshard.gate'::regclass`)
	if ticket.End() {
		t.Error("the ticket is valid")
	}
}

func TestReadersDoNotAllocate(t *testing.T) {
	c := newRig(t).proxies(1)[0]
	allocations := testing.AllocsPerRun(10000, func() {
		ticket, err := c.BeginRead(context.Background(), everyNode, 0)
		if err != nil || !ticket.End() || c.Admit(context.Background(), catalog.NodeID(1).Set()) != nil {
			t.Fatal("refused:", err)
		}
	})
	if allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestLeaseLostInMidCommit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := r.proxies(1)[0]
	all := r.begin(2, credit)
	all[1].trigger, all[1].before = "PREPARE", func() {
		before := c.tenure(0b011).terms
		r.total(`SELECT count(pg_terminate_backend(pid)) FROM pgshard.lease`)
		r.eventually("the proxy has noticed", func() bool { return c.tenure(0b011).terms != before })
	}
	r.expect(c, all, pgerr.SerializationFailure)
	r.expect(c, r.begin(2, credit), "")
}

func TestProxyReturnsToTheGateInMemory(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	proxies := r.proxies(2)
	proxies[0].Close()
	r.eventually("the other is alone", func() bool { return proxies[1].tenure(everyNode).alone })
}

func TestEpochs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	proxies := r.proxies(2)
	ahead, behind := proxies[0], proxies[1]

	ahead.SetEpoch(1)
	behind.SetEpoch(1)
	r.check(ahead.AwaitEpoch(t.Context(), 1))
	r.check(behind.Admit(t.Context(), everyNode))

	ahead.SetEpoch(2)
	r.check(ahead.AwaitEpoch(t.Context(), 2))
	for id := range everyNode.All() {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		if behind.Admit(ctx, id.Set()) == nil {
			t.Errorf("a proxy at an older epoch may use node %d", id)
		}
		cancel()
	}
	behind.SetEpoch(2)
	r.check(behind.Admit(t.Context(), everyNode))
}
