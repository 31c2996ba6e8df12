package integration

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
)

var rewritePlans = flag.Bool("rewrite-plans", false, "rewrite testdata/plans.txt")

func explainLines(t *testing.T, conn *pgx.Conn, sql string) []string {
	t.Helper()
	rows, _ := conn.Query(t.Context(), sql)
	lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return lines
}

func TestReads(t *testing.T) {
	shop := harness.Shop(t)
	shop.Setup(t, "ANALYZE")
	for name, test := range map[string]func(*testing.T, *harness.Cluster){
		"plans": testPlans, "explain": testExplain, "pruning": testPruning, "binary": testBinaryRows, "stopping": testStopping,
		"unbound": testUnboundParameter, "long": testLongQueries,
	} {
		t.Run(name, func(t *testing.T) { test(t, shop) })
	}
}

// testPlans checks the proxy's steps, and the rows that each one moves.
func testPlans(t *testing.T, shop *harness.Cluster) {
	conn, want := shop.Connect(t), harness.ReadFile(t, "integration/testdata/plans.txt")
	var plans []string
	for entry := range strings.SplitSeq(want, "\n\n") {
		sql, _, _ := strings.Cut(entry, "\n")
		lines := explainLines(t, conn, "EXPLAIN (ANALYZE) "+sql)
		steps := slices.DeleteFunc(lines[:len(lines)-1], func(line string) bool { return strings.HasPrefix(line, "    ") })
		plans = append(plans, sql+"\n"+strings.Join(steps, "\n"))
	}
	got := strings.Join(plans, "\n\n") + "\n"
	if *rewritePlans {
		if err := os.WriteFile("testdata/plans.txt", []byte(got), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("plans differ (-want +got); -rewrite-plans accepts them:\n%s", diff)
	}
}

func testExplain(t *testing.T, shop *harness.Cluster) {
	conn := shop.Connect(t)
	if _, err := conn.Exec(t.Context(), "PREPARE by_key (int) AS SELECT * FROM accounts WHERE id = $1"); err != nil {
		t.Fatal(err)
	}
	for sql, want := range map[string]string{
		"EXPLAIN SELECT * FROM accounts WHERE id = 1":    "^Seq Scan|^Index Scan",
		"EXPLAIN VERBOSE EXECUTE by_key (1)":             "^Seq Scan|^Index Scan",
		"EXPLAIN SELECT * FROM accounts":                 "    Node n3\n      Seq Scan on accounts",
		"EXPLAIN UPDATE orders SET note = 'x'":           "  Node n2\n    Update on orders",
		"EXPLAIN ANALYZE DELETE FROM clicks WHERE false": "Result: DELETE 0",
	} {
		got := strings.Join(explainLines(t, conn, sql), "\n")
		if !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%s gave\n%s", sql, got)
		}
	}
	var plans []struct {
		Plan struct{ Plans []json.RawMessage }
	}
	err := conn.QueryRow(t.Context(), "EXPLAIN (FORMAT JSON) SELECT avg(id) FROM accounts WHERE id > $1", 5).Scan(&plans)
	if err != nil || len(plans[0].Plan.Plans) != 2 {
		t.Errorf("got %v, %v; want two steps", plans, err)
	}
}

func testPruning(t *testing.T, shop *harness.Cluster) {
	conn := shop.Connect(t)
	var keys []int64
	var owners string
	err := conn.QueryRow(t.Context(), `SELECT array_agg(k), string_agg(DISTINCT n, ',')
		FROM generate_series(1, 20) k, pgshard.node_of('accounts', k::text) n WHERE n <> 'n1'`).Scan(&keys, &owners)
	if err != nil {
		t.Fatal(err)
	}
	var strategy, nodes, reason string
	err = conn.QueryRow(t.Context(), "EXPLAIN (ROUTE) SELECT avg(total) FROM accounts a JOIN orders ON account_id = a.id WHERE a.id = ANY($1)",
		keys).Scan(&strategy, &nodes, &reason)
	if err != nil || strategy != "scatter" || nodes != owners {
		t.Errorf("got %s on %s, %v; want scatter on %s", strategy, nodes, err, owners)
	}
}

func testUnboundParameter(t *testing.T, shop *harness.Cluster) {
	_, err := shop.Connect(t).PgConn().Exec(t.Context(), "SELECT id FROM accounts LIMIT $1").ReadAll()
	harness.WantError(t, err, "42P02")
}

