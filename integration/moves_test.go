package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

const (
	movedAccounts = 20_000
	movedSchema   = `
		CREATE TYPE tier AS ENUM ('plain', 'gold');
		CREATE TABLE branches (id int PRIMARY KEY);
		CREATE TABLE accounts (id int PRIMARY KEY, branch int REFERENCES branches, balance int NOT NULL, tiers tier[], filler text);
		CREATE TABLE entries (account int NOT NULL REFERENCES accounts ON DELETE CASCADE, id bigserial, amount int, PRIMARY KEY (account, id));
		INSERT INTO branches VALUES (1), (2);
		INSERT INTO accounts SELECT n, 1 + n % 2, 0, '{gold}', repeat('x', 100) FROM generate_series(1, 20000) n`
	movedLayout = `
		table branches replicated
		table accounts hash id {
			partitions 32
		}
		table entries hash account {
			close_to accounts
		}`
)

// tellers run transfers and audits through proxies while data moves.
type tellers struct {
	t    *testing.T
	stop context.CancelFunc
	done sync.WaitGroup
	// mayFail is true if proxies are being killed. A wrong answer is never allowed.
	mayFail bool
	// acknowledged transfers are certain, and unsure ones lost their answer.
	acknowledged, unsure atomic.Int64
}

func startTellers(t *testing.T, mayFail bool, proxies ...*harness.Proxy) *tellers {
	ctx, stop := context.WithCancel(t.Context())
	w := &tellers{t: t, stop: stop, mayFail: mayFail}
	t.Cleanup(func() { stop(); w.done.Wait() })
	for i, proxy := range proxies {
		w.done.Go(func() { w.repeat(ctx, proxy.URL(), w.audit) })
		random := rand.New(rand.NewPCG(1, uint64(i)))
		w.done.Go(func() { w.repeat(ctx, proxy.URL(), func(conn *pgx.Conn) error { return w.transfer(conn, random) }) })
	}
	return w
}

