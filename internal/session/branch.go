package session

import (
	"errors"
	"fmt"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// branch is a node's connection while it works for the client's transaction.
type branch struct {
	s    *Session
	node catalog.NodeID
	conn *pool.Conn
	role txn.BranchRole
	// pinned is true if a statement that may keep the node from preparing has found work here.
	pinned bool
	// begun is true inside a transaction block; otherwise each request commits.
	begun bool
	// quiet drops the node's notices, where another node gives the same.
	quiet bool
	// unsettled names the settings that a function may have changed here for
	// longer than the transaction.
	unsettled []string
	// mayKeep is true if the connection may have gained or lost session state.
	mayKeep bool
	// drawing is what the running statement may draw here; asked is true once the
	// question of what it drew is queued.
	drawing *routing.SequenceUse
	asked   bool
}

// query queues a simple query, given in UTF-8.
func (b *branch) query(sql string) { b.conn.Query(b.s.encode([]byte(sql))) }

// prepare adds sql, in UTF-8 and with types in home OIDs, to the open request and
// returns the name to bind. The node keeps it prepared if it is worth keeping.
func (b *branch) prepare(sql []byte, types []uint32, keep bool) string {
	st := pool.Statement{SQL: b.s.encode(sql), Types: b.s.typesFor(b.node, types)}
	if keep && b.s.meaning != 0 {
		st.ID = pool.Identify(b.s.meaning, sql, types)
	}
	name, _ := b.conn.Prepare(st)
	return name
}

// send queues one run of sql with parameters, as a request of its own.
func (b *branch) send(sql []byte, types []uint32, binding *pgwire.Binding, keep bool) {
	b.conn.Bind("", b.prepare(sql, types, keep), binding)
	b.conn.Execute("", 0)
	b.conn.Sync()
}

// flush writes what is queued, so that the node works while others are read.
func (b *branch) flush() error {
	if err := b.conn.Flush(); err != nil {
		return b.lost(err)
	}
	return nil
}

// receive returns the next frame of the oldest request's reply, which ends with
// a ReadyForQuery. Notices are passed to the client and OIDs become the home
// node's. After a node's error, which is returned as one, the reply is over.
func (b *branch) receive() (pgwire.Frame, error) {
	for {
		frame, err := b.conn.Next()
		if err != nil {
			return nil, b.lost(err)
		}
		switch frame.Type() {
		case pgwire.MsgDataRow:
			b.rowToHome(frame)
		case pgwire.MsgRowDescription:
			b.describedRows(frame)
		case pgwire.MsgError:
			return nil, b.endFailed(pgwire.DecodeError(frame))
		case pgwire.MsgNotice:
			if err := b.s.relayNotice(b, frame); err != nil {
				return nil, err
			}
			continue
		case pgwire.MsgParameterStatus:
			b.s.noticeSetting(frame)
			continue
		case pgwire.MsgNotification:
			// A function ran LISTEN here, perhaps for another client.
			continue
		}
		return frame, nil
	}
}

// next is receive without ParseComplete and BindComplete.
func (b *branch) next() (pgwire.Frame, error) {
	for {
		frame, err := b.receive()
		if err != nil || frame.Type() != pgwire.MsgParseComplete && frame.Type() != pgwire.MsgBindComplete {
			return frame, err
		}
	}
}

func (s *Session) relayNotice(b *branch, frame pgwire.Frame) error {
	// A failed commit sends ROLLBACK also where the failure has ended the transaction.
	if b.quiet || s.tx.ending && pgwire.DecodeError(frame).Code == pgerr.NoActiveTransaction {
		return nil
	}
	if err := s.write(frame); err != nil || b.conn.Ready() || s.tx.ending {
		return err
	}
	// A notice may report the progress of a long statement.
	return s.flush()
}

// endFailed reads the rest of a reply that held an error.
func (b *branch) endFailed(failure *pgerr.Error) error {
	if b.conn.Open() {
		b.conn.Sync()
	}
	for {
		frame, err := b.conn.Next()
		if err != nil || frame.Type() == pgwire.MsgReadyForQuery {
			return failure
		}
	}
}

// finish reads the rest of the oldest request's reply and returns its last tag.
func (b *branch) finish() (tag string, err error) {
	return b.each(func([][]byte) error { return nil })
}

// each calls row with the values of each row of the oldest request's reply, which
// are valid only during the call, and returns the last tag.
func (b *branch) each(row func(values [][]byte) error) (tag string, err error) {
	var values [][]byte
	for {
		frame, err := b.receive()
		if err != nil {
			return "", err
		}
		switch frame.Type() {
		case pgwire.MsgDataRow:
			if values, err = pgwire.DecodeDataRow(values[:0], frame); err == nil {
				err = row(values)
			}
			if err != nil {
				return "", err
			}
		case pgwire.MsgCommandComplete:
			tag = string(pgwire.Tag(frame))
		case pgwire.MsgReadyForQuery:
			return tag, nil
		}
	}
}

// rows returns the text rows of the oldest request's reply, in UTF-8. NULL is "".
func (b *branch) rows() ([][]string, error) {
	var rows [][]string
	_, err := b.each(func(values [][]byte) error {
		row := make([]string, len(values))
		for i, value := range values {
			text, err := b.s.decode(value)
			if err != nil {
				return err
			}
			row[i] = string(text)
		}
		rows = append(rows, row)
		return nil
	})
	return rows, err
}

// exec runs a simple query and waits for it.
func (b *branch) exec(sql string) error {
	b.query(sql)
	_, err := b.finish()
	return err
}

// lost words the failure of the connection. The client's own stays open.
func (b *branch) lost(cause error) error {
	b.conn.Close()
	name := b.s.snapshot.Nodes[b.node].Name
	if !b.begun && b.role != txn.Reader {
		return outcomeUnknown(name, cause)
	}
	if fatal, ok := errors.AsType[*pgerr.Error](cause); ok {
		e := *fatal
		e.Severity, e.SeverityUnlocalized = "ERROR", "ERROR"
		e.Message = fmt.Sprintf("node %s: %s", name, fatal.Message)
		return &e
	}
	return pool.Unreachable(name, cause)
}

func outcomeUnknown(node string, cause error) error {
	return pgerr.New(pgerr.OutcomeUnknown,
		fmt.Sprintf("the connection to node %s was lost, and it is not known whether the transaction committed: %v", node, cause),
		"Check whether its changes are there before you run it again.")
}

// noteWork records that the running statement has done something on the node.
func (b *branch) noteWork() {
	b.pinned = b.pinned || branchRole(b.s.tx.effects) == txn.MustDecide
}

// needToDecide ranks the branches by how likely Postgres is to refuse to prepare them.
func (b *branch) needToDecide() int {
	switch {
	case b.pinned:
		return 2
	case b.mayKeep:
		return 1
	default:
		return 0
	}
}

// The rest of the methods make a branch a txn.Branch.

func (b *branch) Node() catalog.NodeID { return b.node }
func (b *branch) PID() uint32          { return b.conn.PID() }
func (b *branch) Abandon()             { b.conn.Close() }

// Role knows better than the plans, which take an opaque function for a writer.
func (b *branch) Role() txn.BranchRole {
	if b.role == txn.Writer && b.s.tx.readOnly() {
		return txn.Reader
	}
	return b.role
}

func (b *branch) Send(sql string) {
	b.query(sql)
	_ = b.conn.Flush() // Wait finds the connection closed
}

func (b *branch) Wait() (tag string, err error) {
	if tag, err = b.finish(); err != nil && b.conn.Closed() {
		return "", fmt.Errorf("%w: %s", txn.ErrLost, pgerr.From(err).Message)
	}
	return tag, err
}
