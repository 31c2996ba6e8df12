package integration

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

func TestPlanApplyAndWait(t *testing.T) {
	const manual = "rebalance manual\n"
	c := harness.New(t, manual+"table accounts hash id {\nto n1 n2\n}")
	conn := c.Connect(t)
	pgtest.Exec(t, conn, "CREATE TABLE accounts (id int PRIMARY KEY, name text DEFAULT 'ann')")
	pgtest.Exec(t, conn, "INSERT INTO accounts SELECT generate_series(1, 3000)")
	onThird := func() int { return pgtest.Value[int](t, c.ConnectNode(t, 2), "SELECT count(*) FROM accounts") }
	plan := func(catalog string, flags ...string) (string, error) {
		config := c.Config
		config.Catalog = catalog
		return c.Caddy(t, append([]string{"pgshard", "plan", "--config", c.WriteCaddyfile(t, c.Caddyfile(t, config))}, flags...)...)
	}

	if out, err := plan(c.Config.Catalog); err != nil || !strings.Contains(out, "nothing would move") {
		t.Errorf("the plan for no change: %q, %v", out, err)
	}
	if _, err := plan("table accounts hash name"); err == nil || !strings.Contains(err.Error(), "accounts_pkey") {
		t.Errorf("the plan for a key outside the primary key: %v", err)
	}
	c.Config.Catalog = manual + "table accounts hash id"
	out, err := plan(c.Config.Catalog, "--json")
	var planned struct {
		Clusters map[string]struct{ Bytes int }
	}
	if err != nil || json.Unmarshal([]byte(out), &planned) != nil || planned.Clusters[c.Database].Bytes == 0 {
		t.Errorf("the plan for a third node: %q, %v", out, err)
	}

	c.Reload(t)
	if _, err := c.Caddy(t, "pgshard", "wait"); err == nil || !strings.Contains(err.Error(), "pgshard apply") || onThird() != 0 {
		t.Fatalf("before apply, wait gave %v and n3 has %d rows", err, onThird())
	}
	wantMatches(t, mustCaddy(t, c.Proxy, "status"), `Moves: .*apply.\n +public.accounts .* on n1, n2, n3`)
	mustCaddy(t, c.Proxy, "apply")
	wantMatches(t, mustCaddy(t, c.Proxy, "wait"), "where it should be")
	wantMatches(t, mustCaddy(t, c.Proxy, "verify"), "all is well")
	if total := pgtest.Value[int](t, conn, "SELECT count(*) FROM accounts"); total != 3000 || onThird() == 0 {
		t.Errorf("there are %d rows, %d of them on n3", total, onThird())
	}
}
