package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/integration/oracle"
)

var (
	writeSeed  = flag.Uint64("write-seed", 1, "the seed of TestRandomWrites")
	writeCount = flag.Int("writes", 250, "the number of statements in TestRandomWrites")
)

// writeGrammar expands <name> to one of its choices. Every table has the columns
// k, n and s, and the statement's target is t. No statement's outcome depends on
// the order in which rows are read.
var writeGrammar = map[string][]string{
	"statement": {"<insert>", "<insert>", "<upsert>", "<update>", "<update>", "<delete>", "<merge>", "<move>", "<with>"},
	"keyed":     {"hashed", "beside", "apart", "copied", "home"},
	"table":     {"<keyed>", "<keyed>", "dealt", "unkeyed"},
	"insert": {
		"INSERT INTO <table> AS t VALUES <row>, <row>, <row> ON CONFLICT DO NOTHING <returning>",
		"INSERT INTO <table> AS t (s, k) VALUES (<text>, <key>) <returning>",
		"INSERT INTO <table> AS t <source> ON CONFLICT DO NOTHING <returning>",
	},
	"upsert": {"INSERT INTO <keyed> AS t <source> ON CONFLICT (k) DO UPDATE SET n = t.n + excluded.n WHERE <own> <returning>"},
	"row":    {"(<key>, <number>, <text>)", "(<key>, DEFAULT, <text>)"},
	"key":    {"#", "#", "'#'", "#.4", "# + #", "(SELECT count(*) FROM <table>)"},
	"number": {"#", "NULL", "-#", "<scalar>"},
	"text":   {"'a#'", "NULL", "'it''s'", `E'\\#'`, "''"},
	"scalar": {"(SELECT max(n) % 60 FROM <table>)", "(SELECT count(*) FROM <table> WHERE k < #)"},
	"source": {
		"SELECT k, max(n) AS n, min(s) AS s FROM <table> WHERE k < # GROUP BY k",
		"SELECT k + # AS k, n, s FROM <keyed> WHERE k % 4 = 1",
		"SELECT a.k, b.n, a.s FROM <keyed> a JOIN <keyed> b ON b.k = a.<column> WHERE true",
		"SELECT k, n, s FROM <keyed> ORDER BY n, k LIMIT 4",
		"SELECT k, # AS n, 'g' AS s FROM generate_series(#, 60, 7) k WHERE true",
	},
	"column": {"k", "n"},
	"update": {
		"UPDATE <table> t SET <set> WHERE <where> <returning>",
		"UPDATE <table> t SET n = o.n, s = left(concat(t.s, o.s), 9) FROM <keyed> o WHERE o.k = t.<column> AND <own> RETURNING t.k, o.s",
	},
	"set": {
		"n = <number>", "n = (t.n + 1) % 60, s = <text>", "s = DEFAULT", "k = t.k, n = #",
		"n = (SELECT count(*) FROM <table> o WHERE o.<column> = t.<column>)",
		"(n, s) = (SELECT o.n, o.s FROM <keyed> o WHERE o.k = t.<column>)",
	},
	"delete": {
		"DELETE FROM <table> t WHERE (<where>) AND t.k % 3 = 0 <returning>",
		"DELETE FROM <table> t USING <table> o WHERE o.<column> = t.<column> AND o.k < 20 AND <own> RETURNING t.*",
	},
	"own": {"t.k = #", "t.k IN (#, #, #)", "t.n < #", "t.s IS NULL", "true"},
	"where": {
		"<own>", "<own> OR <own>", "t.n > <scalar>", "t.<column> IN (SELECT <column> FROM <table>)",
		"NOT EXISTS (SELECT FROM <table> o WHERE o.<column> = t.<column>) AND <own>",
	},
	"move": {"UPDATE <table> t SET k = t.k + 1000 WHERE t.k < 60 AND t.k % 7 = 0 AND (<where>) <returning>"},
	"merge": {
		"MERGE INTO <table> t USING (<source>) o ON t.k = o.k <matched> WHEN NOT MATCHED THEN INSERT VALUES (o.k, n, s)",
		"MERGE INTO <table> t USING <keyed> o ON t.k = o.k <matched>",
	},
	"matched": {"WHEN MATCHED AND t.n < # THEN DELETE WHEN MATCHED THEN UPDATE SET n = o.n", "WHEN MATCHED AND <own> THEN UPDATE SET s = o.s"},
	"with": {
		"WITH w AS (DELETE FROM <table> t WHERE <own> AND t.k % 3 = 1 RETURNING *) SELECT count(*), (SELECT count(*) FROM <table>) FROM w",
		"WITH w AS (UPDATE <table> t SET <set> WHERE <where> RETURNING *) SELECT w.n, o.n FROM w JOIN <table> o USING (k)",
		"WITH w AS (UPDATE <table> t SET n = # WHERE <own> RETURNING k) INSERT INTO <keyed> SELECT DISTINCT k % 60 + 1 FROM w ON CONFLICT DO NOTHING",
	},
	"returning": {"", "RETURNING *", "RETURNING t.k + 1, t.s"},
}

var writeSymbol = regexp.MustCompile(`<[a-z]+>|#`)

func expandWrite(random *rand.Rand, pattern string) string {
	return writeSymbol.ReplaceAllStringFunc(pattern, func(symbol string) string {
		if symbol == "#" {
			return strconv.Itoa(random.IntN(60))
		}
		choices := writeGrammar[strings.Trim(symbol, "<>")]
		return expandWrite(random, choices[random.IntN(len(choices))])
	})
}

func TestRandomWrites(t *testing.T) {
	c := harness.New(t, `table hashed hash k
		table beside hash k
		table apart hash k {
			to n2 n3
		}
		table unkeyed hash k
		table copied replicated
		table dealt random`)
	for _, table := range []string{"hashed", "beside", "apart", "copied", "home", "dealt", "unkeyed"} {
		key := "PRIMARY KEY"
		if table == "dealt" || table == "unkeyed" {
			key = "NOT NULL"
		}
		c.Setup(t, fmt.Sprintf("CREATE TABLE %s (k int %s, n int DEFAULT 7, s text DEFAULT 'd')", table, key),
			fmt.Sprintf("INSERT INTO %s SELECT k, k * %d %% 60, 's' || k FROM generate_series(1, 50, 2) k", table, len(table)))
	}
	s, random := c.Session(t), rand.New(rand.NewPCG(*writeSeed, 0))
	for i := range *writeCount {
		sql := expandWrite(random, "<statement>")
		s.Protocol = oracle.Protocols[i%2]
		if s.Compare(t, "", sql); i%25 == 24 {
			c.CompareTables(t)
		}
		if t.Failed() {
			t.Fatalf("at statement %d of seed %d", i, *writeSeed)
		}
	}
	c.CompareTables(t)
}
