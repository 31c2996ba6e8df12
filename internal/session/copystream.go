package session

import (
	"fmt"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// maxHeldRows is how much of the home node's share is held back, when its COPY
// could not be interrupted to ask it something.
const maxHeldRows = 32 << 20

// copyStream is one node's side of a COPY FROM. The session's goroutine writes
// to it. Another reads the node's replies meanwhile, or its notices would fill
// the connection and stall it.
type copyStream struct {
	copy   *copyIn
	branch *branch
	// echo marks the copies of a replicated table after the first, whose answers add nothing.
	echo bool
	// held delays the node's COPY until the end, or until too much has gathered.
	held bool
	// started is true once the node has had a COPY.
	started bool
	// out is one CopyData that lacks its length, or is empty.
	out []byte
	// lines is of the node's current COPY, and nil before that has any data.
	lines *lineLog

	// done is nil unless the node is in COPY. Once it is closed, the fields below may be read.
	done    chan struct{}
	stored  int64
	failure *copyFault
}

// start puts the node into COPY.
func (n *copyStream) start() error {
	n.copy.output.Lock()
	defer n.copy.output.Unlock()
	n.held, n.started, n.branch.quiet = false, true, n.echo
	n.branch.conn.Query(n.copy.sql)
	if frame, err := n.branch.next(); err != nil {
		return err
	} else if frame.Type() != pgwire.MsgCopyInResponse {
		return fmt.Errorf("a node answered COPY with a message of type %q", frame.Type())
	}
	if n.lines == nil {
		n.lines = new(lineLog)
	}
	n.done = make(chan struct{})
	go n.read()
	return nil
}

// send queues a row.
func (n *copyStream) send(row *pgwire.CopyRow) error {
	if n.lines == nil {
		n.lines = new(lineLog)
		if header := n.copy.header; header != nil && !row.Header {
			n.append(header)
		}
	}
	n.append(row)
	if len(n.out) < flushSize || n.held && len(n.out) < maxHeldRows {
		return nil
	}
	return n.flush()
}

func (n *copyStream) append(row *pgwire.CopyRow) {
	if len(n.out) == 0 {
		n.out, _ = pgwire.BeginFrame(n.out, pgwire.MsgCopyData)
	}
	n.out = append(n.out, row.Data...)
	n.lines.add(row.Line, n.copy.format.Lines(row, n.lines.sent == 0))
}

func (n *copyStream) flush() error {
	if len(n.out) == 0 {
		return nil
	}
	if n.done == nil {
		if err := n.start(); err != nil {
			return err
		}
	}
	n.write(pgwire.EndFrame(n.out, 0))
	n.out = n.out[:0]
	return nil
}

// write leaves a broken connection for the reader to report.
func (n *copyStream) write(frames []byte) { _ = n.branch.conn.Write(frames) }

// end sends the remaining rows and then last, a CopyDone or a CopyFail.
func (n *copyStream) end(last pgwire.Frame) error {
	err := n.flush()
	if n.done != nil {
		n.write(last)
	}
	return err
}

// wait returns once the node has answered end.
func (n *copyStream) wait() {
	if n.done != nil {
		<-n.done
		n.done, n.lines = nil, nil
	}
}

// read follows the node's reply to its end.
func (n *copyStream) read() {
	defer close(n.done)
	for {
		frame, err := n.branch.conn.Next()
		if err != nil {
			n.fail(&copyFault{err: n.branch.lost(err)})
			return
		}
		switch frame.Type() {
		case pgwire.MsgReadyForQuery:
			return
		case pgwire.MsgCommandComplete:
			n.stored += parseNumber(string(pgwire.Tag(frame)))
		case pgwire.MsgError:
			// A node answers a CopyFail with an error that says nothing new.
			if e := pgwire.DecodeError(frame); e.Code != pgerr.QueryCanceled || e.Routine != "CopyGetData" {
				n.fail(&copyFault{err: e, line: n.traceContext(e)})
			}
		case pgwire.MsgNotice, pgwire.MsgParameterStatus:
			n.pass(frame)
		}
	}
}

func (n *copyStream) fail(fault *copyFault) {
	if n.failure == nil {
		n.failure = fault
	}
	n.copy.failed.Store(true)
}

// pass gives the session a frame that is not about the COPY's outcome.
func (n *copyStream) pass(frame pgwire.Frame) {
	c := n.copy
	c.output.Lock()
	defer c.output.Unlock()
	if frame.Type() == pgwire.MsgParameterStatus {
		c.s.noticeSetting(frame)
		return
	}
	if n.echo {
		return
	}
	notice := pgwire.DecodeError(frame)
	n.traceContext(notice)
	switch notice.Routine {
	case "CopyFrom":
		c.skipped = skippedRows{notice, c.skipped.count + parseNumber(notice.Message)}
		return
	case "NextCopyFrom", "CopyFromTextLikeOneRow":
		notice.Message, _ = n.traceLine(notice.Message)
	}
	if err := c.s.relayNotice(n.branch, pgwire.AppendNotice(nil, notice)); err != nil {
		n.fail(&copyFault{err: err})
	}
}
