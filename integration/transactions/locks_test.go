package transactions

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// party is a transaction that takes some locks, and then asks for another's.
type party struct{ holds, wants []string }

func TestDeadlocks(t *testing.T) {
	t.Parallel()
	c := harness.New(t, layout)
	openAccounts(t, c, 3)
	entry := func(account string) string { return `INSERT INTO entries VALUES (` + account + `, 1, 0)` }
	one := func(statements ...string) []string { return statements }
	cycles := map[string][]party{
		"two nodes":   {{one(add(2, 0)), one(add(3, 0))}, {one(add(3, 0)), one(add(2, 0))}},
		"three nodes": {{one(add(1, 0)), one(add(2, 0))}, {one(add(2, 0)), one(add(3, 0))}, {one(add(3, 0)), one(add(1, 0))}},
		"a statement across nodes": {
			{one(add(3, 0)), one(`UPDATE accounts SET balance = 0`)}, {one(add(2, 0)), one(add(3, 0))},
		},
		"an advisory lock": {
			{one(`SELECT pg_advisory_xact_lock(1)`), one(add(2, 0))}, {one(add(2, 0)), one(`SELECT pg_advisory_xact_lock(1)`)},
		},
		"a deferred constraint": {
			{one(entry("3")), one(add(2, 0))}, {one(add(2, 0), entry("3")), one("COMMIT")},
		},
		"DDL": {
			{one(`SELECT FROM accounts WHERE id = 3`), one(`ALTER TABLE entries ADD note text`)},
			{one(`SELECT FROM entries WHERE account = 2`), one(`ALTER TABLE accounts ADD note text`)},
		},
	}
	proxies := []*harness.Proxy{c.Proxy}
	for _, group := range []string{"one proxy", "two proxies"} {
		for name, parties := range cycles {
			t.Run(group+"/"+name, func(t *testing.T) { breakCycle(t, c, proxies, parties) })
		}
		if len(proxies) == 1 {
			proxies = append(proxies, c.StartProxy(t, c.Config))
		}
	}
}

// breakCycle checks that exactly one party fails, and that the next goes on before the victim has rolled back.
func breakCycle(t *testing.T, c *harness.Cluster, proxies []*harness.Proxy, parties []party) {
	t.Helper()
	var conns []*pgx.Conn
	for i, p := range parties {
		conns = append(conns, proxies[i%len(proxies)].Connect(t))
		mustRun(t, conns[i], append([]string{"BEGIN"}, p.holds...)...)
	}
	results, began := make(chan error), time.Now()
	for i, p := range parties {
		go func() {
			err := run(conns[i], p.wants...)
			if err == nil {
				err = run(conns[i], "ROLLBACK")
			} else {
				t.Logf("failed after %v", time.Since(began))
			}
			results <- err
		}()
	}
	victims := 0
	for range parties {
		if err := <-results; pgerr.Is(err, pgerr.Deadlock) {
			victims++
		} else if err != nil {
			t.Error(err)
		}
	}
	if victims != 1 {
		t.Errorf("%d transactions got 40P01", victims)
	}
	mustRun(t, c.Connect(t), `DELETE FROM entries WHERE account = 3`)
}

func TestDeadlockThroughASessionLock(t *testing.T) {
	t.Parallel()
	c := harness.New(t, layout)
	openAccounts(t, c, 3)
	locker, writer := c.Connect(t), c.Connect(t)
	mustRun(t, locker, `SELECT pg_advisory_lock(1)`)
	writerDone := start(writer, "BEGIN", add(2, 1), `SELECT pg_advisory_xact_lock(1)`, "COMMIT")
	awaitOnNodes(t, c, 1, countWaiting)
	harness.WantError(t, run(locker, add(2, 1)), pgerr.Deadlock)
	mustRun(t, locker, `SELECT pg_advisory_unlock(1)`)
	if err := <-writerDone; err != nil {
		t.Error(err)
	}
}

