// Package querygen makes random queries that have only one right answer, over
// small tables of every placement. The same seeds give the same query.
package querygen

import (
	"fmt"
	"strings"
)

// Layout places the tables on the nodes n1, n2 and n3.
const Layout = `
table one hash k
table many hash k {
	close_to one
}
table apart hash k {
	partitions 7
}
table subset hash k {
	to n2 n3
}
table paired hash k t
table paired_too hash k t
table dealt random
table copied replicated
table copied_part replicated {
	to n2 n3
}`

// tables all have the same columns. Each is given with the type of k and its primary key.
var tables = []struct{ name, keyType, primaryKey string }{
	{"one", "bigint", "k"}, {"many", "int", ""}, {"apart", "int", "k"}, {"subset", "smallint", ""},
	{"paired", "int", ""}, {"paired_too", "bigint", ""}, {"dealt", "int", ""},
	{"copied", "int", "k"}, {"copied_part", "int", ""}, {"at_home", "int", "k"},
}

// relations are what a query reads. Tables that can be joined on their nodes come up more often.
var relations = []string{
	"one", "one", "one", "many", "many", "many", "apart", "subset", "paired", "paired_too", "dealt",
	"copied", "copied", "copied_part", "at_home", "filtered", "joined", "summed",
}

// Schema returns the statements that create the tables and views.
func Schema() []string {
	statements := []string{"CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad')"}
	for _, table := range tables {
		key := ""
		if table.primaryKey != "" {
			key = ", PRIMARY KEY (" + table.primaryKey + ")"
		}
		statements = append(statements, fmt.Sprintf(
			"CREATE TABLE %s (k %s, a int, b int, t varchar(8), n numeric(6,2), m mood%s)", table.name, table.keyType, key))
	}
	return append(statements,
		"CREATE VIEW filtered AS SELECT * FROM many WHERE a <> 3",
		"CREATE VIEW joined AS SELECT one.k, one.a, apart.b, apart.t, one.n, apart.m FROM one JOIN apart ON apart.k = one.b",
		"CREATE VIEW summed AS SELECT a AS k, min(k) AS a, max(b) AS b, max(t) AS t, sum(n)::numeric(8,2) AS n, min(m) AS m FROM many GROUP BY a")
}

// Data returns SQL that fills the tables. Values repeat, and all but keys are sometimes NULL.
func Data() string {
	var sql strings.Builder
	for i, table := range tables {
		key, text := "i % 13", "nullif(word, 'none')"
		if table.primaryKey != "" {
			key = "i"
		}
		if strings.HasPrefix(table.name, "paired") {
			key, text = "i % 4", "word"
		}
		fmt.Fprintf(&sql, `INSERT INTO %s SELECT %s, nullif(h %% 7, 6), nullif(h / 7 %% 16, 15), %s, nullif(h / 100 %% 9, 8) * 1.25,
			(enum_range(NULL::mood))[h / 1000 %% 4] FROM generate_series(1, %d) i, abs(hashint4(i * 31 + %d)) h,
			LATERAL (SELECT (ARRAY['a', 'B', 'b', 'é', '_z', 'none'])[h / 10000 %% 6 + 1] AS word) w;`,
			table.name, key, text, 12+i*7%17, i)
	}
	return sql.String()
}
