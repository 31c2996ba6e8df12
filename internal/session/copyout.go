package session

import (
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

// binaryBinding asks for rows in binary format.
var binaryBinding = pgwire.Binding{ResultFormats: []int16{pgwire.BinaryFormat}}

// copyOut turns the answer of a query into that of a COPY TO. Postgres writes
// each value; only the quotes, escapes and delimiters are added here.
type copyOut struct {
	s      *Session
	format pgwire.CopyFormat
	writer *pgwire.CopyWriter
	// out holds what is due before the next row, at first the response and header.
	out    []byte
	values [][]byte
	rows   int64
}

// runCopyOut runs the statement's query as any other, wherever its rows are.
func (s *Session) runCopyOut(x *execution) error {
	plan := x.plan.CopyOut
	c, err := s.newCopyOut(plan)
	if err != nil {
		return err
	}
	binding := &textBinding
	if plan.Options.Binary {
		binding = &binaryBinding
	}
	err = s.inEncoding(c.format.Encoding, func() error { return s.runInner(plan.Query, nil, binding, c.take) })
	if err != nil {
		return err
	}
	if plan.Options.Binary {
		c.appendBinary([]byte(pgwire.CopyBinaryTrailer))
	}
	if err := s.write(pgwire.AppendFrame(c.out, pgwire.MsgCopyDone, nil)); err != nil {
		return err
	}
	return s.completeRows("COPY", c.rows)
}

func (s *Session) newCopyOut(plan *routing.CopyOutPlan) (*copyOut, error) {
	described, err := s.describe([]byte(plan.Query), nil)
	if err != nil {
		return nil, err
	}
	if described.fields == nil {
		return nil, pgerr.New(pgerr.NotSupported, "COPY query must have a RETURNING clause", "")
	}
	names, forceQuote := make([]string, len(described.fields)), make([]bool, len(described.fields))
	for i, field := range described.fields {
		name, err := s.decode([]byte(field.Name))
		if err != nil {
			return nil, err
		}
		names[i], forceQuote[i] = string(name), plan.Options.Names("force_quote", string(name))
	}
	c := &copyOut{s: s}
	if err := s.aside(func(b *branch) error { return c.readOpening(b, plan, names) }); err != nil {
		return nil, err
	}
	if err := plan.Options.Unsupported; err != nil {
		return nil, err
	}
	c.format, err = s.copyFormat(&plan.Options, len(names))
	c.writer = pgwire.NewCopyWriter(&c.format, forceQuote)
	return c, err
}

// readOpening has Postgres check the options, and write the response and the header line.
func (c *copyOut) readOpening(b *branch, plan *routing.CopyOutPlan, columns []string) error {
	b.query(plan.EmptySQL(columns))
	for {
		frame, err := b.next()
		if err != nil || frame.Type() == pgwire.MsgReadyForQuery {
			return err
		}
		if frame.Type() == pgwire.MsgCopyOutResponse || frame.Type() == pgwire.MsgCopyData && !plan.Options.Binary {
			c.out = append(c.out, frame...)
		}
	}
}

func (c *copyOut) take(frame pgwire.Frame) (err error) {
	switch {
	case frame.Type() != pgwire.MsgDataRow:
		return nil
	case c.format.Kind == pgwire.CopyBinary:
		c.appendBinary(frame.Body())
	default:
		if c.values, err = pgwire.DecodeDataRow(c.values[:0], frame); err != nil {
			return err
		}
		c.out = c.writer.AppendRow(c.out, c.values)
	}
	err = c.s.write(c.out)
	c.out, c.rows = c.out[:0], c.rows+1
	return err
}

// appendBinary puts the header into the first message, where drivers look for it.
func (c *copyOut) appendBinary(data []byte) {
	out, start := pgwire.BeginFrame(c.out, pgwire.MsgCopyData)
	if c.rows == 0 {
		out = append(out, pgwire.CopyBinaryHeader...)
	}
	c.out = pgwire.EndFrame(append(out, data...), start)
}

// inEncoding runs do with the nodes writing values in the given encoding.
func (s *Session) inEncoding(encoding string, do func() error) error {
	own := s.settings.values["client_encoding"]
	if encoding == own || own == "SQL_ASCII" && encoding == s.snapshot.Encoding || s.snapshot.Encoding == "SQL_ASCII" {
		return do()
	}
	set := func(name string) error {
		return s.runInner("SELECT pg_catalog.set_config('client_encoding', "+sqltext.Literal(name)+", true)",
			nil, &textBinding, func(pgwire.Frame) error { return nil })
	}
	// A failure aborts the transaction, which undoes the setting.
	s.begin()
	if err := set(encoding); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	return set(own)
}
