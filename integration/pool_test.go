package integration

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// pooled starts a cluster whose table t has the keys 1 to 30, with v = 10 * id.
func pooled(t *testing.T, pool string) *harness.Cluster {
	t.Helper()
	c := harness.Start(t, harness.Config{Catalog: "table t hash id", Cluster: "pool {\n" + pool + "\n}"})
	c.Setup(t, "CREATE TABLE t (id int PRIMARY KEY, v int)", "INSERT INTO t SELECT i, 10 * i FROM generate_series(1, 30) i")
	return c
}

func mustRun(t *testing.T, conn *pgx.Conn, statements ...string) {
	t.Helper()
	for _, sql := range statements {
		if _, err := conn.Exec(t.Context(), sql); err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
	}
}

func valueOf[T comparable](t *testing.T, conn *pgx.Conn, sql string) (value T) {
	t.Helper()
	if err := conn.QueryRow(t.Context(), sql, pgx.QueryExecModeSimpleProtocol).Scan(&value); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return value
}

func keyOn(t *testing.T, conn *pgx.Conn, node string) int {
	t.Helper()
	for id := 1; ; id++ {
		if valueOf[string](t, conn, fmt.Sprintf("SELECT pgshard.node_of('t', '%d')", id)) == node {
			return id
		}
	}
}

// awaitRunning waits until the home node runs a statement that holds text.
func awaitRunning(t *testing.T, c *harness.Cluster, text string) {
	t.Helper()
	home := c.ConnectNode(t, 0)
	harness.Eventually(t, text, func() bool {
		return valueOf[bool](t, home, "SELECT count(*) > 0 FROM pg_stat_activity WHERE state = 'active' AND datname = current_database()"+
			" AND pid <> pg_backend_pid() AND strpos(query, '"+text+"') > 0")
	})
}

func TestStateDoesNotLeakToTheNextClient(t *testing.T) {
	c := pooled(t, "size 1")
	c.Setup(t, "CREATE SEQUENCE s")
	state := []string{
		"SET app.secret = 'x'", "SET work_mem = '9MB'", "CREATE TEMP TABLE mine (n int)", "SELECT pg_advisory_lock(1)",
		"SELECT nextval('s')", "DECLARE held CURSOR WITH HOLD FOR SELECT 1", "PREPARE p AS SELECT 1", "SET ROLE pg_monitor",
	}
	probes := []string{
		"SELECT current_user, current_setting('work_mem'), current_setting('app.secret', true)", "SELECT * FROM mine",
		"SELECT pg_advisory_unlock(1)", "SELECT currval('s')", "SELECT lastval()", "FETCH held", "EXECUTE p",
		"SELECT pg_try_advisory_xact_lock(1)",
	}
	for name, leave := range map[string]func(*testing.T, *pgx.Conn){
		"leaves":   func(t *testing.T, conn *pgx.Conn) { _ = conn.Close(t.Context()) },
		"discards": func(t *testing.T, conn *pgx.Conn) { mustRun(t, conn, "DISCARD ALL") },
		"dies in a transaction": func(t *testing.T, conn *pgx.Conn) {
			mustRun(t, conn, "BEGIN", "SELECT 1")
			_ = conn.PgConn().Conn().Close()
		},
		"dies in mid-query": func(t *testing.T, conn *pgx.Conn) {
			conn.PgConn().Exec(context.WithoutCancel(t.Context()), "SELECT pg_sleep(0.3)")
			_ = conn.PgConn().Conn().Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			first := c.Connect(t)
			mustRun(t, first, state...)
			leave(t, first)
			c.Compare(t, "", probes...)
		})
	}
}

func TestConnectionIsHeldOnlyWhileStateExists(t *testing.T) {
	c := pooled(t, "size 1\nwait_timeout 300ms")
	holder, other := c.Connect(t), c.Connect(t)
	for _, steps := range [][2]string{
		{"CREATE TEMP TABLE mine (n int)", "DROP TABLE mine"},
		{"SELECT pg_advisory_lock(1)", "SELECT pg_advisory_unlock(1)"},
		{"DECLARE held CURSOR WITH HOLD FOR SELECT 1", "CLOSE held"},
		{"BEGIN; SELECT 1", "COMMIT"},
	} {
		mustRun(t, holder, steps[0])
		_, err := other.Exec(t.Context(), "SELECT 1")
		harness.WantError(t, err, pgerr.TooManyConnections)
		mustRun(t, holder, steps[1])
		mustRun(t, other, "SELECT 1")
	}
	mustRun(t, holder, "LISTEN a", "BEGIN", "SET LOCAL work_mem = '5MB'")
	mustRun(t, other, "NOTIFY a, 'heard'")
	mustRun(t, holder, "COMMIT")
	if n, err := holder.WaitForNotification(t.Context()); err != nil || n.Payload != "heard" {
		t.Fatalf("got %v, %v", n, err)
	}
}

func TestSessionModeKeepsItsBackend(t *testing.T) {
	c := pooled(t, "mode session\nsize 2")
	a, b := c.Connect(t), c.Connect(t)
	const backend = "SELECT pg_backend_pid()"
	first := valueOf[int](t, a, backend)
	if other, again := valueOf[int](t, b, backend), valueOf[int](t, a, backend); other == first || again != first {
		t.Errorf("backends were %d, %d for another client, and then %d", first, other, again)
	}
}

