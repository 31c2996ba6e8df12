package integration

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/internal/testcert"
)

func TestClustersShareAListenerWithOtherRoutes(t *testing.T) {
	first, second := harness.Prepare(t, nil), harness.Prepare(t, nil)
	site := harness.FreeAddr(t)
	p := first.NewProxy(t, harness.Config{Global: fmt.Sprintf(
		"pgshard {\ncluster alias {\ndatabase %s\nservice_role %s %s\ncatalog {\nnode only %s\n}\n}\n}",
		second.Database, harness.ServiceUser, harness.ServicePassword, second.Nodes[0].Addr())})
	routes := "@web regexp ^GET 3\nroute @web {\nproxy " + site + "\n}\nroute {"
	p.Run(t, strings.Replace(p.Caddyfile(t, p.Config), "route {", routes, 1)+"http://"+site+" {\nbind 127.0.0.1\nrespond hello\n}")

	for name, database := range map[string]string{first.Database: first.Database, "alias": second.Database} {
		conn := pgtest.Connect(t, conninfo(first, p.Addr, "dbname="+name))
		if got := pgtest.Value[string](t, conn, "SELECT current_database()"); got != database {
			t.Errorf("dbname=%s reached %s, want %s", name, got, database)
		}
	}
	response, err := http.Get("http://" + p.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); string(body) != "hello" {
		t.Errorf("the site answered %q", body)
	}

	kept, removed := p.Connect(t), pgtest.Connect(t, conninfo(first, p.Addr, "dbname=alias"))
	p.Config.Global = ""
	p.Reload(t)
	harness.WantError(t, tryLogin(t, conninfo(first, p.Addr, "dbname=alias")), "3D000")
	pgtest.Exec(t, kept, "SELECT 1")
	_, err = removed.WaitForNotification(t.Context())
	harness.WantError(t, err, "57P01")
}

// The app listens for the Unix socket itself, and leaves a block with a UDP address to layer4.
func TestOtherKindsOfListener(t *testing.T) {
	c := harness.Prepare(t, nil)
	p := c.NewProxy(t, harness.Config{})
	listeners := fmt.Sprintf("unix/%s/.s.PGSQL.5432 {\nroute {\npgshard\n}\n}\nudp/127.0.0.1:0 %s", p.Dir, p.Addr)
	p.Run(t, strings.Replace(p.Caddyfile(t, p.Config), p.Addr, listeners, 1))
	mustLogin(t, p.URL())
	mustLogin(t, conninfo(c, p.Addr, "port=5432 host="+p.Dir))
}

// loginFrom logs in over loopback, behind a PROXY header that names source.
func loginFrom(t *testing.T, source, conninfo string) error {
	t.Helper()
	config, err := pgx.ParseConfig(conninfo)
	if err != nil {
		t.Fatal(err)
	}
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err == nil {
			_, err = fmt.Fprintf(conn, "PROXY TCP4 %s 127.0.0.1 40000 5432\r\n", source)
		}
		return conn, err
	}
	conn, err := pgx.ConnectConfig(t.Context(), config)
	if err != nil {
		return err
	}
	defer conn.Close(t.Context())
	return conn.Ping(t.Context())
}

func TestBehindProxyProtocol(t *testing.T) {
	const remote = "192.0.2.7"
	c, cert := harness.Prepare(t, nil), testcert.New(t, "127.0.0.1")
	p := c.NewProxy(t, harness.Config{Handler: "tls_files " + cert.CertFile + " " + cert.KeyFile})
	run := func() {
		p.Run(t, strings.Replace(p.Caddyfile(t, p.Config), "route {", "route {\nproxy_protocol {\nallow 127.0.0.0/8\n}", 1))
	}
	plain, encrypted := conninfo(c, p.Addr, "sslmode=disable"), conninfo(c, p.Addr, "sslmode=require channel_binding=require")
	run()
	harness.WantError(t, loginFrom(t, remote, plain), "28000")
	for source, conninfo := range map[string]string{remote: encrypted, "127.0.0.9": plain} {
		if err := loginFrom(t, source, conninfo); err != nil {
			t.Errorf("from %s: %v", source, err)
		}
	}
	p.Config.Handler = "allow_plaintext"
	run()
	if err := loginFrom(t, remote, plain); err != nil {
		t.Errorf("with allow_plaintext: %v", err)
	}
}
