package session

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

type phase uint8

const (
	// idle: no transaction is open, and each statement is its own.
	idle phase = iota
	// implicit: the proxy has opened one, until the end of the Query or batch.
	implicit
	// open: the client has sent BEGIN.
	open
	// failed: the client's transaction has had an error.
	failed
)

func (p phase) status() pgwire.TxStatus {
	switch p {
	case open:
		return pgwire.TxOpen
	case failed:
		return pgwire.TxFailed
	default:
		return pgwire.TxIdle
	}
}

// transaction is the client's transaction. No node hears of it before a
// statement needs that node.
type transaction struct {
	phase phase
	// script is true if it was opened for a Query of several statements.
	script bool
	// inherited are the modes that AND CHAIN gave it, which an error does not undo.
	modes, inherited routing.Modes

	branches []*branch
	nodes    catalog.NodeSet
	// touched are the nodes on which it has used a table.
	touched catalog.NodeSet
	// last is the branch that was joined last; spare is one to use again.
	last, spare *branch
	watch       *txn.Watch
	// ending is true during the commit, which must not wait for the client.
	ending bool

	// replay holds the SETs and savepoints, ready to send, for nodes that join later.
	replay     []string
	savepoints []savepoint
	// What a rollback undoes.
	undoable
	// before is the settings that the transaction began with.
	before *settings
	// temporaryBefore is the temporary relations that it began with.
	temporaryBefore *routing.Temporary

	// snapshotted is true once a REPEATABLE READ transaction has its snapshots: on
	// one node if it is confined, otherwise on all but those that it missed.
	snapshotted, confined bool
	missed                catalog.NodeSet
	notified              bool
	// now is the transaction's now(), once a statement has needed it on a second node.
	now string

	// These describe the running statement.
	effects   catalog.Effects
	noTables  bool
	sequences *routing.SequenceUse
	// depth counts the inner statements that are running.
	depth int
	// setting is true while a SET runs.
	setting bool
	// noticed names the settings that a node has reported as changed.
	noticed []string
	relayed int
}

// undoable is the part of a transaction that each savepoint remembers.
type undoable struct {
	// lasting is the settings that a commit would leave.
	lasting *settings
	// private is the schema as the transaction's own DDL has changed it.
	private *catalog.Snapshot
	listens []listenStep
}

func (tx *transaction) branch(node catalog.NodeID) *branch {
	if tx.nodes.Has(node) {
		for _, b := range tx.branches {
			if b.node == node {
				return b
			}
		}
	}
	return nil
}

// busy reports whether a node still owes a reply.
func (tx *transaction) busy() bool {
	return slices.ContainsFunc(tx.branches, func(b *branch) bool { return b.conn.Awaited() > 0 })
}

func (tx *transaction) beginSQL() string {
	if tx.modes == (routing.Modes{}) {
		return "BEGIN"
	}
	return "BEGIN " + modesSQL(tx.modes)
}

func modesSQL(m routing.Modes) string {
	words := []string{m.Access, m.Deferrable}
	if m.Isolation != "" {
		words = append(words, "ISOLATION LEVEL "+string(m.Isolation))
	}
	return strings.Join(words, " ")
}

// isolation returns the level that the current statement runs at.
func (s *Session) isolation() routing.Isolation {
	if s.tx.phase == idle {
		return s.settings.isolation
	}
	return cmp.Or(s.tx.modes.Isolation, s.tx.before.isolation)
}

// readOnly reports whether the transaction has been unable to write all along.
func (tx *transaction) readOnly() bool {
	if tx.modes.Access != "" {
		return tx.modes.Access == "READ ONLY"
	}
	return tx.before.values["default_transaction_read_only"] == "on"
}

// begin opens an implicit transaction, unless one of any kind is open.
func (s *Session) begin() {
	if s.tx.phase == idle {
		s.tx.phase, s.tx.before, s.tx.lasting, s.tx.temporaryBefore = implicit, s.settings, s.settings, s.temporary
	}
}

