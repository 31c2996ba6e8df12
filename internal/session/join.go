package session

import (
	"context"
	"fmt"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// join returns the node's branch of the current transaction, in at least the given role.
func (s *Session) join(node catalog.NodeID, role txn.BranchRole) (*branch, error) {
	if s.ctx.Err() != nil {
		return nil, context.Cause(s.ctx)
	}
	if !s.tx.noTables && !s.tx.touched.Has(node) {
		if err := s.checkNewNode(node); err != nil {
			return nil, err
		}
		s.tx.touched |= node.Set()
	}
	b := s.tx.branch(node)
	if b == nil {
		var err error
		if b, err = s.borrow(node); err != nil {
			return nil, err
		}
		s.enlist(b)
	} else if err := s.pass.Admit(s.ctx, s.snapshot, node.Set()); err != nil {
		return nil, err
	}
	if !b.begun && s.tx.phase != idle {
		b.beginBlock()
	}
	b.role = max(b.role, role)
	b.mayKeep = b.mayKeep || s.tx.effects.Any(catalog.SessionState)
	b.quiet = false
	s.tx.last = b
	if node == s.snapshot.Home {
		return b, s.useSequences(b, s.tx.sequences)
	}
	return b, nil
}

// joinAll joins the nodes in rising order, so that clients do not each hold what
// another is waiting for.
func (s *Session) joinAll(nodes catalog.NodeSet, role txn.BranchRole) ([]*branch, error) {
	branches := make([]*branch, 0, nodes.Len())
	for node := range nodes.All() {
		b, err := s.join(node, role)
		if err != nil {
			return nil, err
		}
		branches = append(branches, b)
	}
	return branches, nil
}

// checkNewNode refuses a node on which the transaction's isolation could not hold.
func (s *Session) checkNewNode(node catalog.NodeID) error {
	switch {
	case s.tx.touched != 0 && s.isolation() == routing.Serializable:
		return pgerr.Refuse("a SERIALIZABLE transaction cannot use more than one node",
			"Keep the transaction to keys on one node, or use REPEATABLE READ.")
	case s.tx.missed.Has(node):
		return pool.Unreachable(s.snapshot.Nodes[node].Name, errMissedSnapshot)
	case s.tx.touched != 0 && s.tx.confined:
		return pgerr.Refuse(
			fmt.Sprintf("this REPEATABLE READ transaction is confined to one node, and has no snapshot on %s", s.snapshot.Nodes[node].Name),
			"Do not set pgshard.key in a REPEATABLE READ transaction that needs other nodes.")
	}
	return nil
}

func (s *Session) wantOn(node catalog.NodeID) *pool.Want {
	settings := s.settings
	if s.tx.phase != idle {
		settings = s.tx.before
	}
	s.want = pool.Want{
		Node: node, Role: s.role, Settings: settings.pooled, Custom: s.custom,
		ReadsSettings: s.tx.effects.Any(catalog.ReadsSettings), Holding: s.tx.nodes != 0,
	}
	return &s.want
}

// borrow returns a branch that is not yet part of the transaction.
func (s *Session) borrow(node catalog.NodeID) (*branch, error) {
	if err := s.pass.Admit(s.ctx, s.snapshot, node.Set()); err != nil {
		return nil, err
	}
	conn, err := s.connection(node)
	if err != nil {
		return nil, err
	}
	s.canceller.add(conn)
	conn.Define(s.custom...)
	if conn.Drawer != s.sequences.drawer {
		conn.Drawer = 0
	}
	b := s.tx.spare
	if s.tx.spare = nil; b == nil {
		b = new(branch)
	}
	*b = branch{s: s, node: node, conn: conn}
	return b, nil
}

func (s *Session) connection(node catalog.NodeID) (*pool.Conn, error) {
	conn := s.kept[node]
	if conn == nil {
		return s.pools.Acquire(s.ctx, s.wantOn(node))
	}
	err := conn.Renew(s.wantOn(node))
	if conn.Closed() {
		s.loseKept(node)
	}
	return conn, err
}

func (s *Session) enlist(b *branch) {
	tx := &s.tx
	tx.branches, tx.nodes = append(tx.branches, b), tx.nodes|b.node.Set()
	if tx.watch != nil {
		tx.watch.Add(b.node, b.PID())
		return
	}
	// A kept home connection may hold advisory locks without being in the transaction.
	home := s.kept[s.snapshot.Home]
	if tx.nodes.Has(s.snapshot.Home) {
		home = nil
	}
	if len(tx.branches) > 1 || home != nil {
		tx.watch = s.cluster.Txn().Track()
		for _, each := range tx.branches {
			tx.watch.Add(each.node, each.PID())
		}
		if home != nil {
			tx.watch.Add(s.snapshot.Home, home.PID())
		}
	}
}

// beginBlock queues the transaction so far, ahead of the branch's first statement.
func (b *branch) beginBlock() {
	b.begun = true
	b.conn.Lead(b.s.tx.beginSQL())
	for _, step := range b.s.tx.replay {
		b.conn.Hidden(step)
	}
}

// aside lets do ask Postgres something in the client's session, without drawing
// a node into the transaction.
func (s *Session) aside(do func(*branch) error) error {
	if err := s.settle(); err != nil {
		return err
	}
	home := s.snapshot.Home
	b := s.tx.branch(home)
	if b == nil && s.tx.nodes != 0 && s.temporary == nil {
		b = s.tx.branches[0]
	}
	if b != nil {
		return do(b)
	}
	b, err := s.onAnyNode(s.borrow)
	if err != nil {
		return err
	}
	defer s.giveBack(b)
	if s.tx.phase != idle && (len(s.tx.replay) > 0 || s.tx.setting) {
		b.beginBlock()
	}
	err = do(b)
	if b.begun {
		b.conn.Hidden("ROLLBACK")
	}
	b.conn.Finish()
	return err
}

// onAnyNode gets a branch that will be asked about the schema or the time. It
// prefers the home node, but goes on without it.
func (s *Session) onAnyNode(get func(catalog.NodeID) (*branch, error)) (*branch, error) {
	home := s.snapshot.Home
	b, err := get(home)
	if isUnreachable(err) && s.temporary == nil {
		for node := range (s.snapshot.Members &^ home.Set()).All() {
			if other, otherErr := get(node); otherErr == nil {
				return other, nil
			}
		}
	}
	return b, err
}

// consult joins a node for a question. Another may answer in place of the home node.
func (s *Session) consult(node catalog.NodeID) (*branch, error) {
	join := func(node catalog.NodeID) (*branch, error) { return s.join(node, txn.Reader) }
	if node != s.snapshot.Home {
		return join(node)
	}
	return s.onAnyNode(join)
}

func isUnreachable(err error) bool {
	return pgerr.Is(err, pgerr.ConnectionFailure) || pgerr.Is(err, pgerr.CannotConnect)
}

// giveBack returns a branch's connection to its pool, unless the client keeps it.
func (s *Session) giveBack(b *branch) {
	s.canceller.remove(b.conn)
	if !s.keep(b) {
		b.conn.Release()
	}
	s.tx.spare = b
}

// leave gives up a branch that has been rolled back before the transaction's end.
func (s *Session) leave(b *branch) {
	s.tx.branches = slices.DeleteFunc(s.tx.branches, func(other *branch) bool { return other == b })
	s.tx.nodes &^= b.node.Set()
	s.tx.touched &= s.tx.nodes
	s.giveBack(b)
}
