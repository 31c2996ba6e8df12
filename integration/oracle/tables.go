package oracle

import (
	"bytes"
	"context"
	"fmt"
)

// In order of creation, which puts a table after those that it refers to.
const listTables = `
	SELECT oid::regclass FROM pg_class
	WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't' AND oid >= 16384
	ORDER BY oid`

// CheckTables compares the rows of every table that the oracle has.
func (p Pair) CheckTables(ctx context.Context) error {
	return p.eachTable(ctx, func(s *Session, table string) error {
		return s.Check(ctx, Simple, Case{Statements: []Statement{{SQL: "SELECT * FROM " + table}}})
	})
}

// CopyTables copies the rows of every table from the oracle to the subject.
func (p Pair) CopyTables(ctx context.Context) error {
	return p.eachTable(ctx, func(s *Session, table string) error {
		var rows bytes.Buffer
		if _, err := s.oracle.CopyTo(ctx, &rows, "COPY (TABLE "+table+") TO STDOUT"); err != nil {
			return err
		}
		_, err := s.subject.CopyFrom(ctx, &rows, "COPY "+table+" FROM STDIN")
		return err
	})
}

func (p Pair) eachTable(ctx context.Context, do func(s *Session, table string) error) error {
	s, err := p.Connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close(ctx)
	tables := s.oracle.ExecParams(ctx, listTables, nil, nil, nil, nil).Read()
	if tables.Err != nil {
		return tables.Err
	}
	for _, row := range tables.Rows {
		if err := do(s, string(row[0])); err != nil {
			return fmt.Errorf("table %s: %w", row[0], err)
		}
	}
	return nil
}
