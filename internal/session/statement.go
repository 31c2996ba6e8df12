package session

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// One client may keep this many named statements, of this much text in all.
const maxStatements, maxStatementBytes = 100_000, 256 << 20

// statement is a client's prepared statement. It lives in the session; a node
// prepares it when it first has to run it.
type statement struct {
	// sql is in the client's encoding, and types are as the client declared them.
	sql   []byte
	types []uint32
	text  routing.Text
	named bool
	// stored is when it got its name, and source the PREPARE that gave it, if one did.
	stored time.Time
	source string
	// several is true if sql holds more than one statement, which Postgres refuses.
	several bool

	// These hold for as long as the session's scoping is the same.
	scoped scoping
	plan   *routing.Plan
	id     pool.StatementID
	// description is nil until it is needed.
	description *description
}

// description is what Postgres says of a statement, in home OIDs.
type description struct {
	params []uint32
	// fields is nil for a statement that returns no rows.
	fields []pgwire.Field
}

func (d *description) weight() uint32 { return uint32(128 + 4*len(d.params) + 64*len(d.fields)) }

func (st *statement) fields() []pgwire.Field {
	if st.description == nil {
		return nil
	}
	return st.description.fields
}

func (st *statement) params() []uint32 {
	if st.description == nil {
		return st.types
	}
	return st.description.params
}

// newStatement plans sql, which is in the client's encoding. It copies its arguments.
func (s *Session) newStatement(sql []byte, types []uint32) (*statement, error) {
	st := &statement{sql: bytes.Clone(sql), types: slices.Clone(types)}
	text, err := s.decode(st.sql)
	if err != nil {
		return nil, err
	}
	st.several = len(st.text.Scan(text, s.settings.backslashQuotes)) > 0
	return st, s.replan(st)
}

func (s *Session) replan(st *statement) error {
	plan, err := s.plan(&st.text, st.sql)
	if err != nil {
		return err
	}
	st.plan, st.scoped, st.id = plan, s.scoped, pool.StatementID{}
	// Postgres reads a literal such as 'now' when it parses.
	if s.meaning != 0 && !st.text.Momentary() {
		st.id = pool.Identify(s.meaning, st.sql, st.types)
	}
	return nil
}

// revalidate plans a statement again if the schema or the settings have changed.
func (s *Session) revalidate(st *statement) error {
	if err := s.refresh(); err != nil {
		return err
	}
	if s.tx.phase == failed && !endsFailure(st.plan) {
		return errFailedTransaction
	}
	if st.scoped == s.scoped && !s.crossesMove(st.plan) {
		return nil
	}
	told := st.description
	if told != nil {
		st.types = told.params
	}
	if err := s.replan(st); err != nil || told == nil {
		return err
	}
	err := s.describeStatement(st)
	if err == nil && !st.describedAnew() && !sameColumns(told.fields, st.fields()) {
		changed := pgerr.New(pgerr.NotSupported, "cached plan must not change result type", "")
		changed.Routine = "RevalidateCachedQuery" // drivers know the error by this
		err = changed
	}
	if err != nil {
		st.description, st.scoped = told, scoping{}
	}
	return err
}

func sameColumns(a, b []pgwire.Field) bool {
	return slices.EqualFunc(a, b, func(x, y pgwire.Field) bool {
		return x.Name == y.Name && x.Type == y.Type && x.Typmod == y.Typmod
	})
}

// describedAnew is true of a statement whose columns are those of another object.
func (st *statement) describedAnew() bool {
	return st.plan.Kind == routing.Fetch || st.plan.Kind == routing.Execute
}

// describeStatement learns a statement's parameters and columns, and so that it is valid.
func (s *Session) describeStatement(st *statement) error {
	if s.knownDescription(st) {
		return nil
	}
	d, err := s.describeByKind(st)
	if err != nil {
		return err
	}
	if st.description = d; st.cacheable() {
		s.server.descriptions.Set(st.id, d)
	}
	return nil
}

func (st *statement) cacheable() bool {
	return st.id != pool.StatementID{} && (st.plan.Kind == routing.Read || st.plan.Kind == routing.Write)
}

func (s *Session) knownDescription(st *statement) bool {
	if !st.cacheable() {
		return false
	}
	d, known := s.server.descriptions.GetIfPresent(st.id)
	if known {
		st.description = d
	}
	return known
}

// describeByKind answers for the statements that a node would not understand.
func (s *Session) describeByKind(st *statement) (*description, error) {
	switch kind := st.plan.Kind; {
	case st.several:
		return nil, pgerr.New(pgerr.SyntaxError, "cannot insert multiple commands into a prepared statement", "")
	case kind == routing.DDL:
		return s.describeDDL(st)
	case kind == routing.Explain:
		return s.describeExplain(st)
	case kind == routing.Inspect:
		return s.describeInspect(st)
	case kind == routing.Fetch:
		return s.describeFetch(st)
	case kind == routing.Execute:
		return s.describeExecute(st), nil
	case kind == routing.Empty || st.plan.Control != nil:
		return &description{params: st.types}, nil
	}
	return s.describeRaw(st.sql, st.types)
}

