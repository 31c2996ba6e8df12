package integration

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/internal/testcert"
)

// conninfo reaches the cluster at addr as the superuser. Later options override earlier ones.
func conninfo(c *harness.Cluster, addr, options string) string {
	host, port, _ := net.SplitHostPort(addr)
	return "host=" + host + " port=" + port + " dbname=" + c.Database +
		" user=" + localpg.Superuser + " password=" + localpg.Password + " " + options
}

// tryLogin logs in, runs a statement and leaves.
func tryLogin(t *testing.T, conninfo string) error {
	conn, err := pgx.Connect(t.Context(), conninfo)
	if err != nil {
		return err
	}
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), "SELECT 1")
	return err
}

func mustLogin(t *testing.T, conninfo string) {
	t.Helper()
	if err := tryLogin(t, conninfo); err != nil {
		t.Fatalf("%s: %v", conninfo, err)
	}
}

func TestManagedCertificate(t *testing.T) {
	c := harness.Start(t, harness.Config{Handler: "tls localhost"})
	verified := "host=localhost sslmode=verify-full channel_binding=require sslrootcert=" +
		filepath.Join(c.Dir, "caddy/pki/authorities/local/root.crt")
	mustLogin(t, conninfo(c, c.Addr, "sslmode=require channel_binding=require")) // by address, so with no name
	mustLogin(t, conninfo(c, c.Addr, "sslmode=disable"))
	mustLogin(t, conninfo(c, c.Addr, verified+" sslnegotiation=direct"))
	c.Reload(t)
	if out := harness.Psql(t, conninfo(c, c.Addr, verified), `\conninfo`); !strings.Contains(out, "TLSv1.3") {
		t.Fatalf("psql says %s", out)
	}
}

func TestCertificateFilesAreRenewedWithoutAReload(t *testing.T) {
	first, second := testcert.New(t, "127.0.0.1"), testcert.New(t, "127.0.0.1")
	c := harness.Start(t, harness.Config{Handler: "tls_files " + second.CertFile + " " + second.KeyFile})
	install := func(file string, content []byte) {
		if err := os.WriteFile(file, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	trustingFirst := conninfo(c, c.Addr, "sslmode=verify-full channel_binding=require sslrootcert="+first.CertFile)
	if tryLogin(t, trustingFirst) == nil {
		t.Fatal("the client trusted the wrong certificate")
	}
	install(second.CertFile, first.CertPEM)
	mustLogin(t, conninfo(c, c.Addr, "sslmode=require channel_binding=require")) // half replaced
	install(second.KeyFile, first.KeyPEM)
	mustLogin(t, trustingFirst)
}

func TestTLSEndedByAnEarlierHandler(t *testing.T) {
	c := harness.Prepare(t, nil)
	p := c.NewProxy(t, harness.Config{Handler: "tls localhost"})
	p.Run(t, strings.Replace(p.Caddyfile(t, p.Config), "route {", "@pg postgres\nroute @pg {\npostgres_tls\ntls", 1))
	harness.Eventually(t, "the certificate", func() bool { return strings.Contains(p.Log(), "certificate obtained") })
	harness.Eventually(t, "a login", func() bool { return tryLogin(t, conninfo(c, p.Addr, "host=localhost sslmode=require")) == nil })
}

func TestTLSToNodes(t *testing.T) {
	cert := testcert.New(t, "127.0.0.1")
	c := harness.Prepare(t, pgtest.StartMany(t, 1, localpg.Options{
		Settings: map[string]string{"ssl": "on"},
		Files:    map[string][]byte{"server.crt": cert.CertPEM, "server.key": cert.KeyPEM},
	}))
	nodes := c.NodeLines()
	nodes[0].Options = "sslmode verify-full\nsslrootcert " + cert.CertFile
	conn := c.StartProxy(t, harness.Config{Nodes: nodes}).Connect(t)
	if !pgtest.Value[bool](t, conn, "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE datname = current_database()") {
		t.Fatal("a connection to the node is in plaintext")
	}
}
