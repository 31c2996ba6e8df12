package routing

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// Value returns literal i, in UTF-8 and without a sign. A string with escapes
// is decoded into buf. It fails for bit strings, for escapes that Postgres
// rejects, and for those whose meaning depends on the database's encoding.
func (t *Text) Value(i int, buf []byte) (pghash.Value, bool) {
	source := t.source(i)
	switch t.Literals[i].Kind {
	case BitsLiteral:
		return pghash.Value{}, false
	case StringLiteral:
		data, ok := unquote(source, t.backslashQuotes, buf[:0])
		return pghash.Value{Data: data, Form: pghash.TextForm}, ok
	}
	return pghash.Value{Data: source, Form: pghash.NumberForm}, true
}

// source returns literal i as it was written.
func (t *Text) source(i int) []byte {
	return t.SQL[t.Literals[i].Start:t.Literals[i].End]
}

// literalAt returns the literal behind the A_Const at a location of t's parse
// tree. The parser folds minus signs into a number: negated says that their
// count was odd. TRUE, NULL and the constants that the grammar adds have no literal.
func (t *Text) literalAt(location int32) (i int, negated, ok bool) {
	if location < 0 || int(location) >= len(t.SQL) {
		return 0, false, false
	}
	l := t.lexer()
	l.pos = int(location)
	for l.skipBlanks(); l.at(l.pos) == '-' || l.at(l.pos) == '('; l.skipBlanks() {
		negated = negated != (l.at(l.pos) == '-')
		l.pos++
	}
	i, ok = slices.BinarySearchFunc(t.Literals, l.pos, func(lit Literal, start int) int {
		return cmp.Compare(lit.Start, start)
	})
	return i, negated, ok
}

// Momentary reports whether a literal such as 'now' or 'today 10:00' would
// read the clock if Postgres took it for a date or a time.
func (t *Text) Momentary() bool {
	for i := range t.Literals {
		if t.momentary(i) {
			return true
		}
	}
	return false
}

// longestDate is the length of the longest date or time that Postgres reads.
const longestDate = 128

func (t *Text) momentary(i int) bool {
	if lit := t.Literals[i]; lit.Kind != StringLiteral || lit.End-lit.Start > longestDate {
		return false
	}
	var buf [longestDate]byte
	value, _ := t.Value(i, buf[:0])
	return readsClock(value.Data)
}

// readsClock reports whether value names a moment among words that a date may
// hold: "today 10:00 pm" does, and "call me today" does not.
func readsClock(value []byte) (found bool) {
	others := 0
	for word := range bytes.FieldsFuncSeq(value, func(r rune) bool { return r|0x20 < 'a' || r|0x20 > 'z' }) {
		if equalFoldASCII(word, "now") || equalFoldASCII(word, "today") ||
			equalFoldASCII(word, "tomorrow") || equalFoldASCII(word, "yesterday") {
			found = true
		} else {
			others++
		}
	}
	return found && (others < 2 || bytes.ContainsAny(value, "0123456789/"))
}

// unquote returns the content of a string token: a part of it, or else of buf.
func unquote(source []byte, backslashQuotes bool, buf []byte) ([]byte, bool) {
	switch source[0] | 0x20 {
	case '$':
		delimiter := bytes.IndexByte(source[1:], '$') + 2
		return source[delimiter : len(source)-delimiter], true
	case 'u':
		return unquoteUnicode(source, buf)
	case 'e':
		source, backslashQuotes = source[1:], true
	}
	content := source[1 : len(source)-1]
	if bytes.IndexByte(content, '\'') < 0 && (!backslashQuotes || bytes.IndexByte(content, '\\') < 0) {
		return content, true
	}
	buf, _, ok := appendContent(buf, source, backslashQuotes)
	return buf, ok
}

