package integration

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
)

const placementOfT = `SELECT policy, key, sum(partitions), string_agg(node, '+' ORDER BY node)
	FROM pgshard.tables WHERE table_name = 't' GROUP BY 1, 2`

func TestPlacementSpellings(t *testing.T) {
	c := harness.New(t, "")
	conn := c.Connect(t)
	execEach(t, conn, "CREATE NODE GROUP g WITH n2, n3", "CREATE TABLE leader (k int) DISTRIBUTE BY HASH (k) TO NODE n1, n3")
	const create = `CREATE TABLE t (a int, "B" int) `
	for _, c := range []struct {
		statements []string
		want       string
	}{
		{[]string{create}, "global   n1"},
		{[]string{create + `distribute by hash ("B", A)`}, `hash "B", a 256 n1+n2+n3`},
		{[]string{create + "WITH (fillfactor = 90) DISTRIBUTE BY REPLICATION TO GROUP g"}, "replicated   n2+n3"},
		{[]string{create + "DISTRIBUTE BY ROUNDROBIN TO NODE (n1, n2)"}, "random   n1+n2"},
		{[]string{create + "TO NODE (n2, n3)"}, "hash a 256 n2+n3"},
		{[]string{create + "DISTRIBUTED BY (a) PARTITION BY LIST (a)"}, "hash a 256 n1+n2+n3"},
		{[]string{create + "DISTRIBUTED RANDOMLY"}, "random   n1+n2+n3"},
		{[]string{"CREATE TABLE t AS SELECT 1 AS a DISTRIBUTED REPLICATED"}, "replicated   n1+n2+n3"},
		{[]string{"CREATE TABLE t DISTRIBUTE BY HASH (a) AS SELECT generate_series(1, 9) AS a"}, "hash a 256 n1+n2+n3"},
		{[]string{create, `ALTER TABLE t SET DISTRIBUTED BY ("B")`, "ALTER TABLE t TO GROUP g"}, `hash "B" 256 n2+n3`},
		{[]string{create, "ALTER TABLE t SET DISTRIBUTED RANDOMLY", "ALTER TABLE t DISTRIBUTE BY REPLICATION"}, "replicated   n1+n2+n3"},
		{[]string{create, "ALTER TABLE t SET HASH KEY a"}, "global   n1"},
		{[]string{create, "ALTER TABLE t SET HASH KEY a", "ALTER TABLE t SET DATACENTER 'g'", "DEPLOY TABLE t ON 8 PARTITIONS"}, "hash a 8 n2+n3"},
		{[]string{create, "ALTER TABLE t SET HASH KEY a", "DEPLOY TABLE t CLOSE TO leader"}, "hash a 256 n1+n3"},
	} {
		for _, sql := range c.statements {
			textOf(t, conn, sql) // in the extended protocol, where Parse must not show Postgres the clause
		}
		wantText(t, conn, placementOfT, c.want)
		execEach(t, conn, "DROP TABLE t")
	}
	execEach(t, conn, "DROP NODE GROUP g; CREATE TABLE t (a int) DISTRIBUTED REPLICATED; INSERT INTO t VALUES (1)")
	wantSameOnNodes(t, c, "TABLE t")
}

func TestPlacementMistakes(t *testing.T) {
	c := harness.New(t, "table declared hash id")
	conn := c.Connect(t)
	for sql, code := range map[string]string{
		"CREATE TABLE declared (id int) DISTRIBUTED RANDOMLY": "0A000",
		"CREATE TABLE t (a float) DISTRIBUTED BY (a)":         "0A000",
		"CREATE TABLE t (a int) DISTRIBUTE BY MODULO (a)":     "0A000",
		"CREATE TEMP TABLE t (a int) DISTRIBUTED BY (a)":      "0A000",
		"CREATE TABLE t (a int) DISTRIBUTED BY (b)":           "42703",
		"CREATE TABLE t (a int) TO NODE n9":                   "42704",
		"CREATE TABLE t (a int) DISTRIBUTED BY (a":            "42601",
		"CREATE TABLE t (a int,) DISTRIBUTED BY (a)":          "42601",
		"DEPLOY TABLE t ON 8 PARTITIONS":                      "42P01",
		"EXECUTE DIRECT ON NODE n9 'SELECT 1'":                "42704",
		"EXECUTE DIRECT ON NODE n1 'SELECT 1; COMMIT'":        "0A000",
	} {
		_ = wantFailure(t, conn, sql, code)
		_ = wantFailure(t, conn, "SELECT 1; "+sql, code)
	}
	wantSameOnNodes(t, c, "SELECT to_regclass('t'), to_regclass('declared')")
}

