package integration

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

func TestNoUpdateIsLost(t *testing.T) {
	// With one row on each node, a deadlock could only come from the order of the nodes.
	const pins = " {\npin 1 n1\npin 2 n2\npin 3 n3\n}\n"
	c := harness.New(t, "table keyed hash id"+pins+"table bare hash id"+pins+"table steps hash step")
	conn := c.Connect(t)
	pgtest.Exec(t, conn, `CREATE TABLE keyed (id int PRIMARY KEY, n int); CREATE TABLE bare (id int, n int); CREATE TABLE steps (step int, id int);
		INSERT INTO keyed SELECT generate_series(1, 3), 0; INSERT INTO bare TABLE keyed; INSERT INTO steps SELECT 1, id FROM keyed`)
	for _, table := range []string{"keyed", "bare"} {
		runClients(t, c, 4, 12, func(client, round int) string {
			return fmt.Sprintf([]string{
				"UPDATE %s SET n = n + 1",
				"UPDATE %s t SET n = n + step FROM steps s WHERE s.id = t.id",
				"UPDATE %s t SET n = (SELECT t.n + step FROM steps s WHERE s.id = t.id)",
				"MERGE INTO %s t USING steps s ON s.id = t.id WHEN MATCHED THEN UPDATE SET n = n + step",
			}[(client+round)%4], table)
		})
		if sum := pgtest.Value[int](t, conn, "SELECT sum(n) FROM "+table); sum != 3*48 {
			t.Errorf("%s was incremented %d times, want %d", table, sum, 3*48)
		}
	}
}

func TestWriteRechecksTheRowThatItWaitedFor(t *testing.T) {
	c := harness.New(t, "table a hash id\ntable b hash n")
	holder, waiter, nodes := c.Connect(t), c.Connect(t), connectNodes(t, c)
	pgtest.Exec(t, holder, `CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (n int);
		INSERT INTO a SELECT generate_series(1, 6), 1; INSERT INTO b VALUES (1)`)
	pgtest.Exec(t, holder, "BEGIN; UPDATE a SET n = 2 WHERE id <= 5; DELETE FROM a WHERE id = 1")
	deleted := inBackground(t, waiter, "DELETE FROM a WHERE n IN (SELECT n FROM b)")
	awaitLockWait(t, nodes)
	pgtest.Exec(t, holder, "COMMIT")
	if got := <-deleted; got != "DELETE 1 <nil>" {
		t.Errorf("got %s, want DELETE 1", got)
	}
}

func TestLongInsert(t *testing.T) {
	c := harness.New(t, "table big hash id")
	conn := c.Connect(t)
	pgtest.Exec(t, conn, "CREATE TABLE big (id int PRIMARY KEY, serial bigserial, body text, at timestamptz)")
	var sql strings.Builder
	sql.WriteString("INSERT INTO big (id, body, at) VALUES (0 + 0, NULL, now())")
	rows := 1
	for ; sql.Len() < 10<<20; rows++ {
		fmt.Fprintf(&sql, ", (%d, 'some text that makes the row longer', NULL)", rows)
	}
	answer, _ := conn.Query(t.Context(), sql.String()+" ON CONFLICT (id) DO UPDATE SET at = now() RETURNING id", pgx.QueryExecModeSimpleProtocol)
	ids, err := pgx.CollectRows(answer, pgx.RowTo[int])
	if err != nil || len(ids) != rows {
		t.Fatalf("got %d rows and %v, want %d", len(ids), err, rows)
	}
	for i, id := range ids {
		if id != i {
			t.Fatalf("row %d has id %d", i, id)
		}
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.PID()))
	if err != nil {
		t.Skip("the peak memory of a process is read from /proc")
	}
	peak, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]))
	if t.Logf("the proxy's peak memory was %d MB", peak>>10); peak>>10 > 400 {
		t.Error("want at most 400 MB")
	}
}

func TestRoundRobinSpreadsRows(t *testing.T) {
	c := harness.New(t, "table r random")
	conn := c.Connect(t)
	pgtest.Exec(t, conn, "CREATE TABLE r (n int)")
	pgtest.Exec(t, conn, "INSERT INTO r SELECT generate_series(1, 30)")
	for i := range 30 {
		pgtest.Exec(t, conn, "INSERT INTO r VALUES ($1)", i)
	}
	for i := range c.Nodes {
		if n := pgtest.Value[int](t, c.ConnectNode(t, i), "SELECT count(*) FROM r"); n != 20 {
			t.Errorf("node %d has %d rows, want 20", i+1, n)
		}
	}
}

