package session

import (
	"cmp"
	"unicode/utf8"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// textBinding is the binding of a simple query: no parameters, results in text.
var textBinding pgwire.Binding

func (s *Session) handleQuery(frame pgwire.Frame) error {
	if err := s.settle(); err != nil {
		return err
	}
	s.dropUnnamed()
	raw, err := pgwire.DecodeText(frame)
	if err != nil {
		return err
	}
	sql, err := s.decode(raw)
	if err != nil {
		return err
	}
	rest := s.text.Scan(sql, s.settings.backslashQuotes)
	if len(rest) == 0 {
		return s.runText(&s.text, raw)
	}
	// A COPY among the statements reads on, and would overwrite the frame.
	return s.runScript(append([]byte(nil), sql...))
}

// runText runs one statement of a simple query; raw is what a node would be sent.
func (s *Session) runText(text *routing.Text, raw []byte) error {
	plan, err := s.plan(text, raw)
	if err != nil {
		return err
	}
	s.tag = [2]int{}
	s.current = execution{plan: plan, sql: raw, binding: &textBinding, owed: owesFields}
	s.current.args = routing.Args{Text: text, Env: s.env()}
	return s.executeObserved(&s.current)
}

// runScript runs several statements, in one transaction unless they say otherwise.
func (s *Session) runScript(script []byte) error {
	if err := s.checkSyntax(script); err != nil {
		return err
	}
	// Postgres reads the whole script under the settings that it began with.
	backslashQuotes := s.settings.backslashQuotes
	for rest := script; len(rest) > 0; {
		start := len(script) - len(rest)
		rest = s.text.Scan(rest, backslashQuotes)
		if err := s.refresh(); err != nil {
			return err
		}
		s.begin()
		s.tx.script = true
		if err := s.runText(&s.text, s.encode(s.text.SQL)); err != nil {
			return shiftPosition(err, utf8.RuneCount(script[:start+s.text.Offset]))
		}
	}
	return nil
}

// checkSyntax fails a script before any of it runs, as Postgres does. Our parser
// is older than the nodes' and knows words that they do not, so they have the last word.
func (s *Session) checkSyntax(script []byte) error {
	if s.tx.phase == failed || routing.CheckSyntax(script) == nil {
		return nil
	}
	if err := s.refresh(); err != nil {
		return err
	}
	script = routing.WithoutPlacement(script, s.settings.backslashQuotes)
	err := s.aside(func(b *branch) error {
		if b.begun {
			b.conn.Hidden("SAVEPOINT pgshard_syntax")
			defer b.conn.Hidden("ROLLBACK TO pgshard_syntax;RELEASE pgshard_syntax")
		}
		_, err := b.describe(s.encode(script), nil)
		return err
	})
	// The node finds that a Parse holds several statements only after it has read them all.
	if err != nil && pgerr.From(err).Routine == "exec_parse_message" {
		return nil
	}
	return err
}

// shiftPosition makes an error's position count from the start of the client's text.
func shiftPosition(err error, characters int) error {
	if e := pgerr.From(err); e.Position > 0 {
		shifted := *e
		shifted.Position += int32(characters)
		return &shifted
	}
	return err
}

// handleFunctionCall serves the fast-path interface, which drivers use for large objects.
func (s *Session) handleFunctionCall(frame pgwire.Frame) error {
	if err := s.settle(); err != nil {
		return err
	}
	if s.tx.phase == failed {
		return errFailedTransaction
	}
	if err := s.refresh(); err != nil {
		return err
	}
	if err := cmp.Or(s.checkFunctionCall(frame), s.takeSnapshots()); err != nil {
		return err
	}
	b, err := s.join(s.snapshot.Home, txn.Writer)
	if err != nil {
		return err
	}
	defer s.endStatement()
	b.conn.Call(frame)
	return s.forward(b, 0)
}

// checkFunctionCall admits only built-in functions: no plan says what others reach.
func (s *Session) checkFunctionCall(frame pgwire.Frame) error {
	if oid, err := pgwire.DecodeFunctionOID(frame); err != nil || oid < catalog.FirstUserOID {
		return err
	}
	return pgerr.Refuse("the fast-path interface can call only built-in functions", "Call the function with SELECT.")
}