func TestPoolsDoNotDeadlock(t *testing.T) {
	c := pooled(t, "size 1")
	a, b := c.Connect(t), c.Connect(t)
	read := func(node string) string { return fmt.Sprint("SELECT v FROM t WHERE id = ", keyOn(t, a, node)) }
	first, second := read("n1"), read("n2")
	mustRun(t, a, "BEGIN", first)
	mustRun(t, b, "BEGIN", second)
	var both errgroup.Group
	both.Go(func() error { _, err := a.Exec(t.Context(), second+"; COMMIT"); return err })
	both.Go(func() error { _, err := b.Exec(t.Context(), first+"; COMMIT"); return err })
	if err := both.Wait(); err != nil {
		t.Fatal(err)
	}
}

func TestPoolUpkeep(t *testing.T) {
	c := pooled(t, "idle_timeout 1s\nnode_limit 2\nsize 2")
	home := c.ConnectNode(t, 0)
	const backends = " FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'upkeep'"
	var last *pgx.Conn
	for _, name := range []string{"a", "b", "c", "d"} {
		var err error
		if last, err = pgx.Connect(t.Context(), c.URLAs(c.Role(t, name))); err != nil {
			t.Fatal(err)
		}
		mustRun(t, last, "SET application_name = 'upkeep'", "SELECT 1")
	}
	harness.Eventually(t, "the node's limit", func() bool { return valueOf[int](t, home, "SELECT count(*)"+backends) <= 2 })
	mustRun(t, home, "SELECT pg_terminate_backend(pid, 5000)"+backends)
	mustRun(t, last, "SELECT 1")
	harness.Eventually(t, "idle connections to close", func() bool { return valueOf[int](t, home, "SELECT count(*)"+backends) == 0 })
}

func TestMaxClients(t *testing.T) {
	c := harness.Start(t, harness.Config{Cluster: "pool {\nmax_clients 2\n}"})
	first, _ := c.Connect(t), c.Connect(t)
	_, err := pgx.Connect(t.Context(), c.URL())
	harness.WantError(t, err, pgerr.TooManyConnections)
	_ = first.Close(t.Context())
	harness.Eventually(t, "room for a client", func() bool {
		_, err := pgx.Connect(t.Context(), c.URL())
		return err == nil
	})
}

func TestCancelReachesOnlyItsOwnStatement(t *testing.T) {
	c := pooled(t, "size 1")
	victim, next := c.Connect(t), c.Connect(t)
	result := make(chan error)
	go func() { _, err := victim.Exec(t.Context(), "SELECT pg_sleep(60)"); result <- err }()
	awaitRunning(t, c, "pg_sleep(60)")
	if err := victim.PgConn().CancelRequest(t.Context()); err != nil {
		t.Fatal(err)
	}
	harness.WantError(t, <-result, pgerr.QueryCanceled)

	go func() { _, err := next.Exec(t.Context(), "SELECT pg_sleep(0.5)"); result <- err }()
	awaitRunning(t, c, "pg_sleep(0.5)")
	if err := victim.PgConn().CancelRequest(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := <-result; err != nil {
		t.Errorf("a late cancel reached the connection's next user: %v", err)
	}
	mustRun(t, victim, "SELECT 1")
}

func TestPreparedStatementsSurviveMigrations(t *testing.T) {
	c := pooled(t, "size 2")
	mine, other := c.Session(t), c.Session(t)
	mine.Compare(t, "", "PREPARE one AS SELECT v FROM t WHERE id = $1", "PREPARE whole AS SELECT * FROM t WHERE id = $1", "EXECUTE whole (3)")
	other.Compare(t, "", "ALTER TABLE t ADD COLUMN w int", "PREPARE whole AS SELECT * FROM t WHERE id = $1", "EXECUTE whole (3)")
	mine.Compare(t, "", "EXECUTE one (3)", "EXECUTE whole (3)")

	conn := c.Connect(t)
	for i := range 700 {
		if _, err := conn.Prepare(t.Context(), fmt.Sprint("s", i), fmt.Sprintf("SELECT %d + $1::int", i)); err != nil {
			t.Fatal(err)
		}
	}
	for n := range 1400 {
		var sum int
		if err := conn.QueryRow(t.Context(), fmt.Sprint("s", n%700), 1).Scan(&sum); err != nil || sum != n%700+1 {
			t.Fatalf("statement %d gave %d, %v", n%700, sum, err)
		}
	}
}

func TestStartupOptionsAreWhatResetReturnsTo(t *testing.T) {
	c := pooled(t, "size 1")
	config, err := pgx.ParseConfig(c.URL())
	if err != nil {
		t.Fatal(err)
	}
	config.RuntimeParams["options"] = "-c work_mem=7MB -c app.tenant=a"
	conn, err := pgx.ConnectConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	for _, reset := range []string{"RESET work_mem; SET app.tenant TO DEFAULT", "RESET ALL", "DISCARD ALL"} {
		mustRun(t, conn, "SET work_mem = '8MB'", "SET app.tenant = 'b'", reset)
		if got := valueOf[string](t, conn, "SELECT current_setting('work_mem') || current_setting('app.tenant') FROM t WHERE id = 2"); got != "7MBa" {
			t.Errorf("after %s: %s", reset, got)
		}
	}
	config.RuntimeParams["options"] = "-c work_mem=much"
	_, err = pgx.ConnectConfig(t.Context(), config)
	harness.WantError(t, err, pgerr.InvalidParameter)
}
