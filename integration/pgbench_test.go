package integration

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

const pgbenchLayout = `
	table pgbench_accounts hash aid
	table pgbench_history hash aid
	table pgbench_tellers hash tid
	table pgbench_branches hash bid`

func TestPgbenchDuringReloads(t *testing.T) {
	c := harness.New(t, pgbenchLayout)
	harness.Run(t, "pgbench", "--initialize", "--scale=2", c.URL())
	for i := range c.Nodes {
		if n := pgtest.Value[int](t, c.ConnectNode(t, i), "SELECT count(*) FROM pgbench_accounts"); n < 60_000 || n > 73_000 {
			t.Errorf("node %d has %d of 200000 accounts, want about a third", i+1, n)
		}
	}

	transactions := 0
	for _, mode := range []string{"simple", "extended", "prepared"} {
		transactions += pgbenchDuringReloads(t, c.Proxy, mode)
	}

	conn := c.Connect(t)
	if n := pgtest.Value[int](t, conn, "SELECT count(*) FROM pgbench_history"); n != transactions {
		t.Errorf("the history has %d rows after %d transactions", n, transactions)
	}
	want := pgtest.Value[int](t, conn, "SELECT sum(delta) FROM pgbench_history")
	for _, sql := range []string{
		"SELECT sum(abalance) FROM pgbench_accounts",
		"SELECT sum(tbalance) FROM pgbench_tellers",
		"SELECT sum(bbalance) FROM pgbench_branches",
	} {
		if got := pgtest.Value[int](t, conn, sql); got != want {
			t.Errorf("%s gives %d, but the history adds up to %d", sql, got, want)
		}
	}
}

var pgbenchProcessed = regexp.MustCompile(`transactions actually processed: (\d+)`)

// pgbenchDuringReloads runs the default script and returns how many transactions it committed.
func pgbenchDuringReloads(t *testing.T, proxy *harness.Proxy, mode string) int {
	cmd := harness.Command(t, "pgbench", "--no-vacuum", "--client=6", "--time=2", "--protocol="+mode, proxy.URL())
	var report string
	var failure error
	done := make(chan struct{})
	go func() {
		defer close(done)
		report, failure = harness.Output(cmd)
	}()
	reloadUntil(t, proxy, done)

	if failure != nil || !strings.Contains(report, "failed transactions: 0 ") {
		t.Fatalf("in %s mode: %v\n%s", mode, failure, report)
	}
	processed, err := strconv.Atoi(pgbenchProcessed.FindStringSubmatch(report)[1])
	if err != nil || processed == 0 {
		t.Fatalf("in %s mode nothing was committed:\n%s", mode, report)
	}
	return processed
}

// reloadUntil reloads in turn by the command, with a new pool size, and by the admin API.
func reloadUntil(t *testing.T, proxy *harness.Proxy, done <-chan struct{}) {
	for round := 0; ; round++ {
		proxy.Config.Cluster = "pool {\n size " + strconv.Itoa(10+round%2) + "\n }"
		proxy.Reload(t)
		_, config := proxy.Admin(t, http.MethodGet, "/config/", "")
		if status, response := proxy.Admin(t, http.MethodPost, "/load", config); status != http.StatusOK {
			t.Fatalf("reloading by the admin API: %d %s", status, response)
		}
		select {
		case <-done:
			return
		default:
		}
	}
}
