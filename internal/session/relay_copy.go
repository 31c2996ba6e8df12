package session

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// relayCopyIn passes a COPY FROM to one node. The node's replies are read
// meanwhile, or its notices would fill the connection and stall it.
func (s *Session) relayCopyIn(x *execution, b *branch) error {
	if err := s.acknowledge(x); err != nil {
		return err
	}
	// As a simple query: a node swallows a Sync that arrives during COPY.
	b.conn.Query(x.sql)
	frame, err := b.next()
	if err != nil {
		return err
	}
	if err := s.emit(frame); err != nil {
		return err
	}
	if frame.Type() != pgwire.MsgCopyInResponse {
		return s.forward(b, 0)
	}
	if err := s.flush(); err != nil {
		b.conn.Close()
		return err
	}
	var stopped atomic.Bool
	pumped := make(chan error)
	go func() { pumped <- s.pumpCopy(b, &stopped) }()
	err = s.forward(b, 0)
	if err != nil {
		stopped.Store(true)
		s.wake()
		if b.conn.Awaited() > 0 {
			b.conn.Close()
		}
	}
	if pumpErr := <-pumped; errors.Is(pumpErr, errClientGone) || pgerr.Is(pumpErr, pgerr.ProtocolViolation) {
		return pumpErr
	}
	return err
}

// pumpCopy sends the client's rows on until they end or stopped is set.
func (s *Session) pumpCopy(b *branch, stopped *atomic.Bool) error {
	var chunk []byte
	giveUp := func(cause error) error {
		return errors.Join(cause, b.conn.Write(pgwire.AppendText(chunk, pgwire.MsgCopyFail, cause.Error())))
	}
	for !stopped.Load() {
		if len(chunk) >= flushSize || len(chunk) > 0 && !s.in.Ready() {
			if err := b.conn.Write(chunk); err != nil {
				return err
			}
			chunk = chunk[:0]
		}
		if s.evicted.Load() {
			return giveUp(errShutdown)
		}
		if woken, err := s.receive(); err != nil {
			return giveUp(err)
		} else if woken {
			continue
		}
		switch frame, _ := s.in.Next(); frame.Type() {
		case pgwire.MsgCopyData:
			chunk = append(chunk, frame...)
		case pgwire.MsgCopyDone, pgwire.MsgCopyFail:
			return b.conn.Write(append(chunk, frame...))
		case pgwire.MsgFlush, pgwire.MsgSync:
		default:
			return giveUp(errNotCopy(frame))
		}
	}
	return nil
}

func errNotCopy(frame pgwire.Frame) error {
	return pgerr.New(pgerr.ProtocolViolation, fmt.Sprintf("unexpected message type 0x%02X during COPY from stdin", frame.Type()), "")
}
