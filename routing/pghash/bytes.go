package pghash

import (
	"bytes"
	"encoding/hex"
)

// shortBytea is how many bytes are decoded without allocating.
const shortBytea = 128

// uuidOf reads 32 hex digits, perhaps in braces, with a hyphen after any four.
func uuidOf(v Value) (id [16]byte, ok bool) {
	text := v.Data
	if v.Form == BinaryForm {
		copy(id[:], text)
		return id, len(text) == len(id)
	}
	if len(text) > 2 && text[0] == '{' && text[len(text)-1] == '}' {
		text = text[1 : len(text)-1]
	}
	for i := 0; i < len(id); i += 2 {
		if i > 0 && len(text) > 0 && text[0] == '-' {
			text = text[1:]
		}
		if len(text) < 4 {
			return id, false
		}
		if _, err := hex.Decode(id[i:], text[:4]); err != nil {
			return id, false
		}
		text = text[4:]
	}
	return id, len(text) == 0
}

func hashBytea(v Value, env Env) (uint64, bool) {
	if v.Form == BinaryForm {
		return hashBytes(v.Data), true
	}
	buf := make([]byte, 0, shortBytea)
	if digits, isHex := bytes.CutPrefix(v.Data, []byte(`\x`)); isHex {
		value, ok := hexBytea(buf, digits)
		return hashBytes(value), ok
	}
	value, ok := escapedBytea(buf, v.Data)
	return hashBytes(value), ok && (env.SameEncoding || isASCII(v.Data))
}

func hexBytea(value, text []byte) ([]byte, bool) {
	for len(text) > 0 {
		switch c := text[0]; {
		case c == ' ' || c == '\t' || c == '\n' || c == '\r':
			text = text[1:]
		case len(text) < 2 || digitValue(c) == notDigit || digitValue(text[1]) == notDigit:
			return nil, false
		default:
			value, text = append(value, digitValue(c)<<4|digitValue(text[1])), text[2:]
		}
	}
	return value, true
}

func escapedBytea(value, text []byte) ([]byte, bool) {
	for len(text) > 0 {
		switch {
		case text[0] != '\\':
			value, text = append(value, text[0]), text[1:]
		case len(text) >= 2 && text[1] == '\\':
			value, text = append(value, '\\'), text[2:]
		case len(text) >= 4 && digitValue(text[1]) < 4 && digitValue(text[2]) < 8 && digitValue(text[3]) < 8:
			value, text = append(value, digitValue(text[1])<<6|digitValue(text[2])<<3|digitValue(text[3])), text[4:]
		default:
			return nil, false
		}
	}
	return value, true
}