// appendContent decodes the string or identifier that starts with its quote at
// source[0], and returns where it ends.
func appendContent(buf, source []byte, backslashes bool) (_ []byte, end int, ok bool) {
	l, quote := lexer{src: source}, source[0]
	for i := 1; ; {
		switch c := source[i]; {
		case c == '\\' && backslashes:
			var n int
			if buf, n = appendEscape(buf, source[i+1:]); n == 0 {
				return nil, 0, false
			}
			i += 1 + n
		case c != quote:
			buf = append(buf, c)
			i++
		case l.at(i+1) == quote:
			buf = append(buf, c)
			i += 2
		default:
			resumed, continues := l.continuation(i + 1)
			if !continues || quote != '\'' {
				return buf, i + 1, true
			}
			i = resumed
		}
	}
}

// appendEscape decodes what follows a backslash and returns its length, or 0.
func appendEscape(buf, escape []byte) ([]byte, int) {
	c := escape[0]
	if c == 'u' || c == 'U' {
		return appendCodePoint(buf, escape, '\\', backslashCodePoint)
	}
	value, n := readDigits(escape, 8, 3)
	if hex, digits := readDigits(escape[1:], 16, 2); c == 'x' && digits > 0 {
		value, n = hex, digits+1
	}
	if n > 0 {
		if value == 0 || value >= utf8.RuneSelf {
			return buf, 0
		}
		return append(buf, byte(value)), n
	}
	if i := strings.IndexByte("bfnrt", c); i >= 0 {
		c = "\b\f\n\r\t"[i]
	} else if c == 'v' { // a vertical tab only since Postgres 17
		return buf, 0
	}
	return append(buf, c), 1
}

// unquoteUnicode decodes U&'…' or U&"…", with its UESCAPE clause.
func unquoteUnicode(source, buf []byte) ([]byte, bool) {
	content, end, _ := appendContent(nil, source[2:], false)
	escape := byte('\\')
	if clause := (lexer{src: source, pos: 2 + end}); clause.take("uescape") {
		given := clause.text(clause.next())
		if len(given) != len("'c'") {
			return nil, false
		}
		escape = given[1]
	}
	for i := 0; i < len(content); i++ {
		if content[i] != escape {
			buf = append(buf, content[i])
			continue
		}
		n := 1
		if i+1 < len(content) && content[i+1] == escape {
			buf = append(buf, escape)
		} else if buf, n = appendCodePoint(buf, content[i+1:], escape, unicodeCodePoint); n == 0 {
			return nil, false
		}
		i += n
	}
	return buf, true
}

// codePointForm says how many bytes precede an escape's digits, and how many digits it has.
type codePointForm func(first byte) (prefix, digits int)

func backslashCodePoint(first byte) (prefix, digits int) {
	switch first {
	case 'u':
		return 1, 4
	case 'U':
		return 1, 8
	}
	return 0, 0
}

func unicodeCodePoint(first byte) (prefix, digits int) {
	if first == '+' {
		return 1, 6
	}
	return 0, 4
}

// appendCodePoint decodes one escaped character, which may be a surrogate pair.
func appendCodePoint(buf, text []byte, escape byte, form codePointForm) ([]byte, int) {
	r, n := readCodePoint(text, form)
	if utf16.IsSurrogate(r) && n < len(text) && text[n] == escape {
		low, m := readCodePoint(text[n+1:], form)
		if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
			r, n = pair, n+1+m
		}
	}
	if r == 0 || !utf8.ValidRune(r) {
		return buf, 0
	}
	return utf8.AppendRune(buf, r), n
}

func readCodePoint(text []byte, form codePointForm) (rune, int) {
	if len(text) == 0 {
		return 0, 0
	}
	prefix, digits := form(text[0])
	value, n := readDigits(text[prefix:], 16, digits)
	if n < digits || value > utf8.MaxRune {
		return 0, 0
	}
	return rune(value), prefix + n
}

func readDigits(text []byte, base uint64, most int) (value uint64, n int) {
	for ; n < most && n < len(text) && digitValue(text[n]) < base; n++ {
		value = value*base + digitValue(text[n])
	}
	return value, n
}
