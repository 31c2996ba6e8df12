package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
)

// execEach runs statements that must succeed.
func execEach(t *testing.T, conn *pgx.Conn, statements ...string) {
	t.Helper()
	for _, sql := range statements {
		if _, err := conn.Exec(t.Context(), sql); err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
	}
}

// textOf returns a query's rows as text, with spaces between values and commas between rows.
func textOf(t *testing.T, conn *pgx.Conn, sql string) string {
	t.Helper()
	result := conn.PgConn().ExecParams(t.Context(), sql, nil, nil, nil, nil).Read()
	if result.Err != nil {
		t.Fatalf("%s: %v", sql, result.Err)
	}
	var rows []string
	for _, row := range result.Rows {
		rows = append(rows, strings.Trim(fmt.Sprintf("%s", row), "[]"))
	}
	return strings.Join(rows, ", ")
}

func wantText(t *testing.T, conn *pgx.Conn, sql, want string) {
	t.Helper()
	if got := textOf(t, conn, sql); got != want {
		t.Errorf("%s\n got: %s\nwant: %s", sql, got, want)
	}
}

func wantFailure(t *testing.T, conn *pgx.Conn, sql, code string) *pgconn.PgError {
	t.Helper()
	_, err := conn.Exec(t.Context(), sql)
	return harness.WantError(t, err, code)
}

// wantSameOnNodes checks that every node answers alike.
func wantSameOnNodes(t *testing.T, c *harness.Cluster, sql string) {
	t.Helper()
	home := textOf(t, c.ConnectNode(t, 0), sql)
	for i := 1; i < len(c.Nodes); i++ {
		wantText(t, c.ConnectNode(t, i), sql, home)
	}
}

// hashedNumbers starts a cluster whose table t has the keys 1 to 60, and returns one key of each node.
func hashedNumbers(t *testing.T) (c *harness.Cluster, keys []string) {
	t.Helper()
	c = harness.New(t, "table t hash id")
	c.Setup(t, "CREATE TABLE t (id int PRIMARY KEY, v int)")
	c.Load(t, "INSERT INTO t SELECT i, i FROM generate_series(1, 60) i")
	for i := range c.Nodes {
		keys = append(keys, textOf(t, c.ConnectNode(t, i), "SELECT min(id) FROM t"))
	}
	return c, keys
}

func TestDDLWaitingOnOneNodeLeavesTheOthersFree(t *testing.T) {
	c, keys := hashedNumbers(t)
	blocker, migrator, reader := c.Connect(t), c.Connect(t), c.Connect(t)
	execEach(t, blocker, "BEGIN", "SELECT FROM t WHERE id = "+keys[1])
	var migration errgroup.Group
	migration.Go(func() error {
		_, err := migrator.Exec(t.Context(), "ALTER TABLE t ADD COLUMN w int DEFAULT 7")
		return err
	})
	busy := c.ConnectNode(t, 1)
	harness.Eventually(t, "the migration to wait", func() bool {
		return textOf(t, busy, "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND NOT granted") == "1"
	})

	execEach(t, reader, "SET lock_timeout = '10s'")
	for _, key := range []string{keys[0], keys[2]} {
		wantText(t, reader, "SELECT * FROM t WHERE id = "+key, key+" "+key)
	}
	execEach(t, reader, "SET lock_timeout = '100ms'")
	_ = wantFailure(t, reader, "ALTER TABLE t ADD COLUMN x int", "55P03")

	execEach(t, blocker, "COMMIT")
	if err := migration.Wait(); err != nil {
		t.Fatal(err)
	}
	wantText(t, reader, "SELECT sum(w) FROM t", "420")
}

