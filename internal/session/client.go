package session

import (
	"errors"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

const (
	clientBufferSize = 2 << 10
	// maxMessageSize is the most that a client may send in one message.
	maxMessageSize = 512 << 20
	// flushSize is how much of a long answer is gathered for one write.
	flushSize = 64 << 10
	// evictionTime is what an evicted client gets to take its last message.
	evictionTime = time.Second
)

var errClientGone = errors.New("the client has gone")

// output is what is on its way to the client.
type output struct {
	out []byte
	// rest is the buffer that out returns to after a long answer, which borrows bulk.
	rest []byte
	bulk *[]byte
	// sink, if set, takes the current statement's answer in the client's place.
	sink func(pgwire.Frame) error
	// tag is where in out the CommandComplete of a simple query lies, if it does.
	tag [2]int
	// bound is where in out the last BindComplete starts.
	bound int
}

var bulkBuffers = sync.Pool{New: func() any { return new(make([]byte, 0, 2*flushSize)) }}

// emit passes on a frame of the current statement's answer.
func (s *Session) emit(frame pgwire.Frame) error {
	if s.sink != nil {
		return s.sink(frame)
	}
	return s.write(frame)
}

// write sends frames to the client. The last stay buffered until the next write.
func (s *Session) write(frames []byte) error {
	if len(s.out) >= flushSize {
		if err := s.flush(); err != nil {
			return err
		}
	}
	if len(s.out)+len(frames) > clientBufferSize && s.bulk == nil {
		s.bulk = bulkBuffers.Get().(*[]byte)
		s.rest, s.out = s.out[:0], append(*s.bulk, s.out...)
	}
	s.out = append(s.out, frames...)
	return nil
}

// signal sends a message that has no body.
func (s *Session) signal(typ byte) { s.out = pgwire.AppendFrame(s.out, typ, nil) }

// warn sends one of Postgres's warnings.
func (s *Session) warn(code, message string) { s.out = pgwire.AppendWarning(s.out, code, message) }

// sendFields describes the rows to come, if the client still expects that.
func (s *Session) sendFields(x *execution, fields []pgwire.Field) error {
	if x.owed&owesFields == 0 || fields == nil {
		return nil
	}
	x.owed &^= owesFields
	return s.emit(pgwire.AppendRowDescription(nil, fields, x.binding.ResultFormats))
}

// complete ends the current statement's answer with a command tag.
func (s *Session) complete(tag string) error {
	var room [48]byte
	frame := pgwire.AppendText(room[:0], pgwire.MsgCommandComplete, tag)
	if s.sink != nil {
		return s.sink(append([]byte(nil), frame...))
	}
	s.tag = [2]int{len(s.out), len(s.out) + len(frame)}
	s.out = append(s.out, frame...)
	return nil
}

// completeRows ends the answer with a tag that counts rows, as "SELECT 3".
func (s *Session) completeRows(verb string, rows int64) error {
	return s.complete(verb + " " + strconv.FormatInt(rows, 10))
}

// retractTag takes back a simple query's last tag: Postgres commits before it
// sends that one.
func (s *Session) retractTag() {
	if s.current.stmt == nil {
		s.out = append(s.out[:s.tag[0]], s.out[s.tag[1]:]...)
	}
	s.tag = [2]int{}
}

func (s *Session) sendReady() {
	s.reportSettings()
	if s.tx.phase == idle {
		s.deliverNotifications()
	}
	s.out = pgwire.AppendReady(s.out, s.tx.phase.status())
}

func (s *Session) flush() error {
	if len(s.out) == 0 {
		return nil
	}
	_, err := s.conn.Write(s.out)
	s.out, s.tag = s.out[:0], [2]int{}
	if err != nil {
		return errClientGone
	}
	return nil
}

// awaitMessage returns the client's next message. While there is none it holds
// little memory, and delivers notifications.
func (s *Session) awaitMessage() (pgwire.Frame, error) {
	for !s.in.Ready() || len(s.out) >= flushSize {
		if err := s.flush(); err != nil {
			return nil, err
		}
		if s.bulk != nil {
			bulkBuffers.Put(s.bulk)
			s.out, s.bulk = s.rest, nil
		}
		s.in.Rest()
		atRest := s.tx.phase == idle && !s.skipping
		if s.evicted.Load() || atRest && s.server.closing.Load() {
			return nil, errShutdown
		}
		if woken, err := s.receive(); err != nil {
			return nil, err
		} else if woken && atRest {
			if s.deliverNotifications(); s.fatal != nil {
				return nil, s.fatal
			}
		} else if !woken && s.ctx.Err() != nil && !s.evicted.Load() && !s.skipping {
			// The cancel came when nothing was running.
			s.ctx = s.canceller.renew()
		}
	}
	return s.in.Next()
}

// receive waits until a whole message is buffered or the session is woken.
func (s *Session) receive() (woken bool, err error) {
	_, err = s.in.Peek()
	if err == nil {
		return false, nil
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = s.conn.SetReadDeadline(time.Time{})
		return true, nil
	}
	if refusal, ok := errors.AsType[*pgerr.Error](err); ok {
		s.fatal = refusal
		return false, refusal
	}
	return false, errClientGone
}

// peekClient returns the client's next message without consuming it, which
// s.in.Next then does. Frames read earlier are no longer valid.
func (s *Session) peekClient() (pgwire.Frame, error) {
	for !s.in.Ready() {
		if s.evicted.Load() {
			return nil, errShutdown
		}
		if _, err := s.receive(); err != nil {
			return nil, err
		}
	}
	return s.in.Peek()
}

// wake makes a session that waits for its client look around. Any goroutine may call it.
func (s *Session) wake() { _ = s.conn.SetReadDeadline(time.Unix(1, 0)) }

// evict ends the session as soon as that is safe. Any goroutine may call it.
func (s *Session) evict() {
	s.evicted.Store(true)
	s.canceller.cancel(errShutdown)
	_ = s.conn.SetWriteDeadline(time.Now().Add(evictionTime))
	s.wake()
}
