package txn

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// strand does steps 1 and 2 on nodes 0 and 1, as a proxy that then died. It returns the open decider.
func (r *rig) strand(decider catalog.NodeID) *branch {
	r.Helper()
	all, secret := r.begin(2, credit), rand.Text()
	n := name{cluster: "test", decider: decider, deciderPID: all[0].PID(), writers: 0b11, id: idOf(secret)}
	r.check(all[0].run(fmt.Sprintf(`CALL pgshard.decide('%s', 3)`, secret)))
	r.check(all[1].run(fmt.Sprintf(`PREPARE TRANSACTION '%s'`, n)))
	return all[0]
}

func TestStartUpRecovery(t *testing.T) {
	t.Parallel()
	for end, want := range map[string]int{"COMMIT": 2, "ROLLBACK": 0} {
		t.Run(end, func(t *testing.T) {
			r := newRig(t)
			r.check(r.strand(0).run(end))
			r.proxy()
			if got := r.total(credited); got != want || r.prepared() != 0 {
				t.Errorf("a new proxy serves with %d credits, want %d, and %d prepared", got, want, r.prepared())
			}
		})
	}
}

func TestRecoveryEndsAnAbandonedDecider(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.proxies(1)
	decider := r.strand(0)
	r.eventually("nothing is prepared", func() bool { return r.prepared() == 0 })
	if err := decider.run("COMMIT"); err == nil || r.total(credited) != 0 {
		t.Errorf("the decider's late COMMIT gave %v and %d credits", err, r.total(credited))
	}
}

func TestUndecidableTransactionStopsOnlyItsReaders(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.check(r.strand(9).run("COMMIT"))
	c := r.proxies(1)[0]

	ticket, err := c.BeginRead(t.Context(), 0b110, 0)
	if err != nil || !ticket.End() {
		t.Errorf("a read of one of its nodes and another: %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := c.BeginRead(ctx, 0b011, 0); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a read of both of its nodes: %v", err)
	}
	doubts := c.InDoubt()
	if len(doubts) != 1 || doubts[0].Node != "n1" || r.total(`SELECT count(*) FROM pgshard.decision`) != 1 {
		t.Fatalf("in doubt: %v; its decision must be kept", doubts)
	}

	pgtest.Exec(t, r.admin[1], fmt.Sprintf(`COMMIT PREPARED '%s'`, doubts[0].Name))
	if ticket, err = c.BeginRead(t.Context(), 0b011, 0); err != nil || !ticket.End() {
		t.Errorf("once an operator has ended it: %v", err)
	}
}

func TestRecoveryLeavesOthersTransactionsAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ours := name{cluster: "test", writers: 3}
	theirs := name{cluster: "other", writers: 3}
	foreign := []string{"mine", Prefix + "test:junk", ours.String() + "00", theirs.String()}
	for _, gid := range append(foreign, ours.String()) {
		pgtest.Exec(t, r.admin[1], fmt.Sprintf(`BEGIN; PREPARE TRANSACTION '%s'`, gid))
	}
	r.proxy()
	if got := r.prepared(); got != len(foreign) {
		t.Errorf("%d are prepared, want %d", got, len(foreign))
	}
	for _, gid := range foreign {
		pgtest.Exec(t, r.admin[1], fmt.Sprintf(`ROLLBACK PREPARED '%s'`, gid))
	}
}

func TestRestorePoint(t *testing.T) {
	t.Parallel()
	locations, err := newRig(t).proxy().RestorePoint(t.Context(), "it's noon")
	if err != nil || len(locations) != 3 || locations["n2"] == "" {
		t.Errorf("got %v, %v", locations, err)
	}
}
