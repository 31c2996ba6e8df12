// Package transactions tests commits, visibility and deadlocks across nodes,
// through the real binary, while connections, proxies and nodes fail.
package transactions

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

func TestMain(m *testing.M) { harness.Main(m) }

// Account n lives on node n, and the home node is n1.
const (
	layout = `
table accounts hash id {
	pin 1 n1
	pin 2 n2
	pin 3 n3
}
table entries hash account {
	close_to accounts
}
`
	schema = `
CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL);
CREATE TABLE entries (account int, transfer bigint, amount int, PRIMARY KEY (account, transfer) DEFERRABLE INITIALLY DEFERRED)`

	// patience only bounds a test that is failing anyway.
	patience = 30 * time.Second
)

// openAccounts creates the tables, and the accounts 1 to n with nothing in them.
func openAccounts(t *testing.T, c *harness.Cluster, n int) {
	t.Helper()
	statements := []string{schema}
	for id := 1; id <= n; id++ {
		statements = append(statements, fmt.Sprintf(`INSERT INTO accounts VALUES (%d, 0)`, id))
	}
	c.Setup(t, statements...)
}

func add(account, amount int) string {
	return fmt.Sprintf(`UPDATE accounts SET balance = balance + %d WHERE id = %d`, amount, account)
}

// run runs statements one at a time, and stops at the first error.
func run(conn *pgx.Conn, statements ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for _, sql := range statements {
		if _, err := conn.Exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

func mustRun(t *testing.T, conn *pgx.Conn, statements ...string) {
	t.Helper()
	if err := run(conn, statements...); err != nil {
		t.Fatal(err)
	}
}

// start runs statements in the background.
func start(conn *pgx.Conn, statements ...string) <-chan error {
	done := make(chan error, 1)
	go func() { done <- run(conn, statements...) }()
	return done
}

// onNodes adds up a query's answers from all nodes, past the proxy.
func onNodes(t *testing.T, c *harness.Cluster, sql string) (sum int) {
	t.Helper()
	for i := range c.Nodes {
		conn := c.ConnectNode(t, i)
		sum += pgtest.Value[int](t, conn, sql)
		_ = conn.Close(t.Context())
	}
	return sum
}

// awaitOnNodes waits until onNodes gives want.
func awaitOnNodes(t *testing.T, c *harness.Cluster, want int, sql string) {
	t.Helper()
	var conns []*pgx.Conn
	for i := range c.Nodes {
		conns = append(conns, c.ConnectNode(t, i))
		defer conns[i].Close(t.Context())
	}
	harness.Eventually(t, fmt.Sprintf("%d from %s", want, sql), func() bool {
		sum := 0
		for _, conn := range conns {
			sum += pgtest.Value[int](t, conn, sql)
		}
		return sum == want
	})
}

const (
	countPrepared = `SELECT count(*) FROM pg_prepared_xacts WHERE database = current_database()`
	countWaiting  = `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`
)

// together runs subtests that mostly sleep all at once, whatever -parallel is.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	t.Helper()
	var group sync.WaitGroup
	for name, test := range tests {
		group.Go(func() { t.Run(name, test) })
	}
	group.Wait()
}
