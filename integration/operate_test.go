package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

func wantMatches(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("no match for %q in:\n%s", pattern, text)
		}
	}
}

func mustCaddy(t *testing.T, p *harness.Proxy, args ...string) string {
	t.Helper()
	out, err := p.Caddy(t, append([]string{"pgshard"}, args...)...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func TestStatus(t *testing.T) {
	c := harness.New(t, "table accounts hash id\ntable countries replicated\ntable notes hash id")
	conn := c.Connect(t)
	for _, sql := range []string{
		"CREATE TABLE accounts (id int PRIMARY KEY); CREATE TABLE countries (code text); CREATE TABLE notes (id int)",
		"INSERT INTO accounts SELECT generate_series(1, 300)",
		"INSERT INTO countries VALUES ('NO'), ('SE')",
		"SELECT count(*) FROM accounts WHERE id > 12345", "SELECT count(*) FROM accounts WHERE id > 7",
		"ALTER TABLE notes RENAME TO memos", "ALTER TABLE accounts RENAME id TO number",
	} {
		pgtest.Exec(t, conn, sql)
	}
	c.Reload(t)
	mustCaddy(t, c.Proxy, "wait")
	wantMatches(t, mustCaddy(t, c.Proxy, "status"),
		`1 client\n`, `n1 +[\d.:]+ +up, home`, `n2 +postgres +0 in use`,
		`public.accounts: hash number, skew 1\.\d\d\n +n1 +█+░+ +\d+%`, `public.countries: replicated on n1 n2 n3, 2 rows`,
		"`table notes` is stale: the table is now public.memos", "`table accounts` is stale: its key is now number",
		`2× +scatter .*WHERE id > \?`)

	var answer struct{ Clusters map[string]cluster.Status }
	if err := json.Unmarshal([]byte(mustCaddy(t, c.Proxy, "status", "--json")), &answer); err != nil {
		t.Fatal(err)
	}
	for i, share := range answer.Clusters[c.Database].Tables[0].Shares {
		if want := pgtest.Value[int64](t, c.ConnectNode(t, i), "SELECT count(*) FROM accounts"); share.Rows != want {
			t.Errorf("status gives %s %d rows; it has %d", share.Node, share.Rows, want)
		}
	}
}

func TestStatusAndVerifyNameANodeThatIsDown(t *testing.T) {
	c := harness.Prepare(t, nil)
	nodes := c.NodeLines()
	nodes[2].Addr = harness.FreeAddr(t)
	p := c.StartProxy(t, harness.Config{Nodes: nodes})
	wantMatches(t, mustCaddy(t, p, "status"), `n2 +[\d.:]+ +up`, `n3 +[\d.:]+ +DOWN.*refused`)
	if out, err := p.Caddy(t, "pgshard", "verify"); err == nil || !strings.Contains(out, "n3") {
		t.Errorf("verify printed %q and gave %v", out, err)
	}
}

func TestVerify(t *testing.T) {
	c := harness.New(t, "table accounts hash id\ntable countries replicated\ntable clicks random")
	conn := c.Connect(t)
	for _, sql := range []string{
		`CREATE TYPE mood AS ENUM ('up', 'down'); CREATE DOMAIN code AS text CHECK (VALUE <> '');
		CREATE TABLE countries (t code PRIMARY KEY, since timestamptz DEFAULT now());
		CREATE TABLE accounts (id bigserial PRIMARY KEY, mood mood, country text REFERENCES countries);
		CREATE TABLE clicks (id int GENERATED ALWAYS AS IDENTITY); CREATE TABLE settings (id serial);
		CREATE VIEW happy AS SELECT * FROM accounts WHERE mood = 'up'; CREATE POLICY own ON accounts USING (id > 0);
		CREATE FUNCTION one() RETURNS int RETURN 1; GRANT SELECT ON accounts TO PUBLIC`,
		"INSERT INTO countries VALUES ('NO'), ('SE')", "INSERT INTO accounts (mood) SELECT 'up' FROM generate_series(1, 30)",
		"INSERT INTO clicks DEFAULT VALUES", "INSERT INTO settings DEFAULT VALUES", "CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM accounts",
	} {
		pgtest.Exec(t, conn, sql)
	}
	wantMatches(t, mustCaddy(t, c.Proxy, "verify"), "4 tables on 3 nodes: all is well")

	stray := pgtest.Value[int](t, c.ConnectNode(t, 0), "SELECT min(id) FROM accounts")
	pgtest.Exec(t, c.ConnectNode(t, 1), fmt.Sprintf(`SET session_replication_role = replica;
		ALTER TABLE accounts DISABLE TRIGGER ALL; INSERT INTO accounts VALUES (%d);
		UPDATE countries SET since = NULL WHERE t = 'NO'`, stray))
	pgtest.Exec(t, c.ConnectNode(t, 2), "CREATE INDEX extra ON accounts (mood); DROP FUNCTION one; ALTER TABLE clicks ALTER id TYPE bigint")
	out, err := c.Caddy(t, "pgshard", "verify")
	if err == nil {
		t.Error("verify exited with 0")
	}
	wantMatches(t, out, `n2: table public.accounts: the node does not own 1 of`, `n2: table public.countries: its 2 rows differ`,
		`n3: index public.extra: the home node does not`, `n3: function public.one\(\): it is missing`, `n3: column public.clicks.id: it differs`)
}

func TestMetricsSurviveReloads(t *testing.T) {
	c := accountsCluster(t, harness.Config{Cluster: "slow_statement 50ms"})
	conn := c.Connect(t)
	pgtest.Exec(t, conn, "INSERT INTO accounts SELECT generate_series(1, 30)")
	pgtest.Exec(t, conn, "SELECT pg_sleep(0.05), 'private'")
	pgtest.Exec(t, conn, gathered)
	c.Config.Cluster = strictRouting
	c.Reload(t)
	_, err := conn.Exec(t.Context(), gathered)
	harness.WantError(t, err, "0A000")
	if status, _ := c.Admin(t, "PATCH", "/config/apps/pgshard/clusters/"+c.Database+"/catalog/nodes", "[]"); status < 400 {
		t.Fatal("a cluster with no node was accepted")
	}

	_, metrics := c.Admin(t, "GET", "/metrics", "")
	wantMatches(t, metrics, `caddy_pgshard_clients\S+ [12]\n`, `caddy_pgshard_refusals_total\S+ 1\n`,
		`caddy_pgshard_statements_total\S+"single"\} 1\n`, `caddy_pgshard_statements_total\S+"gather"\} [1-9]`,
		`caddy_pgshard_statement_duration_seconds_bucket\S+"single",le="0.016"\} 0\n`, `caddy_pgshard_node_up\S+"n3"\} 1\n`)
	rules, err := os.ReadFile(examplesDir + "/alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	wantMatches(t, metrics, regexp.MustCompile(`caddy_pgshard_\w+`).FindAllString(string(rules), -1)...)

	wantMatches(t, c.Log(), `slow statement.*SELECT pg_sleep \(\?\), \?`)
	if strings.Contains(c.Log(), "private") {
		t.Error("the log holds a literal")
	}
}

// transferUntil moves money between accounts on several connections until stop is called.
func transferUntil(t *testing.T, p *harness.Proxy, accounts int) (commits *atomic.Int64, stop func()) {
	commits = new(atomic.Int64)
	running, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for seed := range uint64(4) {
		conn, random := p.Connect(t), rand.New(rand.NewPCG(seed, 0))
		clients.Go(func() {
			for running.Err() == nil {
				from := 1 + random.IntN(accounts/2) // the lower id first, so that no two deadlock
				if _, err := conn.Exec(t.Context(), fmt.Sprintf(`UPDATE bank SET balance = balance - 1 WHERE id = %d;
					UPDATE bank SET balance = balance + 1, credits = credits + 1 WHERE id = %d`, from, accounts/2+1+random.IntN(accounts/2))); err != nil {
					t.Error(err)
					return
				}
				commits.Add(1)
			}
		})
	}
	stop = func() { cancel(); clients.Wait() }
	t.Cleanup(stop)
	return commits, stop
}

func TestRecoveryToARestorePoint(t *testing.T) {
	const accounts = 40
	config := harness.Config{Catalog: "table bank hash id"}
	c := harness.On(t, pgtest.StartMany(t, 2, localpg.Options{}), config)
	pgtest.Exec(t, c.Connect(t), "CREATE TABLE bank (id int PRIMARY KEY, balance int DEFAULT 0, credits int DEFAULT 0)")
	pgtest.Exec(t, c.Connect(t), fmt.Sprintf("INSERT INTO bank SELECT generate_series(1, %d)", accounts))

	// Each backup replays its node's WAL up to the point, and then opens.
	config.Nodes = c.NodeLines()
	var backups []*localpg.Server
	for i, node := range c.Nodes {
		backup, err := node.StartReplica(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { backup.Close() })
		admin := pgtest.Connect(t, backup.URL("postgres"))
		pgtest.Exec(t, admin, "ALTER SYSTEM SET recovery_target_name = 'noon'")
		pgtest.Exec(t, admin, "ALTER SYSTEM SET recovery_target_action = promote")
		if err := backup.Restart(t.Context()); err != nil {
			t.Fatal(err)
		}
		backups, config.Nodes[i].Addr = append(backups, backup), backup.Addr()
	}

	commits, stop := transferUntil(t, c.Proxy, accounts)
	harness.Eventually(t, "transfers", func() bool { return commits.Load() > 50 || t.Failed() })
	before := commits.Load()
	wantMatches(t, mustCaddy(t, c.Proxy, "restore-point", "noon"), `n2 +[0-9A-F]+/[0-9A-F]+`)
	after := commits.Load()
	harness.Eventually(t, "more transfers", func() bool { return commits.Load() > after+50 || t.Failed() })
	stop()
	for _, backup := range backups {
		conn := pgtest.Connect(t, backup.URL("postgres"))
		harness.Eventually(t, "recovery to end", func() bool { return !pgtest.Value[bool](t, conn, "SELECT pg_is_in_recovery()") })
	}

	restored := c.StartProxy(t, config).Connect(t)
	if sum := pgtest.Value[int](t, restored, "SELECT sum(balance) FROM bank"); sum != 0 {
		t.Errorf("the balances add up to %d", sum)
	}
	if kept := pgtest.Value[int64](t, restored, "SELECT sum(credits) FROM bank"); kept < before || kept >= commits.Load() {
		t.Errorf("%d transfers were restored; %d came before the point, and %d in all", kept, before, commits.Load())
	}
}
