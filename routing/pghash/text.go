package pghash

import (
	"bytes"
	"strconv"
	"unicode/utf8"
)

// maxName is the length at which Postgres cuts a value of type name.
const maxName = 63

func (t Type) hashText(v Value, use Use, env Env) (uint64, bool) {
	text, ok := v.Data, v.Form != NumberForm && (env.SameEncoding || isASCII(v.Data))
	switch v.OID {
	case textOID, varcharOID:
	case nameOID:
		ok = ok && len(text) <= maxName
	case charOID:
		// A varchar is compared with a char(n) as one, so keys with any padding match.
		ok = ok && (t.Kind != Varchar || use == Assign)
		text = trimPadding(text)
	default:
		var digits [20]byte
		n, whole := plainInteger(v)
		text, ok = strconv.AppendInt(digits[:0], n, 10), whole && use == Assign
	}
	if t.Kind == Char {
		return hashBytes(trimPadding(text)), ok
	}
	// A varchar(n) drops the spaces that do not fit. Where characters are not
	// bytes, only Postgres can count them.
	limit := int(t.Typmod) - typmodHeader
	if t.Kind == Varchar && limit >= 0 && len(text) > limit && text[len(text)-1] == ' ' {
		text, ok = text[:limit], ok && isASCII(text)
	}
	return hashBytes(text), ok
}

// plainInteger returns v if it is an integer that prints without a fraction.
func plainInteger(v Value) (int64, bool) {
	switch {
	case v.OID == int2OID || v.OID == int4OID || v.OID == int8OID:
		return integerOf(v)
	case v.OID == numericOID && v.Form != BinaryForm:
		return parseInteger(v.Data)
	default:
		return 0, false
	}
}

func trimPadding(text []byte) []byte { return bytes.TrimRight(text, " ") }

func isASCII(text []byte) bool {
	for _, c := range text {
		if c >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

func hashBool(v Value) (uint64, bool) {
	if v.Form == BinaryForm {
		if len(v.Data) != 1 {
			return 0, false
		}
		return hashInt64(int64(min(v.Data[0], 1))), true
	}
	text := trimSpace(v.Data)
	switch {
	case abbreviates(text, "true"), abbreviates(text, "yes"), isWord(text, "on"), isWord(text, "1"):
		return hashInt64(1), true
	case abbreviates(text, "false"), abbreviates(text, "no"), isWord(text, "off"), isWord(text, "of"), isWord(text, "0"):
		return hashInt64(0), true
	default:
		return 0, false
	}
}

func abbreviates(text []byte, word string) bool {
	return len(text) > 0 && len(text) <= len(word) && isWord(text, word[:len(text)])
}
