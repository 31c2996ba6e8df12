// Package demo runs a local cluster with a sample shop, for `caddy pgshard demo`.
// The proxy is an ordinary `caddy run` of this same binary, so every other
// command, and a reload, work on it as they would in production.
package demo

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"text/template"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
)

// The defaults of the command's flags.
const (
	DefaultNodes = 3
	DefaultPort  = 6432
)

const (
	maxNodes    = 64
	database    = "shop"
	serviceUser = "pgshard"
	// defaultAdmin is where Caddy's commands look when they get no --address.
	defaultAdmin = "localhost:2019"
)

var (
	//go:embed welcome.tmpl
	welcomeText     string
	welcomeTemplate = template.Must(template.New("welcome").Parse(welcomeText))
)

// Options are the command's flags.
type Options struct {
	Nodes int
	// Port is where the proxy listens, on 127.0.0.1.
	Port int
	// Dir keeps the data for a later run. By default it is temporary.
	Dir string
}

// Run starts the demo, tells out how to use it, and stops all of it when ctx ends.
func Run(ctx context.Context, opts Options, out io.Writer) error {
	err := run(ctx, opts, out)
	if ctx.Err() != nil {
		return nil // an interrupted start is no failure
	}
	return err
}

func run(ctx context.Context, opts Options, out io.Writer) (err error) {
	if opts.Nodes < 1 || opts.Nodes > maxNodes {
		return fmt.Errorf("--nodes is %d: choose 1 to %d", opts.Nodes, maxNodes)
	}
	if opts.Port < 1 || opts.Port > 65535 {
		return fmt.Errorf("--port is %d: choose 1 to 65535", opts.Port)
	}
	p := &proxy{Addr: loopback(opts.Port)}
	if err := localpg.CheckFree(p.Addr); err != nil {
		return fmt.Errorf("%w: choose another port with --port", err)
	}
	if p.workspace, err = openWorkspace(opts.Dir, out); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.close()) }()

	fmt.Fprintf(out, "Starting %d Postgres nodes and the proxy.\n", opts.Nodes)
	nodes, err := startNodes(ctx, opts.Nodes, p.workspace)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, nodes.Close()) }()
	if err := p.start(nodes); err != nil {
		return err
	}
	defer p.stop()
	return serveShop(ctx, p, out)
}

func serveShop(ctx context.Context, p *proxy, out io.Writer) error {
	conn, err := p.connect(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(loadShop(ctx, conn), conn.Close(ctx)); err != nil {
		return fmt.Errorf("loading the shop: %w", err)
	}
	if err := welcomeTemplate.Execute(out, p); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		fmt.Fprintln(out, "\nStopping the proxy and the nodes.")
		return nil
	case <-p.process.Done():
		return p.exitError()
	}
}

// startNodes starts servers that have the database and the service role.
func startNodes(ctx context.Context, n int, w *workspace) (localpg.Servers, error) {
	nodes, err := localpg.StartMany(ctx, n, localpg.Options{
		Dir:      w.nodesDir,
		Password: w.Password,
		Settings: map[string]string{"fsync": "on"},
	})
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		if err := prepareNode(ctx, node, w.Password); err != nil {
			return nil, errors.Join(err, nodes.Close())
		}
	}
	return nodes, nil
}

func prepareNode(ctx context.Context, node *localpg.Server, password string) error {
	if err := node.EnsureSuperuser(ctx, serviceUser, password); err != nil {
		return err
	}
	if node.Exec(ctx, database, "SELECT") == nil {
		return nil // an earlier run made it
	}
	return node.CreateDatabase(ctx, database)
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
