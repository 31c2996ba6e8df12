package session

import (
	"cmp"
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

const prepareTransactionTag = "PREPARE TRANSACTION"

func needsBlock(statement string) error {
	return pgerr.New(pgerr.NoActiveTransaction, statement+" can only be used in transaction blocks", "")
}

// warnOutsideBlock warns, as Postgres does, of a statement that will have no effect.
func (s *Session) warnOutsideBlock(statement string) {
	if s.tx.phase != open && !s.tx.script {
		s.warn(pgerr.NoActiveTransaction, pgerr.From(needsBlock(statement)).Message)
	}
}

func (s *Session) runBegin(c *routing.Control) error {
	if s.tx.phase == open {
		s.warn(pgerr.ActiveTransaction, "there is already a transaction in progress")
	}
	s.begin()
	s.tx.phase = open
	return s.setModes(c.Modes)
}

func (s *Session) runSetTransaction(x *execution) error {
	modes := x.plan.Control.Modes
	if x.plan.Control.Name == "" {
		s.warnOutsideBlock("SET TRANSACTION")
	}
	s.begin()
	if modes.Snapshot == "" {
		return s.setModes(modes)
	}
	if s.snapshot.Members.Len() > 1 {
		return pgerr.Refuse("a snapshot cannot be shared between transactions across nodes", "Run pg_dump without --jobs.")
	}
	b, err := s.join(s.snapshot.Home, txn.Reader)
	if err != nil {
		return err
	}
	return b.exec(string(x.args.Text.SQL))
}

func (s *Session) setModes(modes routing.Modes) error {
	tx := &s.tx
	if modes == (routing.Modes{}) {
		return nil
	}
	if tx.nodes == 0 && len(tx.savepoints) == 0 {
		tx.modes.Deferrable = cmp.Or(modes.Deferrable, tx.modes.Deferrable)
	} else if _, err := s.setEverywhere("SET TRANSACTION "+modesSQL(modes), nil); err != nil {
		return err
	}
	written := slices.ContainsFunc(tx.branches, func(b *branch) bool { return b.role != txn.Reader })
	if modes.Access == "READ WRITE" || !written && len(tx.savepoints) == 0 {
		tx.modes.Access = cmp.Or(modes.Access, tx.modes.Access)
	}
	tx.modes.Isolation = cmp.Or(modes.Isolation, tx.modes.Isolation)
	return nil
}

// runEnd runs COMMIT or ROLLBACK.
func (s *Session) runEnd(kind routing.Kind, c *routing.Control) error {
	if s.tx.phase == idle || s.tx.phase == implicit {
		if c.Chain {
			return needsBlock(c.Tag + " AND CHAIN")
		}
		s.warn(pgerr.NoActiveTransaction, "there is no transaction in progress")
		s.begin()
	}
	modes := s.tx.modes
	if c.Chain {
		modes.Isolation = s.isolation()
	}
	if kind == routing.Rollback || s.tx.phase == failed {
		c.Tag = "ROLLBACK"
		s.rollback()
	} else if err := s.commit(); err != nil {
		return err
	}
	if c.Chain {
		s.begin()
		s.tx.phase, s.tx.modes, s.tx.inherited = open, modes, modes
	}
	return nil
}

// runTwoPhase runs the client's own two-phase commit, which works on one node.
func (s *Session) runTwoPhase(x *execution, c *routing.Control) error {
	if strings.HasPrefix(c.Name, txn.Prefix) {
		return pgerr.Refuse("transaction identifiers that start with "+txn.Prefix+" belong to the proxy",
			"Choose another identifier. The proxy finishes its own prepared transactions.")
	}
	if c.Tag != prepareTransactionTag {
		return s.finishPrepared(string(x.args.Text.SQL))
	}
	if s.tx.phase != open {
		c.Tag = "ROLLBACK"
		return s.runEnd(routing.Rollback, c)
	}
	if s.tx.nodes.Len() > 1 || s.tx.private != nil || len(s.tx.listens) > 0 {
		s.rollback()
		return pgerr.Refuse("PREPARE TRANSACTION is not supported for a transaction across nodes, or with DDL or LISTEN",
			"Use COMMIT, which is atomic across nodes, or keep the transaction to keys on one node.")
	}
	node := s.snapshot.Home
	if s.tx.nodes != 0 {
		node = s.tx.nodes.First()
	}
	b, err := s.join(node, txn.Writer)
	if err == nil {
		err = b.end(string(x.args.Text.SQL))
	}
	if err != nil {
		s.rollback()
		return err
	}
	s.settings = s.tx.lasting
	s.release(true)
	return nil
}

// finishPrepared commits or rolls back a prepared transaction on whichever node has it.
func (s *Session) finishPrepared(sql string) error {
	var first error
	for node := range s.snapshot.Members.All() {
		b, err := s.join(node, txn.Writer)
		if err == nil {
			err = b.exec(sql)
		}
		if !pgerr.Is(err, pgerr.UndefinedObject) {
			return err
		}
		s.leave(b)
		first = cmp.Or(first, err)
	}
	return first
}
