package session

import (
	"context"
	"slices"
	"sync"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
)

var errCanceled = pgerr.New(pgerr.QueryCanceled, "canceling statement due to user request", "")

// canceller lets another goroutine stop a session's statement. A connection is
// within its reach only while the session holds it, so a late cancel never lands
// on the next borrower.
type canceller struct {
	mu    sync.Mutex
	stop  context.CancelCauseFunc
	conns []*pool.Conn
}

// renew returns the context for the statements to come.
func (c *canceller) renew() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		conn.AwaitCancels()
	}
	ctx, stop := context.WithCancelCause(context.Background())
	c.stop = stop
	return ctx
}

func (c *canceller) cancel(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop(cause)
	for _, conn := range c.conns {
		conn.Cancel()
	}
	// A client takes the end of its request to mean that it has been delivered.
	for _, conn := range c.conns {
		conn.AwaitCancels()
	}
}

func (c *canceller) add(conn *pool.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conns = append(c.conns, conn)
}

func (c *canceller) remove(conn *pool.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conns = slices.DeleteFunc(c.conns, func(other *pool.Conn) bool { return other == conn })
}
