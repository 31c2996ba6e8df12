package txn

import (
	"fmt"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

const (
	credit   = `UPDATE account SET balance = balance + 1 WHERE id = 1`
	credited = `SELECT balance FROM account WHERE id = 1`
)

// forEachGate runs a test with one proxy and with two.
func forEachGate(t *testing.T, test func(r *rig, proxies []*Coordinator)) {
	t.Helper()
	for n := 1; n <= 2; n++ {
		t.Run(fmt.Sprint(n, " proxies"), func(t *testing.T) {
			r := newRig(t)
			test(r, r.proxies(n))
		})
	}
}

// expect commits a credit on each branch, and checks that the error's code is
// as given and that all of the credits were applied, or none.
func (r *rig) expect(c *Coordinator, all []*branch, code string) {
	r.Helper()
	want := r.total(credited)
	err := commitAll(c, all...)
	if code == "" {
		r.check(err)
		want += len(all)
	} else if !pgerr.Is(err, code) {
		r.Fatalf("got %v, want SQLSTATE %s", err, code)
	}
	if got := r.total(credited); got != want {
		r.Fatalf("the balances add up to %d, want %d", got, want)
	}
	r.eventually("nothing is prepared", func() bool { return r.prepared() == 0 })
	for _, b := range all {
		if b.conn.TxStatus() != 'I' && b.run("") == nil {
			r.Errorf("node %d is still in a transaction", b.node)
		}
		b.Abandon()
	}
}

func TestCommit(t *testing.T) {
	t.Parallel()
	forEachGate(t, func(r *rig, proxies []*Coordinator) {
		const duplicate = `UPDATE account SET tag = 1`
		for _, c := range []struct {
			name   string
			nodes  int
			on     []int
			sql    string
			role   BranchRole
			result string
		}{
			{name: "one writer", nodes: 1},
			{name: "two writers", nodes: 2},
			{name: "three writers", nodes: 3},
			{"the decider's deferred constraint", 2, []int{0}, duplicate, Writer, "23505"},
			{"another's deferred constraint", 2, []int{1}, duplicate, Writer, "23505"},
			{"a deferred constraint among three", 3, []int{2}, duplicate, Writer, "23505"},
			{"a failed decider", 2, []int{0}, `SELECT 1/0`, Writer, pgerr.InFailedTransaction},
			{"a failed writer", 2, []int{1}, `SELECT 1/0`, Writer, pgerr.InFailedTransaction},
			{"a failed only writer", 1, []int{0}, `SELECT 1/0`, Writer, pgerr.InFailedTransaction},
			{"a notifier decides", 3, []int{2}, `NOTIFY x`, MustDecide, ""},
			{"two notifiers", 3, []int{1, 2}, `NOTIFY x`, MustDecide, pgerr.NotSupported},
			{"two that might have notified", 3, []int{1, 2}, `SELECT`, MustDecide, ""},
			{"an unannounced notifier", 3, []int{2}, `NOTIFY x`, Writer, pgerr.NotSupported},
			{"a local role", 2, []int{0, 1}, `SET LOCAL ROLE clerk`, Writer, ""},
			{"a hostile search path", 2, []int{0, 1}, `SET search_path = ''; SET synchronous_commit = off`, Writer, ""},
		} {
			r.Log(c.name)
			all := r.begin(c.nodes, credit)
			for _, i := range c.on {
				_ = all[i].run(c.sql)
				all[i].role = c.role
			}
			r.expect(proxies[0], all, c.result)
		}
		r.eventually("the decisions are forgotten", func() bool {
			return r.total(`SELECT count(*) FROM pgshard.decision`) == 0
		})
	})
}

func TestCommitWithALostConnection(t *testing.T) {
	t.Parallel()
	forEachGate(t, func(r *rig, proxies []*Coordinator) {
		const rolledBack = pgerr.ConnectionFailure
		for _, step := range []struct {
			node          int
			statement     string
			before, after string
		}{
			{0, "pgshard.decide", rolledBack, rolledBack},
			{2, "PREPARE TRANSACTION", rolledBack, rolledBack},
			{0, "COMMIT;", rolledBack, ""},
			{1, "COMMIT PREPARED", "", ""},
		} {
			r.Log("before and after", step.statement)
			all := r.begin(3, credit)
			b := all[step.node]
			b.trigger, b.before = step.statement, b.Abandon
			r.expect(proxies[0], all, step.before)

			all = r.begin(3, credit)
			b = all[step.node]
			b.trigger, b.after = step.statement, b.Abandon
			r.expect(proxies[0], all, step.after)
		}
	})
}

// A decision that another proxy has acted on and forgotten must not be taken for an abort.
func TestForgottenDecisionIsUnknown(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	all := r.begin(2, credit)
	all[0].trigger, all[0].after = "COMMIT;", func() {
		r.eventually("the other proxy has cleaned up", func() bool {
			return r.prepared() == 0 && r.total(`SELECT count(*) FROM pgshard.decision`) == 0
		})
	}
	if err := commitAll(r.proxies(2)[0], all...); !pgerr.Is(err, pgerr.OutcomeUnknown) {
		t.Errorf("got %v, want an unknown outcome", err)
	}
	if got := r.total(credited); got != 2 {
		t.Errorf("%d nodes committed, want 2", got)
	}
}

func TestDecisionIsDurableWhateverTheClientSets(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	conn := r.admin[0]
	pgtest.Exec(t, conn, `SET synchronous_commit = off; BEGIN; CALL pgshard.decide('secret', 3)`)
	if got := pgtest.Value[string](t, conn, `SHOW synchronous_commit`); got != "on" {
		t.Errorf("synchronous_commit is %s", got)
	}
}

func TestClientsCannotWriteDecisions(t *testing.T) {
	t.Parallel()
	b := newRig(t).connect(0)
	for _, sql := range []string{
		`INSERT INTO pgshard.decision VALUES ('x', 3)`,
		`DELETE FROM pgshard.decision`,
		`DELETE FROM pgshard.lease`,
		`SELECT pgshard.read_decision('x', 1, true)`,
	} {
		if err := b.run(sql); !pgerr.Is(err, pgerr.InsufficientPrivilege) {
			t.Errorf("%s: got %v", sql, err)
		}
	}
}
