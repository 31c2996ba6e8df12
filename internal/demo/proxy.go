package demo

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"text/template"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
)

const startTimeout = 30 * time.Second

var (
	//go:embed Caddyfile.tmpl
	caddyfileText     string
	caddyfileTemplate = template.Must(template.New("Caddyfile").Parse(caddyfileText))
)

// proxy is the demo's Caddy process. The templates read what is exported.
type proxy struct {
	*workspace
	Addr, Admin string
	Executable  string
	Nodes       []nodeLine
	process     *localpg.Process
}

type nodeLine struct{ Name, Addr string }

func (p *proxy) start(nodes localpg.Servers) (err error) {
	for i, node := range nodes {
		p.Nodes = append(p.Nodes, nodeLine{fmt.Sprintf("n%d", i+1), node.Addr()})
	}
	if p.Admin, err = adminAddr(); err != nil {
		return err
	}
	if p.Executable, err = os.Executable(); err != nil {
		return err
	}
	var caddyfile bytes.Buffer
	if err := caddyfileTemplate.Execute(&caddyfile, p); err != nil {
		return err
	}
	if err := os.WriteFile(p.Caddyfile(), caddyfile.Bytes(), 0o600); err != nil {
		return err
	}
	cmd := exec.Command(p.Executable, "run", "--config", p.Caddyfile())
	cmd.Env = append(localpg.Environ(), "XDG_DATA_HOME="+p.Dir, "XDG_CONFIG_HOME="+p.Dir)
	p.process, err = localpg.StartProcess(cmd, p.Log())
	return err
}

func adminAddr() (string, error) {
	if localpg.CheckFree(defaultAdmin) == nil {
		return defaultAdmin, nil
	}
	port, err := localpg.FreePort()
	return loopback(port), err
}

// connect logs in as soon as the proxy is ready.
func (p *proxy) connect(ctx context.Context) (*pgx.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		conn, err := pgx.Connect(ctx, p.URL())
		if err == nil {
			return conn, nil
		}
		select {
		case <-p.process.Done():
			return nil, p.exitError()
		case <-ctx.Done():
			return nil, fmt.Errorf("logging in to the proxy: %w", err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (p *proxy) stop() { p.process.Stop(syscall.SIGTERM) }

// exitError quotes the log, which is about to go with a temporary workspace.
func (p *proxy) exitError() error {
	log, _ := os.ReadFile(p.Log())
	return fmt.Errorf("the proxy exited with code %d:\n%s", p.process.ExitCode(), log[max(0, len(log)-2000):])
}

func (p *proxy) URL() string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s", localpg.Superuser, p.Password, p.Addr, database)
}

func (p *proxy) Caddyfile() string { return filepath.Join(p.Dir, "Caddyfile") }

func (p *proxy) Log() string { return filepath.Join(p.Dir, "proxy.log") }

// AddressFlag is what Caddy's commands need to find this proxy.
func (p *proxy) AddressFlag() string {
	if p.Admin == defaultAdmin {
		return ""
	}
	return " --address " + p.Admin
}

// Psql is how to call psql: by its path, if it is not on the user's PATH.
func (*proxy) Psql() (string, error) {
	if _, err := exec.LookPath("psql"); err == nil {
		return "psql", nil
	}
	return localpg.Program("psql")
}
