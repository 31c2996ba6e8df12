package session

import (
	"errors"

	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

var errMissedSnapshot = errors.New("it was down when this REPEATABLE READ transaction took its snapshots")

// takeSnapshots gives a REPEATABLE READ transaction, at its first statement, one
// view of every node that it may come to use.
func (s *Session) takeSnapshots() error {
	tx := &s.tx
	if tx.phase == idle || tx.snapshotted || s.isolation() != routing.RepeatableRead {
		return nil
	}
	if len(s.snapshot.Moving) > 0 {
		if err := s.pass.Enter(s.ctx, cluster.Full); err != nil {
			return err
		}
	}
	tx.snapshotted = true
	if _, tx.confined = s.scope.KeyNode(); tx.confined || s.snapshot.Members.Len() == 1 {
		return nil
	}
	mayRestart := tx.nodes == 0
	var missed catalog.NodeSet
	for node := range s.snapshot.Members.All() {
		if _, err := s.join(node, txn.Reader); isUnreachable(err) {
			missed |= node.Set()
		} else if err != nil {
			return err
		}
	}
	tx.missed = missed
	for attempt := 0; ; attempt++ {
		if !mayRestart {
			attempt = patientAttempt
		}
		if valid, err := s.snapshotTogether(tx.branches, attempt); valid || err != nil {
			return err
		}
		if !mayRestart {
			return pgerr.New(pgerr.SerializationFailure, "could not take consistent snapshots on all nodes in time",
				"Run the transaction again.")
		}
		for _, b := range tx.branches {
			b.conn.Hidden("ROLLBACK")
			b.beginBlock()
		}
	}
}

// patientAttempt stays in the gate longest, for a transaction that holds locks
// and so cannot begin again.
const patientAttempt = 8

// snapshotTogether makes the branches take their transactions' snapshots, and
// reports whether no commit across nodes came between.
func (s *Session) snapshotTogether(branches []*branch, attempt int) (valid bool, err error) {
	var nodes catalog.NodeSet
	for _, b := range branches {
		nodes |= b.node.Set()
	}
	ticket, err := s.cluster.Txn().BeginRead(s.ctx, nodes, attempt)
	if err != nil {
		return false, err
	}
	err = s.execAll(branches, "SELECT")
	return ticket.End(), err
}
