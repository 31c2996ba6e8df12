package session

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// This file makes a writeRun a routing.Evaluator. Rows pass from one statement
// to the next as text, under the client's settings on both sides.

const sliceHeader = 24

// bind returns the statement's parameters followed by the arrays.
func (r *writeRun) bind(arrays [][][]byte, results []int16) ([]uint32, *pgwire.Binding, error) {
	types, binding, err := bindArrays(r.x.args.Types, r.x.binding, arrays)
	if err == nil {
		binding.ResultFormats = results
	}
	return types, binding, err
}

func bindArrays(types []uint32, given *pgwire.Binding, arrays [][][]byte) ([]uint32, *pgwire.Binding, error) {
	binding := &pgwire.Binding{Params: slices.Clip(given.Params), ParamFormats: given.ParamFormats}
	if len(arrays) == 0 {
		return types, binding, nil
	}
	if len(types)+len(arrays) > maxParameters {
		return nil, nil, pgerr.New(pgerr.LimitExceeded, "the statement has too many parameters to be run across nodes",
			"Pass long lists as arrays.")
	}
	types, binding.ParamFormats = slices.Clip(types), nil
	for i := range given.Params {
		binding.ParamFormats = append(binding.ParamFormats, pgwire.FormatOf(given.ParamFormats, i))
	}
	codecs := pgtype.NewMap()
	for _, array := range arrays {
		// A nil slice would be NULL rather than an empty array.
		value, err := codecs.Encode(pgtype.TextArrayOID, pgwire.BinaryFormat, append(pgtype.FlatArray[[]byte]{}, array...), nil)
		if err != nil {
			return nil, nil, err
		}
		types, binding.Params = append(types, pgtype.TextArrayOID), append(binding.Params, value)
		binding.ParamFormats = append(binding.ParamFormats, pgwire.BinaryFormat)
	}
	return types, binding, nil
}

const maxParameters = 1<<16 - 1

// Query plans and runs a query.
func (r *writeRun) Query(sql string) (*routing.Rows, error) {
	return r.collect(routing.Command{SQL: sql}, false)
}

// collect returns the rows of a query or, if writes is set, of a write.
func (r *writeRun) collect(command routing.Command, writes bool) (*routing.Rows, error) {
	columns, err := r.prepareToCollect(&command, writes)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(columns, func(c routing.RowsColumn) bool { return c.Record }) {
		return nil, pgerr.Refuse("a row of no named type cannot pass between the parts of a write across nodes",
			"Return its columns, or cast it to a type.")
	}
	rows := &routing.Rows{Columns: columns}
	_, err = r.runInner(command, r.toRows(&rows.Values, len(columns)))
	return rows, err
}

// prepareToCollect returns a command's columns, and sees to it that their text is exact.
func (r *writeRun) prepareToCollect(command *routing.Command, writes bool) (columns []routing.RowsColumn, _ error) {
	types := append(slices.Clip(r.x.args.Types), slices.Repeat([]uint32{pgtype.TextArrayOID}, len(command.Arrays))...)
	d, err := r.s.describe([]byte(command.SQL), types)
	if err != nil {
		return nil, err
	}
	for _, field := range d.fields {
		column, err := r.s.rowsColumn(field)
		if err != nil {
			return nil, err
		}
		columns = append(columns, column)
	}
	if slices.ContainsFunc(d.fields, r.s.showsInexactly) {
		if writes {
			return nil, pgerr.Refuse("what a WITH query returns would lose precision under this DateStyle or extra_float_digits",
				"Use DateStyle ISO and extra_float_digits above 0 for this statement.")
		}
		command.SQL = routing.ExactQuery(command.SQL, columns)
	}
	return columns, nil
}

// showsInexactly reports whether the client's settings may round a column's
// values, or show their time zone by an ambiguous name.
func (s *Session) showsInexactly(field pgwire.Field) bool {
	digits, err := strconv.Atoi(s.settings.values["extra_float_digits"])
	return (err == nil && digits <= 0 || !strings.HasPrefix(s.settings.dateStyle, "ISO")) && !routing.HasOneText(field.Type)
}

// builtinTypes holds the names of built-in types, whose OIDs are the same everywhere.
var builtinTypes sync.Map

func (s *Session) rowsColumn(field pgwire.Field) (routing.RowsColumn, error) {
	column := routing.RowsColumn{Name: field.Name, OID: field.Type}
	if field.Type == pgtype.RecordOID || field.Type == pgtype.RecordArrayOID || field.Type == voidOID {
		// These have no input of their own; a column that stores one reads its text.
		column.OID, column.Record = pgtype.TextOID, field.Type != voidOID
	}
	if name, known := builtinTypes.Load(column.OID); known {
		column.Type = name.(string)
		return column, nil
	}
	if userType := s.snapshot.Types[column.OID]; userType != nil {
		column.Type = userType.Name.SQL()
		return column, nil
	}
	err := s.aside(func(b *branch) error {
		b.query(fmt.Sprintf("SELECT pg_catalog.format('%%s.%%I', typnamespace::pg_catalog.regnamespace, typname) "+
			"FROM pg_catalog.pg_type WHERE oid OPERATOR(pg_catalog.=) %d", s.typesFor(b.node, []uint32{column.OID})[0]))
		rows, err := b.rows()
		if len(rows) == 1 {
			column.Type = rows[0][0]
		}
		return err
	})
	if err == nil && column.OID < catalog.FirstUserOID {
		builtinTypes.Store(column.OID, column.Type)
	}
	return column, err
}

const voidOID = 2278

// Ask runs a query that reads no table.
func (r *writeRun) Ask(sql string, array [][]byte) (rows [][][]byte, err error) {
	types, binding, err := bindArrays(nil, &textBinding, [][][]byte{array})
	if err != nil {
		return nil, err
	}
	err = r.s.aside(func(b *branch) error {
		b.send([]byte(sql), types, binding, true)
		return (&part{branch: b, to: r.toRows(&rows, 1)}).await()
	})
	return rows, err
}

// Draw evaluates defaults on the home node.
func (r *writeRun) Draw(draw *routing.Draw) (rows [][][]byte, err error) {
	err = r.s.draw(draw, r.toRows(&rows, 1).row)
	return rows, err
}

// UTF8 converts text from the client's encoding.
func (r *writeRun) UTF8(text []byte) ([]byte, error) { return r.s.decode(text) }
