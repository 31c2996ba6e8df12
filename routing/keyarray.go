package routing

import (
	"bytes"
	"encoding/binary"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// keyArrays gives the element of each array of a key type.
var keyArrays = map[uint32]uint32{
	0:                   0,
	pgtype.Int2ArrayOID: pgtype.Int2OID, pgtype.Int4ArrayOID: pgtype.Int4OID, pgtype.Int8ArrayOID: pgtype.Int8OID,
	pgtype.TextArrayOID: pgtype.TextOID, pgtype.VarcharArrayOID: pgtype.VarcharOID, pgtype.BPCharArrayOID: pgtype.BPCharOID,
	pgtype.UUIDArrayOID: pgtype.UUIDOID, pgtype.ByteaArrayOID: pgtype.ByteaOID, pgtype.NumericArrayOID: pgtype.NumericOID,
	pgtype.BoolArrayOID: pgtype.BoolOID, pgtype.DateArrayOID: pgtype.DateOID,
	pgtype.TimestampArrayOID: pgtype.TimestampOID, pgtype.TimestamptzArrayOID: pgtype.TimestamptzOID,
}

// arrayReader yields the elements of an array that are not NULL, without allocating.
type arrayReader struct {
	// all holds the elements, and has their form and type.
	all    pghash.Value
	offset int
	failed bool
}

const arrayBlanks = " \t\n\r\v\f"

// readArray declines text with escapes, bounds or several dimensions.
func readArray(array pghash.Value) (r arrayReader, ok bool) {
	r.all = array
	if r.all.OID, ok = keyArrays[array.OID]; !ok {
		return r, false
	}
	data := array.Data
	if array.Form == pghash.BinaryForm {
		const header, perDimension = 12, 8
		if len(data) < header {
			return r, false
		}
		start := header + perDimension*int64(binary.BigEndian.Uint32(data))
		r.all.Data = data[min(start, int64(len(data))):]
		return r, true
	}
	data = bytes.Trim(data, arrayBlanks)
	if len(data) < 2 || data[0] != '{' || data[len(data)-1] != '}' || bytes.ContainsAny(data[1:len(data)-1], `{}\`) {
		return r, false
	}
	r.all.Data = bytes.Trim(data[1:len(data)-1], arrayBlanks)
	return r, true
}

func (r *arrayReader) next() (element pghash.Value, ok bool) {
	for element = r.all; r.offset < len(r.all.Data) && !r.failed; {
		rest := r.all.Data[r.offset:]
		if r.all.Form == pghash.BinaryForm {
			element.Data, rest, r.failed = cutBinaryElement(rest)
		} else {
			element.Data, rest, r.failed = cutTextElement(rest)
		}
		r.offset = len(r.all.Data) - len(rest)
		if element.Data != nil && !r.failed {
			return element, true
		}
	}
	return element, false
}

// cutBinaryElement returns a nil element for NULL.
func cutBinaryElement(data []byte) (element, rest []byte, failed bool) {
	if len(data) < 4 {
		return nil, nil, true
	}
	size, data := int(int32(binary.BigEndian.Uint32(data))), data[4:]
	if size < 0 || size > len(data) {
		return nil, data, size != -1
	}
	return data[:size], data[size:], false
}

// cutTextElement returns a nil element for NULL.
func cutTextElement(data []byte) (element, rest []byte, failed bool) {
	data = bytes.TrimLeft(data, arrayBlanks)
	if len(data) > 0 && data[0] == '"' {
		element, rest, closed := bytes.Cut(data[1:], []byte{'"'})
		between, rest, _ := bytes.Cut(rest, []byte{','})
		return element, rest, !closed || len(bytes.Trim(between, arrayBlanks)) > 0
	}
	element, rest, _ = bytes.Cut(data, []byte{','})
	element = bytes.TrimRight(element, arrayBlanks)
	if equalFoldASCII(element, "null") {
		return nil, rest, false
	}
	return element, rest, len(element) == 0 || bytes.IndexByte(element, '"') >= 0
}
