package session

import (
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

const (
	// maxReplicaReply is the longest answer that a replica may give. It is held
	// until it is whole, so that the primary can take over at any point.
	maxReplicaReply = 1 << 20
	// A plan whose answer was longer stays on primaries for this many runs.
	primaryRunsAfterLongReply = 64
)

// mayUseReplica reports whether a replica could answer. A client that holds a
// lock or hears notifications expects to see what others have just committed.
func (s *Session) mayUseReplica(x *execution) bool {
	return s.tx.phase == idle && s.tx.nodes == 0 && s.tx.depth == 0 && x.limit == 0 && s.meaning != 0 &&
		len(s.kept) == 0 && len(s.inbox.channels) == 0 &&
		s.settings.isolation != routing.Serializable && s.pools.Config().Mode == pool.Transaction
}

// relayToReplica tries to answer a statement from one of the node's replicas.
func (s *Session) relayToReplica(x *execution, node catalog.NodeID) (answered bool, err error) {
	if !s.mayUseReplica(x) || x.plan.PrimaryRuns.Load() > 0 && x.plan.PrimaryRuns.Add(-1) >= 0 {
		return false, nil
	}
	// The lease on the primary is what proves that the plan is current.
	if err := s.cluster.Txn().Admit(s.ctx, node.Set()); err != nil {
		return false, err
	}
	pools := s.cluster.Replica(s.snapshot.Nodes[node].Name, s.wrote, s.pid)
	if pools == nil {
		return false, nil
	}
	buffer := bulkBuffers.Get().(*[]byte)
	defer bulkBuffers.Put(buffer)
	reply, err := s.askReplica(x, node, pools, *buffer)
	// The primary has the last word on any error, but a timeout must not be doubled.
	if timedOut := pgerr.Is(err, pgerr.QueryCanceled); reply == nil && !timedOut {
		return false, nil
	}
	s.signalOwed(x)
	for len(reply) > 0 && err == nil {
		var frame pgwire.Frame
		frame, reply = pgwire.Cut(reply)
		err = s.emit(frame)
	}
	return true, err
}

// askReplica appends the statement's whole answer to reply, or returns nil.
func (s *Session) askReplica(x *execution, node catalog.NodeID, pools *pool.Set, reply []byte) ([]byte, error) {
	want := s.wantOn(node)
	want.Node = 0
	conn, err := pools.Acquire(s.ctx, want)
	if err != nil {
		return nil, err
	}
	s.canceller.add(conn)
	defer func() {
		conn.Interrupt()
		s.canceller.remove(conn)
		conn.Release()
	}()
	if s.ctx.Err() != nil {
		return nil, nil
	}
	b := branch{s: s, node: node, conn: conn}
	s.enqueue(x, &b)
	for len(reply) <= maxReplicaReply {
		frame, err := conn.Next()
		if err != nil {
			return nil, err
		}
		switch frame.Type() {
		case pgwire.MsgParseComplete, pgwire.MsgBindComplete:
			continue
		case pgwire.MsgRowDescription:
			b.describedRows(frame)
		case pgwire.MsgDataRow:
			b.rowToHome(frame)
		case pgwire.MsgCommandComplete:
		case pgwire.MsgReadyForQuery:
			return reply, nil
		case pgwire.MsgError:
			return nil, pgwire.DecodeError(frame)
		default:
			return nil, nil
		}
		reply = append(reply, frame...)
	}
	x.plan.PrimaryRuns.Store(primaryRunsAfterLongReply)
	return nil, nil
}

// noteWrites keeps the client off replicas until they have what a branch, now ended, has written.
func (s *Session) noteWrites(b *branch) {
	if b.role != txn.Reader {
		s.wrote = s.cluster.NoteWrite()
	}
}
