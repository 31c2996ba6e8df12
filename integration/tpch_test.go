package integration

import (
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/integration/oracle"
)

// TestTPCH runs queries with the shapes of TPC-H's 22, on a small data set of our own.
func TestTPCH(t *testing.T) {
	read := func(name string) string { return harness.ReadFile(t, "integration/testdata/tpch/"+name) }
	c := harness.New(t, read("layout.caddyfile"))
	c.Setup(t, read("schema.sql"))
	c.Load(t, read("data.sql"))
	c.Setup(t, "ANALYZE")
	direct := c.ConnectOracle(t)
	for _, query := range readCases(t, "testdata/tpch/queries.sql") {
		t.Run(query.Name, func(t *testing.T) {
			var answers bool
			err := direct.QueryRow(t.Context(), "SELECT EXISTS (SELECT FROM ("+query.Statements[0].SQL+") q WHERE q IS NOT NULL)").Scan(&answers)
			if err != nil || !answers {
				t.Fatalf("the data gives this query no answer to compare: %v", err)
			}
			for _, protocol := range oracle.Protocols {
				if err := c.Pair().Check(t.Context(), protocol, query); err != nil {
					t.Error(err)
				}
			}
		})
	}
}
