package oracle_test

import (
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/oracle"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

// The two databases differ in one way for each thing that the oracle judges.
const (
	oracleSchema = `
		CREATE TYPE mood AS ENUM ('ok');
		CREATE TABLE same (n int, m mood);
		INSERT INTO same VALUES (1, 'ok'), (2, NULL);
		CREATE VIEW differs AS SELECT 1 AS value, NULL::text AS nothing, 1 AS type, 'a'::varchar(2) AS typmod, 1 AS sign, 1 AS name`
	subjectSchema = `
		CREATE TYPE mood AS ENUM ('ok');
		CREATE TABLE same (n int, m mood);
		CREATE VIEW differs AS SELECT 2 AS value, 'NULL' AS nothing, 1::int8 AS type, 'a'::varchar(3) AS typmod, -1 AS sign, 1 AS other`
)

func TestJudging(t *testing.T) {
	server := pgtest.Start(t, localpg.Options{})
	pair := oracle.Pair{Oracle: server.URL(pgtest.Database(t, server)), Subject: server.URL(pgtest.Database(t, server))}
	pgtest.Exec(t, pgtest.Connect(t, pair.Oracle), oracleSchema)
	pgtest.Exec(t, pgtest.Connect(t, pair.Subject), subjectSchema)

	if pair.CheckTables(t.Context()) == nil {
		t.Error("the tables agree before they are copied")
	}
	if err := pair.CopyTables(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := pair.CheckTables(t.Context()); err != nil {
		t.Error(err)
	}

	for _, test := range []struct {
		flags, sql string
		agrees     bool
	}{
		{"", `SELECT * FROM same WHERE n = $1 OR m = $2 \bind 1 NULL`, true},
		{"", "SELECT 1 / 0", true},
		{"", "SELECT n FROM same, differs ORDER BY n * sign", true},
		{"ordered", "SELECT n FROM same, differs ORDER BY n * sign", false},
		{"", "SELECT value FROM differs", false},
		{"", "SELECT nothing FROM differs", false},
		{"", "SELECT type FROM differs WHERE false", false},
		{"", "SELECT typmod FROM differs", false},
		{"", "SELECT name / 0 FROM differs", false},
		{"", "UPDATE same SET n = n FROM differs WHERE n <= value", false},
		{"refused", "SELECT count(*) FROM same FOR UPDATE", true},
		{"refused", "SELECT 1", false},
		{"single", "SELECT 1", false},
	} {
		c, err := oracle.NewCase(test.flags, test.sql)
		if err != nil {
			t.Fatal(err)
		}
		for _, protocol := range oracle.Protocols {
			if err := pair.Check(t.Context(), protocol, c); (err == nil) != test.agrees {
				t.Errorf("%s [%s, %s]: want agreement %t, got %v", test.sql, test.flags, protocol, test.agrees, err)
			}
		}
	}
}
