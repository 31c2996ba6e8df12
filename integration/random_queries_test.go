package integration

import (
	"flag"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/integration/oracle"
	"github.com/caddy-pgshard/caddy-pgshard/integration/querygen"
)

var (
	randomQueries = flag.Uint64("queries", 200, "how many shapes TestRandomQueries tries")
	firstSeed     = flag.Uint64("first-seed", 0, "the seed of TestRandomQueries's first shape")
)

// TestRandomQueries runs each shape with two sets of constants, so that the second meets a cached plan.
func TestRandomQueries(t *testing.T) {
	c := harness.New(t, querygen.Layout)
	c.Setup(t, querygen.Schema()...)
	c.Load(t, querygen.Data())
	c.Setup(t, "ANALYZE")
	checkQueriesGiveRows(t, c)
	session, err := c.Pair().Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = session.Close(t.Context()) }()
	control := func(sql string) error {
		return session.Check(t.Context(), oracle.Simple, oracle.Case{Statements: []oracle.Statement{{SQL: sql}}})
	}
	// Nested subqueries have high costs, for which compiling takes longer than running.
	if err := control("SET jit = off"); err != nil {
		t.Fatal(err)
	}
	failures := 0
	for seed := *firstSeed; seed < *firstSeed+*randomQueries && failures < 10; seed++ {
		for constants, protocol := range oracle.Protocols {
			if err := session.Check(t.Context(), protocol, randomCase(seed, uint64(constants))); err != nil {
				t.Errorf("seed %d: %v", seed, err)
				failures++
				_ = control("ROLLBACK")
				break
			}
		}
	}
}

// checkQueriesGiveRows keeps the generator from passing by way of errors and empty answers.
func checkQueriesGiveRows(t *testing.T, c *harness.Cluster) {
	const sample = 100
	conn, answered := c.ConnectOracle(t), 0
	for seed := range uint64(sample) {
		query, _ := querygen.Query(seed, 0)
		if tag, err := conn.Exec(t.Context(), "SET jit = off;"+query); err == nil && tag.RowsAffected() > 0 {
			answered++
		}
	}
	if t.Logf("%d of %d queries give rows", answered, sample); answered < sample/2 {
		t.Fatal("that is too few")
	}
}

// randomCase runs a query alone, in a READ COMMITTED transaction or through a cursor: each has plans of its own.
func randomCase(seed, constants uint64) oracle.Case {
	query, ordered := querygen.Query(seed, constants)
	statements := []string{query}
	switch seed % 6 {
	case 3, 4:
		statements = []string{"BEGIN", query, "COMMIT"}
	case 5:
		statements = []string{"BEGIN", "DECLARE c CURSOR FOR " + query, "FETCH ALL FROM c", "COMMIT"}
	}
	c := oracle.Case{Ordered: ordered}
	for _, sql := range statements {
		c.Statements = append(c.Statements, oracle.Statement{SQL: sql})
	}
	return c
}
