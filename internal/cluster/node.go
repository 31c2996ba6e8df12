package cluster

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// pingTimeout is how long a node may take to answer before a new connection is tried.
const pingTimeout = 2 * time.Second

var errUnchecked = errors.New("it has not been reached yet")

// node is the service role's hold on one server, which need not be a member yet.
type node struct {
	endpoint
	service *pgxpool.Pool
	// fault is nil while the node is checked, installed and answering.
	fault    atomic.Pointer[error]
	watching *loop
	// checked is closed once the first attempt to reach the node has ended.
	checked chan struct{}
	stop    context.CancelFunc
}

// openNode starts watching a server. Its pool refuses any database but that node's.
func (c *Cluster) openNode(e endpoint) (*node, error) {
	config, err := e.poolConfig()
	if err != nil {
		return nil, err
	}
	want := c.identity.Load().answer(e.name)
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		var got string
		if err := conn.QueryRow(ctx, identityQuery).Scan(&got); err != nil || got == want {
			return err
		}
		return &unfitError{"another node's database answers at its address", "correct the address"}
	}
	service, err := pgxpool.NewWithConfig(c.ctx, config)
	if err != nil {
		return nil, e.blame(err)
	}

	ctx, stop := context.WithCancel(c.ctx)
	n := &node{endpoint: e, service: service, checked: make(chan struct{}), stop: stop}
	n.fault.Store(new(e.blame(errUnchecked)))
	n.watching = newLoop(c.log, "a node is out of service", func(ctx context.Context) error { return c.watch(ctx, n) })
	c.tasks.Go(func() { n.watching.run(ctx) })
	return n, nil
}

// err returns why the node cannot be used, or nil.
func (n *node) err() error {
	if fault := n.fault.Load(); fault != nil {
		return *fault
	}
	return nil
}

func (n *node) close() {
	n.stop()
	n.service.Close()
}

// watch brings the node's fault up to date.
func (c *Cluster) watch(ctx context.Context, n *node) error {
	if n.err() == nil && n.ping(ctx) == nil {
		return nil
	}
	// A node may also hang once it has let the connection in.
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := n.visit(ctx, func(conn *pgx.Conn) error { return c.prepare(ctx, conn, n.name) })
	if err != nil {
		n.fault.Store(&err)
	} else if n.fault.Swap(nil) != nil {
		n.service.Reset()
		c.following.wake()
		c.converging.wake()
	}
	select {
	case <-n.checked:
	default:
		close(n.checked)
	}
	c.gatePools()
	return err
}

func (n *node) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	return n.service.Ping(ctx)
}

// prepare checks a server, and installs schema pgshard if it is missing or old.
func (c *Cluster) prepare(ctx context.Context, conn *pgx.Conn, name string) error {
	f, err := readFacts(ctx, conn)
	if err != nil {
		return err
	}
	id, home := c.identity.Load(), c.nodes.homeFacts.Load()
	if name == id.Home {
		home = nil
	}
	if err := f.fit(name, id, home, len(c.config.Load().Layout.Nodes) == 1); err != nil {
		return err
	}
	if f.identity == nil && (name == id.Home || c.nodes.roster().member(name).Installed) {
		return errBlank
	}
	installed, err := install(ctx, conn, id, name)
	if err != nil {
		return err
	}
	if err := installed.is(id.Cluster, name); err != nil {
		return err
	}
	_, err = conn.Exec(ctx, "SELECT pgshard.note_promotion()")
	return err
}

// hangs reports whether clients would wait for the node in vain. One that
// refuses connections fails them quickly by itself, and serves as soon as it is back.
func (n *node) hangs() bool {
	err := n.err()
	return pgconn.Timeout(err) || errors.Is(err, context.DeadlineExceeded) ||
		errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH)
}
