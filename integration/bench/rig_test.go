//go:build bench

package bench

import (
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/internal/testcert"
)

// The names of the servers that every run has.
const (
	postgres  = "Postgres"
	pgBouncer = "PgBouncer"
	pgshard   = "pgshard"
)

const layout = `
	table pgbench_accounts hash aid
	table pgbench_history hash aid
	table bench_copy hash aid
	table bench_payments hash id`

// endpoint is a server under measurement.
type endpoint struct{ name, url string }

// rig is a two-node cluster, and one Postgres with all the data behind PgBouncer.
type rig struct {
	cluster *harness.Cluster
	plain   *localpg.Server
	// bouncer is PgBouncer's address, or "" if it is not installed.
	bouncer string
	loaded  bool
}

func startRig(t *testing.T) *rig {
	settings := map[string]string{"shared_buffers": "512MB"}
	nodes := pgtest.StartMany(t, 2, localpg.Options{Settings: settings})

	// TLS ends at the server that the client dials: behind the proxies there is none.
	cert := testcert.New(t, "localhost")
	keys := map[string][]byte{"server.crt": cert.CertPEM, "server.key": cert.KeyPEM}
	settings = maps.Clone(settings)
	settings["ssl"] = "on"
	r := &rig{plain: pgtest.Start(t, localpg.Options{Settings: settings, Files: keys})}
	r.cluster = harness.On(t, nodes, harness.Config{
		Catalog: layout,
		Handler: fmt.Sprintf("tls_files %q %q", cert.CertFile, cert.KeyFile),
	})
	if err := r.plain.CreateDatabase(t.Context(), r.cluster.Database); err != nil {
		t.Fatal(err)
	}
	r.bouncer = startPgBouncer(t, r.plain)
	return r
}

func (r *rig) plainURL() string { return r.plain.URL(r.cluster.Database) }

// endpoints are the servers that run a workload.
func (r *rig) endpoints(w workload) []endpoint {
	endpoints := []endpoint{{postgres, r.plainURL()}, {pgshard, r.cluster.URL()}}
	if w.target.baseline == pgBouncer && r.bouncer != "" {
		url := localpg.URL(r.bouncer, localpg.Superuser, localpg.Password, r.cluster.Database)
		endpoints = append(endpoints, endpoint{pgBouncer, url})
	}
	if w.tls {
		for i, e := range endpoints {
			endpoints[i].url = strings.Replace(e.url, "sslmode=disable", "sslmode=require", 1)
		}
	}
	if w.tls || w.fsync {
		return endpoints // a peer's settings are not ours to change
	}
	return append(endpoints, peers...)
}

// load makes pgbench's tables, except on a peer that brings its own.
func (r *rig) load(t *testing.T) {
	if r.loaded {
		return
	}
	for _, e := range r.endpoints(workload{}) {
		if pgtest.Value[bool](t, pgtest.Connect(t, e.url), "SELECT to_regclass('pgbench_accounts') IS NULL") {
			harness.Run(t, "pgbench", "--initialize", "--quiet", "--scale", strconv.Itoa(*scale), e.url)
		}
	}
	r.loaded = true
}

// onEachServer runs each statement on the nodes and on the one Postgres.
func (r *rig) onEachServer(t *testing.T, statements ...string) {
	for _, server := range append(localpg.Servers{r.plain}, r.cluster.Nodes...) {
		for _, sql := range statements {
			if err := server.Exec(t.Context(), r.cluster.Database, sql); err != nil {
				t.Fatal(err)
			}
		}
	}
}

// settle keeps one workload's dead rows and dirty pages from slowing the next.
func (r *rig) settle(t *testing.T, fsync bool) {
	r.onEachServer(t, fmt.Sprintf("ALTER SYSTEM SET fsync = %t", fsync), "SELECT pg_reload_conf()", "VACUUM ANALYZE", "CHECKPOINT")
	syscall.Sync()
}

//go:embed pgbouncer.ini
var pgBouncerConfig string

// startPgBouncer keeps its files beside the server's certificate, where their common user can read them.
func startPgBouncer(t *testing.T, server *localpg.Server) (addr string) {
	path, err := exec.LookPath("pgbouncer")
	if err != nil {
		if path, err = exec.LookPath("/usr/sbin/pgbouncer"); err != nil {
			return ""
		}
	}
	addr = harness.FreeAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	dir := server.DataDir()
	values := map[string]string{"POSTGRES_PORT": strconv.Itoa(server.Port()), "PORT": port, "DIR": dir}
	err = errors.Join(
		server.WriteFile("pgbouncer.ini", []byte(os.Expand(pgBouncerConfig, func(name string) string { return values[name] }))),
		server.WriteFile("users.txt", fmt.Appendf(nil, "%q %q\n", localpg.Superuser, localpg.Password)))
	if err != nil {
		t.Fatal(err)
	}

	cmd, err := localpg.Unprivileged(path, filepath.Join(dir, "pgbouncer.ini"))
	if err != nil {
		t.Fatal(err)
	}
	process, err := localpg.StartProcess(cmd, filepath.Join(t.TempDir(), "pgbouncer.log"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { process.Stop(syscall.SIGKILL) })
	harness.Eventually(t, "PgBouncer to listen", func() bool { return harness.Listens(addr) })
	return addr
}
