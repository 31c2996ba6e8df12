package pool

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

const (
	readBufferSize = 16 << 10
	// keptBufferSize is the largest write buffer that an idle connection keeps.
	keptBufferSize = 256 << 10
	cancelTimeout  = 5 * time.Second
)

// Conn is a node connection: a queue of requests, each of which the node answers
// up to a ReadyForQuery. Requests are buffered until Next or Flush, so all that
// is ready goes in one write. Only its borrower may use it, except for Cancel
// and Close.
type Conn struct {
	// Settings are the session settings in force.
	Settings Settings
	// Custom lists the custom settings that have ever been set here. Postgres
	// cannot forget one: it reads as empty from then on, not as missing.
	Custom []string
	// Drawer stands for the borrower whose values currval and lastval give here, or is 0.
	Drawer uint64

	link *pgwire.Link
	in   *pgwire.Reader
	out  []byte

	// requests[answered:] await their ReadyForQuery.
	requests []request
	answered int
	// next is what Lead has queued for the request to come.
	next request
	// open is true while the last request still lacks its Sync.
	open     bool
	status   pgwire.TxStatus
	prepared preparedSet

	closed  atomic.Bool
	cancels sync.WaitGroup

	queue      *queue
	generation generation
	idleSince  time.Time
}

type request struct {
	// hidden requests are the proxy's own; Next skips their replies.
	hidden bool
	// parses counts the Parse messages that the node has yet to answer.
	parses int
	// leads counts the statements from Lead that the node has yet to answer.
	leads int
	// columns is the borrower's note on the rows of the reply.
	columns pgwire.BinaryColumns
}

func newConn(link *pgwire.Link) *Conn {
	c := &Conn{link: link, in: pgwire.NewReader(link.Conn, readBufferSize), status: pgwire.TxIdle, Settings: Defaults}
	c.prepared.init()
	return c
}

// PID returns the process id of the connection's backend.
func (c *Conn) PID() uint32 { return c.link.PID }

// Parameters returns the settings that the node last reported.
func (c *Conn) Parameters() map[string]string { return c.link.Parameters }

// Status returns the transaction status of the last ReadyForQuery.
func (c *Conn) Status() pgwire.TxStatus { return c.status }

// Awaited returns the number of requests, hidden ones apart, not yet fully answered.
func (c *Conn) Awaited() int {
	n := 0
	for _, r := range c.requests[c.answered:] {
		if !r.hidden {
			n++
		}
	}
	return n
}

// Open reports whether the last request still lacks its Sync.
func (c *Conn) Open() bool { return c.open }

// Query queues a simple query.
func (c *Conn) Query(sql []byte) {
	c.push(false)
	c.out = pgwire.AppendText(c.out, pgwire.MsgQuery, sql)
}

// Hidden queues a simple query whose reply Next skips. What follows it relies on
// it, so its failure closes the connection.
func (c *Conn) Hidden(sql string) {
	c.push(true)
	c.out = pgwire.AppendText(c.out, pgwire.MsgQuery, sql)
}

// Lead queues a hidden statement as the start of the next request, which spares
// the node a write and the proxy a wake-up. The node keeps it prepared.
func (c *Conn) Lead(sql string) {
	name, parsing := c.parse(Statement{ID: Identify(0, []byte(sql), nil), SQL: []byte(sql)})
	if c.next.leads++; parsing {
		c.next.parses++
	}
	c.out = pgwire.AppendExecute(pgwire.AppendBind(c.out, "", name, new(pgwire.Binding)), "", 0)
}

func (c *Conn) push(hidden bool) {
	c.next.hidden = hidden
	c.requests, c.next = append(c.requests, c.next), request{}
}

// Call queues a FunctionCall.
func (c *Conn) Call(call pgwire.Frame) {
	c.push(false)
	c.out = append(c.out, call...)
}

