package session

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// A client nearly always sends Parse, Bind, Describe, Execute and Sync together.
// Each handler therefore looks at the next message and takes it along, so that
// the node gets them in one write too. The client cannot be waiting meanwhile:
// it has not asked for a reply.

func (s *Session) handleParse(frame pgwire.Frame) error {
	var parse pgwire.Parse
	if err := parse.Decode(frame); err != nil {
		return err
	}
	if len(parse.Name) == 0 {
		return s.parseUnnamed(&parse)
	}
	if err := s.settle(); err != nil {
		return err
	}
	st, err := s.newStatement(parse.SQL, parse.Types)
	if err != nil {
		return err
	}
	if err := s.store(string(parse.Name), st); err != nil {
		return err
	}
	s.signal(pgwire.MsgParseComplete)
	return nil
}

func (s *Session) parseUnnamed(parse *pgwire.Parse) error {
	st := s.statements[""]
	if err := s.refresh(); err != nil {
		return err
	}
	if st == nil || st.scoped != s.scoped || !bytes.Equal(st.sql, parse.SQL) || !slices.Equal(st.types, parse.Types) ||
		st.describedAnew() || s.tx.phase == failed {
		s.dropStatement("")
		var err error
		if st, err = s.newStatement(parse.SQL, parse.Types); err != nil {
			return err
		}
	}
	next, err := s.peekClient()
	if err != nil {
		return err
	}
	binds := next.Type() == pgwire.MsgBind && pgwire.BindsUnnamed(next)
	// Text with its values written in is seldom seen twice, so running it is
	// left to show that it is valid.
	later := binds && !st.several && !bytes.Contains(st.sql, []byte("$1"))
	if st.description == nil && !later {
		if err := s.describeStatement(st); err != nil {
			return err
		}
	}
	s.statements[""] = st
	if binds {
		next, _ = s.in.Next()
		return s.handleBind(next, owesParse)
	}
	if err := s.settle(); err != nil {
		return err
	}
	s.signal(pgwire.MsgParseComplete)
	return nil
}

func (s *Session) handleBind(frame pgwire.Frame, owes owed) error {
	p, err := s.newPortal(frame)
	if err != nil {
		if owes&owesParse != 0 {
			if err := s.settle(); err != nil {
				return err
			}
			s.signal(pgwire.MsgParseComplete)
		}
		return err
	}
	for owes |= owesBind; ; owes |= owesDescription {
		next, err := s.peekClient()
		if err != nil {
			return err
		}
		if limit, ok := executesPortal(next, p.name); ok {
			_, _ = s.in.Next()
			return s.start(p, owes, limit)
		}
		if owes&owesDescription != 0 || !describesPortal(next, p.name) {
			return s.start(p, owes, bindOnly)
		}
		_, _ = s.in.Next()
	}
}

func executesPortal(frame pgwire.Frame, portal string) (limit int, ok bool) {
	if frame.Type() != pgwire.MsgExecute {
		return 0, false
	}
	name, limit, err := pgwire.DecodeExecute(frame)
	return limit, err == nil && string(name) == portal
}

func describesPortal(frame pgwire.Frame, portal string) bool {
	if frame.Type() != pgwire.MsgDescribe {
		return false
	}
	object, name, err := pgwire.DecodeNamed(frame)
	return err == nil && object == pgwire.Portal && string(name) == portal
}

// syncFollows reports whether the batch ends with the message just read.
func (s *Session) syncFollows() (bool, error) {
	next, err := s.peekClient()
	if err != nil {
		return false, err
	}
	return next.Type() == pgwire.MsgSync || next.Type() == pgwire.MsgFlush && pgwire.SyncAfterFlush(s.in.Buffered()), nil
}

// runAcknowledged runs a statement that is not relayed.
func (s *Session) runAcknowledged(x *execution) error {
	binds := x.owed&owesBind != 0
	if err := s.acknowledge(x); err != nil {
		return err
	}
	acknowledged := len(s.out)
	err := s.limitRows(x)
	// A value that Postgres cannot read fails the Bind, not the Execute.
	if err != nil && binds && len(s.out) == acknowledged && strings.Contains(pgerr.From(err).Where, " parameter $") {
		s.out = s.out[:s.bound]
	}
	return err
}

// acknowledge sends what the extended protocol owes before a statement's rows.
func (s *Session) acknowledge(x *execution) error {
	if err := s.settle(); err != nil {
		return err
	}
	if st := x.stmt; st != nil && (st.description == nil || st.describedAnew()) {
		if err := s.describeStatement(st); err != nil {
			return err
		}
	}
	s.signalOwed(x)
	if x.owed&owesDescription != 0 {
		s.out = pgwire.AppendRowDescription(s.out, x.stmt.fields(), x.binding.ResultFormats)
	}
	x.owed &= owesFields
	return nil
}

func (s *Session) signalOwed(x *execution) {
	if x.owed&owesParse != 0 {
		s.signal(pgwire.MsgParseComplete)
	}
	if x.owed&owesBind != 0 {
		s.bound = len(s.out)
		s.signal(pgwire.MsgBindComplete)
	}
}

func (s *Session) handleDescribe(frame pgwire.Frame) error {
	object, name, err := pgwire.DecodeNamed(frame)
	if err != nil {
		return err
	}
	if err := s.settle(); err != nil {
		return err
	}
	if object == pgwire.Portal {
		return s.describePortal(string(name))
	}
	st, err := s.findStatement(name)
	if err != nil {
		return err
	}
	if err := s.ensureDescribed(st); err != nil {
		return err
	}
	s.out = pgwire.AppendParameterDescription(s.out, st.params())
	s.out = pgwire.AppendRowDescription(s.out, st.fields(), nil)
	return nil
}

func (s *Session) ensureDescribed(st *statement) error {
	if err := s.revalidate(st); err != nil || st.description != nil && !st.describedAnew() {
		return err
	}
	return s.describeStatement(st)
}

func (s *Session) describePortal(name string) error {
	var fields []pgwire.Field
	var formats []int16
	var err error
	if p := s.portals[name]; p != nil {
		err = s.ensureDescribed(p.stmt)
		fields, formats = p.stmt.fields(), p.bind.ResultFormats
	} else if err = s.refresh(); err == nil {
		fields, err = s.describeCursor(name)
	}
	if err == nil {
		s.out = pgwire.AppendRowDescription(s.out, fields, formats)
	}
	return err
}

func (s *Session) handleExecute(frame pgwire.Frame) error {
	name, limit, err := pgwire.DecodeExecute(frame)
	if err != nil {
		return err
	}
	p := s.portals[string(name)]
	if p == nil {
		return errNoPortal(string(name))
	}
	if err := s.settle(); err != nil {
		return err
	}
	return s.resume(p, limit)
}

func errNoPortal(name string) error {
	return pgerr.New(pgerr.UndefinedCursor, fmt.Sprintf(`portal "%s" does not exist`, name), "")
}

func (s *Session) handleClose(frame pgwire.Frame) error {
	object, name, err := pgwire.DecodeNamed(frame)
	if err != nil {
		return err
	}
	if err := s.settle(); err != nil {
		return err
	}
	if object == pgwire.Statement {
		s.dropStatement(string(name))
	} else if p := s.portals[string(name)]; p != nil {
		s.closePortal(p)
	}
	s.signal(pgwire.MsgCloseComplete)
	return nil
}

// dropUnnamed does what a simple query does to the unnamed statement and portal.
func (s *Session) dropUnnamed() {
	if len(s.statements) > 0 {
		s.dropStatement("")
	}
	if p := s.portals[""]; p != nil {
		s.closePortal(p)
	}
}
