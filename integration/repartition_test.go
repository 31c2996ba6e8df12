package integration

import (
	"strings"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

// TestRepartition has four nodes, the fewest on which a broadcast can be the dearer way to do an inner join.
func TestRepartition(t *testing.T) {
	c := harness.On(t, pgtest.StartMany(t, 4, localpg.Options{}), harness.Config{Catalog: "table a hash id\ntable b hash id"})
	c.Setup(t,
		"CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
		"CREATE TABLE a (id int PRIMARY KEY, n int, word text, loose text COLLATE folded, amount numeric)",
		`CREATE TABLE b (id int PRIMARY KEY, n bigint, word varchar(20) COLLATE "C", loose text COLLATE folded, amount float8)`)
	// Each side has NULLs, repeated values and values that the other lacks.
	c.Load(t, `
		INSERT INTO a SELECT i, n, translate(n::text, '1', 'é'), 'x' || n, n FROM generate_series(1, 14000) i,
			LATERAL (SELECT CASE WHEN i % 11 > 0 THEN i % 9000 - 3000 END) v (n);
		INSERT INTO b SELECT i, n, translate(n::text, '1', 'é'), 'X' || n, n FROM generate_series(1, 14000) i,
			LATERAL (SELECT CASE WHEN i % 13 > 0 THEN i * 7 % 8000 - 500 END) v (n)`)
	c.Setup(t, "ANALYZE")

	check := func(sql string, want bool) {
		t.Helper()
		conn := c.Connect(t)
		for _, before := range []string{"RESET ALL", "BEGIN ISOLATION LEVEL READ COMMITTED"} {
			pgtest.Exec(t, conn, before)
			plan := strings.Join(explainLines(t, conn, "EXPLAIN "+sql), "\n")
			if strings.Contains(plan, "repartitioned") != want {
				t.Errorf("after %s, want repartitioned = %t for %s:\n%s", before, want, sql, plan)
			}
			c.Compare(t, "", before, sql)
		}
		_ = conn.Close(t.Context())
	}
	for _, sql := range []string{
		"SELECT a.id, b.id FROM a JOIN b ON a.n = b.n",
		"SELECT count(*), sum(a.id), max(b.id) FROM a, b WHERE a.n = b.n AND a.word = b.word AND a.id > 100",
		"SELECT a.id, b.id, n FROM a LEFT JOIN b USING (n)",
		"SELECT a.id, b.id FROM a RIGHT JOIN b ON a.word = b.word AND b.id % 2 = 0",
		"SELECT a.id FROM a LEFT JOIN b ON a.n = b.n WHERE b.id IS NULL",
		"SELECT b.n, count(*), avg(a.id) FROM a LEFT JOIN b ON a.n = b.n GROUP BY 1",
		"SELECT * FROM a LEFT JOIN b ON a.n = b.n ORDER BY a.word, a.id, b.id LIMIT 20",
		"SELECT count(*) FROM b WHERE id IN (SELECT DISTINCT a.id + b.id FROM a JOIN b USING (n) ORDER BY 1 LIMIT 50)",
	} {
		check(sql, true)
	}
	for _, sql := range []string{
		"SELECT count(*) FROM a JOIN b ON a.loose = b.loose",
		"SELECT count(*) FROM a JOIN b ON a.amount = b.amount",
		"SELECT count(*) FROM a JOIN b ON a.n = b.id",
		"SELECT count(*) FROM a JOIN b ON a.n = b.n WHERE b.id < 2000",
		"SELECT count(*) FROM a FULL JOIN b ON a.n = b.n",
		"SELECT count(*) FROM a WHERE n NOT IN (SELECT n FROM b)",
	} {
		check(sql, false)
	}

	const outer = "SELECT a.id, b.id FROM a LEFT JOIN b ON a.word = b.word"
	// In another encoding, the proxy knows the hashes of only some of the words.
	c.Compare(t, "", "SET client_encoding = 'LATIN1'", outer)
	c.Compare(t, "", outer+" WHERE a.id > $1 \\bind 7")
	c.Compare(t, "", "BEGIN", "DELETE FROM b WHERE id % 50 = 0", "DECLARE c CURSOR FOR "+outer, "FETCH ALL FROM c", "ROLLBACK")

	// This limit has room for one side.
	c.Config.Cluster = "merge {\n memory_limit 200KiB\n}"
	c.Reload(t)
	const count = "SELECT count(*) FROM a JOIN b USING (n)"
	if plan := strings.Join(explainLines(t, c.Connect(t), "EXPLAIN "+count), "\n"); strings.Contains(plan, "repartitioned") {
		t.Errorf("want a broadcast:\n%s", plan)
	}
	c.Compare(t, "", count)
}
