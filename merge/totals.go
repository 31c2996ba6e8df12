package merge

import (
	"encoding/binary"
	"strconv"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// total is an integer that is NULL until some node gives a value.
type total struct {
	value int64
	// width is the length of its binary form.
	width int
}

// Totals combines rows of integers into one, in the formats that they came in.
// Each column's aggregate is "sum", "min" or "max".
func Totals[Aggregate ~string](rows Stream, aggregates []Aggregate, formats []int16) (Stream, error) {
	totals := make([]total, len(aggregates))
	isText := func(column int) bool { return pgwire.FormatOf(formats, column) == pgwire.TextFormat }
	err := Each(rows, func(values [][]byte) error {
		for i, value := range values {
			if value != nil && !totals[i].add(string(aggregates[i]), readInteger(value, isText(i)), len(value)) {
				return pgerr.New("22003", "bigint out of range", "")
			}
		}
		return nil
	})
	values := make([][]byte, len(totals))
	for i, t := range totals {
		switch {
		case t.width == 0:
		case isText(i):
			values[i] = strconv.AppendInt(nil, t.value, 10)
		default:
			values[i] = binary.BigEndian.AppendUint64(nil, uint64(t.value))[8-t.width:]
		}
	}
	return &Buffer{pgwire.AppendDataRow(nil, values)}, err
}

// add reports false if a sum overflows.
func (t *total) add(aggregate string, n int64, width int) bool {
	before := t.value
	switch {
	case t.width == 0:
		t.value, t.width = n, width
	case aggregate == "min":
		t.value = min(before, n)
	case aggregate == "max":
		t.value = max(before, n)
	default:
		t.value += n
		return t.value > before == (n > 0)
	}
	return true
}
