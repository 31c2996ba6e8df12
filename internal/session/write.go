package session

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/merge"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// writeRun is one write on its way through several nodes.
type writeRun struct {
	s *Session
	x *execution
	// fields are the columns of RETURNING.
	fields []pgwire.Field
	// budget counts the rows that the run keeps in memory.
	budget merge.Budget
}

// runWrite runs a write that no one node can run as it stands.
func (s *Session) runWrite(x *execution) error {
	d, err := s.describeWrite(x)
	if err != nil {
		return err
	}
	x.args.Types = d.params
	s.begin()
	plan, err := x.plan.Write(&x.args, s.readClock)
	if err != nil {
		return err
	}
	s.noteSpread(plan.Route.Strategy)
	if err := s.sendFields(x, d.fields); err != nil {
		return err
	}
	// Its parts say for themselves where they draw.
	s.tx.sequences = nil
	r := &writeRun{s: s, x: x, fields: d.fields, budget: s.config.Merge.NewBudget()}
	defer r.budget.Release()
	count, err := r.run(plan)
	if err != nil {
		return withoutPosition(err)
	}
	return s.completeRows(plan.Tag, count)
}

// describeWrite has Postgres check the statement as it was written, once for each
// shape: what the nodes are sent has casts and overrides that would hide its errors.
func (s *Session) describeWrite(x *execution) (*description, error) {
	if x.stmt != nil && x.stmt.description != nil {
		return x.stmt.description, nil
	}
	id := pool.Identify(s.meaning, []byte(x.plan.ShapeID()), x.args.Types)
	if d, known := s.server.descriptions.GetIfPresent(id); known {
		return d, nil
	}
	if short := x.plan.Abridged(); short != nil {
		d, err := s.describeRaw(s.encode(short), x.args.Types)
		if err != nil {
			return nil, withoutPosition(err)
		}
		return d, nil
	}
	d, err := s.describeRaw(x.sql, x.args.Types)
	if err == nil && s.meaning != 0 {
		s.server.descriptions.Set(id, d)
	}
	return d, err
}

// routeOfWrite is EXPLAIN (ROUTE) for a write that is not for one node.
func (s *Session) routeOfWrite(plan *routing.Plan, args *routing.Args) (routing.Route, error) {
	write, err := plan.Write(args, func(catalog.NodeID) (routing.Clock, error) { return routing.Clock{}, nil })
	if err != nil {
		return routing.Route{}, err
	}
	return write.Explain()
}

func (r *writeRun) run(plan *routing.WritePlan) (count int64, err error) {
	switch {
	case plan.Each != nil:
		return r.each(plan)
	case plan.Values != nil:
		d, err := plan.Values.Split(r)
		if err != nil {
			return 0, err
		}
		return r.deliver(d, r.toClient())
	case plan.Select != nil:
		return r.insertSelect(plan.Select)
	case plan.Change != nil:
		return r.change(plan.Change)
	}
	return r.chain(plan.Chain)
}

// runInner plans and runs a command as a statement of its own.
func (r *writeRun) runInner(command routing.Command, to receiver) (count int64, err error) {
	types, binding, err := r.bind(command.Arrays, to.formats)
	if err != nil {
		return 0, err
	}
	err = r.s.runInner(command.SQL, types, binding, func(frame pgwire.Frame) error {
		switch frame.Type() {
		case pgwire.MsgDataRow:
			return to.row(frame)
		case pgwire.MsgCommandComplete:
			count = tagCount(string(pgwire.Tag(frame)))
		}
		return nil
	})
	return count, err
}

func tagCount(tag string) int64 {
	count, _ := strconv.ParseInt(tag[strings.LastIndexByte(tag, ' ')+1:], 10, 64) // a tag without one counts no rows
	return count
}

// receiver takes the rows that a write or a query returns.
type receiver struct {
	// formats has one for each column.
	formats []int16
	// fields describes the columns, if some are binary.
	fields []pgwire.Field
	// row is given a DataRow, which is valid only during the call.
	row func(pgwire.Frame) error
}

func (r *writeRun) toClient() receiver {
	formats := make([]int16, len(r.fields))
	for i := range formats {
		formats[i] = pgwire.FormatOf(r.x.binding.ResultFormats, i)
	}
	// An inner statement replaces the session's sink while it runs.
	to := receiver{formats: formats, fields: r.fields, row: r.s.sink}
	if to.row == nil {
		to.row = func(frame pgwire.Frame) error { return r.s.write(frame) }
	}
	return to
}

// toRows appends to rows the text of width columns.
func (r *writeRun) toRows(rows *[][][]byte, width int) receiver {
	return receiver{formats: make([]int16, width), row: func(frame pgwire.Frame) error {
		values, err := pgwire.DecodeDataRow(make([][]byte, 0, width), bytes.Clone(frame))
		if *rows = append(*rows, slices.Clip(values)); err != nil {
			return err
		}
		return r.budget.Take(len(frame) + (width+1)*sliceHeader)
	}}
}
