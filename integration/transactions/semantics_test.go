package transactions

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

const (
	repeatableRead = "BEGIN ISOLATION LEVEL REPEATABLE READ"
	balances       = "SELECT * FROM accounts"
)

// duplicate breaks a deferred constraint on the account's node.
func duplicate(account string) string {
	return `INSERT INTO entries VALUES (` + account + `, 1, 0), (` + account + `, 1, 0)`
}

func TestTransactionsAgreeWithPostgres(t *testing.T) {
	t.Parallel()
	c := harness.New(t, layout)
	openAccounts(t, c, 3)
	c.Setup(t, `CREATE FUNCTION maybe_write(a accounts) RETURNS int LANGUAGE plpgsql AS $$
		BEGIN IF a.balance > 1000 THEN PERFORM pg_notify('rich', ''); END IF; RETURN 1; END $$`)
	for name, statements := range map[string][]string{
		"nodes that join after savepoints": {
			"BEGIN", "SAVEPOINT a", add(2, 1), "SAVEPOINT b", add(3, 1), "SAVEPOINT a", add(1, 1), "ROLLBACK TO a", balances,
			"RELEASE b", "ROLLBACK TO a", add(3, 10), add(1, 10), "COMMIT",
		},
		"an error under a savepoint": {
			"BEGIN", add(2, 1), "SAVEPOINT a", add(3, 1), `INSERT INTO accounts VALUES (1, 0)`, add(2, 1), "RELEASE a",
			"ROLLBACK TO a", add(1, 1), "COMMIT",
		},
		"an error with no way back": {"BEGIN", add(2, 1), "SAVEPOINT a", add(3, 1), "ROLLBACK TO b", "COMMIT"},
		"chains": {
			repeatableRead, add(2, 1), add(3, 1), "COMMIT AND CHAIN", "SHOW transaction_isolation", add(1, 1), add(2, 1),
			"ROLLBACK AND CHAIN", "SHOW transaction_isolation", add(3, 1), "SELECT 1/0", "COMMIT AND CHAIN", add(3, 1), "COMMIT",
		},
		"a chain keeps READ ONLY":    {"BEGIN", balances, "SET TRANSACTION READ ONLY", "COMMIT AND CHAIN", add(2, 1), "COMMIT"},
		"a chain ends at a failure":  {"BEGIN", add(2, 1), duplicate("3"), "COMMIT AND CHAIN"},
		"deferred on the decider":    {"BEGIN", duplicate("2"), add(3, 1), "COMMIT"},
		"deferred among three":       {"BEGIN", add(1, 1), add(2, 1), duplicate("3"), "COMMIT"},
		"deferred, and put right":    {"BEGIN", add(2, 1), duplicate("3"), "DELETE FROM entries", "COMMIT"},
		"deferred in one statement":  {`INSERT INTO entries VALUES (2, 1, 0), (3, 1, 0), (3, 1, 0)`, "SELECT * FROM entries"},
		"immediate on a later node":  {"BEGIN", add(2, 1), "SET CONSTRAINTS ALL IMMEDIATE", duplicate("3"), "COMMIT"},
		"immediate on a joined node": {"BEGIN", add(2, 1), duplicate("3"), "SET CONSTRAINTS ALL IMMEDIATE", "COMMIT"},
		"a SET in a failed commit": {
			"BEGIN", "SET work_mem = '77MB'", add(1, 1), add(2, 1), add(3, 1), duplicate("3"), "COMMIT",
			"SELECT id, current_setting('work_mem') FROM accounts",
		},
		"a temporary table": {
			"BEGIN", add(2, 1), "CREATE TEMP TABLE seen (n int)", "INSERT INTO seen VALUES (1)", add(3, 1), "COMMIT", "TABLE seen",
		},
		"a cursor with hold": {
			"BEGIN", add(2, 1), "DECLARE c CURSOR WITH HOLD FOR SELECT * FROM accounts WHERE id = 3", add(3, 1), "COMMIT", "FETCH c",
		},
		"advisory locks": {
			"BEGIN", add(2, 1), "SELECT pg_advisory_lock(1), pg_advisory_xact_lock(2)", add(1, 1), "COMMIT", "SELECT pg_advisory_unlock(1)",
		},
		"one advisory lock, taken both ways": {
			"BEGIN", add(2, 1), "SELECT pg_advisory_lock(1), pg_advisory_xact_lock(1)", add(1, 1), "COMMIT", "SELECT pg_advisory_unlock(1)",
		},
		"READ ONLY":                  {"BEGIN READ ONLY", "SELECT maybe_write(accounts) FROM accounts", "COMMIT"},
		"READ ONLY by default":       {"SET default_transaction_read_only = on", "SELECT maybe_write(accounts) FROM accounts"},
		"READ ONLY, then not":        {"BEGIN READ ONLY", "SET LOCAL work_mem = '5MB'", "SET TRANSACTION READ WRITE", add(2, 1), duplicate("3"), "COMMIT"},
		"READ ONLY after writing":    {"BEGIN", add(2, 1), add(3, 1), "SET TRANSACTION READ ONLY", add(1, 1), "COMMIT"},
		"a function might notify":    {"SELECT maybe_write(accounts) FROM accounts"},
		"row locks":                  {"BEGIN", balances + " FOR UPDATE", add(2, 1), "COMMIT"},
		"a script":                   {add(2, 1) + ";" + add(3, 1) + "; SELECT 1/0"},
		"SERIALIZABLE on one node":   {"BEGIN ISOLATION LEVEL SERIALIZABLE", add(3, 1), balances + " WHERE id = 3", "COMMIT"},
		"isolation set too late":     {"BEGIN", add(2, 1), "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "COMMIT"},
		"the client's own two-phase": {"BEGIN", add(3, 1), "PREPARE TRANSACTION '" + c.Database + "'", "COMMIT PREPARED '" + c.Database + "'"},
	} {
		t.Run(name, func(t *testing.T) { c.Compare(t, "", append(statements, balances)...) })
	}
	c.Compare(t, "refused", "BEGIN ISOLATION LEVEL SERIALIZABLE", add(2, 1), add(3, 1))
	c.Compare(t, "refused", "SET default_transaction_isolation = serializable", balances)
	c.Compare(t, "refused", "BEGIN", add(2, 1), add(3, 1), "PREPARE TRANSACTION 'x'")
	c.Compare(t, "refused", "COMMIT PREPARED 'pgshard:x'")
	c.CompareTables(t)
}

func TestRepeatableReadHasOneSnapshot(t *testing.T) {
	t.Parallel()
	c := harness.New(t, layout)
	openAccounts(t, c, 3)
	for _, first := range []string{"SELECT 1", balances + " WHERE id = 2", balances} {
		reader, writer := c.Session(t), c.Session(t)
		reader.Compare(t, "", repeatableRead, "SET LOCAL work_mem = '5MB'", "SAVEPOINT a")
		writer.Compare(t, "", transferStatements...)
		reader.Compare(t, "", first)
		writer.Compare(t, "", transferStatements...)
		reader.Compare(t, "", balances+" WHERE id = 3", "ROLLBACK TO a", balances, add(1, 1), add(3, 1), "COMMIT", balances)
	}
}

func TestDumpIsConsistentUnderLoad(t *testing.T) {
	t.Parallel()
	c := harness.New(t, layout)
	openAccounts(t, c, bankAccounts)
	b := &bank{t: t, entries: map[int64]int{}}
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for range 3 {
		clients.Go(func() { keepWorking(ctx, c.URL(), b.transfer) })
	}
	harness.Eventually(t, "transfers", func() bool { return b.serial.Load() > 10 })

	dump := harness.Run(t, "pg_dump", "--data-only", c.URL())
	harness.Psql(t, c.Oracle.URL(c.Database), "TRUNCATE accounts;\n"+dump)
	restored := &bank{t: t}
	restored.checkBooks(c.ConnectOracle(t))
}

// listen returns a connection that gathers its notices and notifications.
func listen(t *testing.T, c *harness.Cluster, notices *[]string) *pgx.Conn {
	t.Helper()
	config, err := pgx.ParseConfig(c.URL())
	if err != nil {
		t.Fatal(err)
	}
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { *notices = append(*notices, n.Message) }
	conn, err := pgx.ConnectConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	mustRun(t, conn, "LISTEN news")
	return conn
}

func TestNotifyInACommitAcrossNodes(t *testing.T) {
	t.Parallel()
	c := harness.New(t, layout)
	openAccounts(t, c, 3)
	c.Setup(t,
		`CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_notify('news', 'trigger'); RETURN NULL; END $$`,
		`CREATE TRIGGER tell AFTER DELETE ON entries FOR EACH ROW EXECUTE FUNCTION tell()`,
		`INSERT INTO entries VALUES (3, 7, 0), (2, 8, 0), (3, 8, 0)`)
	var notices []string
	conn := listen(t, c, &notices)
	expect := func(payload string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		if n, err := conn.WaitForNotification(ctx); err != nil || n.Payload != payload {
			t.Fatalf("got %v, %v, want %q", n, err, payload)
		}
	}

	harness.WantError(t, run(conn, "BEGIN", add(2, 1), "NOTIFY news, 'undone'", duplicate("3"), "COMMIT"), "23505")
	mustRun(t, conn, "BEGIN", add(2, 1), add(3, 1), "NOTIFY news, 'statement'", "COMMIT")
	expect("statement")
	mustRun(t, conn, "BEGIN", add(1, 1), "DELETE FROM entries WHERE transfer = 7", add(2, 1), "COMMIT")
	expect("trigger")

	err := run(conn, "BEGIN", "SET work_mem = '77MB'", add(1, 1), "DELETE FROM entries WHERE transfer = 8", "COMMIT")
	if e := harness.WantError(t, err, pgerr.NotSupported); !strings.Contains(e.Hint, "only one node") {
		t.Errorf("the hint is %q", e.Hint)
	}
	if got := pgtest.Value[int](t, conn, `SELECT count(*) FROM entries`); got != 2 {
		t.Errorf("%d entries are left, want 2", got)
	}
	if got := pgtest.Value[string](t, conn, `SELECT current_setting('work_mem') FROM accounts WHERE id = 1`); got == "77MB" {
		t.Error("a SET outlived its failed commit")
	}
	if !slices.Equal(notices, nil) {
		t.Errorf("the client heard %q", notices)
	}
}