// describe asks Postgres about sql, in UTF-8, as the client would see it now.
func (s *Session) describe(sql []byte, types []uint32) (*description, error) {
	raw := s.encode(sql)
	if s.meaning == 0 {
		return s.describeRaw(raw, types)
	}
	id := pool.Identify(s.meaning, raw, types)
	if d, known := s.server.descriptions.GetIfPresent(id); known {
		return d, nil
	}
	d, err := s.describeRaw(raw, types)
	if err == nil {
		s.server.descriptions.Set(id, d)
	}
	return d, err
}

func (s *Session) describeRaw(sql []byte, types []uint32) (d *description, err error) {
	// Parsing takes a transaction's snapshot, on that node alone.
	if s.tx.nodes != 0 {
		if err := s.takeSnapshots(); err != nil {
			return nil, err
		}
	}
	err = s.aside(func(b *branch) error {
		d, err = b.describe(sql, types)
		return err
	})
	return d, err
}

// describe asks the branch's node about sql, which is in the client's encoding.
func (b *branch) describe(sql []byte, types []uint32) (*description, error) {
	b.conn.Prepare(pool.Statement{SQL: sql, Types: b.s.typesFor(b.node, types)})
	b.conn.Describe(pgwire.Statement, "")
	b.conn.Sync()
	return b.description()
}

// description reads the reply to a Describe.
func (b *branch) description() (*description, error) {
	var d description
	for {
		frame, err := b.next()
		if err != nil {
			return nil, err
		}
		switch frame.Type() {
		case pgwire.MsgParameterDescription:
			d.params, err = pgwire.DecodeParameterDescription(frame)
			d.params = mapOIDs(d.params, b.s.snapshot.Nodes[b.node].ToHome)
		case pgwire.MsgRowDescription:
			d.fields, err = pgwire.DecodeRowDescription(frame)
		case pgwire.MsgReadyForQuery:
			return &d, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

// onNode returns the statement as a node must be sent it. An unnamed statement
// is parsed each time, so that Postgres plans it for its values, as it would, unless
// no value can matter.
func (s *Session) onNode(st *statement, node catalog.NodeID) pool.Statement {
	prepared := pool.Statement{SQL: st.sql, Types: s.typesFor(node, st.params())}
	if lookup := st.plan.Lookup; st.named || lookup != nil && lookup.SQL == nil {
		prepared.ID = st.id
	}
	return prepared
}

// bind returns an execution of the statement.
func (s *Session) bind(st *statement, binding *pgwire.Binding, owes owed) execution {
	return execution{
		plan: st.plan, sql: st.sql, stmt: st, binding: binding, owed: owes,
		args: routing.Args{Text: &st.text, Params: binding.Params, Formats: binding.ParamFormats, Types: st.params(), Env: s.env()},
	}
}

func (s *Session) findStatement(name []byte) (*statement, error) {
	if st := s.statements[string(name)]; st != nil {
		return st, nil
	}
	if len(name) == 0 {
		return nil, pgerr.New(pgerr.UndefinedStatement, "unnamed prepared statement does not exist", "")
	}
	missing := pgerr.New(pgerr.UndefinedStatement, fmt.Sprintf(`prepared statement "%s" does not exist`, name), "")
	missing.Routine = "FetchPreparedStatement" // drivers know the error by this
	return nil, missing
}

// store describes a statement and keeps it under a name.
func (s *Session) store(name string, st *statement) error {
	st.named, st.stored = true, time.Now()
	if err := s.describeStatement(st); err != nil {
		return err
	}
	if s.statements[name] != nil {
		return pgerr.New(pgerr.DuplicateStatement, fmt.Sprintf(`prepared statement "%s" already exists`, name), "")
	}
	if len(s.statements) >= maxStatements || s.statementBytes+len(st.sql) > maxStatementBytes {
		return pgerr.New(pgerr.LimitExceeded,
			fmt.Sprintf("a client may keep %d prepared statements, of %d MiB in all", maxStatements, maxStatementBytes>>20),
			"Close or DEALLOCATE the statements that are no longer needed.")
	}
	s.statements[name] = st
	s.statementBytes += len(st.sql)
	return nil
}

func (s *Session) dropStatement(name string) {
	if st := s.statements[name]; st != nil {
		if delete(s.statements, name); st.named {
			s.statementBytes -= len(st.sql)
		}
	}
}

// dropStatements drops every named statement.
func (s *Session) dropStatements() {
	for name := range s.statements {
		if name != "" {
			s.dropStatement(name)
		}
	}
}
