package integration

import (
	"net"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

func TestRunningOutOfFileDescriptors(t *testing.T) {
	const limit = 100
	c := harness.New(t, "")
	early := c.Connect(t)
	pgtest.Exec(t, early, "SELECT 1")
	if err := unix.Prlimit(c.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}, nil); err != nil {
		t.Fatal(err)
	}
	crowd := make([]net.Conn, limit)
	for i := range crowd {
		var err error
		if crowd[i], err = net.Dial("tcp", c.Addr); err != nil {
			t.Fatal(err)
		}
	}
	harness.Eventually(t, "accepting to fail", func() bool { return strings.Contains(c.Log(), "cannot accept connections") })
	pgtest.Exec(t, early, "SELECT 1")
	for _, conn := range crowd {
		conn.Close()
	}
	mustLogin(t, c.URL())
}
