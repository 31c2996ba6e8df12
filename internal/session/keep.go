package session

import (
	"context"
	"fmt"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// holdsStateSQL finds what would be lost, or leak, if the connection changed hands.
const holdsStateSQL = `SELECT EXISTS (SELECT FROM pg_catalog.pg_cursors WHERE is_holdable)
	OR EXISTS (SELECT FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND pid = pg_catalog.pg_backend_pid())
	OR EXISTS (SELECT FROM pg_catalog.pg_depend WHERE refclassid = 'pg_catalog.pg_namespace'::pg_catalog.regclass
		AND refobjid = pg_catalog.pg_my_temp_schema())`

// keep decides whether a branch's connection stays with the client, which it
// does for as long as it holds temporary objects, cursors or advisory locks.
func (s *Session) keep(b *branch) bool {
	_, kept := s.kept[b.node]
	if b.conn.Status() != pgwire.TxIdle {
		b.conn.Close()
	}
	keep := kept
	if s.pools.Config().Mode == pool.Session || s.seeded && b.node == s.snapshot.Home {
		keep = true
	} else if b.mayKeep && !b.conn.Closed() {
		keep = b.holdsState()
	}
	switch {
	case b.conn.Closed() && (kept || b.mayKeep && keep):
		s.kept[b.node] = b.conn
		s.loseKept(b.node)
		return true
	case keep && !b.conn.Closed():
		s.kept[b.node] = b.conn
		return true
	}
	delete(s.kept, b.node)
	return false
}

// holdsState answers yes when it cannot tell.
func (b *branch) holdsState() bool {
	b.query(holdsStateSQL)
	rows, err := b.rows()
	return err != nil || rows[0][0] == "t"
}

// loseKept ends the session: the client would go on believing in its locks and tables.
func (s *Session) loseKept(node catalog.NodeID) {
	s.kept[node].Discard()
	delete(s.kept, node)
	s.fatal = pgerr.New(pgerr.ConnectionFailure,
		fmt.Sprintf("the connection to node %s was lost, and this session's state with it", s.snapshot.Nodes[node].Name),
		"Connect again.")
}

// followTemporary reads the client's temporary relations after a statement that
// may have changed them.
func (s *Session) followTemporary(x *execution) error {
	if x.plan.Effects.Any(catalog.SessionState) && x.plan.Effects.Any(catalog.ChangesSchema|catalog.UsesTemporary|catalog.Opaque) &&
		s.tx.nodes.Has(s.snapshot.Home) {
		return s.readTemporary()
	}
	return nil
}

// Ask runs a query of one value inside the client's transaction, for the cluster.
func (s *Session) Ask(_ context.Context, node catalog.NodeID, sql string) (string, error) {
	b, err := s.join(node, txn.Reader)
	if err != nil {
		return "", err
	}
	b.query(sql)
	rows, err := b.rows()
	if err != nil || len(rows) == 0 {
		return "", err
	}
	return rows[len(rows)-1][0], nil
}

func (s *Session) runDiscard(x *execution) error {
	tag := x.plan.Control.Tag
	all := tag == "DISCARD ALL"
	if all && s.tx.phase != idle {
		return pgerr.New(pgerr.ActiveTransaction, "DISCARD ALL cannot run inside a transaction block", "")
	}
	if all || tag == "DISCARD SEQUENCES" {
		s.forgetSequences()
	}
	if all {
		s.discardAll()
	} else if home := s.snapshot.Home; tag == "DISCARD TEMP" && (s.kept[home] != nil || s.tx.nodes.Has(home)) {
		b, err := s.join(home, txn.MustDecide)
		if err != nil {
			return err
		}
		b.mayKeep, s.temporary = true, nil
		return b.exec("DISCARD TEMP")
	}
	return nil
}

func (s *Session) discardAll() {
	for _, conn := range s.kept {
		conn.Discard()
	}
	clear(s.kept)
	s.dropStatements()
	s.discardCursors()
	_ = s.listenOn(nil) // cannot fail
	s.settings, s.temporary, s.seeded = s.greeting.settings, nil, false
}
