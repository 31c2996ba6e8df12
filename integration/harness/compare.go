package harness

import (
	"context"
	"os"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/oracle"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

// Shop starts a cluster that, like its oracle, holds the shop of the case files.
func Shop(t testing.TB) *Cluster {
	t.Helper()
	return ShopWith(t, Config{})
}

// ShopWith is Shop with more config. Its Catalog follows the shop's layout.
func ShopWith(t testing.TB, config Config) *Cluster {
	t.Helper()
	config.Catalog = ReadFile(t, "integration/testdata/shop/layout.caddyfile") + config.Catalog
	c := Start(t, config)
	c.Setup(t, ReadFile(t, "integration/testdata/shop/schema.sql"))
	c.Load(t, ReadFile(t, "integration/testdata/shop/data.sql"))
	return c
}

// ReadFile reads a file by its path from the repository's root.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(Path(path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Setup runs statements on the oracle and through the proxy. All must succeed.
func (c *Cluster) Setup(t testing.TB, statements ...string) {
	t.Helper()
	for _, url := range []string{c.Oracle.URL(c.Database), c.URL()} {
		conn := pgtest.Connect(t, url)
		for _, sql := range statements {
			pgtest.Exec(t, conn, sql)
		}
		_ = conn.Close(t.Context())
	}
}

// Load runs sql on the oracle alone, and then copies all its tables into the cluster's empty ones.
func (c *Cluster) Load(t testing.TB, sql string) {
	t.Helper()
	if err := c.Oracle.Exec(t.Context(), c.Database, sql); err != nil {
		t.Fatal(err)
	}
	if err := c.Pair().CopyTables(t.Context()); err != nil {
		t.Fatal(err)
	}
}

// Pair is the oracle and the cluster, as the superuser reaches them.
func (c *Cluster) Pair() oracle.Pair { return c.PairAs(localpg.Superuser) }

// PairAs is the oracle and the cluster, as a role from Role reaches them.
func (c *Cluster) PairAs(role string) oracle.Pair {
	return oracle.Pair{
		Oracle:  localpg.URL(c.Oracle.Addr(), role, localpg.Password, c.Database),
		Subject: c.URLAs(role),
	}
}

// Compare runs the statements on the oracle and through the proxy, and reports
// any difference. Flags and statements are spelled as in a case file. The list runs
// twice, on new connections: in the simple protocol and in the extended one.
// For a single run, use a Session.
func (c *Cluster) Compare(t testing.TB, flags string, statements ...string) {
	t.Helper()
	for _, protocol := range oracle.Protocols {
		if err := c.Pair().Check(t.Context(), protocol, newCase(t, flags, statements)); err != nil {
			t.Error(err)
		}
	}
}

// CompareTables reports any table whose rows differ from the oracle's.
func (c *Cluster) CompareTables(t testing.TB) {
	t.Helper()
	if err := c.Pair().CheckTables(t.Context()); err != nil {
		t.Error(err)
	}
}

// Session is a connection to the oracle and one through the proxy, kept for the whole test.
type Session struct {
	// Protocol is how the next statements are sent. It begins as oracle.Simple.
	Protocol oracle.Protocol
	session  *oracle.Session
}

// Session connects as the superuser.
func (c *Cluster) Session(t testing.TB) *Session {
	t.Helper()
	return c.SessionAs(t, localpg.Superuser)
}

// SessionAs connects as a role from Role.
func (c *Cluster) SessionAs(t testing.TB, role string) *Session {
	t.Helper()
	session, err := c.PairAs(role).Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close(context.Background()) })
	return &Session{Protocol: oracle.Simple, session: session}
}

// Compare runs the statements once on both connections, and reports any difference.
func (s *Session) Compare(t testing.TB, flags string, statements ...string) {
	t.Helper()
	if err := s.session.Check(t.Context(), s.Protocol, newCase(t, flags, statements)); err != nil {
		t.Error(err)
	}
}

func newCase(t testing.TB, flags string, statements []string) oracle.Case {
	t.Helper()
	if len(statements) == 0 {
		t.Fatal("no statement to compare: the first string is the flags")
	}
	c, err := oracle.NewCase(flags, statements...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}