func TestKeysOfEveryType(t *testing.T) {
	keys := map[string]string{
		"uuid":         "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'; '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a12}'; md5('x')::uuid",
		"char(4)":      "'a'; 'b   '; 'c      '; U&'\\00E9'; 7",
		"numeric(6,2)": "1.005; '2.50'; 3; 1 / 3.0; 'NaN'; 4e1",
		"timestamptz":  "'2026-03-29 02:30'; '2026-01-01 00:00+05'; 'Jan 8 1999 4:05 PM'; date '2026-02-02'; 'infinity'",
		"date":         "'2026-01-02'; '03/04/2026'; timestamp '2026-05-06 07:08'; 'epoch'",
		"bytea":        `'\x00ff'; 'a\\b'; ''; decode('AA==', 'base64')`,
		"boolean":      "true; 'f'",
		"short":        "'é'; 'abc  '; upper('x'); ''",
	}
	var layout []string
	tables := map[string]string{}
	for keyType := range keys {
		tables[keyType] = "k" + strconv.Itoa(len(tables))
		layout = append(layout, "table "+tables[keyType]+" hash k", "table "+tables[keyType]+"_copy hash k")
	}
	c := harness.New(t, strings.Join(layout, "\n"))
	c.Setup(t, "CREATE DOMAIN short AS varchar(3)")
	s := c.Session(t)
	s.Compare(t, "", "SET TimeZone = 'Europe/Berlin'", "SET DateStyle = 'German, DMY'")
	for keyType, values := range keys {
		table := tables[keyType]
		c.Setup(t, fmt.Sprintf("CREATE TABLE %s (k %s PRIMARY KEY); CREATE TABLE %[1]s_copy (LIKE %[1]s)", table, keyType))
		// Each node's fence refuses a row that it does not own.
		compareOnce(t, s, "", fmt.Sprintf("INSERT INTO %s VALUES (%s) RETURNING k", table, strings.ReplaceAll(values, "; ", "), (")),
			fmt.Sprintf("INSERT INTO %s_copy SELECT k FROM %[1]s LIMIT 100", table))
	}
	c.CompareTables(t)

	latin := pgtest.Connect(t, c.URL())
	pgtest.Exec(t, latin, "SET client_encoding = LATIN1")
	if _, err := latin.PgConn().Exec(t.Context(), "INSERT INTO "+tables["short"]+" VALUES ('\xe4'), (lower('\xd6')), ('\xfc' || 'x')").ReadAll(); err != nil {
		t.Fatal(err)
	}
	if n := pgtest.Value[int](t, c.Connect(t), "SELECT count(*) FROM "+tables["short"]+" WHERE k IN ('ä', 'ö', 'üx')"); n != 3 {
		t.Errorf("found %d of the 3 keys that were sent in LATIN1", n)
	}
}

