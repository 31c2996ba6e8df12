package session

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// A batch is dealt out once it has this many rows or bytes.
const maxBatchRows, maxBatchBytes = 32 << 10, 4 << 20

// rowBatch holds copies of rows that wait for defaults, or for their keys' hashes.
type rowBatch struct {
	rows []pgwire.CopyRow
	data []byte
}

func (b *rowBatch) add(row *pgwire.CopyRow) {
	b.data = append(b.data, row.Data...)
	b.rows = append(b.rows, *row)
	b.rows[len(b.rows)-1].Data = b.data[len(b.data)-len(row.Data):]
}

func (b *rowBatch) full() bool { return len(b.rows) >= maxBatchRows || len(b.data) >= maxBatchBytes }

// dealBatch gets what the waiting rows need from the home node, and sends them on.
func (c *copyIn) dealBatch() error {
	rows := c.batch.rows
	if len(rows) == 0 {
		return nil
	}
	c.batch = rowBatch{rows: rows[:0], data: c.batch.data[:0]}
	if err := c.fillDefaults(rows); err != nil {
		return err
	}
	for i := 0; i < len(rows); i++ {
		if sent, err := c.deal(&rows[i]); err != nil {
			return err
		} else if !sent {
			return c.askAndDeal(rows[i:])
		}
	}
	return nil
}

// askAndDeal sends on rows of which the first has a key that Postgres must hash.
func (c *copyIn) askAndDeal(rows []pgwire.CopyRow) error {
	for i := range rows {
		// This notes the open questions. A fault is met again below, in its turn.
		_, _ = c.dealer.deal(&rows[i])
	}
	for k := range c.dealer.asked {
		if err := c.askKeys(k); err != nil {
			return err
		}
	}
	for i := range rows {
		if _, err := c.deal(&rows[i]); err != nil {
			return err
		}
	}
	c.dealer.forgetAnswers()
	return nil
}

// askKeys has Postgres hash the open values of key column k. If it rejects one,
// the COPY ends at that row, so the later ones need no answer.
func (c *copyIn) askKeys(k int) error {
	asked := &c.dealer.asked[k]
	open := asked.open
	if asked.open = nil; len(open) == 0 {
		return nil
	}
	values := make(pgtype.FlatArray[[]byte], len(open))
	for i, value := range open {
		values[i] = []byte(value)
	}
	array, err := pgtype.NewMap().Encode(pgtype.ByteaArrayOID, pgwire.BinaryFormat, values, nil)
	if err != nil {
		return err
	}
	binding := pgwire.Binding{ParamFormats: []int16{pgwire.BinaryFormat}, Params: [][]byte{array}}
	return c.atHome(func() error {
		home, err := c.s.join(c.s.snapshot.Home, txn.Reader)
		if err != nil {
			return err
		}
		// The home node must still be able to take the rows before a rejected key.
		home.conn.Hidden("SAVEPOINT pgshard_keys")
		home.send([]byte(c.plan.HashSQL(k, c.format.Encoding)), []uint32{pgtype.ByteaArrayOID}, &binding, false)
		_, err = home.each(func(row [][]byte) error {
			hash, err := strconv.ParseInt(string(row[0]), 10, 64)
			asked.answers[open[0]], open = keyAnswer{hash: uint64(hash), given: true, valid: err == nil}, open[1:]
			return nil
		})
		if isDataError(err) && len(open) > 0 {
			asked.answers[open[0]], err = keyAnswer{rejection: err}, nil
			home.conn.Hidden("ROLLBACK TO pgshard_keys")
		}
		if err == nil {
			home.conn.Hidden("RELEASE pgshard_keys")
		}
		return err
	})
}

func isDataError(err error) bool { return err != nil && strings.HasPrefix(pgerr.From(err).Code, "22") }

// atHome lets ask use the home node. A node in COPY answers no query, so its
// COPY is ended here, and another starts with its next rows.
func (c *copyIn) atHome(ask func() error) error {
	if stream := c.byNode[c.s.snapshot.Home]; stream != nil && !stream.held {
		if !c.plan.Divisible {
			return pgerr.New(pgerr.LimitExceeded,
				fmt.Sprintf("a COPY into %s that needs defaults or keys from the home node may send that node %d MiB, "+
					"since the table has an AFTER or statement trigger or refers to itself", c.plan.Table.Name, maxHeldRows>>20),
				"Split the file, or give every column and write keys in their plain form.")
		}
		if err := stream.end(pgwire.AppendFrame(nil, pgwire.MsgCopyDone, nil)); err != nil {
			return err
		}
		if stream.wait(); stream.failure != nil {
			return stream.failure
		}
	}
	c.output.Lock()
	defer c.output.Unlock()
	return ask()
}