func TestConcurrentMigrationsAllSucceed(t *testing.T) {
	c, _ := hashedNumbers(t)
	var migrations errgroup.Group
	for i, proxy := range []*harness.Proxy{c.Proxy, c.StartProxy(t, c.Config), c.Proxy} {
		conn := proxy.Connect(t)
		migrations.Go(func() error {
			for step := range 4 {
				sql := fmt.Sprintf("CREATE TABLE t_%d_%d (); ALTER TABLE t ADD c_%[1]d_%[2]d int; CREATE INDEX ON t (c_%[1]d_%[2]d)", i, step)
				if _, err := conn.Exec(t.Context(), sql); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := migrations.Wait(); err != nil {
		t.Fatal(err)
	}
	wantSameOnNodes(t, c, "SELECT attname FROM pg_attribute WHERE attrelid = 't'::regclass ORDER BY attnum")
}

func TestConcurrentIndexNamesTheFailedNodeAndRunsAgain(t *testing.T) {
	c, keys := hashedNumbers(t)
	conn := c.Connect(t)
	create := fmt.Sprintf("CREATE INDEX CONCURRENTLY t_inverse ON t ((1 / (v - %s)))", keys[2])
	if failure := wantFailure(t, conn, create, "22012"); !strings.Contains(failure.Hint, "node n3") {
		t.Errorf("the hint does not name the node: %q", failure.Hint)
	}
	execEach(t, conn, "DELETE FROM t WHERE id = "+keys[2], create)
	wantSameOnNodes(t, c, "SELECT indisvalid FROM pg_index WHERE indexrelid = 't_inverse'::regclass")

	execEach(t, c.ConnectNode(t, 0), "DROP INDEX t_inverse")
	execEach(t, conn, "DROP INDEX CONCURRENTLY t_inverse")
	wantSameOnNodes(t, c, "SELECT to_regclass('t_inverse')")
}

func TestDDLGivesOneSetOfNotices(t *testing.T) {
	c := harness.New(t, "")
	config, err := pgx.ParseConfig(c.URL())
	if err != nil {
		t.Fatal(err)
	}
	var notices []string
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) { notices = append(notices, notice.Message) }
	conn, err := pgx.ConnectConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	execEach(t, conn, "DROP TABLE IF EXISTS a", "DROP INDEX CONCURRENTLY IF EXISTS b")
	if want := []string{`table "a" does not exist, skipping`, `index "b" does not exist, skipping`}; !slices.Equal(notices, want) {
		t.Errorf("got %q, want %q", notices, want)
	}
}

func TestPasswordsAreHashedOnce(t *testing.T) {
	c, _ := hashedNumbers(t)
	conn, role := c.Connect(t), c.Role(t, "app")
	execEach(t, conn, "GRANT SELECT ON t TO "+role)
	for password, sql := range map[string]string{
		"it's":   "ALTER ROLE %s ENCRYPTED PASSWORD E'it\\'s'",
		"a b ü":  "ALTER USER %s PASSWORD 'a\u00a0b u\u0308'",
		"inside": "DO $$ BEGIN ALTER ROLE %s PASSWORD 'inside'; END $$",
	} {
		execEach(t, conn, fmt.Sprintf(sql, role))
		wantSameOnNodes(t, c, "SELECT rolpassword FROM pg_authid WHERE rolname = '"+role+"'")
		config, err := pgx.ParseConfig(c.URL())
		if err != nil {
			t.Fatal(err)
		}
		config.User, config.Password = role, password
		app, err := pgx.ConnectConfig(t.Context(), config)
		if err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
		wantText(t, app, "SELECT count(*) FROM t", "60")
		app.Close(t.Context())
	}
}

func TestNewColumnIsTheSameInEveryCopy(t *testing.T) {
	c := harness.New(t, "table r replicated")
	execEach(t, c.Connect(t), "CREATE TABLE r (id int)", "INSERT INTO r VALUES (1)", "SET DateStyle = 'SQL, DMY'",
		"ALTER TABLE r ADD COLUMN at timestamptz DEFAULT now()")
	wantSameOnNodes(t, c, "TABLE r")
}

func TestMaterializedViewIsFilledWithItsOwnersRights(t *testing.T) {
	c, _ := hashedNumbers(t)
	role := c.Role(t, "owner")
	c.Setup(t, "GRANT SELECT ON t TO "+role, "ALTER TABLE t ENABLE ROW LEVEL SECURITY", "CREATE POLICY low ON t USING (id <= 10)",
		"CREATE MATERIALIZED VIEW m AS SELECT count(*) FROM t", "ALTER MATERIALIZED VIEW m OWNER TO "+role)
	c.Compare(t, "", "BEGIN", "REFRESH MATERIALIZED VIEW m", "SELECT count, current_user FROM m", "COMMIT", "SELECT current_user")
}

func TestProcedureIsRoutedByItsArgument(t *testing.T) {
	c := harness.New(t, "table t hash id\nfunction put k t")
	c.Setup(t, "CREATE TABLE t (id int)", "CREATE PROCEDURE put(k int) LANGUAGE plpgsql AS 'BEGIN INSERT INTO t VALUES (k); COMMIT; END'")
	for key := range 6 {
		c.Compare(t, "", fmt.Sprintf("CALL put(%d)", key), fmt.Sprintf(`CALL put(k => $1) \bind %d`, key+10))
	}
	c.CompareTables(t)
}

func TestDumpsCrossTheProxyBothWays(t *testing.T) {
	const more = `
		CREATE TABLE events (id bigint GENERATED ALWAYS AS IDENTITY, day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
		CREATE TABLE events_old PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2020-01-05');
		CREATE TABLE events_new PARTITION OF events DEFAULT;
		INSERT INTO events (day) SELECT '2020-01-01'::date + i FROM generate_series(1, 20) i;
		CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.note = now(); RETURN new; END';
		CREATE TRIGGER touch BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION touch();
		CREATE MATERIALIZED VIEW spent AS SELECT account_id, sum(total) FROM orders GROUP BY 1;
		CREATE POLICY own ON devices USING (label = current_user);
		COMMENT ON TABLE orders IS 'one; two';
		SELECT lo_from_bytea(0, 'large')`
	c := harness.New(t, harness.ReadFile(t, "integration/testdata/shop/layout.caddyfile")+"\ntable events hash id")
	plain := c.Pair().Oracle
	harness.Psql(t, plain, harness.ReadFile(t, "integration/testdata/shop/schema.sql")+harness.ReadFile(t, "integration/testdata/shop/data.sql")+more)
	original := harness.Run(t, "pg_dump", plain)

	harness.Psql(t, c.URL(), original)
	c.CompareTables(t)
	c.Compare(t, "", "TABLE spent")
	wantText(t, c.Connect(t), "SELECT count(*) FROM pgshard.tables WHERE table_name = 'events' AND rows > 0", "3")

	leaving := c.Oracle.URL(harness.Prepare(t, nil).Database)
	harness.Psql(t, leaving, harness.Run(t, "pg_dump", c.URL()))
	if got, want := dumpLines(harness.Run(t, "pg_dump", leaving)), dumpLines(original); !slices.Equal(got, want) {
		t.Errorf("the dump came back with other lines: %q", slices.DeleteFunc(got, func(line string) bool { return slices.Contains(want, line) }))
	}
}

// dumpLines sorts a dump, since rows come in any order, and drops its random key.
func dumpLines(dump string) []string {
	lines := slices.DeleteFunc(strings.Split(dump, "\n"), func(line string) bool {
		return strings.HasPrefix(line, `\restrict`) || strings.HasPrefix(line, `\unrestrict`)
	})
	slices.Sort(lines)
	return lines
}
