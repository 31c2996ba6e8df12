package integration

import (
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

func wantEqualCopies(t *testing.T, c *harness.Cluster, table string) {
	t.Helper()
	query := fmt.Sprintf("SELECT coalesce(string_agg(t::text, E'\\n' ORDER BY t::text), '') FROM %s t", table)
	first := pgtest.Value[string](t, c.ConnectNode(t, 0), query)
	for i := 1; i < len(c.Nodes); i++ {
		if other := pgtest.Value[string](t, c.ConnectNode(t, i), query); other != first {
			t.Fatalf("the copies of %s differ:\n%s\n\n%s", table, first, other)
		}
	}
}

// runClients runs each statement that next gives, for as many rounds, on several connections at once.
func runClients(t *testing.T, c *harness.Cluster, clients, rounds int, next func(client, round int) string) {
	t.Helper()
	var group errgroup.Group
	for client := range clients {
		conn := c.Connect(t)
		group.Go(func() error {
			for round := range rounds {
				sql := next(client, round)
				if _, err := conn.Exec(t.Context(), sql); err != nil {
					return fmt.Errorf("%s: %w", sql, err)
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
}

func TestCopiesAgree(t *testing.T) {
	c := harness.New(t, "table r replicated\ntable bare replicated\ntable touched replicated\ntable log replicated")
	role := c.Role(t, "app")
	pgtest.Exec(t, c.Connect(t), `
		CREATE TABLE r (id serial PRIMARY KEY, u uuid DEFAULT gen_random_uuid(), x float8 DEFAULT random(), at timestamptz DEFAULT now());
		CREATE TABLE bare (n int, x float8 DEFAULT random());
		CREATE TABLE touched (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (2 * n) STORED,
			version int DEFAULT 0, updated_at timestamptz);
		CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN new.updated_at := clock_timestamp(); new.version := new.version + 1; RETURN new; END $$;
		CREATE TRIGGER touch BEFORE INSERT OR UPDATE ON touched FOR EACH ROW EXECUTE FUNCTION touch();
		CREATE TABLE log (n int);
		CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO log VALUES (new.n); RETURN new; END $$;
		CREATE TRIGGER log AFTER INSERT ON bare FOR EACH ROW EXECUTE FUNCTION log();
		GRANT ALL ON ALL TABLES IN SCHEMA public TO `+role+`; GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO `+role)
	conn := pgtest.Connect(t, c.URLAs(role))
	pgtest.Exec(t, conn, "SET extra_float_digits = -3")
	for _, step := range []struct {
		table, sql string
		rows       int64
	}{
		{"r", "INSERT INTO r DEFAULT VALUES", 1},
		{"r", "INSERT INTO r (x, at) VALUES (random(), now()), (DEFAULT, 'now'), (1, clock_timestamp())", 3},
		{"r", "INSERT INTO r (x, at) SELECT random(), 'now' FROM generate_series(1, 20)", 20},
		{"r", "UPDATE r SET x = random(), at = now(), u = DEFAULT", 24},
		{"r", "UPDATE r SET at = 'now' WHERE id = 1", 1},
		{"r", "DELETE FROM r WHERE id IN (SELECT id FROM r WHERE id > 1 ORDER BY random() LIMIT 5)", 5},
		{"r", "INSERT INTO r (id) VALUES (1), (100) ON CONFLICT (id) DO UPDATE SET x = random(), at = now()", 2},
		{"bare", "INSERT INTO bare (n) VALUES (1), (2), (2)", 3},
		{"bare", "UPDATE bare SET x = random() WHERE n = 2", 2},
		{"log", "DELETE FROM log WHERE n = 2", 2},
		{"touched", "INSERT INTO touched (n) VALUES (1), (2), (3) RETURNING *", 3},
		{"touched", "UPDATE touched SET n = n + 1 WHERE id < 3", 2},
		{"touched", "DELETE FROM touched WHERE version = 2 AND id = 1", 1},
	} {
		if tag, err := conn.Exec(t.Context(), step.sql); err != nil || tag.RowsAffected() != step.rows {
			t.Fatalf("%s: %v, %v; want %d rows", step.sql, tag, err, step.rows)
		}
		wantEqualCopies(t, c, step.table)
	}

	_, err := conn.Exec(t.Context(), "SELECT pgshard.set_replication_role('replica')")
	harness.WantError(t, err, "42501")

	pgtest.Exec(t, c.Connect(t), "ALTER TABLE log ADD at timestamptz DEFAULT now()")
	_, err = conn.Exec(t.Context(), "INSERT INTO bare VALUES (5)")
	harness.WantError(t, err, "0A000")
}

func TestWritersOfCopiesDoNotDeadlock(t *testing.T) {
	c := harness.New(t, "table r replicated")
	conn := c.Connect(t)
	pgtest.Exec(t, conn, "CREATE TABLE r (id int PRIMARY KEY, n int); INSERT INTO r VALUES (1, 0), (2, 0)")
	runClients(t, c, 4, 24, func(client, round int) string {
		return []string{
			"UPDATE r SET n = n + 1 WHERE id = 1",
			"UPDATE r SET n = n + 1",
			"INSERT INTO r VALUES (1, 0) ON CONFLICT (id) DO UPDATE SET n = r.n + 1",
			fmt.Sprintf("INSERT INTO r VALUES (%d, 0)", 100+client*100+round),
		}[(client+round)%4]
	})
	wantEqualCopies(t, c, "r")
	if n := pgtest.Value[int](t, conn, "SELECT n FROM r WHERE id = 1"); n != 72 {
		t.Errorf("the row was incremented %d times, want 72", n)
	}

	// A row that comes and goes is not on every copy at the same moment.
	runClients(t, c, 6, 16, func(client, round int) string {
		return []string{
			"INSERT INTO r VALUES (1, 0), (2, 0) ON CONFLICT (id) DO UPDATE SET n = r.n + 1",
			"DELETE FROM r WHERE id = 1",
			"UPDATE r SET n = n + 1 WHERE id < 3",
			"INSERT INTO r VALUES (1, 0) ON CONFLICT DO NOTHING",
		}[(client+round)%4]
	})
	wantEqualCopies(t, c, "r")
}