// Each statement adds 1 to account 2, by a value that must come from other nodes.
func TestWriteFromGatheredRowsLosesNoUpdate(t *testing.T) {
	t.Parallel()
	c := harness.New(t, layout)
	openAccounts(t, c, 3)
	for i, sql := range []string{
		`UPDATE accounts SET balance = balance + (SELECT count(*) FROM accounts) - 2 WHERE id = 2`,
		`UPDATE accounts a SET balance = a.balance + b.balance + 1 FROM accounts b WHERE a.id = 2 AND b.id = a.id + 1`,
		`UPDATE accounts a SET balance = a.balance + (SELECT min(b.id) - 2 FROM accounts b WHERE b.id > a.id) WHERE id = 2`,
		`INSERT INTO accounts SELECT 2, max(id) - 2 FROM accounts ON CONFLICT (id) DO UPDATE SET balance = accounts.balance + excluded.balance`,
	} {
		first := c.Connect(t)
		mustRun(t, first, "BEGIN", add(2, 1))
		second := start(c.Connect(t), sql)
		awaitOnNodes(t, c, 1, countWaiting)
		mustRun(t, first, "COMMIT")
		if err := <-second; err != nil {
			t.Fatal(sql, err)
		}
		if got, want := onNodes(t, c, `SELECT sum(balance) FROM accounts`), 2*(i+1); got != want {
			t.Fatalf("%s: the balance is %d, want %d", sql, got, want)
		}
	}
}

func TestWaitingIsNoDeadlock(t *testing.T) {
	t.Parallel()
	c := harness.New(t, layout)
	openAccounts(t, c, 3)
	first, second, third := c.Connect(t), c.Connect(t), c.Connect(t)
	mustRun(t, first, "BEGIN", add(1, 1), add(2, 1))
	secondDone := start(second, "BEGIN", add(3, 1), add(2, 1), "COMMIT")
	awaitOnNodes(t, c, 1, countWaiting)
	thirdDone := start(third, "BEGIN", `SELECT FROM accounts WHERE id = 1`, add(3, 1), add(1, 1), "COMMIT")
	awaitOnNodes(t, c, 2, countWaiting)

	mustRun(t, first, `SELECT pg_sleep(0.6)`, "COMMIT")
	for _, done := range []<-chan error{secondDone, thirdDone} {
		if err := <-done; err != nil {
			t.Error(err)
		}
	}
	if got := onNodes(t, c, `SELECT sum(balance) FROM accounts`); got != 6 {
		t.Errorf("%d updates took effect, want 6", got)
	}
}

func TestCommitThatWaitsCanBeCancelled(t *testing.T) {
	t.Parallel()
	c := harness.New(t, layout)
	openAccounts(t, c, 3)
	const entry = `INSERT INTO entries VALUES (3, 1, 0)`
	mustRun(t, c.Connect(t), "BEGIN", entry)
	conn := c.Connect(t)
	done := start(conn, "BEGIN", add(2, 1), entry, "COMMIT")
	awaitOnNodes(t, c, 1, countWaiting)

	// A commit that is at work must outlast the check for hung connections.
	select {
	case err := <-done:
		t.Fatalf("the commit ended with %v", err)
	case <-time.After(3 * time.Second):
	}
	if err := conn.PgConn().CancelRequest(t.Context()); err != nil {
		t.Fatal(err)
	}
	harness.WantError(t, <-done, pgerr.QueryCanceled)
	if got := pgtest.Value[int](t, conn, `SELECT balance FROM accounts WHERE id = 2`); got != 0 {
		t.Errorf("the balance is %d", got)
	}
}

func TestBlockedOrLongReadDoesNotHoldUpCommits(t *testing.T) {
	t.Parallel()
	c := harness.New(t, layout)
	openAccounts(t, c, 3)
	writer := c.Connect(t)

	mustRun(t, writer, "BEGIN", `LOCK entries`, add(2, -1), add(3, 1))
	blocked := start(c.Connect(t), `SELECT count(*) FROM entries`)
	harness.Eventually(t, "the read to block", func() bool { return onNodes(t, c, countWaiting) > 0 })
	mustRun(t, writer, "COMMIT")
	if err := <-blocked; err != nil {
		t.Fatal(err)
	}

	reader := c.Connect(t)
	long := start(reader, `SELECT pg_sleep(50) FROM accounts`)
	awaitOnNodes(t, c, 3, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'`)
	mustRun(t, writer, transferStatements...)
	if err := reader.PgConn().CancelRequest(t.Context()); err != nil {
		t.Fatal(err)
	}
	harness.WantError(t, <-long, pgerr.QueryCanceled)
}