func testLongQueries(t *testing.T, shop *harness.Cluster) {
	repeat := func(n int, format, separator string) string {
		parts := make([]string, n)
		for i := range parts {
			parts[i] = fmt.Sprintf(format, i+1)
		}
		return strings.Join(parts, separator)
	}
	for _, sql := range []string{
		"SELECT count(*), avg(id) FROM accounts WHERE id IN (" + repeat(10000, "%d", ",") + ")",
		"SELECT count(*) FROM devices JOIN accounts a ON a.id = account_id WHERE " + repeat(2000, "a.id = %d", " OR "),
		"SELECT 0 UNION ALL " + repeat(40, "SELECT count(*) FROM orders WHERE id = %d", " UNION ALL "),
		"SELECT count(*) FROM accounts a " + repeat(20, "LEFT JOIN products p%[1]d ON p%[1]d.id = a.id + %[1]d", " "),
	} {
		shop.Session(t).Compare(t, "", sql)
	}
}

// testBinaryRows uses pgx's own choice of formats, and its prepared statements.
func testBinaryRows(t *testing.T, shop *harness.Cluster) {
	answers := func(conn *pgx.Conn) (all [][]any) {
		for _, sql := range []string{
			"SELECT count(*), min(line), max(qty), max(qty) FILTER (WHERE false) FROM order_lines",
			"SELECT * FROM orders ORDER BY -id, placed LIMIT 9 OFFSET 2",
			"SELECT * FROM accounts ORDER BY name, id",
			"BEGIN", "DECLARE c CURSOR FOR SELECT * FROM orders ORDER BY placed", "FETCH 3 FROM c", "FETCH 3 FROM c", "COMMIT",
		} {
			rows, _ := conn.Query(t.Context(), sql)
			values, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) ([]any, error) { return row.Values() })
			if err != nil {
				t.Fatalf("%s: %v", sql, err)
			}
			all = append(all, values...)
		}
		return all
	}
	if got, want := fmt.Sprint(answers(shop.Connect(t))), fmt.Sprint(answers(shop.ConnectOracle(t))); got != want {
		t.Error(cmp.Diff(want, got))
	}
}

// testStopping would time out if the proxy waited for the nodes that sleep.
func testStopping(t *testing.T, shop *harness.Cluster) {
	conn := shop.Connect(t)
	var last int
	if err := conn.QueryRow(t.Context(), "SELECT min(k) FROM generate_series(1, 50) k WHERE pgshard.node_of('accounts', k::text) = 'n3'").Scan(&last); err != nil {
		t.Fatal(err)
	}
	const from = " FROM accounts WHERE CASE WHEN id = $1 THEN true WHEN id > 50 THEN pg_sleep(3600) IS NULL END"
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	_, err := conn.Exec(ctx, "SELECT 1 / (id - $1)"+from, last)
	harness.WantError(t, err, "22012")
	var id int
	if err := conn.QueryRow(ctx, "SELECT id"+from+" LIMIT 1", last).Scan(&id); err != nil || id != last {
		t.Errorf("got %d, %v; want %d", id, err, last)
	}
}

func TestReadLimits(t *testing.T) {
	shop := harness.ShopWith(t, harness.Config{Cluster: "merge {\n memory_limit 200KiB\n}"})
	shop.Compare(t, "ordered", "SELECT id, g, repeat(name, 20) FROM accounts, generate_series(1, 50) g ORDER BY 1, 2")
	conn := shop.Connect(t)
	_, err := conn.Exec(t.Context(), "SELECT rank() OVER (ORDER BY x) FROM (SELECT repeat(name, 500) x FROM accounts) s")
	if hint := harness.WantError(t, err, "53200").Hint; !strings.Contains(hint, "close_to") {
		t.Errorf("the hint %q does not say how to colocate", hint)
	}

	shop.Config.Cluster = "routing {\n strict\n}"
	shop.Reload(t)
	shop.Compare(t, "scatter", "SELECT status, avg(total) FROM orders JOIN accounts a ON a.id = account_id GROUP BY 1")
	shop.Compare(t, "refused", "SELECT count(*) FROM accounts a JOIN devices d ON d.account_id = a.id")
	shop.Compare(t, "refused", "SELECT count(*) FROM accounts, settings")
	shop.Compare(t, "refused", "SELECT rank() OVER (ORDER BY id) FROM accounts")
}
