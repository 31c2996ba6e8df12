package integration

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// quickReaders keeps shared connections busy until the test ends, and checks
// every answer. The function that it returns waits for them to get further.
func quickReaders(t *testing.T, c *harness.Cluster) (progress func()) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	var reads atomic.Int64
	var readers errgroup.Group
	for reader := range 6 {
		conn := c.Connect(t)
		mode := []pgx.QueryExecMode{pgx.QueryExecModeSimpleProtocol, pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec}[reader%3]
		readers.Go(func() error {
			for id := 1; ctx.Err() == nil; id = id%29 + 1 {
				var v int
				if err := conn.QueryRow(context.WithoutCancel(ctx), "SELECT v FROM t WHERE id = $1", mode, id).Scan(&v); err != nil || v != 10*id {
					return fmt.Errorf("key %d gave %d: %w", id, v, err)
				}
				reads.Add(1)
			}
			return nil
		})
	}
	t.Cleanup(func() {
		stop()
		if err := readers.Wait(); err != nil {
			t.Error(err)
		}
	})
	return func() {
		goal := reads.Load() + 300
		harness.Eventually(t, "the quick readers", func() bool { return reads.Load() > goal })
	}
}

func TestSharingIsInvisible(t *testing.T) {
	c := pooled(t, "")
	c.Setup(t, "CREATE TABLE locked (id int PRIMARY KEY)", "INSERT INTO locked VALUES (1)")
	progress := quickReaders(t, c)
	progress()
	// trusted returns a client that has run sql often enough, and quickly, for it to be shared.
	trusted := func(t *testing.T, sql string) *pgx.Conn {
		conn := c.Connect(t)
		for range 100 {
			mustRun(t, conn, sql)
		}
		return conn
	}
	inBackground := func(t *testing.T, conn *pgx.Conn, sql string) <-chan error {
		result := make(chan error, 1)
		go func() { _, err := conn.Exec(t.Context(), sql); result <- err }()
		return result
	}

	t.Run("turns slow and is cancelled", func(t *testing.T) {
		const count = "SELECT count(*) FROM generate_series(1, %d) a, generate_series(1, %[1]d) b"
		conn := trusted(t, fmt.Sprintf(count, 2))
		result := inBackground(t, conn, fmt.Sprintf(count, 100000))
		awaitRunning(t, c, "100000")
		progress()
		if err := conn.PgConn().CancelRequest(t.Context()); err != nil {
			t.Fatal(err)
		}
		harness.WantError(t, <-result, pgerr.QueryCanceled)
	})
	t.Run("waits for a lock", func(t *testing.T) {
		const read = "SELECT id FROM locked WHERE id = 1"
		conn, locker := trusted(t, read), c.Connect(t)
		mustRun(t, locker, "BEGIN", "LOCK locked")
		result := inBackground(t, conn, read)
		awaitRunning(t, c, "FROM locked")
		progress()
		mustRun(t, locker, "COMMIT")
		if err := <-result; err != nil {
			t.Error(err)
		}
	})
	t.Run("fails", func(t *testing.T) {
		conn := trusted(t, "SELECT v FROM t WHERE id = '1'")
		for range 20 {
			_, err := conn.Exec(t.Context(), "SELECT v FROM t WHERE id = 'x'")
			if e := harness.WantError(t, err, "22P02"); e.Position != 28 {
				t.Fatalf("the error is at %d", e.Position)
			}
		}
	})
	t.Run("has a huge answer", func(t *testing.T) {
		conn := trusted(t, "SELECT repeat('x', 1)")
		if got := len(valueOf[string](t, conn, "SELECT repeat('x', 5000000)")); got != 5000000 {
			t.Errorf("got %d bytes", got)
		}
	})
	t.Run("stops reading and then dies", func(t *testing.T) {
		conn := trusted(t, "SELECT generate_series(1, 1)")
		conn.PgConn().Exec(context.WithoutCancel(t.Context()), "SELECT generate_series(1, 50000000)")
		awaitRunning(t, c, "50000000")
		progress()
		_ = conn.PgConn().Conn().Close()
		progress()
	})
	t.Run("reads its own write", func(t *testing.T) {
		conn := c.Connect(t)
		for v := range 200 {
			mustRun(t, conn, fmt.Sprintf("UPDATE t SET v = %d WHERE id = 30", v))
			if got := valueOf[int](t, conn, "SELECT v FROM t WHERE id = 30"); got != v {
				t.Fatalf("wrote %d and read %d", v, got)
			}
		}
	})
}

func TestLookupsSentAsTextKeepTheirMeaning(t *testing.T) {
	c := harness.New(t, "table k hash name")
	c.Setup(t, "CREATE TABLE k (name varchar(5) PRIMARY KEY, code char(3), n numeric)",
		`INSERT INTO k VALUES ('', 'a', 1.5), ('it''s', 'b', 2), (E'a\\b', 'c', 3000000000)`)
	session := c.Session(t)
	for range 8 {
		session.Compare(t, "",
			"SELECT * FROM k WHERE name = ''", "SELECT * FROM k WHERE name = 'it''s'", `SELECT * FROM k WHERE name = E'a\\b'`,
			"SELECT * FROM k WHERE name = 'it''s too long'", "SELECT * FROM k WHERE name = '' AND code = 'a  ' AND n > 1.25",
			"SELECT * FROM k WHERE name = '' LIMIT 1", "SELECT * FROM k WHERE name = '' LIMIT 0",
			"SELECT 1, n FROM k WHERE name = ''", "SELECT 2, n FROM k WHERE name = ''", "SELECT * FROM k WHERE name = '' AND n > -2")
	}
}