func TestBinaryParametersAndResultsOfWrites(t *testing.T) {
	c := harness.New(t, "table t hash id")
	conn := c.Connect(t)
	pgtest.Exec(t, conn, "CREATE TABLE t (id bigint PRIMARY KEY, x float8); INSERT INTO t VALUES (2, 0)")
	rows, _ := conn.Query(t.Context(), "INSERT INTO t VALUES ($1, $2), ($3::int2, $2), ($4::numeric, $2), ($5::int + 1, $2) ON CONFLICT DO NOTHING RETURNING id + x",
		9, 0.5, 2, 6.6, 3)
	if got, err := pgx.CollectRows(rows, pgx.RowTo[float64]); err != nil || fmt.Sprint(got) != "[9.5 7.5 4.5]" {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestTriggersOfWritesAcrossNodes(t *testing.T) {
	c := harness.New(t, "table skipping hash id\ntable counted hash id\ntable peeking hash id\ntable rekeyed hash id")
	trigger := func(table, when, body string) string {
		return fmt.Sprintf(`CREATE TABLE %s (id int PRIMARY KEY, n int);
			CREATE FUNCTION %[1]s() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN %[3]s; RETURN new; END $$;
			CREATE TRIGGER t %[2]s EXECUTE FUNCTION %[1]s()`, table, fmt.Sprintf(when, table), body)
	}
	const eachRow = "BEFORE INSERT OR UPDATE ON %s FOR EACH ROW"
	c.Setup(t, "CREATE TABLE log (n int)",
		trigger("skipping", eachRow, "IF new.id % 3 = 0 THEN RETURN NULL; END IF; new.n := 1"),
		trigger("counted", "AFTER INSERT ON %s", "INSERT INTO log VALUES (1)"),
		trigger("peeking", eachRow, "new.n := (SELECT count(*) FROM peeking)"),
		trigger("rekeyed", eachRow, "new.id := new.id + 100"))
	const six = " VALUES (6), (1), (5), (2), (3), (4), (9), (8), (7)"
	s := c.Session(t)
	s.Compare(t, "ordered", "INSERT INTO skipping"+six+" RETURNING *")
	compareOnce(t, s, "refused", "UPDATE skipping SET id = id + 30", "INSERT INTO counted"+six, "INSERT INTO peeking"+six, "INSERT INTO rekeyed"+six)
	c.CompareTables(t)
}

func TestRightsHoldInRewrittenWrites(t *testing.T) {
	c := harness.New(t, "table a hash id\ntable b hash n\ntable r replicated")
	role := c.Role(t, "limited")
	c.Setup(t, "CREATE TABLE a (id int PRIMARY KEY, n int)", "CREATE TABLE b (n int)", "CREATE TABLE r (id int PRIMARY KEY)",
		"INSERT INTO a SELECT i, i FROM generate_series(1, 12) i", "INSERT INTO b SELECT n FROM a", "INSERT INTO r SELECT id FROM a",
		"GRANT SELECT, INSERT, DELETE ON a, b, r TO "+role)
	s := c.SessionAs(t, role)
	compareOnce(t, s, "", "DELETE FROM r WHERE id < 3", "DELETE FROM a WHERE n IN (SELECT min(n) FROM b)",
		"UPDATE a SET id = id + 100", "UPDATE r SET id = 0 WHERE false")
	c.Setup(t, "GRANT UPDATE (n) ON a TO "+role, "ALTER TABLE a ENABLE ROW LEVEL SECURITY",
		"CREATE POLICY sees ON a FOR SELECT USING (id < 10)", "CREATE POLICY changes ON a FOR UPDATE USING (id % 2 = 0)")
	compareOnce(t, s, "", "UPDATE a SET n = (SELECT max(n) FROM b) RETURNING id", "DELETE FROM a USING b WHERE a.n = b.n")
	c.CompareTables(t)
}

func TestStrictRoutingOfWrites(t *testing.T) {
	s := harness.ShopWith(t, harness.Config{Cluster: "routing {\nstrict\n}"}).Session(t)
	compareOnce(t, s, "refused",
		"INSERT INTO pages SELECT 'clicks', url, count(*) FROM clicks GROUP BY url",
		"UPDATE products SET id = id + 500",
		"UPDATE order_lines l SET qty = 0 FROM products p WHERE p.id = l.product_id",
		"DELETE FROM orders WHERE total > (SELECT max(value) FROM settings)",
		"WITH gone AS (DELETE FROM clicks RETURNING ms) SELECT count(*) FROM gone")
	compareOnce(t, s, "scatter",
		"INSERT INTO orders (account_id, id) SELECT id, 99 FROM accounts",
		"INSERT INTO products (id, name) SELECT generate_series(100, 110), 'new'",
		"UPDATE orders o SET note = a.country FROM accounts a WHERE a.id = o.account_id",
		"UPDATE countries SET name = upper(name)")
}

func TestWriteSeesAllOfATransaction(t *testing.T) {
	c := harness.New(t, "table accounts hash id\ntable sums hash id\ntable pairs hash id")
	conn := c.Connect(t)
	pgtest.Exec(t, conn, `CREATE TABLE accounts (id int PRIMARY KEY, n int); CREATE TABLE sums (id int, round int, n int);
		CREATE TABLE pairs (id int PRIMARY KEY, round int, mark int); INSERT INTO accounts SELECT generate_series(1, 12), 0`)
	runClients(t, c, 4, 25, func(client, round int) string {
		switch id := 6 * (client*100 + round); client {
		case 0:
			return fmt.Sprintf("INSERT INTO sums SELECT id, %d, n FROM accounts WHERE pg_sleep(id %% 3 / 1000.0) IS NOT NULL", round)
		case 1:
			return fmt.Sprintf("UPDATE pairs SET mark = %d WHERE mark IS NULL", round)
		case 2:
			return fmt.Sprintf("INSERT INTO pairs SELECT generate_series(%d, %[1]d + 5), %d", id, round)
		}
		return "UPDATE accounts SET n = n + id % 2 * 2 - 1"
	})
	for _, torn := range []string{
		"SELECT FROM sums GROUP BY round HAVING sum(n) <> 0",
		"SELECT FROM pairs GROUP BY round HAVING count(DISTINCT coalesce(mark, -1)) > 1",
	} {
		if n := pgtest.Value[int](t, conn, "SELECT count(*) FROM ("+torn+") torn"); n > 0 {
			t.Errorf("%d writes saw half of a transaction: %s", n, torn)
		}
	}
}

func TestUpdateFollowsARowThatMoves(t *testing.T) {
	c := harness.New(t, "table t hash id")
	mover, waiter, nodes := c.Connect(t), c.Connect(t), connectNodes(t, c)
	pgtest.Exec(t, mover, "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)")
	for moves := 1; moves <= 4; moves++ {
		pgtest.Exec(t, mover, fmt.Sprintf("BEGIN; UPDATE t SET id = %d WHERE id = %d", moves+1, moves))
		updated := inBackground(t, waiter, "UPDATE t SET n = n + 1")
		awaitLockWait(t, nodes)
		pgtest.Exec(t, mover, "COMMIT")
		if got := <-updated; got != "UPDATE 1 <nil>" {
			t.Errorf("got %s, want UPDATE 1", got)
		}
	}
}

func TestInsertSelectLargerThanMemory(t *testing.T) {
	c := harness.Start(t, harness.Config{Catalog: "table t hash id", Cluster: "merge {\nmemory_limit 4MiB\n}"})
	c.Setup(t, "CREATE TABLE t (id serial PRIMARY KEY, body text)")
	c.Session(t).Compare(t, "ordered", "INSERT INTO t (body) SELECT repeat('x', 1000) || i FROM generate_series(1, 8000) i RETURNING id, right(body, 5)")
	_, err := c.Connect(t).Exec(t.Context(), "INSERT INTO t SELECT id + 1, body FROM t ON CONFLICT (id) DO UPDATE SET body = ''")
	harness.WantError(t, err, "53200")
}

func TestWithQueriesKeepCollations(t *testing.T) {
	c := harness.New(t, "table t hash id")
	c.Setup(t, `CREATE TABLE t (id int, s text COLLATE "C")`)
	compareOnce(t, c.Session(t), "ordered",
		"WITH w AS (INSERT INTO t VALUES (1, 'a'), (2, 'B'), (3, 'c'), (4, 'D') RETURNING id, s || '') SELECT * FROM w ORDER BY 2",
		"WITH w AS (UPDATE t SET s = s RETURNING s) SELECT w.s, min(t.s) FROM w, t GROUP BY 1 ORDER BY 1")
}

func inBackground(t *testing.T, conn *pgx.Conn, sql string) <-chan string {
	outcome := make(chan string, 1)
	go func() {
		tag, err := conn.Exec(t.Context(), sql)
		outcome <- fmt.Sprint(tag, err)
	}()
	return outcome
}

// awaitLockWait returns once a statement waits for a lock on some node.
func awaitLockWait(t *testing.T, nodes []*pgx.Conn) {
	t.Helper()
	harness.Eventually(t, "a statement to wait for a lock", func() bool {
		return slices.ContainsFunc(nodes, func(node *pgx.Conn) bool {
			return pgtest.Value[bool](t, node, "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
		})
	})
}

func connectNodes(t *testing.T, c *harness.Cluster) (nodes []*pgx.Conn) {
	for i := range c.Nodes {
		nodes = append(nodes, c.ConnectNode(t, i))
	}
	return nodes
}

func TestWritesThroughViewsAndPartitions(t *testing.T) {
	c := harness.New(t, "table t hash id\ntable parted hash id\ntable other hash n")
	c.Setup(t, "CREATE TYPE point2 AS (x int, y int)", "CREATE DOMAIN positive AS int NOT NULL DEFAULT 1 CHECK (VALUE > 0)",
		`CREATE TABLE t (id int PRIMARY KEY, "Odd name" positive, p point2, bits bit(3), twice int GENERATED ALWAYS AS (id * 2) STORED, j json)`,
		`CREATE VIEW small AS SELECT "Odd name" AS n, id AS key, id + 1 AS next FROM t WHERE id < 50 WITH CHECK OPTION`,
		"CREATE VIEW smaller AS SELECT key, n FROM small WHERE key < 20",
		"CREATE TABLE parted (id int, day int, n int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day)",
		"CREATE TABLE early PARTITION OF parted FOR VALUES FROM (0) TO (5)", "CREATE TABLE late PARTITION OF parted DEFAULT",
		"CREATE TABLE other (n int)", "INSERT INTO other VALUES (1), (2), (3), (4)")
	compareOnce(t, c.Session(t), "",
		"INSERT INTO small VALUES (1, 1), (2, 2), (DEFAULT, 3), (4, 4) RETURNING *",
		"INSERT INTO small VALUES (1, 5), (2, 6), (3, 70)",
		"INSERT INTO smaller SELECT n + 10, n FROM other RETURNING *",
		"UPDATE smaller SET n = (SELECT max(n) FROM other) + key RETURNING *",
		`UPDATE t SET "Odd name" = (SELECT -max(n) FROM other)`,
		"INSERT INTO t (id, p, bits, j) SELECT n + 20, ROW(n, NULL), '101', '{}' FROM other RETURNING *",
		"INSERT INTO t (id, bits) SELECT n + 30, B'10' FROM other",
		"INSERT INTO t (id, twice) VALUES (31, 1), (32, 1), (33, 1)",
		"UPDATE t SET p = ROW(o.n, 1), j = to_json(o.n) FROM other o WHERE o.n + 20 = id RETURNING t.*",
		"UPDATE t SET p.y = o.n FROM other o WHERE o.n + 1 = id RETURNING p",
		"UPDATE t SET id = id + 100 WHERE id > 20 RETURNING *",
		"DELETE FROM smaller WHERE key IN (SELECT n + 1 FROM other) RETURNING *",
		"INSERT INTO parted SELECT i, i % 9, 0 FROM generate_series(1, 20) i",
		"INSERT INTO early VALUES (31, 1), (32, 1), (33, 1), (34, 1)",
		"UPDATE parted p SET day = day + 4 FROM other o WHERE o.n + 1 = p.id RETURNING p.*, p.tableoid::regclass::text",
		"UPDATE parted SET id = id + 100, day = 8 - day WHERE id < 9 RETURNING *")
	c.CompareTables(t)
}

func TestRoutesOfWrites(t *testing.T) {
	c := harness.New(t, `table a hash id {
			pin 1 n2
			pin 2 n3
		}
		table r replicated {
			to n2 n3
		}`)
	conn := c.Connect(t)
	pgtest.Exec(t, conn, "CREATE TABLE a (id serial PRIMARY KEY, n int); CREATE TABLE r (n int); CREATE TABLE g (n int)")
	for sql, want := range map[string]string{
		"INSERT INTO a VALUES (1), (2)":                                     "scatter n2,n3",
		"INSERT INTO a (n) VALUES (1)":                                      "single n1,n2,n3",
		"UPDATE a SET n = 0 WHERE id IN (1, 2)":                             "scatter n2,n3",
		"UPDATE a SET n = nextval('a_id_seq') WHERE id = 1":                 "single n2",
		"UPDATE a SET n = (SELECT max(n) FROM g) WHERE id = 1":              "gather n1,n2",
		"UPDATE a SET id = 2 WHERE id = 1":                                  "gather n1,n2,n3",
		"DELETE FROM r":                                                     "scatter n2,n3",
		"WITH gone AS (DELETE FROM a RETURNING n) INSERT INTO g TABLE gone": "gather n1,n2,n3",
	} {
		var strategy, nodes, reason string
		err := conn.QueryRow(t.Context(), "EXPLAIN (ROUTE) "+sql).Scan(&strategy, &nodes, &reason)
		if got := strategy + " " + strings.ReplaceAll(nodes, " ", ""); err != nil || got != want || reason == "" {
			t.Errorf("%s: got %s (%s), %v; want %s", sql, got, reason, err, want)
		}
	}
}
