package session

import (
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/merge"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

// cursorStream is a forward cursor over portals on several nodes. Only FETCH
// says in which format, and under which settings, rows are wanted. So they are
// merged in the form in which parts travel, and a node then puts them into that.
type cursorStream struct {
	run      *readRun
	declared *routing.Cursor
	fields   []pgwire.Field
	portals  nodePortals
	// rows is nil until the first FETCH.
	rows merge.Stream
	// position counts the rows that were passed. ended is true after the last.
	position      int64
	ended, failed bool
}

// A node formats at most this much at a time.
const formatRows, formatBytes = 8192, 1 << 20

// canFormat reports whether rows with these fields can travel.
func canFormat(fields []pgwire.Field) bool {
	return len(fields) > 0 && !slices.ContainsFunc(fields, func(f pgwire.Field) bool {
		return f.Type == pgtype.RecordOID || f.Type == pgtype.RecordArrayOID
	})
}

func (r *readRun) openCursorStream(declared *routing.Cursor) (*cursorStream, error) {
	portals, err := r.openPortals(allBinary)
	r.parts, r.x = nil, nil
	return &cursorStream{run: r, declared: declared, fields: r.fields, portals: portals}, err
}

func (c *cursorStream) forget() { c.run.budget.Release() }

// fetch serves FETCH and MOVE. After an error, nobody knows which rows the client has.
func (c *cursorStream) fetch(x *execution) error {
	if c.failed {
		return pgerr.New(pgerr.NotReady, fmt.Sprintf(`portal "%s" cannot be run`, c.declared.Name), "")
	}
	err := c.advance(x)
	c.failed = err != nil
	return err
}

func (c *cursorStream) advance(x *execution) error {
	skip, count, err := c.span(x.plan.Cursor)
	if err != nil {
		return err
	}
	if c.rows == nil {
		if err := c.portals.start(); err != nil {
			return err
		}
		if c.rows, err = c.run.merged(c.portals.sources(), allBinary); err != nil {
			return err
		}
	}
	discard := func([][]byte) error { return nil }
	if _, err := c.take(skip, discard); err != nil {
		return err
	}
	verb := "FETCH"
	if x.plan.Cursor.Move {
		verb = "MOVE"
		count, err = c.take(count, discard)
	} else {
		count, err = c.send(x, count)
	}
	if err != nil {
		return err
	}
	return c.run.s.completeRows(verb, count)
}

// span turns a FETCH into rows to skip and rows to take.
func (c *cursorStream) span(fetch *routing.Cursor) (skip, count int64, err error) {
	switch n := fetch.Count; {
	case fetch.Direction == routing.Forward && n > 0:
		return 0, n, nil
	case fetch.Direction == routing.Backward && n < 0:
		return 0, -n, nil
	case fetch.Direction == routing.Relative && n > 0:
		return n - 1, 1, nil
	case fetch.Direction == routing.Absolute && n > c.position && !c.ended:
		return n - c.position - 1, 1, nil
	case fetch.Direction == routing.Absolute && n > c.position, n == 0 && c.position == 0:
		return 0, 0, nil
	}
	code := pgerr.NotSupported
	if c.declared.NoScroll {
		code = pgerr.NotReady
	}
	return 0, 0, pgerr.New(code, "cursor can only scan forward", "Declare it with SCROLL option to enable backward scan.")
}

// take passes up to count rows to row, and returns how many there were.
func (c *cursorStream) take(count int64, row func(values [][]byte) error) (int64, error) {
	before := c.position
	if c.ended {
		return 0, nil
	}
	err := merge.Each(merge.Window(c.rows, 0, count), func(values [][]byte) error {
		c.position++
		return row(values)
	})
	c.ended = c.position-before < count
	return c.position - before, err
}

func (c *cursorStream) send(x *execution, count int64) (int64, error) {
	r, formatted := c.run, *x
	if c.declared.Binary && x.stmt == nil {
		formatted.binding = &pgwire.Binding{ResultFormats: allBinary}
	}
	if err := r.s.sendFields(&formatted, c.fields); err != nil {
		return 0, err
	}
	columns := r.plan.Final.Columns[:len(c.fields)]
	batch, size := merge.NewRows(carriers(columns), &r.budget), 0
	flush := func() error {
		err := c.format(batch, columns, formatted.binding.ResultFormats)
		batch.Drop()
		batch, size = batch.Empty(), 0
		return err
	}
	count, err := c.take(count, func(values [][]byte) error {
		for _, value := range values {
			size += len(value)
		}
		if err := batch.Append(values); err != nil || batch.Len() < formatRows && size < formatBytes {
			return err
		}
		return flush()
	})
	if err != nil || batch.Len() == 0 {
		return count, err
	}
	return count, flush()
}

// format sends the client a batch of rows as a node gives them back.
func (c *cursorStream) format(batch *merge.Rows, columns []routing.Column, formats []int16) error {
	b := c.portals[0].b
	binding := &pgwire.Binding{ParamFormats: allBinary, Params: batch.Arrays(), ResultFormats: formats}
	b.send([]byte(routing.CarriedSQL(columns, 1)), batch.Types(), binding, false)
	b.expectRows(c.fields, formats)
	for rows := (reply{b: b}); ; {
		row, err := rows.Next()
		if row == nil {
			return err
		}
		if err := b.s.emit(row); err != nil {
			return err
		}
	}
}