// Bind adds a Bind of a name that Prepare returned to the open request.
func (c *Conn) Bind(portal, statement string, binding *pgwire.Binding) {
	c.extend()
	c.out = pgwire.AppendBind(c.out, portal, statement, binding)
}

// Describe adds a Describe to the open request.
func (c *Conn) Describe(object pgwire.Object, name string) {
	c.extend()
	c.out = pgwire.AppendNamed(c.out, pgwire.MsgDescribe, object, name)
}

// Execute adds an Execute to the open request. A limit of 0 asks for every row.
func (c *Conn) Execute(portal string, limit int) {
	c.extend()
	c.out = pgwire.AppendExecute(c.out, portal, limit)
}

// ClosePortal queues a hidden request that closes a portal.
func (c *Conn) ClosePortal(name string) {
	c.push(true)
	c.out = pgwire.AppendNamed(c.out, pgwire.MsgClose, pgwire.Portal, name)
	c.out = pgwire.AppendFrame(c.out, pgwire.MsgSync, nil)
}

// AskFlush makes the node send what it has of the open request's reply.
func (c *Conn) AskFlush() { c.out = pgwire.AppendFrame(c.out, pgwire.MsgFlush, nil) }

// Sync ends the open request.
func (c *Conn) Sync() {
	c.extend()
	c.open = false
	c.out = pgwire.AppendFrame(c.out, pgwire.MsgSync, nil)
}

// Append queues a message that has no reply of its own, as those of COPY.
func (c *Conn) Append(typ byte, body []byte) { c.out = pgwire.AppendFrame(c.out, typ, body) }

// QueuedColumns holds a note on the rows of the newest request.
func (c *Conn) QueuedColumns() *pgwire.BinaryColumns { return &c.requests[len(c.requests)-1].columns }

// AnsweredColumns returns that note for the request being answered.
func (c *Conn) AnsweredColumns() *pgwire.BinaryColumns { return &c.requests[c.answered].columns }

// Queued returns the number of bytes that the next Flush will write.
func (c *Conn) Queued() int { return len(c.out) }

// extend opens an extended-protocol request if none is open.
func (c *Conn) extend() {
	if !c.open {
		c.open = true
		c.push(false)
		c.out = c.prepared.appendCloses(c.out)
	}
}

// Flush writes what is queued. A failure closes the connection.
func (c *Conn) Flush() error {
	if len(c.out) == 0 {
		return nil
	}
	err := c.Write(c.out)
	if c.out = c.out[:0]; cap(c.out) > keptBufferSize {
		c.out = nil
	}
	return err
}

// Ready reports whether Next has a frame at hand.
func (c *Conn) Ready() bool { return c.in.Ready() }

// Await waits at most so long for a frame, and reports whether Next has one, or an error, at hand.
func (c *Conn) Await(patience time.Duration) bool {
	if c.in.Ready() {
		return true
	}
	c.SetDeadline(time.Now().Add(patience))
	_, err := c.in.Peek()
	c.SetDeadline(time.Time{})
	return !isTimeout(err)
}

// SetDeadline bounds Next, which loses nothing when it gives up. Zero lifts the bound.
func (c *Conn) SetDeadline(t time.Time) { _ = c.link.Conn.SetReadDeadline(t) }

// Next flushes, and returns the next frame of the oldest request's reply. It is
// valid until the next call. An error other than a deadline's closes the connection.
func (c *Conn) Next() (pgwire.Frame, error) {
	if err := c.Flush(); err != nil {
		return nil, err
	}
	for {
		frame, err := c.in.Next()
		if err != nil {
			if !isTimeout(err) {
				c.Close()
			}
			return nil, err
		}
		if frame.Type() == pgwire.MsgDataRow && !c.requests[c.answered].hidden {
			return frame, nil
		}
		if visible, err := c.account(frame); err != nil {
			c.Close()
			return nil, err
		} else if visible {
			return frame, nil
		}
	}
}

