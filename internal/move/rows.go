package move

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// copyBuffer gathers a node's rows, which come one to a message, into larger writes.
const copyBuffer = 64 << 10

// Rows brings the rows of a locked table from where they were to its placement,
// and returns how many were sent. No row may have a NULL key.
func (tx *Tx) Rows(ctx context.Context, table *catalog.Relation, was *catalog.Placement) (sent int64, err error) {
	for _, l := range legs(was, &table.Placement) {
		count, err := tx.travel(ctx, table, l)
		if err != nil {
			return 0, fmt.Errorf("moving rows of %s: %w", table.Name, err)
		}
		sent += count
	}
	return sent, nil
}

func (tx *Tx) travel(ctx context.Context, table *catalog.Relation, l leg) (int64, error) {
	source := tx.Conn(l.from)
	rows := fmt.Sprintf("FROM ONLY %s WHERE %s", table.Name.SQL(), l.where)
	if l.to == 0 {
		_, err := source.Exec(ctx, "DELETE "+rows)
		return 0, err
	}
	// The partition index is too new to have statistics.
	if _, err := source.Exec(ctx, fmt.Sprintf("SET LOCAL enable_seqscan = %t", !l.indexed)); err != nil {
		return 0, err
	}
	columns := storedColumns(table)
	query := fmt.Sprintf("DELETE %s RETURNING %s", rows, columns)
	if l.keep {
		query = fmt.Sprintf("SELECT %s %s", columns, rows)
	}
	// Text, since the binary forms of arrays and records hold a node's own OIDs.
	return tx.pipe(ctx, l, "COPY ("+query+") TO STDOUT", fmt.Sprintf("COPY %s (%s) FROM STDIN", table.Name.SQL(), columns))
}

func storedColumns(table *catalog.Relation) string {
	var columns []string
	for _, column := range table.Columns {
		if !column.Generated {
			columns = append(columns, sqltext.Ident(column.Name))
		}
	}
	return strings.Join(columns, ", ")
}

// pipe streams one COPY into others, and checks that each took every row.
func (tx *Tx) pipe(ctx context.Context, l leg, copyOut, copyIn string) (sent int64, err error) {
	var group errgroup.Group
	var pipes []*io.PipeWriter
	var writers []io.Writer
	var taken [catalog.MaxNodes]int64
	for node := range l.to.All() {
		reader, writer := io.Pipe()
		pipes, writers = append(pipes, writer), append(writers, writer)
		group.Go(func() error {
			tag, err := tx.branches[node].conn.CopyFrom(ctx, reader, copyIn)
			taken[node] = tag.RowsAffected()
			reader.CloseWithError(err)
			return err
		})
	}

	out := bufio.NewWriterSize(io.MultiWriter(writers...), copyBuffer)
	tag, err := tx.branches[l.from].conn.CopyTo(ctx, out, copyOut)
	if err == nil {
		err = out.Flush()
	}
	for _, writer := range pipes {
		writer.CloseWithError(err)
	}
	if failure := group.Wait(); failure != nil || err != nil {
		return 0, cmp.Or(failure, err)
	}
	for node := range l.to.All() {
		if taken[node] != tag.RowsAffected() {
			return 0, fmt.Errorf("%d rows were sent and %d arrived", tag.RowsAffected(), taken[node])
		}
	}
	return tag.RowsAffected(), nil
}
