package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// tillsLayout keeps till 1 on the home node, n1, and till 2 on n2.
const tillsLayout = "table tills hash id {\npin 1 n1\npin 2 n2\n}"

// tills is a cluster of two nodes of its own.
type tills struct {
	*harness.Cluster
	config harness.Config
}

func prepareTills(t *testing.T) *tills {
	t.Helper()
	c := &tills{Cluster: harness.Prepare(t, pgtest.StartMany(t, 2, localpg.Options{}))}
	c.config = harness.Config{Nodes: c.NodeLines(), Catalog: tillsLayout}
	return c
}

// addReplica starts a standby of Nodes[i], and gives it a line.
func (c *tills) addReplica(t *testing.T, i int) *localpg.Server {
	t.Helper()
	replica, err := c.Nodes[i].StartReplica(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = replica.Close() })
	c.config.Nodes[i].Options += "replica " + replica.Addr() + "\n"
	return replica
}

func (c *tills) open(t *testing.T) *pgx.Conn {
	t.Helper()
	c.Proxy = c.StartProxy(t, c.config)
	conn := c.Connect(t)
	pgtest.Exec(t, conn, "CREATE TABLE tills (id int PRIMARY KEY, cash int)")
	pgtest.Exec(t, conn, "INSERT INTO tills VALUES (1, 0), (2, 0)")
	return conn
}

func (c *tills) direct(t *testing.T, server *localpg.Server) *pgx.Conn {
	t.Helper()
	return pgtest.Connect(t, server.URL(c.Database))
}

func (c *tills) awaitReplay(t *testing.T, primary, replica *localpg.Server) {
	t.Helper()
	position := pgtest.Value[string](t, c.direct(t, primary), "SELECT pg_logical_emit_message(true, 'test', ''::text)::text")
	conn := c.direct(t, replica)
	harness.Eventually(t, "the replica", func() bool {
		return pgtest.Value[bool](t, conn, "SELECT pg_last_wal_replay_lsn() >= $1::text::pg_lsn", position)
	})
}

func (c *tills) promote(t *testing.T, replica *localpg.Server) {
	t.Helper()
	pgtest.Exec(t, c.direct(t, replica), "SELECT pg_promote()")
}

func restartServer(t *testing.T, server *localpg.Server) {
	t.Helper()
	if err := server.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
}

// touchTill writes to a till without changing it, and returns the port of the server that did.
func touchTill(t *testing.T, conn *pgx.Conn, id int) (port int, err error) {
	t.Helper()
	err = conn.QueryRow(t.Context(), "UPDATE tills SET cash = cash WHERE id = $1 RETURNING current_setting('port')::int", id).Scan(&port)
	return port, err
}

func awaitWritesOn(t *testing.T, conn *pgx.Conn, id int, server *localpg.Server) {
	t.Helper()
	harness.Eventually(t, "a write on "+server.Addr(), func() bool {
		port, err := touchTill(t, conn, id)
		return err == nil && port == server.Port()
	})
}

func awaitRefusal(t *testing.T, conn *pgx.Conn, id int, reason string) {
	t.Helper()
	harness.Eventually(t, "an error that says "+reason, func() bool {
		_, err := touchTill(t, conn, id)
		failure, ok := errors.AsType[*pgconn.PgError](err)
		return ok && strings.Contains(failure.Detail+failure.Hint, reason)
	})
}

func TestProxiesFollowAPromotionOfTheHomeNode(t *testing.T) {
	t.Parallel()
	c := prepareTills(t)
	old, promoted := c.Nodes[0], c.addReplica(t, 0)
	conn := c.open(t)
	second := c.StartProxy(t, c.config)
	other := second.Connect(t)

	// The replica misses the last schema change, so the catalog goes back in time.
	c.awaitReplay(t, old, promoted)
	promoted.Stop()
	pgtest.Exec(t, conn, "CREATE SCHEMA lost")
	old.Kill()
	restartServer(t, promoted)
	c.promote(t, promoted)
	awaitWritesOn(t, conn, 1, promoted)
	awaitWritesOn(t, other, 1, promoted)
	pgtest.Exec(t, conn, "ALTER TABLE tills ADD note text DEFAULT 'new'")
	if n := pgtest.Value[int](t, other, "SELECT count(note) FROM tills"); n != 2 {
		t.Errorf("the other proxy counts %d notes", n)
	}
	c.Reload(t)
	second.Restart(t)
	awaitWritesOn(t, second.Connect(t), 1, promoted)

	// A new node gets its schema from the current primary.
	joiner := pgtest.Start(t, localpg.Options{})
	if err := errors.Join(joiner.CreateDatabase(t.Context(), c.Database),
		joiner.EnsureSuperuser(t.Context(), harness.ServiceUser, harness.ServicePassword)); err != nil {
		t.Fatal(err)
	}
	c.Config.Nodes = append(c.Config.Nodes, harness.Node{Name: "n3", Addr: joiner.Addr()})
	c.Reload(t)
	mustCaddy(t, c.Proxy, "wait")
	wantValue(t, c.direct(t, joiner), 0, "SELECT count(note) FROM tills")

	restartServer(t, old)
	harness.Eventually(t, "status to show the old primary", func() bool {
		return strings.Contains(mustCaddy(t, c.Proxy, "status"), "acts as a primary")
	})
	if port, err := touchTill(t, conn, 1); port != promoted.Port() {
		t.Errorf("the write went to port %d: %v", port, err)
	}

	// Only n2's record can tell a new proxy that the old primary is one.
	promoted.Kill()
	second.Restart(t)
	_, err := pgx.Connect(t.Context(), second.URL())
	wantMatches(t, fmt.Sprint(err), "node n1.*is an old primary")
	awaitRefusal(t, conn, 1, "is an old primary")
	restartServer(t, promoted)
	awaitWritesOn(t, conn, 1, promoted)
}

