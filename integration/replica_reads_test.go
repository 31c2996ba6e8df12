package integration

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

const tillPortSQL = "SELECT current_setting('port')::int FROM tills WHERE id = 2"

func awaitReadsOn(t *testing.T, conn *pgx.Conn, server *localpg.Server) {
	t.Helper()
	harness.Eventually(t, "a read on "+server.Addr(), func() bool { return pgtest.Value[int](t, conn, tillPortSQL) == server.Port() })
}

func wantValue[T comparable](t *testing.T, conn *pgx.Conn, want T, sql string) {
	t.Helper()
	if got := pgtest.Value[T](t, conn, sql); got != want {
		t.Fatalf("%s gives %v, want %v", sql, got, want)
	}
}

func TestReplicaReads(t *testing.T) {
	t.Parallel()
	c := prepareTills(t)
	homeReplica := c.addReplica(t, 0)
	primary, replica := c.Nodes[1], c.addReplica(t, 1)
	conn, reader, standby := c.open(t), c.Connect(t), c.direct(t, replica)
	c.awaitReplay(t, primary, replica)
	wantValue(t, reader, primary.Port(), tillPortSQL)
	setLag := func(lag string) {
		c.Config.Cluster = "routing {\nreplica_reads\nmax_replica_lag " + lag + "\n}"
		c.Reload(t)
	}
	setLag("1h")
	pauseReplay := func(t *testing.T) {
		t.Helper()
		awaitReadsOn(t, conn, replica)
		pgtest.Exec(t, standby, "SELECT pg_wal_replay_pause()")
		harness.Eventually(t, "the pause", func() bool {
			return pgtest.Value[string](t, standby, "SELECT pg_get_wal_replay_pause_state()") == "paused"
		})
		t.Cleanup(func() { _ = replica.Exec(context.Background(), c.Database, "SELECT pg_wal_replay_resume()") })
	}

	t.Run("only plain reads of one node", func(t *testing.T) {
		pgtest.Exec(t, conn, "CREATE SEQUENCE s; SELECT nextval('s'); CREATE UNLOGGED TABLE scratch AS SELECT 1 AS n")
		harness.Eventually(t, "a read on the home node's replica", func() bool {
			return pgtest.Value[int](t, conn, "SELECT current_setting('port')::int FROM tills WHERE id = 1") == homeReplica.Port()
		})
		wantValue(t, conn, 1, "SELECT last_value FROM s, tills WHERE id = 1")
		wantValue(t, conn, 1, "SELECT n FROM scratch")
		awaitReadsOn(t, conn, replica)
		wantMatches(t, mustCaddy(t, c.Proxy, "status"), replica.Addr()+` +replica, .* behind, serves reads`)
		wantValue(t, conn, primary.Port(), "SELECT max(current_setting('port')::int) FILTER (WHERE id = 2) FROM tills")
		wantValue(t, conn, primary.Port(), tillPortSQL+" FOR SHARE")
		pgtest.Exec(t, conn, "BEGIN")
		wantValue(t, conn, primary.Port(), tillPortSQL)
		pgtest.Exec(t, conn, "COMMIT")
		wantValue(t, conn, strings.Repeat("x", 2<<20), "SELECT repeat('x', 2 << 20) FROM tills WHERE id = 2")
		_, err := conn.Exec(t.Context(), "SELECT 1 / cash FROM tills WHERE id = 2")
		harness.WantError(t, err, "22012")
	})

	t.Run("own writes", func(t *testing.T) {
		pgtest.Exec(t, conn, "SET synchronous_commit = off")
		for cash := range 100 {
			pgtest.Exec(t, conn, "UPDATE tills SET cash = $1 WHERE id >= $2", cash, 1+cash%2)
			if cash%25 == 0 {
				awaitReadsOn(t, conn, replica)
			}
			wantValue(t, conn, cash, "SELECT cash FROM tills WHERE id = 2")
		}
		pauseReplay(t)
		pgtest.Exec(t, conn, "UPDATE tills SET cash = 500 WHERE id = 2")
		wantValue(t, conn, 500, "SELECT cash FROM tills WHERE id = 2")
		wantValue(t, c.Connect(t), 500, "SELECT cash FROM tills WHERE id = 2")
	})

	t.Run("schema", func(t *testing.T) {
		pgtest.Exec(t, conn, "CREATE VIEW shown AS SELECT id, 1 AS version FROM tills")
		pauseReplay(t)
		pgtest.Exec(t, conn, "CREATE OR REPLACE VIEW shown AS SELECT id, 2 AS version FROM tills")
		wantValue(t, reader, 2, "SELECT version FROM shown WHERE id = 2")
	})

	t.Run("placement", func(t *testing.T) {
		repin := func(node string) {
			c.Config.Catalog = strings.Replace(tillsLayout, "pin 1 n1", "pin 1 "+node, 1)
			c.Reload(t)
			mustCaddy(t, c.Proxy, "wait")
		}
		pauseReplay(t)
		for _, node := range []string{"n2", "n1"} {
			repin(node)
			wantValue(t, reader, 1, "SELECT count(*) FROM tills WHERE id = 1")
		}
	})

	t.Run("recovery conflict", func(t *testing.T) {
		pgtest.Exec(t, standby, "ALTER SYSTEM SET max_standby_streaming_delay = 0")
		pgtest.Exec(t, standby, "SELECT pg_reload_conf()")
		awaitReadsOn(t, reader, replica)
		answered := make(chan int, 1)
		go func() { answered <- readSlowlyOn(t, reader, replica) }()
		awaitSlowRead(t, standby)
		pgtest.Exec(t, c.direct(t, primary), "BEGIN; LOCK tills; COMMIT; SELECT pg_switch_wal()")
		if port := <-answered; port != primary.Port() {
			t.Errorf("port %d answered", port)
		}
	})

	t.Run("statement timeout", func(t *testing.T) {
		impatient := c.Connect(t)
		awaitReadsOn(t, impatient, replica)
		pgtest.Exec(t, impatient, "SET statement_timeout = '1s'")
		_, err := impatient.Exec(t.Context(), slowReadSQL, replica.Port())
		harness.WantError(t, err, pgerr.QueryCanceled)
	})

	t.Run("lag", func(t *testing.T) {
		setLag("1s")
		pauseReplay(t)
		pgtest.Exec(t, c.direct(t, primary), "UPDATE tills SET cash = 600")
		harness.Eventually(t, "the new value", func() bool { return pgtest.Value[int](t, reader, "SELECT cash FROM tills WHERE id = 2") == 600 })
	})

	t.Run("replica away", func(t *testing.T) {
		awaitReadsOn(t, reader, replica)
		replica.Freeze()
		wantValue(t, reader, primary.Port(), tillPortSQL)
		replica.Thaw()
		awaitReadsOn(t, reader, replica)
		replica.Kill()
		wantValue(t, reader, primary.Port(), tillPortSQL)
		restartServer(t, replica)
		awaitReadsOn(t, reader, replica)
	})
}

// slowReadSQL takes hours on the server at port $1, and no time on any other.
const slowReadSQL = `SELECT current_setting('port')::int FROM tills WHERE id = 2 AND (current_setting('port')::int <> $1
	OR (SELECT count(*) FROM generate_series(1, 9000) a, generate_series(1, 9000) b, generate_series(1, 9000 + cash) c) > 0)`

func readSlowlyOn(t *testing.T, conn *pgx.Conn, server *localpg.Server) (port int) {
	t.Helper()
	if err := conn.QueryRow(t.Context(), slowReadSQL, server.Port()).Scan(&port); err != nil {
		t.Error(err)
	}
	return port
}

func awaitSlowRead(t *testing.T, server *pgx.Conn) {
	t.Helper()
	harness.Eventually(t, "the slow read", func() bool {
		return pgtest.Value[bool](t, server, `SELECT EXISTS (SELECT FROM pg_stat_activity
			WHERE state = 'active' AND query LIKE '%generate_series%' AND pid <> pg_backend_pid())`)
	})
}
