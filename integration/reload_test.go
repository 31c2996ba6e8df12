package integration

import (
	"context"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

const (
	strictRouting = "routing {\nstrict\n}"
	// gathered is refused under strictRouting.
	gathered = "SELECT count(*) FROM accounts a JOIN accounts b ON a.id = b.id + 1"
)

func accountsCluster(t *testing.T, config harness.Config) *harness.Cluster {
	t.Helper()
	config.Catalog = "table accounts hash id"
	c := harness.Start(t, config)
	pgtest.Exec(t, c.Connect(t), "CREATE TABLE accounts (id int PRIMARY KEY)")
	return c
}

func TestReloadKeepsClientsAndTransactions(t *testing.T) {
	c := accountsCluster(t, harness.Config{})
	conn := c.Connect(t)
	pgtest.Exec(t, conn, "BEGIN; INSERT INTO accounts VALUES (1), (2), (3), (4)")
	c.Config.Cluster = strictRouting
	c.Reload(t)
	pgtest.Exec(t, conn, "INSERT INTO accounts VALUES (5); COMMIT")
	if rows := pgtest.Value[int](t, conn, "SELECT count(*) FROM accounts"); rows != 5 {
		t.Fatalf("%d rows were committed, want 5", rows)
	}
	_, err := conn.Exec(t.Context(), gathered)
	harness.WantError(t, err, "0A000")
}

func TestFailedReloadChangesNothing(t *testing.T) {
	c := accountsCluster(t, harness.Config{Cluster: strictRouting})
	conn := c.Connect(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	lenient, spare := c.Config, harness.FreeAddr(t)
	lenient.Cluster = ""
	// Apps start in any order, so each config is tried until ours has gone first.
	for _, broken := range []string{
		c.Caddyfile(t, lenient) + "http://" + taken.Addr().String() + " {\nbind 127.0.0.1\n}",
		strings.Replace(c.Caddyfile(t, lenient), c.Addr, c.Addr+" "+spare+" "+taken.Addr().String(), 1),
	} {
		config, err := c.Adapt(t, broken)
		if err != nil {
			t.Fatal(err)
		}
		for range 8 {
			if status, body := c.Admin(t, "POST", "/load", config); status == http.StatusOK || !strings.Contains(body, "in use") {
				t.Fatalf("the reload gave %d %s", status, body)
			}
		}
	}
	for _, session := range []string{"open", "new"} {
		_, err := conn.Exec(t.Context(), gathered)
		t.Log("on the", session, "connection")
		harness.WantError(t, err, "0A000")
		conn = c.Connect(t)
	}
	if leaked, err := net.Dial("tcp", spare); err == nil {
		leaked.Close()
		t.Error("a listener of the rejected config is still open")
	}
}

// knock asks for TLS and waits for the answer, which shows that the proxy accepted.
func knock(addr string) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write([]byte("\x00\x00\x00\x08\x04\xd2\x16\x2f")); err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 1))
	return err
}

func TestReloadLosesNoConnectionAttempt(t *testing.T) {
	c := harness.New(t, "")
	mustLogin(t, c.URL())
	_, config := c.Admin(t, "GET", "/config/", "")
	reloading, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for _, attempt := range []func() error{
		func() error { return knock(c.Addr) },
		func() error { return knock(c.Addr) },
		func() error { return tryLogin(t, c.URL()) },
	} {
		clients.Go(func() {
			for reloading.Err() == nil {
				if err := attempt(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for range 20 {
		if status, body := c.Admin(t, "POST", "/load", config); status != http.StatusOK {
			t.Fatal(body)
		}
	}
}

func TestExitLetsTransactionsFinish(t *testing.T) {
	c := accountsCluster(t, harness.Config{})
	idle, busy := c.Connect(t), c.Connect(t)
	pgtest.Exec(t, busy, "BEGIN; INSERT INTO accounts VALUES (1), (2), (3), (4)")
	c.Signal(syscall.SIGTERM)
	_, err := idle.WaitForNotification(t.Context())
	harness.WantError(t, err, "57P01")
	if knock(c.Addr) == nil {
		t.Error("the proxy still accepts connections")
	}
	pgtest.Exec(t, busy, "COMMIT")
	if code := c.ExitCode(); code != 0 {
		t.Fatalf("the proxy exited with %d", code)
	}
	c.Restart(t)
	if rows := pgtest.Value[int](t, c.Connect(t), "SELECT count(*) FROM accounts"); rows != 4 {
		t.Fatalf("%d rows were committed, want 4", rows)
	}
}

func TestExitEndsTransactionsAfterTheGracePeriod(t *testing.T) {
	c := accountsCluster(t, harness.Config{Global: "grace_period 100ms"})
	if _, period := c.Admin(t, "GET", "/config/apps/pgshard/grace_period", ""); strings.TrimSpace(period) != "100000000" {
		t.Fatalf("the grace period is %s", period)
	}
	conn := c.Connect(t)
	pgtest.Exec(t, conn, "BEGIN; INSERT INTO accounts VALUES (1)")
	c.Signal(syscall.SIGTERM)
	_, err := conn.WaitForNotification(t.Context())
	harness.WantError(t, err, "57P01")
	if code := c.ExitCode(); code != 0 {
		t.Fatalf("the proxy exited with %d", code)
	}
}

func TestLogsFollowAReload(t *testing.T) {
	c := harness.New(t, "")
	file := c.Dir + "/moved.log"
	c.Config.Global = "log {\noutput file " + file + "\n}"
	c.Reload(t)
	harness.WantError(t, tryLogin(t, conninfo(c, c.Addr, "user=stranger")), "28P01")
	harness.Eventually(t, "the refusal in the new log", func() bool {
		log, _ := os.ReadFile(file)
		return strings.Contains(string(log), "stranger")
	})
}
