package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

func TestBadInputEndsOnlyItsOwnStatementOrClient(t *testing.T) {
	c := pooled(t, "")
	conn := c.Connect(t)
	for _, chain := range []string{"+1", "::int", " UNION ALL SELECT 1", " IS NULL"} {
		_, err := conn.Exec(t.Context(), "SELECT (SELECT v FROM t WHERE id = 1)"+strings.Repeat(chain, 50000))
		harness.WantError(t, err, pgerr.LimitExceeded)
	}
	c.Compare(t, "", "SELECT count(*) FROM t WHERE v = 0"+strings.Repeat(" OR v = 10", 5000))

	for name, bad := range map[string]struct{ bytes, code string }{
		"too long":           {"Q\x7f\xff\xff\xff", pgerr.LimitExceeded},
		"too short":          {"Q\x00\x00\x00\x01", pgerr.ProtocolViolation},
		"unknown type":       {"z\x00\x00\x00\x04", pgerr.ProtocolViolation},
		"unterminated query": {"Q\x00\x00\x00\x05x", pgerr.ProtocolViolation},
		"truncated bind":     {"B\x00\x00\x00\x0a\x00\x00\x00\x00\xff\xffS\x00\x00\x00\x04", pgerr.ProtocolViolation},
		"empty describe":     {"D\x00\x00\x00\x04S\x00\x00\x00\x04", pgerr.ProtocolViolation},
	} {
		w := hijack(t, c.Connect(t))
		if _, err := w.Write([]byte(bad.bytes)); err != nil {
			t.Fatal(err)
		}
		m, err := w.Receive()
		if e, ok := m.(*pgproto3.ErrorResponse); !ok || e.Code != bad.code {
			t.Errorf("%s: got %+v, %v", name, m, err)
		}
	}
	mustRun(t, conn, "SELECT 1")
}

func TestConnectionLimitOfARole(t *testing.T) {
	c := harness.New(t, "")
	role := c.Role(t, "few")
	c.Setup(t, fmt.Sprintf("ALTER ROLE %s CONNECTION LIMIT 1", pgx.Identifier{role}.Sanitize()))
	c.SessionAs(t, role).Compare(t, "", "SELECT 1")
	_, err := pgx.Connect(t.Context(), c.URLAs(role))
	harness.WantError(t, err, pgerr.TooManyConnections)
}

func TestClientsLeaveNoGoroutines(t *testing.T) {
	c := pooled(t, "")
	for range 10 {
		conn := c.Connect(t)
		mustRun(t, conn, "LISTEN a", "SELECT * FROM t ORDER BY id", "SELECT v FROM t WHERE id = 1", "BEGIN", "UPDATE t SET v = v")
		if _, err := conn.PgConn().CopyFrom(t.Context(), strings.NewReader("100\t1\n101\t2\n"), "COPY t FROM STDIN"); err != nil {
			t.Fatal(err)
		}
		_ = conn.PgConn().Conn().Close()
	}
	harness.Eventually(t, "the clients' goroutines to end", func() bool {
		status, stacks := c.Admin(t, http.MethodGet, "/debug/pprof/goroutine?debug=1", "")
		return status == http.StatusOK && !strings.Contains(stacks, "internal/session") && !strings.Contains(stacks, "pool.(*lane)")
	})
}
