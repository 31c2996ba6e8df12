package cluster

import (
	"context"
	"net"

	"github.com/jackc/pgx/v5/pgconn"
)

// reign is the time for which one server is taken for a node's primary. When it
// ends, the service role's connections there break and no more can be made. A
// node with no primary has a reign that has ended; one with no replicas has nil.
type reign struct {
	address string
	ctx     context.Context
	end     context.CancelCauseFunc
}

func newReign(address string) *reign {
	r := &reign{address: address}
	r.ctx, r.end = context.WithCancelCause(context.Background())
	return r
}

// err returns why the reign has ended, or nil.
func (r *reign) err() error {
	if r == nil {
		return nil
	}
	return context.Cause(r.ctx)
}

// tie makes the connections of dial end with the reign.
func (r *reign) tie(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if err := r.err(); err != nil {
			return nil, err
		}
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &tiedConn{conn, context.AfterFunc(r.ctx, func() { _ = conn.Close() })}, nil
	}
}

type tiedConn struct {
	net.Conn
	untie func() bool
}

func (c *tiedConn) Close() error {
	c.untie()
	return c.Conn.Close()
}
