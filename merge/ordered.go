package merge

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// Key is one sort key. Its type is an integer, a float, boolean, bytea, uuid,
// date, time or a timestamp. Only an integer may be in text format.
type Key struct {
	Column                 int
	Type                   uint32
	Text                   bool
	Descending, NullsFirst bool
}

// Ordered merges sources that are each sorted by keys.
func Ordered(sources []Source, keys []Key) Stream {
	o := &ordered{keys: keys, unread: make([]*head, len(sources)), heads: make([]*head, 0, len(sources))}
	heads, values := make([]head, len(sources)), make([]sortValue, len(sources)*len(keys))
	for i, source := range sources {
		heads[i] = head{source: source, keys: values[i*len(keys):][:len(keys)]}
		o.unread[i] = &heads[i]
	}
	return o
}

type ordered struct {
	keys []Key
	// heads is sorted. unread holds the sources that must give a row before any is chosen.
	heads, unread []*head
	values        [][]byte
}

// head is a source's next row.
type head struct {
	source Source
	row    pgwire.Frame
	keys   []sortValue
}

// sortValue orders as its column does: by number, then by bytes.
type sortValue struct {
	null   bool
	number int64
	bytes  []byte
}

func (o *ordered) Next() (pgwire.Frame, error) {
	for i := 0; len(o.unread) > 0; {
		i %= len(o.unread)
		h := o.unread[i]
		if len(o.unread) > 1 && !h.source.Await(patience) {
			i++
			continue
		}
		o.unread = slices.Delete(o.unread, i, i+1)
		if err := o.advance(h); err != nil {
			return nil, err
		}
	}
	if len(o.heads) == 0 {
		return nil, nil
	}
	first := o.heads[0]
	o.heads, o.unread = slices.Delete(o.heads, 0, 1), append(o.unread, first)
	return first.row, nil
}

func (o *ordered) advance(h *head) (err error) {
	if h.row, err = h.source.Next(); h.row == nil {
		return err
	}
	if o.values, err = pgwire.DecodeDataRow(o.values[:0], h.row); err != nil {
		return err
	}
	for i := range o.keys {
		h.keys[i] = o.keys[i].read(o.values[o.keys[i].Column])
	}
	at, _ := slices.BinarySearchFunc(o.heads, h, o.compare)
	o.heads = slices.Insert(o.heads, at, h)
	return nil
}

func (o *ordered) compare(a, b *head) int {
	for i := range o.keys {
		key, x, y := &o.keys[i], &a.keys[i], &b.keys[i]
		if x.null != y.null {
			if x.null == key.NullsFirst {
				return -1
			}
			return 1
		}
		order := cmp.Compare(x.number, y.number)
		if order == 0 {
			order = bytes.Compare(x.bytes, y.bytes)
		}
		if order != 0 {
			if key.Descending {
				return -order
			}
			return order
		}
	}
	return 0
}

func (k *Key) read(value []byte) sortValue {
	switch {
	case value == nil:
		return sortValue{null: true}
	case k.Type == pgtype.ByteaOID || k.Type == pgtype.UUIDOID:
		return sortValue{bytes: value}
	case k.Type == pgtype.Float4OID:
		return sortValue{number: floatRank(float64(math.Float32frombits(binary.BigEndian.Uint32(value))))}
	case k.Type == pgtype.Float8OID:
		return sortValue{number: floatRank(math.Float64frombits(binary.BigEndian.Uint64(value)))}
	}
	return sortValue{number: readInteger(value, k.Text)}
}

// floatRank orders floats as Postgres does: -0 equals 0, and NaN is the greatest.
func floatRank(f float64) int64 {
	switch {
	case math.IsNaN(f):
		return math.MaxInt64
	case f < 0:
		return -int64(math.Float64bits(-f))
	}
	return int64(math.Float64bits(math.Abs(f)))
}

// readInteger reads a signed integer of any width, as a node sends it.
func readInteger(value []byte, text bool) (n int64) {
	if !text {
		n = int64(int8(value[0]))
		for _, b := range value[1:] {
			n = n<<8 | int64(b)
		}
		return n
	}
	digits, negative := bytes.CutPrefix(value, []byte{'-'})
	for _, digit := range digits {
		n = n*10 + int64(digit-'0')
	}
	if negative {
		return -n
	}
	return n
}