// commit ends the transaction, whatever happens.
func (s *Session) commit() error {
	err := s.commitListening(func() error {
		if s.tx.private != nil {
			return s.cluster.Publish(context.WithoutCancel(s.ctx), s.commitBranches)
		}
		return s.commitBranches()
	})
	if err != nil {
		err = s.tx.watch.Cause(err)
		s.rollback()
		return err
	}
	private := s.tx.private
	s.settings = s.tx.lasting
	if s.release(true); private == nil {
		return nil
	}
	return s.cluster.AwaitMoves(s.ctx, private)
}

func (s *Session) commitBranches() error {
	tx := &s.tx
	tx.ending = true
	branches := slices.DeleteFunc(slices.Clone(tx.branches), func(b *branch) bool { return !b.begun })
	switch len(branches) {
	case 0:
		return nil
	case 1:
		return branches[0].end("COMMIT")
	}
	slices.SortStableFunc(branches, func(a, b *branch) int { return b.needToDecide() - a.needToDecide() })
	parts := make([]txn.Branch, len(branches))
	for i, b := range branches {
		parts[i] = b
	}
	err := s.cluster.Txn().Commit(context.WithoutCancel(s.ctx), parts)
	for _, b := range branches {
		// A SET outlives PREPARE TRANSACTION, even if that is then rolled back.
		if err != nil && (tx.lasting != tx.before || len(b.unsettled) > 0) {
			b.conn.Settings = pool.Settings{}
		}
	}
	return err
}

// end runs the statement that ends a transaction's only branch.
func (b *branch) end(sql string) error {
	b.Send(sql)
	tag, err := b.finish()
	switch {
	case err != nil && b.conn.Closed() && b.role != txn.Reader:
		return outcomeUnknown(b.s.snapshot.Nodes[b.node].Name, errors.New(pgerr.From(err).Message))
	case err == nil && tag == "ROLLBACK":
		return errFailedTransaction
	}
	return err
}

// rollback ends the transaction and undoes it.
func (s *Session) rollback() {
	s.stopBranches()
	for _, b := range s.tx.branches {
		if b.begun && !b.conn.Closed() && (b.conn.Status() != pgwire.TxIdle || b.conn.Queued() > 0) {
			b.Send("ROLLBACK")
		}
	}
	for _, b := range s.tx.branches {
		b.conn.Finish()
	}
	if s.tx.phase != idle {
		s.settings, s.temporary = s.tx.before, s.tx.temporaryBefore
	}
	s.release(false)
}

// stopBranches stops what is still running, and discards its replies.
func (s *Session) stopBranches() {
	for _, b := range s.tx.branches {
		if b.conn.Awaited() > 0 {
			b.conn.Interrupt()
		}
	}
}

// abort deals with an error. As in Postgres, locks are freed now rather than
// when the client rolls back.
func (s *Session) abort() {
	tx := &s.tx
	if tx.phase == idle || tx.phase == implicit {
		s.rollback()
		return
	}
	s.stopBranches()
	if n := len(tx.savepoints); n > 0 && s.undoTo(n-1) == nil {
		tx.phase = failed
		return
	}
	modes := tx.inherited
	s.rollback()
	s.begin()
	tx.phase, tx.modes, tx.inherited = failed, modes, modes
}

// release gives up the branches of a transaction that has ended.
func (s *Session) release(committed bool) {
	tx := &s.tx
	tx.watch.End()
	if committed {
		s.settleSettings()
	}
	changed := tx.before != nil && tx.before.pooled != s.settings.pooled
	for _, b := range tx.branches {
		if changed || !committed && !b.begun && tx.effects.Any(catalog.ChangesSettings) {
			b.conn.Settings = pool.Settings{}
		}
		s.noteWrites(b)
		s.giveBack(b)
	}
	if tx.phase != idle {
		s.closePortals(0)
		s.endCursors(committed)
	}
	if tx.notified && committed && len(s.inbox.channels) > 0 {
		_ = s.tenant.listeners.catchUp() // a broken tap ends the session
	}
	s.pass.End()
	clear(tx.branches)
	*tx = transaction{branches: tx.branches[:0], spare: tx.spare}
}