// account follows the connection's state through a frame.
func (c *Conn) account(frame pgwire.Frame) (visible bool, err error) {
	current := &c.requests[c.answered]
	visible = !current.hidden && current.leads == 0
	switch frame.Type() {
	case pgwire.MsgCommandComplete:
		current.leads = max(0, current.leads-1)
	case pgwire.MsgParseComplete:
		current.parses--
		c.prepared.confirm()
	case pgwire.MsgCloseComplete:
		return false, nil
	case pgwire.MsgParameterStatus:
		name, value, err := pgwire.DecodeParameterStatus(frame)
		c.link.Parameters[name] = value
		return visible, err
	case pgwire.MsgError:
		failure := pgwire.DecodeError(frame)
		if !visible || failure.SeverityUnlocalized != "ERROR" {
			return false, failure
		}
		c.prepared.review(failure)
	case pgwire.MsgReadyForQuery:
		c.status = pgwire.TxStatus(frame[len(frame)-1])
		c.prepared.reject(current.parses)
		if c.answered++; c.answered == len(c.requests) {
			c.requests, c.answered = c.requests[:0], 0
		}
	}
	return visible, nil
}

// Drain ends the open request and reads every reply that is due. It returns the
// first error among them.
func (c *Conn) Drain() error {
	if c.open {
		c.Sync()
	}
	var first error
	for len(c.requests) > 0 {
		// Next would skip a hidden reply and wait for more.
		c.requests[len(c.requests)-1].hidden = false
		frame, err := c.Next()
		if err != nil {
			return err
		}
		if frame.Type() == pgwire.MsgError && first == nil {
			first = pgwire.DecodeError(frame)
		}
	}
	return first
}

// Cancel asks the node to stop the running statement, without waiting. The
// borrower must call AwaitCancels before it sends what must not be stopped.
func (c *Conn) Cancel() {
	c.cancels.Go(func() {
		ctx, stop := context.WithTimeout(context.Background(), cancelTimeout)
		defer stop()
		// A request that may yet arrive could stop somebody else's statement.
		if c.link.Cancel(ctx) != nil {
			c.Close()
		}
	})
}

// AwaitCancels returns once no cancel request is on its way.
func (c *Conn) AwaitCancels() { c.cancels.Wait() }

// Close breaks the connection, which ends a Next. It must still be released.
func (c *Conn) Close() {
	if !c.closed.Swap(true) {
		_ = c.link.Conn.Close()
	}
}

// Closed reports whether the connection is broken.
func (c *Conn) Closed() bool { return c.closed.Load() }

// Interrupt stops whatever is running and discards the replies that are due. It
// closes the connection if the node does not comply in time.
func (c *Conn) Interrupt() {
	if len(c.requests) == 0 {
		return
	}
	defer c.SetDeadline(time.Time{})
	// A cancel that arrives between two messages is ignored, so it is repeated.
	for wait := StallTime; wait < cancelTimeout; wait *= 4 {
		c.SetDeadline(time.Now().Add(wait))
		err := c.Drain()
		if !isTimeout(err) {
			c.AwaitCancels()
			return
		}
		c.Cancel()
	}
	c.Close()
}

// Finish discards the replies that are due, from statements that are quick.
func (c *Conn) Finish() {
	if len(c.requests) > 0 {
		c.SetDeadline(time.Now().Add(cancelTimeout))
		if isTimeout(c.Drain()) {
			c.Close()
		}
		c.SetDeadline(time.Time{})
	}
}

// Write sends whole COPY messages at once. While nothing is queued, one goroutine
// may call it as another calls Next.
func (c *Conn) Write(frames []byte) error {
	_, err := c.link.Conn.Write(frames)
	if err != nil {
		c.Close()
	}
	return err
}

// Discard ends a connection that holds a client's state. It returns once the
// node has let go of that client's locks.
func (c *Conn) Discard() {
	if !c.Closed() {
		c.Hidden("SELECT pg_catalog.pg_advisory_unlock_all()")
		c.Finish()
		c.hangUp()
	}
	c.Release()
}
