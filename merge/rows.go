package merge

import (
	"encoding/binary"
	"hash/maphash"
	"iter"
	"slices"
)

// Carrier is the type in which a column travels, and that type's array.
type Carrier struct{ Element, Array uint32 }

// Rows holds rows as one array for each column, in Postgres's binary format,
// ready to be passed as parameters.
type Rows struct {
	carriers []Carrier
	arrays   [][]byte
	count    int
	budget   *Budget
}

// arrayHeader is the dimensions, the flags, the element type, the length and the lower bound.
const arrayHeader = 20

// NewRows returns no rows yet. What is appended counts against budget.
func NewRows(carriers []Carrier, budget *Budget) *Rows {
	r := &Rows{carriers: carriers, arrays: make([][]byte, len(carriers)), budget: budget}
	for i := range r.arrays {
		r.arrays[i] = make([]byte, arrayHeader, 128)
	}
	return r
}

// Empty returns new Rows with the same columns and budget.
func (r *Rows) Empty() *Rows { return NewRows(r.carriers, r.budget) }

// Len returns the number of rows.
func (r *Rows) Len() int { return r.count }

// Append copies a row, with nil for NULL. Values beyond its columns are ignored.
func (r *Rows) Append(values [][]byte) error {
	size := 0
	for i, array := range r.arrays {
		value := values[i]
		if cap(array)-len(array) < 4+len(value) {
			array = slices.Grow(array, max(len(array), 4+len(value)))
		}
		r.arrays[i] = appendValue(array, value)
		size += 4 + len(value)
	}
	r.count++
	return r.budget.Take(size)
}

func appendValue(dst, value []byte) []byte {
	if value == nil {
		return append(dst, 0xff, 0xff, 0xff, 0xff)
	}
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(value))), value...)
}

// cutValue takes one value, with its length word, from data that is known to be well formed.
func cutValue(data []byte) (value, rest []byte) {
	size := int32(binary.BigEndian.Uint32(data))
	if size < 0 {
		return nil, data[4:]
	}
	return data[4 : 4+size], data[4+size:]
}

// All yields each row. The slice is reused, but the values stay valid.
func (r *Rows) All() iter.Seq[[][]byte] {
	return func(yield func([][]byte) bool) {
		values, rest := make([][]byte, len(r.arrays)), make([][]byte, len(r.arrays))
		for i, array := range r.arrays {
			rest[i] = array[arrayHeader:]
		}
		for range r.count {
			for i := range rest {
				values[i], rest[i] = cutValue(rest[i])
			}
			if !yield(values) {
				return
			}
		}
	}
}

// Arrays returns a parameter for each column. They are valid until the next Append.
func (r *Rows) Arrays() [][]byte {
	for i, array := range r.arrays {
		// Postgres finds the NULLs for itself, whatever the flags say.
		for j, word := range [...]uint32{1, 1, r.carriers[i].Element, uint32(r.count), 1} {
			binary.BigEndian.PutUint32(array[4*j:], word)
		}
	}
	return r.arrays
}

// Types returns the types of Arrays.
func (r *Rows) Types() []uint32 {
	types := make([]uint32, len(r.carriers))
	for i, carrier := range r.carriers {
		types[i] = carrier.Array
	}
	return types
}

// Drop returns the rows' bytes to their budget. The rows must not be used again.
func (r *Rows) Drop() {
	for _, array := range r.arrays {
		r.budget.used -= int64(len(array) - arrayHeader)
	}
	r.arrays, r.count = nil, 0
}

// Same reports whether other has the same rows, in any order.
func (r *Rows) Same(other *Rows) bool {
	seed := maphash.MakeSeed()
	return r.count == other.count && r.digest(seed) == other.digest(seed)
}

func (r *Rows) digest(seed maphash.Seed) (sum uint64) {
	var row []byte
	for values := range r.All() {
		row = row[:0]
		for _, value := range values {
			row = appendValue(row, value)
		}
		sum += maphash.Bytes(seed, row)
	}
	return sum
}