func TestLookingInside(t *testing.T) {
	c, keys := hashedNumbers(t)
	conn := c.Connect(t)
	for i, key := range keys {
		node, rows := fmt.Sprintf("n%d", i+1), textOf(t, c.ConnectNode(t, i), "SELECT count(*) FROM t")
		wantText(t, conn, "SELECT pgshard.node_of('t', '"+key+"')", node)
		wantText(t, conn, "EXECUTE DIRECT ON NODE "+node+" 'SELECT count(*) FROM t'", rows)
		wantText(t, conn, "SELECT rows, bytes > 0 FROM pgshard.nodes WHERE name = '"+node+"'", rows+" t")
		wantText(t, conn, "SELECT count(*) FROM t JOIN pgshard.nodes ON name = pgshard.node_of('t', id::text) WHERE name = '"+node+"'", rows)
	}
	wantText(t, conn, "SELECT count(DISTINCT partition), count(DISTINCT node) FROM pgshard.partitions", "256 3")

	execEach(t, conn, "BEGIN", "EXECUTE DIRECT ON (n2) $$SELECT set_config('a.b', 'c', false)$$", "UPDATE t SET v = 0", "COMMIT")
	_ = wantFailure(t, conn, "EXECUTE DIRECT ON NODE n2 'WITH d AS (DELETE FROM t) SELECT 1'", "25006")
}

func TestLookingInsideRespectsGrants(t *testing.T) {
	c, _ := hashedNumbers(t)
	role := c.Role(t, "guest")
	guest, err := pgx.Connect(t.Context(), c.PairAs(role).Subject)
	if err != nil {
		t.Fatal(err)
	}
	defer guest.Close(t.Context())
	wantText(t, guest, "SELECT (SELECT count(*) FROM pgshard.tables), (SELECT count(*) FROM pgshard.partitions), count(rows) FROM pgshard.nodes", "0 0 0")
	for _, sql := range []string{
		"SELECT pgshard.node_of('t', '1')", "EXECUTE DIRECT ON NODE n2 'TABLE t'", "ALTER TABLE t TO NODE n1", "CREATE NODE GROUP g WITH n1",
	} {
		_ = wantFailure(t, guest, sql, "42501")
	}
	execEach(t, c.Connect(t), "GRANT SELECT (id) ON t TO "+role)
	wantText(t, guest, "SELECT sum(rows) FROM pgshard.tables", "60")
}

func TestSizeFunctionsAddUpTheNodes(t *testing.T) {
	c, _ := hashedNumbers(t)
	conn := c.Connect(t)
	execEach(t, conn, "CREATE TABLE r AS SELECT 1 AS a DISTRIBUTED REPLICATED")
	// Each node has one page of rows, and two of the index.
	wantText(t, conn, `SELECT pg_relation_size('t') / 8192, PG_CATALOG.pg_indexes_size('t') / 8192, pg_relation_size('r') / 8192`, "3 6 1")
	wantText(t, conn, "SELECT pg_total_relation_size(oid) / 8192 FROM pg_class WHERE relname IN ('t', 't_pkey') ORDER BY relname", "9, 6")
	execEach(t, conn, "CREATE TABLE sizes (pages int)")
	wantText(t, conn, "INSERT INTO sizes SELECT pg_relation_size(oid) / 8192 FROM pg_class WHERE relname = 't' RETURNING *", "3")
	c.Compare(t, "", `SELECT pg_table_size($1) > 0, pg_database_size(current_database()) > 0, count(*) FROM t \bind t`,
		"SELECT pg_table_size(0)", "SELECT pg_table_size('nowhere')")
}
