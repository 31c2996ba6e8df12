package merge

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// Stream gives rows one at a time.
type Stream interface {
	// Next returns a DataRow, which is valid until the next call, or nil at the end.
	Next() (pgwire.Frame, error)
}

// Source is the rows of one node.
type Source interface {
	Stream
	// Await reports whether Next would not wait for the node, giving it so long.
	Await(time.Duration) bool
}

const (
	// patience is how long one silent node may hide the rows or the error of another.
	patience = 10 * time.Millisecond
	// turnBytes is how much is read from one node before the next has its turn,
	// so that none stands still on a full socket.
	turnBytes = 64 << 10
)

// Concat gives the rows of all the sources, as they come. It takes over the slice.
func Concat(sources []Source) Stream { return &concat{sources: sources} }

type concat struct {
	sources []Source
	at      int
	bytes   int
}

func (c *concat) Next() (pgwire.Frame, error) {
	for len(c.sources) > 0 {
		if c.at >= len(c.sources) {
			c.at = 0
		}
		source := c.sources[c.at]
		if len(c.sources) > 1 && (c.bytes > turnBytes || !source.Await(patience)) {
			c.at, c.bytes = c.at+1, 0
			continue
		}
		row, err := source.Next()
		if c.bytes += len(row); row != nil || err != nil {
			return row, err
		}
		c.sources, c.bytes = slices.Delete(c.sources, c.at, c.at+1), 0
	}
	return nil, nil
}

// Window skips offset rows and ends after count more. A negative count is no limit.
func Window(rows Stream, offset, count int64) Stream {
	if offset == 0 && count < 0 {
		return rows
	}
	return &window{rows, offset, count}
}

type window struct {
	rows          Stream
	offset, count int64
}

func (w *window) Next() (pgwire.Frame, error) {
	if w.count == 0 {
		return nil, nil
	}
	for ; w.offset > 0; w.offset-- {
		if row, err := w.rows.Next(); row == nil {
			return nil, err
		}
	}
	w.count--
	return w.rows.Next()
}

// Narrow keeps the first columns of each row.
func Narrow(rows Stream, columns int) Stream { return &narrow{rows: rows, columns: columns} }

type narrow struct {
	rows    Stream
	columns int
	values  [][]byte
}

func (n *narrow) Next() (pgwire.Frame, error) {
	row, err := n.rows.Next()
	if row == nil {
		return nil, err
	}
	if n.values, err = pgwire.DecodeDataRow(n.values[:0], row); err != nil {
		return nil, err
	}
	size := pgwire.HeaderSize + 2
	for _, value := range n.values[:n.columns] {
		size += 4 + len(value)
	}
	binary.BigEndian.PutUint16(row[pgwire.HeaderSize:], uint16(n.columns))
	return pgwire.EndFrame(row[:size], 0), nil
}

// Each calls row with the values of each row of a stream, which are valid only during the call.
func Each(rows Stream, row func(values [][]byte) error) error {
	var values [][]byte
	for {
		frame, err := rows.Next()
		if frame == nil {
			return err
		}
		if values, err = pgwire.DecodeDataRow(values[:0], frame); err != nil {
			return err
		}
		if err := row(values); err != nil {
			return err
		}
	}
}

// Buffer is a Source over messages in memory. It skips those that are not rows.
type Buffer struct{ Frames []byte }

// Next returns the next row.
func (b *Buffer) Next() (pgwire.Frame, error) {
	for len(b.Frames) > 0 {
		var frame pgwire.Frame
		if frame, b.Frames = pgwire.Cut(b.Frames); frame.Type() == pgwire.MsgDataRow {
			return frame, nil
		}
	}
	return nil, nil
}

// Await is always true.
func (*Buffer) Await(time.Duration) bool { return true }