// takeHeader sends every node the header, with the names of the added columns.
func (c *copyIn) takeHeader(row pgwire.CopyRow) error {
	var names [][]byte
	if c.format.Kind != pgwire.CopyBinary {
		for _, column := range c.plan.Columns[:c.plan.Added] {
			name, _ := c.format.AppendField(nil, c.s.encode([]byte(column.Name)), pgwire.CopyForce{})
			names = append(names, append(name, c.format.Delimiter))
		}
	}
	row.Data = bytes.Join(append(names, row.Data), nil)
	c.header = &row
	_, err := c.deal(c.header)
	return err
}

// fillDefaults completes rows with the defaults that only the home node can give.
func (c *copyIn) fillDefaults(rows []pgwire.CopyRow) error {
	plan, fields := c.plan, c.dealer.fields
	if plan.Added+len(plan.Defaulted) == 0 {
		return nil
	}
	// drawn holds, by column, the encoded values that are still to be used.
	drawn := make([][][]byte, len(plan.Columns))
	for i, count := range c.countDefaults(rows) {
		var err error
		if drawn[i], err = c.draw(i, count); err != nil {
			return err
		}
	}
	var data []byte
	values := make([][]byte, len(plan.Columns))
	for r := range rows {
		row, start := &rows[r], len(data)
		clear(values)
		for i := range c.defaultsOf(row) {
			values[i], drawn[i] = drawn[i][0], drawn[i][1:]
		}
		data = fields.AppendRow(data, values[:plan.Added], values[plan.Added:])
		data = append(data, row.Data[len(row.Content()):]...)
		row.Data = data[start:]
	}
	return nil
}

func (c *copyIn) countDefaults(rows []pgwire.CopyRow) []int {
	counts := make([]int, len(c.plan.Columns))
	for r := range rows {
		for i := range c.defaultsOf(&rows[r]) {
			counts[i]++
		}
	}
	return counts
}

// defaultsOf splits a row as the client sent it, and yields the columns that need a drawn value.
func (c *copyIn) defaultsOf(row *pgwire.CopyRow) iter.Seq[int] {
	return func(yield func(int) bool) {
		plan, fields := c.plan, c.dealer.fields
		needed := 0
		if len(plan.Defaulted) > 0 {
			needed = slices.Max(plan.Defaulted) - plan.Added + 1
		}
		whole := fields.Split(row.Content(), needed)
		for i := range plan.Added {
			if !yield(i) {
				return
			}
		}
		for _, i := range plan.Defaulted {
			if whole && fields.Field(i-plan.Added, c.dealer.force[i]).Default && !yield(i) {
				return
			}
		}
	}
}

// draw returns count defaults of column i, as fields of the client's format.
func (c *copyIn) draw(i, count int) (encoded [][]byte, err error) {
	if count == 0 {
		return nil, nil
	}
	draw, err := c.plan.Draw(i, count)
	if err != nil {
		return nil, err
	}
	// The values come in the client's encoding.
	converted := c.plan.Options.Encoding != "" && c.format.Encoding != c.s.settings.values["client_encoding"]
	var values [][]byte
	data := []byte{}
	encode := func(row pgwire.Frame) (err error) {
		if values, err = pgwire.DecodeDataRow(values[:0], row); err != nil {
			return err
		}
		var fits bool
		start := len(data)
		if data, fits = c.format.AppendField(data, values[0], c.dealer.force[i]); !fits || converted && !isASCII(values[0]) {
			return pgerr.Refuse(fmt.Sprintf("the default of %q cannot be written under these COPY options", c.plan.Columns[i].Name),
				"Give the column in the data, or choose another NULL string, FORCE option or ENCODING.")
		}
		encoded = append(encoded, data[start:])
		return nil
	}
	err = c.atHome(func() error { return c.s.draw(draw, encode) })
	return encoded, err
}
