package session

import (
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// maxPipelineBytes keeps what is written ahead within the socket's buffers, so
// that the write never waits for a node that is itself waiting to write.
const maxPipelineBytes = 32 << 10

// pipeline is the statements that were queued for one node and whose replies
// have not been read, because the client has more to send.
type pipeline struct {
	branch *branch
	due    []owed
}

func (p *pipeline) reset() { p.branch, p.due = nil, p.due[:0] }

// relay passes the client's statement to one node, and its answer back.
func (s *Session) relay(x *execution, node catalog.NodeID) error {
	if x.plan.OnStandby {
		if answered, err := s.relayToReplica(x, node); answered || err != nil {
			return err
		}
	}
	if answered, err := s.relayShared(x, node); answered || err != nil {
		return err
	}
	x, err := s.atTransactionClock(x, node)
	if err != nil {
		return err
	}
	if ahead := s.pipeline.branch; ahead != nil && (ahead.node != node || ahead.conn.Queued()+x.size() > maxPipelineBytes) {
		if err := s.settle(); err != nil {
			return err
		}
	}
	b, err := s.join(node, branchRole(x.plan.Effects))
	if err != nil {
		return err
	}
	b.noteWork()
	if node != s.snapshot.Home {
		if err := s.useSequences(b, s.tx.sequences); err != nil {
			return err
		}
	}
	if x.plan.Kind == routing.CopyIn {
		return s.relayCopyIn(x, b)
	}
	due := s.enqueue(x, b)
	s.pipeline.branch, s.pipeline.due = b, append(s.pipeline.due, due)
	b.askLastValues()
	if x.more && x.portal == nil && x.plan.Effects&^(pipelinedEffects|catalog.NextValue) == 0 && b.drawing == nil {
		return nil
	}
	if !x.plan.Repeatable || len(s.pipeline.due) > 1 {
		return s.settle()
	}
	began, before := time.Now(), s.tx.relayed
	err = s.settle()
	recordPace(x.plan, time.Since(began), s.tx.relayed-before)
	return err
}

// pipelinedEffects are those that need no attention before the next statement is planned.
const pipelinedEffects = catalog.Writes | catalog.Locks | catalog.Volatile | catalog.UserCode | catalog.Clock |
	catalog.ReadsSettings | catalog.HomeOnly | catalog.UsesTemporary

func (x *execution) size() int {
	size := len(x.sql)
	for _, param := range x.binding.Params {
		size += len(param) + 4
	}
	return size
}

// enqueue queues the statement, and returns what the reply must still give the client.
func (s *Session) enqueue(x *execution, b *branch) owed {
	if x.stmt == nil {
		b.conn.Query(x.sql)
		return x.owed
	}
	portal := ""
	if x.portal != nil {
		portal = x.portal.openOn(b)
	}
	name, _ := b.conn.Prepare(s.onNode(x.stmt, b.node))
	b.conn.Bind(portal, name, x.binding)
	if x.owed&(owesDescription|owesFields) != 0 {
		b.conn.Describe(pgwire.Portal, portal)
	}
	if x.limit != bindOnly {
		b.conn.Execute(portal, x.limit)
	}
	b.conn.Sync()
	b.expectRows(x.stmt.fields(), x.binding.ResultFormats)
	if x.owed&owesParse != 0 && x.stmt.description != nil {
		return x.owed | knownValid
	}
	return x.owed
}

// knownValid marks an owed ParseComplete that need not wait for the node's.
const knownValid owed = 1 << 7

// settle passes on the replies of the pipeline.
func (s *Session) settle() error {
	b, due := s.pipeline.branch, s.pipeline.due
	s.pipeline.reset()
	for _, owes := range due {
		if err := s.forward(b, owes); err != nil {
			return err
		}
	}
	return nil
}

// forward passes on the reply to a branch's oldest request.
func (s *Session) forward(b *branch, owes owed) error {
	if owes&knownValid != 0 {
		s.signal(pgwire.MsgParseComplete)
		owes &^= owesParse
	}
	for {
		frame, err := b.receive()
		if err != nil {
			return err
		}
		switch frame.Type() {
		case pgwire.MsgReadyForQuery:
			return nil
		case pgwire.MsgDataRow:
			s.tx.relayed += len(frame)
			err = s.emit(frame)
		case pgwire.MsgParseComplete:
			err = s.writeIf(owes&owesParse, frame)
		case pgwire.MsgBindComplete:
			err = s.writeIf(owes&owesBind, frame)
		case pgwire.MsgNoData:
			err = s.writeIf(owes&owesDescription, frame)
		case pgwire.MsgCommandComplete:
			if err = s.emit(frame); err == nil && s.sink == nil {
				s.tag = [2]int{len(s.out) - len(frame), len(s.out)}
			}
		default:
			err = s.emit(frame)
		}
		if err != nil {
			return err
		}
	}
}

func (s *Session) writeIf(owes owed, frame pgwire.Frame) error {
	if owes == 0 {
		return nil
	}
	return s.write(frame)
}
