package txn

import (
	"errors"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// ErrLost is wrapped by the error of a Branch whose connection broke.
var ErrLost = errors.New("connection to the node was lost")

// Branch is one node's part of a client's transaction, on the client's own connection.
type Branch interface {
	Node() catalog.NodeID
	// PID is the process id of the connection's backend.
	PID() uint32
	Role() BranchRole
	// Send writes a simple query, which may hold several statements, without
	// waiting for its reply. A failure to write is reported by Wait.
	Send(sql string)
	// Wait reads the oldest outstanding reply and returns its last command tag.
	// The error is a *pgerr.Error from the node, or wraps ErrLost.
	Wait() (tag string, err error)
	// Abandon closes the connection, which ends a Wait. It may be called from
	// any goroutine, and more than once.
	Abandon()
}

// BranchRole says what a branch has done, and so how it ends.
type BranchRole uint8

// The roles of a branch.
const (
	// Reader has changed nothing, though it may hold locks.
	Reader BranchRole = iota
	// Writer may have changed something.
	Writer
	// MustDecide is a writer that Postgres may be unable to prepare: it used NOTIFY,
	// LISTEN, a temporary table or a cursor WITH HOLD.
	MustDecide
)