func TestPromotionBesideALivePrimary(t *testing.T) {
	t.Parallel()
	c := prepareTills(t)
	first, rival := c.addReplica(t, 1), c.addReplica(t, 1)
	conn := c.open(t)
	c.awaitReplay(t, c.Nodes[1], first)
	c.awaitReplay(t, c.Nodes[1], rival)
	straggler := c.Connect(t)
	pgtest.Exec(t, straggler, "BEGIN; INSERT INTO tills VALUES (2, 0) ON CONFLICT (id) DO UPDATE SET cash = 99")

	c.promote(t, first)
	awaitWritesOn(t, conn, 2, first)
	if _, err := straggler.Exec(t.Context(), "COMMIT"); err == nil {
		t.Error("a transaction committed on the old primary")
	}

	c.promote(t, rival)
	awaitRefusal(t, conn, 2, "neither is the newer")
	awaitWritesOn(t, conn, 1, c.Nodes[0])
	rival.Stop()
	awaitWritesOn(t, conn, 2, first)

	// Rows move off the current primary, not the declared one.
	pgtest.Exec(t, conn, "UPDATE tills SET cash = 7 WHERE id = 2")
	c.Config.Catalog = strings.Replace(tillsLayout, "pin 2 n2", "pin 2 n1", 1)
	c.Reload(t)
	mustCaddy(t, c.Proxy, "wait")
	if cash := pgtest.Value[int](t, c.ConnectNode(t, 0), "SELECT cash FROM tills WHERE id = 2"); cash != 7 {
		t.Errorf("the moved till holds %d", cash)
	}
}

func TestPreparedTransactionIsFinishedOnThePromotedServer(t *testing.T) {
	t.Parallel()
	c := prepareTills(t)
	relay := harness.NewRelay(t, c.Nodes[1].Addr())
	c.config.Nodes[1].Addr = relay.Addr
	promoted := c.addReplica(t, 1)
	conn := c.open(t)

	trap, done := relay.Trap("COMMIT PREPARED", harness.BeforeRequest), make(chan error, 1)
	go func() {
		_, err := conn.Exec(t.Context(), "UPDATE tills SET cash = 5 WHERE id = 1; UPDATE tills SET cash = -5 WHERE id = 2")
		done <- err
	}()
	<-trap
	c.awaitReplay(t, c.Nodes[1], promoted)
	c.Nodes[1].Freeze()
	c.promote(t, promoted)
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	awaitWritesOn(t, conn, 2, promoted)
	if cash := pgtest.Value[string](t, conn, "SELECT array_agg(cash ORDER BY id)::text FROM tills"); cash != "{5,-5}" {
		t.Errorf("the tills hold %s", cash)
	}
}

func TestDeclaredAddressIsAStandby(t *testing.T) {
	t.Parallel()
	c := prepareTills(t)
	c.config.Nodes[0].Addr = c.addReplica(t, 0).Addr()
	c.config.Nodes[0].Options = "replica " + c.Nodes[0].Addr()
	conn := c.open(t)
	c.Reload(t)
	awaitWritesOn(t, conn, 1, c.Nodes[0])
	wantMatches(t, mustCaddy(t, c.Proxy, "status"), `n1 +`+c.Nodes[0].Addr()+` +up, home\n +`+c.config.Nodes[0].Addr+` +replica, .* behind\n`)
}

func TestOtherKeysWorkWhileANodeIsAway(t *testing.T) {
	t.Parallel()
	for _, fault := range []struct {
		name   string
		strike func(*localpg.Server)
		mend   func(*testing.T, *localpg.Server)
	}{
		{"killed", (*localpg.Server).Kill, restartServer},
		{"frozen", (*localpg.Server).Freeze, func(_ *testing.T, s *localpg.Server) { s.Thaw() }},
	} {
		for i, name := range []string{"n1", "n2"} {
			t.Run(name+" "+fault.name, func(t *testing.T) {
				t.Parallel()
				c := prepareTills(t)
				conn := c.open(t)
				away, left := 1+i, 2-i
				fault.strike(c.Nodes[i])

				for _, sql := range []string{fmt.Sprint("SELECT cash FROM tills WHERE id = ", away), "SELECT id FROM tills", "UPDATE tills SET cash = 1"} {
					results, err := conn.PgConn().Exec(t.Context(), sql).ReadAll()
					wantMatches(t, harness.WantError(t, err, pgerr.ConnectionFailure).Message, `node "?`+name)
					if len(results) > 0 && results[0].CommandTag.String() != "" {
						t.Errorf("%s was answered with %s", sql, results[0].CommandTag)
					}
				}
				c.Reload(t)
				if name != "n1" {
					c.Proxy = c.StartProxy(t, c.config)
				}
				for _, client := range []*pgx.Conn{conn, c.Connect(t)} {
					pgtest.Exec(t, client, "BEGIN ISOLATION LEVEL REPEATABLE READ")
					pgtest.Exec(t, client, "UPDATE tills SET cash = cash + $1 WHERE id = $2", 10, left)
					pgtest.Exec(t, client, "COMMIT")
				}

				fault.mend(t, c.Nodes[i])
				awaitWritesOn(t, conn, away, c.Nodes[i])
				if sum := pgtest.Value[int](t, conn, "SELECT sum(cash) FROM tills"); sum != 20 {
					t.Errorf("the tills hold %d, want 20", sum)
				}
			})
		}
	}
}
