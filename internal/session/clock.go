package session

import (
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// A transaction's now() is that of its first node, so that there it also agrees with defaults and triggers.

const clockSQL = `SELECT pgshard.carry(pg_catalog.now()), pgshard.carry(pg_catalog.statement_timestamp())`

// readClock returns the times for the running statement. It asks node if the transaction has none yet.
func (s *Session) readClock(node catalog.NodeID) (routing.Clock, error) {
	if len(s.tx.branches) > 0 {
		node = s.tx.branches[0].node
	}
	b, err := s.consult(node)
	if err != nil {
		return routing.Clock{}, err
	}
	b.query(clockSQL)
	rows, err := b.rows()
	if err != nil {
		return routing.Clock{}, err
	}
	if s.tx.now == "" {
		s.tx.now = rows[0][0]
	}
	return routing.Clock{Transaction: s.tx.now, Statement: rows[0][1]}, nil
}

// atTransactionClock returns a statement for one node with the transaction's now() written into it, if that node's would differ.
func (s *Session) atTransactionClock(x *execution, node catalog.NodeID) (*execution, error) {
	tx := &s.tx
	if !x.plan.Effects.Any(catalog.Clock) || tx.phase == idle || len(tx.branches) == 0 || tx.branches[0].node == node {
		return x, nil
	}
	if tx.now == "" {
		if err := s.settle(); err != nil {
			return nil, err
		}
		if _, err := s.readClock(node); err != nil {
			return nil, err
		}
	}
	sql, err := x.plan.AtClock(x.args.Text, routing.Clock{Transaction: tx.now})
	if err != nil || sql == string(x.args.Text.SQL) {
		return x, err
	}
	pinned := *x
	if pinned.sql = s.encode([]byte(sql)); x.stmt != nil {
		pinned.stmt = &statement{sql: pinned.sql, types: x.stmt.types, plan: x.plan, description: x.stmt.description}
	}
	return &pinned, nil
}