func (w *tellers) repeat(ctx context.Context, url string, work func(*pgx.Conn) error) {
	for ctx.Err() == nil {
		conn, err := pgx.Connect(w.t.Context(), url)
		for err == nil && ctx.Err() == nil {
			err = work(conn)
		}
		if conn != nil {
			_ = conn.Close(context.Background())
		}
		if err != nil && !w.mayFail {
			w.t.Errorf("a client failed: %v", err)
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (w *tellers) transfer(conn *pgx.Conn, random *rand.Rand) error {
	ctx := w.t.Context()
	// Rising order keeps transfers from deadlocking.
	from := 1 + random.IntN(movedAccounts-1)
	to := from + 1 + random.IntN(movedAccounts-from)
	err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		for _, leg := range [][2]int{{from, -5}, {to, 5}} {
			tag, err := tx.Exec(ctx, "UPDATE accounts SET balance = balance + $2 WHERE id = $1", leg[0], leg[1])
			if err != nil {
				return err
			}
			if tag.RowsAffected() != 1 {
				w.t.Errorf("account %d: %s", leg[0], tag)
			}
		}
		_, err := tx.Exec(ctx, "INSERT INTO entries (account, amount) VALUES ($1, 5)", from)
		return err
	})
	if err != nil {
		w.unsure.Add(1)
	} else {
		w.acknowledged.Add(1)
	}
	return err
}

func (w *tellers) audit(conn *pgx.Conn) error {
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead} {
		err := pgx.BeginTxFunc(w.t.Context(), conn, pgx.TxOptions{IsoLevel: level}, func(tx pgx.Tx) error {
			if _, err := tx.Exec(w.t.Context(), "SELECT 1"); err != nil {
				return err
			}
			var count, sum int
			err := tx.QueryRow(w.t.Context(), "SELECT count(*), sum(balance) FROM accounts").Scan(&count, &sum)
			if err == nil && (count != movedAccounts || sum != 0) {
				w.t.Errorf("%s saw %d accounts that hold %d", level, count, sum)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	time.Sleep(10 * time.Millisecond)
	return nil
}

// finish stops the work, and checks that no acknowledged transfer was lost.
func (w *tellers) finish(c *harness.Cluster) {
	w.stop()
	w.done.Wait()
	entries := pgtest.Value[int64](w.t, c.Connect(w.t), "SELECT count(*) FROM entries")
	if sure := w.acknowledged.Load(); sure == 0 || entries < sure || entries > sure+w.unsure.Load() {
		w.t.Errorf("%d entries after %d acknowledged transfers and %d unsure ones", entries, sure, w.unsure.Load())
	}
}

func awaitSettled(t *testing.T, proxy *harness.Proxy) {
	t.Helper()
	for _, command := range []string{"wait", "verify"} {
		if out, err := proxy.Caddy(t, "pgshard", command); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, out)
		}
	}
}

// rowsOnNodes counts a table's rows directly on each node.
func rowsOnNodes(t *testing.T, c *harness.Cluster, table string) (counts []int) {
	t.Helper()
	for i := range c.Nodes {
		counts = append(counts, pgtest.Value[int](t, c.ConnectNode(t, i), "SELECT count(*) FROM "+table))
	}
	return counts
}

func wantRowsOn(t *testing.T, c *harness.Cluster, table string, want ...bool) {
	t.Helper()
	for i, count := range rowsOnNodes(t, c, table) {
		if count > 0 != want[i] {
			t.Errorf("n%d has %d rows of %s", i+1, count, table)
		}
	}
}

// adopted starts a proxy over one plain database that holds the bank.
func adopted(t *testing.T) *harness.Cluster {
	c := harness.Prepare(t, nil)
	pgtest.Exec(t, c.ConnectNode(t, 0), movedSchema)
	c.Proxy = c.StartProxy(t, harness.Config{Nodes: c.NodeLines()[:1]})
	c.Connect(t) // waits for the catalog
	return c
}

func TestDatabaseGrowsAndShrinksUnderLoad(t *testing.T) {
	c := adopted(t)
	second := c.StartProxy(t, c.Config)
	work := startTellers(t, false, c.Proxy, second)

	nodes := c.NodeLines()
	drained := c.NodeLines()
	drained[1].Options = "drain"
	for _, stage := range [][]harness.Node{nodes[:2], nodes, drained, {nodes[0], nodes[2]}} {
		c.Config.Nodes, c.Config.Catalog = stage, movedLayout
		c.Reload(t)
		awaitSettled(t, c.Proxy)
	}
	work.finish(c)
	for _, table := range []string{"accounts", "entries", "branches"} {
		wantRowsOn(t, c, table, true, false, true)
	}
	if left := pgtest.Value[int](t, c.ConnectNode(t, 0), "SELECT count(*) FROM pg_class WHERE relname ~ '^pgshard_move'"); left != 0 {
		t.Errorf("%d indexes were left behind", left)
	}
}

func TestMoveSurvivesKills(t *testing.T) {
	c := adopted(t)
	work := startTellers(t, true, c.Proxy)
	c.Config.Nodes, c.Config.Catalog = c.NodeLines(), movedLayout
	c.Reload(t)
	for range 2 {
		awaitSwitch(t, c)
		c.Restart(t)
	}
	awaitSettled(t, c.Proxy)
	work.finish(c)
	wantRowsOn(t, c, "accounts", true, true, true)
}

func TestEveryChangeOfPlacementKeepsTheRows(t *testing.T) {
	c := harness.New(t, "")
	c.Setup(t,
		`CREATE TABLE t (a int, b text, c float8, d int GENERATED ALWAYS AS (a * 2) STORED, e int GENERATED ALWAYS AS IDENTITY) PARTITION BY RANGE (a)`,
		"CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (100)",
		"CREATE TABLE t2 PARTITION OF t DEFAULT",
		`INSERT INTO t (a, b, c) SELECT n % 200, E'\t\\' || n % 7, 1.0 / n FROM generate_series(1, 300) n`,
		"CREATE FUNCTION explode() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE EXCEPTION ''fired''; END'",
		"CREATE TRIGGER explode BEFORE INSERT OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION explode()")
	conn := c.Connect(t)
	for _, step := range []struct {
		sql string
		on  []bool
	}{
		{"ALTER TABLE t SET DISTRIBUTED RANDOMLY", []bool{true, true, true}},
		{"ALTER TABLE t TO NODE n2, n3", []bool{false, true, true}},
		{"ALTER TABLE t DISTRIBUTE BY HASH (a) TO NODE n1, n2", []bool{true, true, false}},
		{"ALTER TABLE t DISTRIBUTE BY HASH (b, a) TO NODE n1, n2, n3", []bool{true, true, true}},
		{"DEPLOY TABLE t ON 2 PARTITIONS", []bool{true, true, false}},
		{"ALTER TABLE t DISTRIBUTE BY REPLICATION TO NODE n2, n3", []bool{false, true, true}},
		{"ALTER TABLE t TO NODE n1, n3", []bool{true, false, true}},
		{"ALTER TABLE t DISTRIBUTE BY ROUNDROBIN TO NODE n2, n3", []bool{false, true, true}},
		{"ALTER TABLE t SET DISTRIBUTED REPLICATED", []bool{false, true, true}},
		{"ALTER TABLE t DISTRIBUTE BY HASH (a) TO NODE n1, n2, n3", []bool{true, true, true}},
	} {
		pgtest.Exec(t, conn, step.sql)
		wantRowsOn(t, c, "t", step.on...)
		if c.Compare(t, "", "SELECT a, b, c, d, e FROM t"); t.Failed() {
			t.Fatalf("after %s", step.sql)
		}
	}
	for _, line := range []string{"table t hash a {\npartitions 1\npin 7 n3\n}", "table t global"} {
		c.Config.Catalog = line
		c.Reload(t)
		awaitSettled(t, c.Proxy)
		wantRowsOn(t, c, "t", true, false, strings.Contains(line, "pin"))
		c.Compare(t, "", "SELECT a, b, c, d, e FROM t", "SELECT e FROM t WHERE a = 7")
	}
}

func TestLayoutThatCannotWorkIsRefused(t *testing.T) {
	c := harness.Prepare(t, nil)
	nodes := c.NodeLines()
	c.Proxy = c.StartProxy(t, harness.Config{Nodes: nodes[:2], Catalog: "table spread hash id"})
	c.Setup(t, "CREATE TABLE spread (id int)", "INSERT INTO spread SELECT generate_series(1, 50)",
		"CREATE TABLE t (id int PRIMARY KEY, f float8)", "CREATE TABLE child (id int REFERENCES t, k int)",
		"CREATE TABLE loose (k int)", "INSERT INTO loose VALUES (NULL)")
	pgtest.Exec(t, c.ConnectNode(t, 2), "CREATE TABLE foreign_data ()")
	for reason, config := range map[string]harness.Config{
		"spread at random":         {Nodes: nodes[:2], Catalog: "table t random\ntable child hash k"},
		"its type is double":       {Nodes: nodes[:2], Catalog: "table t hash f"},
		"not colocated":            {Nodes: nodes[:2], Catalog: "table t hash id"},
		"null value":               {Nodes: nodes[:2], Catalog: "table loose hash k"},
		"does not exist":           {Nodes: nodes[:2], Catalog: "table loose hash missing"},
		"already holds other data": {Nodes: nodes},
		"holds rows of":            {Nodes: nodes[:1]},
		"cannot be changed":        {Nodes: nodes[:2], Catalog: "home n2"},
		"that server is node":      {Nodes: []harness.Node{{Name: "n1", Addr: nodes[1].Addr}, {Name: "n2", Addr: nodes[0].Addr}}},
	} {
		if err := c.TryReload(t, config); !strings.Contains(fmt.Sprint(err), reason) {
			t.Errorf("want a refusal with %q, got %v", reason, err)
		}
	}
	c.CompareTables(t)
}

func TestLongTransactionDelaysOnlyTheMove(t *testing.T) {
	c := harness.New(t, "")
	c.Setup(t, "CREATE TABLE t (id int)", "INSERT INTO t SELECT generate_series(1, 100)")
	long, other := c.Connect(t), c.Connect(t)
	pgtest.Exec(t, long, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	c.Config.Catalog = "table t hash id"
	c.Reload(t)
	pgtest.Exec(t, other, "INSERT INTO t VALUES (101)")
	wantRowsOn(t, c, "t", true, false, false)
	if count := pgtest.Value[int](t, long, "SELECT count(*) FROM t"); count != 100 {
		t.Errorf("the old snapshot has %d rows", count)
	}
	pgtest.Exec(t, long, "COMMIT")
	awaitSettled(t, c.Proxy)
	wantRowsOn(t, c, "t", true, true, true)
}

func TestManualRebalanceWaitsForApply(t *testing.T) {
	c := harness.New(t, "")
	c.Setup(t, "CREATE TABLE t (id int)", "INSERT INTO t SELECT generate_series(1, 100)", "CREATE TABLE unused (id int)")
	old := c.Config
	c.Config.Catalog = "rebalance manual\ntable t hash id\ntable unused replicated"
	plan, err := c.Caddy(t, "pgshard", "plan", "--config", c.WriteCaddyfile(t, c.Caddyfile(t, c.Config)))
	if err != nil || !strings.Contains(plan, "global on n1 -> hash (id)") {
		t.Fatalf("plan: %v\n%s", err, plan)
	}
	c.Reload(t)
	c.Setup(t, "INSERT INTO unused VALUES (1)")
	wantRowsOn(t, c, "unused", true, true, true)
	wantRowsOn(t, c, "t", true, false, false)
	if _, err := c.Caddy(t, "pgshard", "apply"); err != nil {
		t.Fatal(err)
	}
	awaitSettled(t, c.Proxy)
	wantRowsOn(t, c, "t", true, true, true)

	stale := c.StartProxy(t, old)
	awaitSettled(t, stale)
	if !strings.Contains(stale.Log(), "superseded") {
		t.Error("a proxy with an old layout did not warn")
	}
	c.CompareTables(t)
}

func TestProxyThatMissedTheSwitchGivesNoWrongAnswer(t *testing.T) {
	c := harness.New(t, "")
	c.Setup(t, "CREATE TABLE t (id int)", "INSERT INTO t SELECT generate_series(1, 100)")
	frozen := c.StartProxy(t, c.Config)
	idle, open := frozen.Connect(t), frozen.Connect(t)
	pgtest.Exec(t, open, "BEGIN; SELECT 1")

	frozen.Signal(syscall.SIGSTOP)
	defer frozen.Signal(syscall.SIGCONT)
	c.Config.Catalog = "table t hash id"
	c.Reload(t)
	awaitSettled(t, c.Proxy)
	var answers []*pgconn.MultiResultReader
	for _, conn := range []*pgx.Conn{idle, open} {
		answers = append(answers, conn.PgConn().Exec(t.Context(), "SELECT count(*) FROM t"))
	}
	frozen.Signal(syscall.SIGCONT)

	for _, answer := range answers {
		if results, err := answer.ReadAll(); err != nil {
			harness.WantError(t, err, "40001")
		} else if count := string(results[0].Rows[0][0]); count != "100" {
			t.Errorf("the stale proxy counted %s rows", count)
		}
	}
	if count := pgtest.Value[int](t, idle, "SELECT count(*) FROM t"); count != 100 {
		t.Errorf("after catching up it counted %d rows", count)
	}
}

func TestMoveSurvivesLosingItsNodes(t *testing.T) {
	c := harness.Prepare(t, pgtest.StartMany(t, 2, localpg.Options{}))
	pgtest.Exec(t, c.ConnectNode(t, 0), movedSchema)
	c.Proxy = c.StartProxy(t, harness.Config{})
	c.Connect(t)
	work := startTellers(t, true, c.Proxy)
	c.Config.Catalog = movedLayout
	c.Reload(t)
	for _, node := range []int{1, 0} {
		awaitSwitch(t, c)
		c.Nodes[node].Kill()
		if err := c.Nodes[node].Restart(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	awaitSettled(t, c.Proxy)
	work.finish(c)
	wantRowsOn(t, c, "accounts", true, true)
}

// awaitSwitch returns while rows are changing nodes, or once they all have.
func awaitSwitch(t *testing.T, c *harness.Cluster) {
	home := c.ConnectNode(t, 0)
	harness.Eventually(t, "a switch", func() bool {
		return pgtest.Value[bool](t, home, "SELECT coalesce(pg_xact_status(xid) = 'in progress', tables = 'null') FROM pgshard.move")
	})
}

// The test holds the copy up with a lock that a CHECK on one node waits for.
func TestLongCopyHoldsOnlyWritesToItsTable(t *testing.T) {
	c := harness.New(t, "")
	c.Setup(t, "CREATE TABLE t (id int, filler text)", "CREATE TABLE other (id int)",
		"INSERT INTO t SELECT n, repeat('x', 200) FROM generate_series(1, 10000) n")
	target := c.ConnectNode(t, 1)
	pgtest.Exec(t, target, `CREATE FUNCTION held() RETURNS boolean SET lock_timeout = 0
		RETURN pg_advisory_xact_lock_shared(1) IS NOT NULL; ALTER TABLE t ADD CHECK (held())`)
	pgtest.Exec(t, target, "SELECT pg_advisory_lock(1)")
	altered := c.Connect(t).PgConn().Exec(t.Context(), "ALTER TABLE t SET DISTRIBUTED REPLICATED")
	harness.Eventually(t, "the copy", func() bool {
		return pgtest.Value[bool](t, target, `SELECT EXISTS (SELECT FROM pg_stat_activity
			WHERE datname = current_database() AND wait_event = 'advisory' AND query LIKE 'COPY%')`)
	})

	written := c.Connect(t).PgConn().Exec(t.Context(), "INSERT INTO t VALUES (0)")
	c.Compare(t, "", "SELECT count(*) FROM t", "INSERT INTO other VALUES (1)")
	pgtest.Exec(t, target, "SELECT pg_advisory_unlock(1)")
	if err := errors.Join(altered.Close(), written.Close()); err != nil {
		t.Fatal(err)
	}
	if counts := rowsOnNodes(t, c, "t"); !slices.Equal(counts, []int{10001, 10001, 10001}) {
		t.Errorf("the copies have %v rows", counts)
	}
}

func TestMoveFollowsDDLAndASecondReload(t *testing.T) {
	c := adopted(t)
	work := startTellers(t, false, c.Proxy)
	c.Config.Nodes, c.Config.Catalog = c.NodeLines(), movedLayout
	c.Reload(t)
	awaitSwitch(t, c)
	pgtest.Exec(t, c.Connect(t), "ALTER TABLE accounts DROP tiers, ADD note text DEFAULT 'new'")
	c.Config.Nodes[0].Options = "drain"
	c.Reload(t)
	awaitSettled(t, c.Proxy)
	work.finish(c)
	wantRowsOn(t, c, "accounts WHERE note = 'new'", false, true, true)
}
