package harness

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

// Proxy is one Caddy process. It keeps its addresses across restarts.
type Proxy struct {
	// Process is the latest process, for signals and the exit code.
	*localpg.Process
	// Addr is where clients connect, and AdminAddr where the admin API listens.
	Addr, AdminAddr string
	// Config is what Reload and Restart load. Tests edit it.
	Config Config
	// Dir holds the Caddyfile, the log and, under "caddy", Caddy's storage.
	Dir string

	database string
}

// NewProxy prepares a proxy for the cluster without starting it, for a test that
// writes its own Caddyfile and calls Run. The proxy ends with the test.
func (c *Cluster) NewProxy(t testing.TB, config Config) *Proxy {
	t.Helper()
	if config.Nodes == nil {
		config.Nodes = c.NodeLines()
	}
	p := &Proxy{Addr: FreeAddr(t), AdminAddr: FreeAddr(t), Config: config, Dir: t.TempDir(), database: c.Database}
	t.Cleanup(func() { p.finish(t) })
	return p
}

// StartProxy starts one more proxy for the cluster.
func (c *Cluster) StartProxy(t testing.TB, config Config) *Proxy {
	t.Helper()
	p := c.NewProxy(t, config)
	p.Restart(t)
	return p
}

// Restart kills the proxy if it runs, and starts it with its Config.
func (p *Proxy) Restart(t testing.TB) {
	t.Helper()
	p.Run(t, p.Caddyfile(t, p.Config))
}

// Run kills the proxy if it runs, and starts it with a Caddyfile that listens on
// Addr and AdminAddr. It returns once both listen, whether or not the nodes are up.
func (p *Proxy) Run(t testing.TB, caddyfile string) {
	t.Helper()
	p.Kill()
	cmd := p.command(t, "run", "--config", p.WriteCaddyfile(t, caddyfile))
	var err error
	if p.Process, err = localpg.StartProcess(cmd, p.logPath()); err != nil {
		t.Fatal(err)
	}
	Eventually(t, "the proxy to listen", func() bool {
		if p.Exited() {
			t.Fatalf("the proxy exited with code %d", p.ExitCode())
		}
		return Listens(p.AdminAddr) && Listens(p.Addr)
	})
}

// Kill ends the proxy with SIGKILL.
func (p *Proxy) Kill() {
	if p.Process != nil {
		p.Stop(syscall.SIGKILL)
	}
}

// Reload loads Config with `caddy reload`, even if it has not changed.
func (p *Proxy) Reload(t testing.TB) {
	t.Helper()
	if err := p.TryReload(t, p.Config); err != nil {
		t.Fatal(err)
	}
}

// TryReload loads a config that may be refused. It leaves Config as it is.
func (p *Proxy) TryReload(t testing.TB, config Config) error {
	t.Helper()
	_, err := p.Caddy(t, "reload", "--force", "--config", p.WriteCaddyfile(t, p.Caddyfile(t, config)))
	return err
}

// Caddy runs a command, such as "pgshard", "status", against this proxy's admin
// API and returns its standard output. An error holds the standard error.
func (p *Proxy) Caddy(t testing.TB, args ...string) (string, error) {
	t.Helper()
	return Output(p.command(t, append(args, "--address", p.AdminAddr)...))
}

// Admin sends a request, with a JSON body or none, to the admin API.
func (p *Proxy) Admin(t testing.TB, method, path, body string) (status int, response string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+p.AdminAddr+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Cache-Control", "must-revalidate") // load even an unchanged config
	request.Close = true                                   // a reload replaces the admin server
	reply, err := http.DefaultClient.Do(request)
	if errors.Is(err, syscall.ECONNRESET) || errors.Is(err, io.EOF) { // the previous server dropped it unread
		request.Body = io.NopCloser(strings.NewReader(body))
		reply, err = http.DefaultClient.Do(request)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply.StatusCode, string(text)
}

// URL connects through the proxy as the superuser.
func (p *Proxy) URL() string { return p.URLAs(localpg.Superuser) }

// URLAs connects through the proxy as a role from Cluster.Role.
func (p *Proxy) URLAs(role string) string {
	return localpg.URL(p.Addr, role, localpg.Password, p.database)
}

// Connect opens a connection through the proxy, which is closed with the test.
func (p *Proxy) Connect(t testing.TB) *pgx.Conn {
	t.Helper()
	return pgtest.Connect(t, p.URL())
}

// Log is what the proxy has logged so far, over all its restarts.
func (p *Proxy) Log() string {
	log, err := os.ReadFile(p.logPath())
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// WriteCaddyfile replaces the proxy's Caddyfile without loading it, and returns its path.
func (p *Proxy) WriteCaddyfile(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(p.Dir, "Caddyfile")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func (p *Proxy) logPath() string { return filepath.Join(p.Dir, "proxy.log") }

func (p *Proxy) command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Binary(t), args...)
	cmd.Env = append(localpg.Environ(), "XDG_DATA_HOME="+p.Dir, "XDG_CONFIG_HOME="+p.Dir)
	return cmd
}

// crash finds a panic, recovered or not, a runtime fault or a data race in a log.
var crash = regexp.MustCompile(`goroutine \d+ .*\[running|WARNING: DATA RACE`)

func (p *Proxy) finish(t testing.TB) {
	if p.Process == nil {
		return
	}
	p.Kill()
	log := p.Log()
	if at := crash.FindStringIndex(log); at != nil {
		t.Errorf("the proxy at %s crashed:\n%.6000s", p.Addr, log[max(0, at[0]-1000):])
	} else if t.Failed() {
		t.Logf("the proxy at %s logged:\n%s", p.Addr, log[max(0, len(log)-4000):])
	}
}

// FreeAddr is an unused loopback address.
func FreeAddr(t testing.TB) string {
	t.Helper()
	port, err := localpg.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("127.0.0.1:%d", port)
}

// Listens reports whether anything accepts connections at addr.
func Listens(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	return err == nil && conn.Close() == nil
}
