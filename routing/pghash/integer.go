package pghash

import (
	"bytes"
	"encoding/binary"
	"math"
	"strconv"
)

// integerOf returns the integer that v is stored as. A fraction equals no
// integer, so the rounded value serves for comparisons too.
func integerOf(v Value) (int64, bool) {
	switch v.OID {
	case int2OID, int4OID, int8OID, numericOID:
	case float4OID, float8OID:
		return wholeFloat(v)
	default:
		return 0, false
	}
	if v.Form != BinaryForm {
		if n, ok := parseInteger(v.Data); ok {
			return n, true
		}
	}
	switch {
	case v.OID == numericOID || v.Form == NumberForm:
		var digits [shortDecimal]byte
		d, ok := readDecimal(v, digits[:0])
		if !ok {
			return 0, false
		}
		return d.rounded(0).int64()
	case v.Form == BinaryForm:
		return binaryInteger(v.Data, v.OID)
	default:
		return 0, false
	}
}

func binaryInteger(data []byte, oid uint32) (int64, bool) {
	switch {
	case oid == int2OID && len(data) == 2:
		return int64(int16(binary.BigEndian.Uint16(data))), true
	case oid == int4OID && len(data) == 4:
		return int64(int32(binary.BigEndian.Uint32(data))), true
	case oid == int8OID && len(data) == 8:
		return int64(binary.BigEndian.Uint64(data)), true
	default:
		return 0, false
	}
}

// parseInteger reads int8's input, with the base prefixes and underscores that
// Postgres 16 added and 15 rejects.
func parseInteger(text []byte) (int64, bool) {
	negative, text := cutSign(trimSpace(text))
	base := uint64(10)
	if len(text) > 2 && text[0] == '0' {
		switch text[1] {
		case 'x', 'X':
			base, text = 16, text[2:]
		case 'o', 'O':
			base, text = 8, text[2:]
		case 'b', 'B':
			base, text = 2, text[2:]
		}
	}
	var n uint64
	for i, c := range text {
		if c == '_' && betweenDigits(text, i, base) {
			continue
		}
		digit := uint64(digitValue(c))
		if digit >= base || n > 1<<59 && n > (1<<63)/base {
			return 0, false
		}
		n = n*base + digit
	}
	if negative {
		return -int64(n), len(text) > 0 && n <= 1<<63
	}
	return int64(n), len(text) > 0 && n < 1<<63
}

// wholeFloat accepts only floats so small that no two integers are cast to them.
func wholeFloat(v Value) (int64, bool) {
	var f float64
	switch {
	case v.Form != BinaryForm:
		var err error
		if f, err = strconv.ParseFloat(string(v.Data), 64); err != nil {
			return 0, false
		}
	case v.OID == float4OID && len(v.Data) == 4:
		f = float64(math.Float32frombits(binary.BigEndian.Uint32(v.Data)))
	case v.OID == float8OID && len(v.Data) == 8:
		f = math.Float64frombits(binary.BigEndian.Uint64(v.Data))
	default:
		return 0, false
	}
	limit := float64(1 << 53)
	if v.OID == float4OID {
		limit = 1 << 24
	}
	return int64(f), f == math.Trunc(f) && math.Abs(f) < limit
}

func betweenDigits(text []byte, i int, base uint64) bool {
	return i > 0 && i+1 < len(text) &&
		uint64(digitValue(text[i-1])) < base && uint64(digitValue(text[i+1])) < base
}

// notDigit is the digitValue of a byte that is no digit in any base.
const notDigit = 0xff

func digitValue(c byte) byte {
	switch lower := c | 0x20; {
	case '0' <= c && c <= '9':
		return c - '0'
	case 'a' <= lower && lower <= 'f':
		return lower - 'a' + 10
	default:
		return notDigit
	}
}

func cutSign(text []byte) (negative bool, rest []byte) {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		return text[0] == '-', text[1:]
	}
	return false, text
}

// trimSpace trims what C's isspace does in every locale.
func trimSpace(text []byte) []byte {
	if len(text) > 0 && text[0] > ' ' && text[len(text)-1] > ' ' {
		return text
	}
	return bytes.Trim(text, " \t\n\v\f\r")
}

// isWord reports whether text is the ASCII word in any letter case.
func isWord(text []byte, word string) bool {
	return len(text) == len(word) && bytes.EqualFold(text, []byte(word))
}
