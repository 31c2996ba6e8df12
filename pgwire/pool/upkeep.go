package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

const dialTimeout = 5 * time.Second

// replace fills the caller's slot with a new connection, or gives the slot up.
func (q *queue) replace(ctx context.Context, old *Conn, under generation) (*Conn, error) {
	p := q.node
	if old != nil {
		old.hangUp()
	}
	conn, err := dial(ctx, under.node, q.role)
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, old)
	// SetDown could not break a connection that was still being made.
	if err == nil && p.outages != under.outages {
		conn.Close()
		err = Unreachable(under.node.Name, errors.New("it went out of service"))
	}
	if err != nil {
		q.free(nil)
		p.serve()
		return nil, err
	}
	conn.queue, conn.generation = q, under
	p.conns[conn] = struct{}{}
	return conn, nil
}

func dial(ctx context.Context, node *Node, role *Role) (*Conn, error) {
	if node == nil {
		return nil, errRemoved
	}
	bounded, stop := context.WithTimeout(ctx, dialTimeout)
	defer stop()
	link, err := pgwire.Dial(bounded, node.Target, pgwire.Login{User: role.name, Key: role.key.Load()})
	if ctx.Err() != nil && err != nil {
		return nil, context.Cause(ctx)
	}
	if refusal, ok := errors.AsType[*pgerr.Error](err); ok {
		return nil, pgerr.New(refusal.Code, fmt.Sprintf("node %s: %s", node.Name, refusal.Message), refusal.Hint)
	} else if err != nil {
		return nil, Unreachable(node.Name, err)
	}
	conn := newConn(link)
	if err := conn.checkIdentity(node); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (c *Conn) checkIdentity(node *Node) error {
	if node.IdentityQuery == "" {
		return nil
	}
	c.SetDeadline(time.Now().Add(dialTimeout))
	defer c.SetDeadline(time.Time{})
	c.Query([]byte(node.IdentityQuery))
	matches := false
	for c.Awaited() > 0 {
		frame, err := c.Next()
		if err != nil {
			return Unreachable(node.Name, err)
		}
		if frame.Type() == pgwire.MsgDataRow {
			row, _ := pgwire.DecodeDataRow(nil, frame)
			matches = len(row) == 1 && string(row[0]) == node.Identity
		}
	}
	if !matches {
		return pgerr.New(pgerr.CannotConnect,
			fmt.Sprintf("the server at %s is not node %s of this cluster", node.Target.Address, node.Name),
			"Check the addresses in the node lines.")
	}
	return nil
}

// hangUp says goodbye first, so that the node logs no broken connection.
func (c *Conn) hangUp() {
	if !c.Closed() {
		c.Append(pgwire.MsgTerminate, nil)
		_ = c.Flush()
		c.Close()
	}
}

// configure takes the zero Node for one that is not a member.
func (p *nodePool) configure(node Node) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case node == Node{}:
		p.node, p.down = nil, nil
		p.dismissWaiters()
	case p.node == nil || *p.node != node:
		p.node = &node
	}
	p.trim()
}

func (p *nodePool) setDown(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.down = cause; cause == nil {
		return
	}
	p.outages++
	for conn := range p.conns {
		conn.Close()
	}
	p.dismissWaiters()
	p.trim()
}

func (p *nodePool) dismissWaiters() {
	for _, q := range p.queues {
		for w := q.first(); w != nil; w = q.first() {
			q.leave(w)
			w.failure = p.refusal()
			w.granted <- nil
		}
	}
}

func (p *nodePool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trim()
}

// trim closes the idle connections that nobody should get any more.
func (p *nodePool) trim() {
	config := p.set.Config()
	for _, q := range p.queues {
		q.dropIdle(func(_ int, conn *Conn) bool {
			return conn.Closed() || conn.generation != q.generation() || q.slots > config.Size ||
				time.Since(conn.idleSince) > config.IdleTimeout
		})
	}
	p.serve()
}

func (p *nodePool) appendStats(all []Stats) []Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.node == nil {
		return all
	}
	for role, q := range p.queues {
		all = append(all, Stats{
			Node: p.node.Name, Role: role.name, Idle: len(q.idle), Lent: q.slots - len(q.idle),
			Waiting: q.holders.Len() + q.newcomers.Len(), Waits: q.waits, Waited: q.waited,
		})
	}
	return all
}
