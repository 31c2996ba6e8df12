package pgwire

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf8"
)

// CopyField is a field's value.
type CopyField struct {
	// Data is nil for NULL. It is valid until the next Split.
	Data []byte
	// Default says that the field asks for its column's default.
	Default bool
	// RawBytes says that an escape such as \351 gave a byte above ASCII, which
	// is then in the database's encoding rather than the data's.
	RawBytes bool
}

// CopyForce holds a column's CSV options.
type CopyForce struct{ Null, NotNull bool }

// CopyFields finds and decodes the fields of one row at a time.
type CopyFields struct {
	format *CopyFormat
	masked bool
	// view is row, or its masked copy.
	row, view []byte
	spans     []span
	decoded   []byte
}

// span is a field as it was written: with its quotes, or its binary length.
type span struct {
	start, end int
	// plain says that there is no quote or escape in it.
	plain bool
}

// NewCopyFields returns a reader of rows in the given format.
func NewCopyFields(format *CopyFormat) *CopyFields {
	return &CopyFields{format: format, masked: format.hidesASCII(), decoded: []byte{}}
}

// Split finds the first n fields of a row's content, and reports whether it
// has that many.
func (c *CopyFields) Split(content []byte, n int) bool {
	c.row, c.spans, c.decoded = content, c.spans[:0], c.decoded[:0]
	if c.format.Kind == CopyBinary {
		return c.splitBinary(n)
	}
	if c.masked {
		masker := c.format.masker()
		c.view = masker.append(c.view[:0], content)
	} else {
		c.view = content
	}
	for start := 0; len(c.spans) < n && start <= len(c.row); {
		var field span
		if c.format.Kind == CopyCSV {
			field = c.csvSpan(start)
		} else {
			field = c.textSpan(start)
		}
		c.spans, start = append(c.spans, field), field.end+1
	}
	return len(c.spans) == n
}

func (c *CopyFields) splitBinary(n int) bool {
	for start := 2; len(c.spans) < n && start+4 <= len(c.row); {
		end := start + 4 + max(0, int(int32(binary.BigEndian.Uint32(c.row[start:]))))
		if end > len(c.row) {
			break
		}
		c.spans, start = append(c.spans, span{start: start, end: end}), end
	}
	return len(c.spans) == n
}

func (c *CopyFields) textSpan(start int) span {
	view, delimiter := c.view, c.format.Delimiter
	field := span{start: start, end: start, plain: true}
	for ; field.end < len(view) && view[field.end] != delimiter; field.end++ {
		if view[field.end] != '\\' {
			continue
		}
		// Postgres drops a backslash that ends the data.
		if field.end+1 == len(view) {
			c.row, c.view = c.row[:field.end], view[:field.end]
			break
		}
		field.plain, field.end = false, field.end+1
	}
	return field
}

func (c *CopyFields) csvSpan(start int) span {
	view, f := c.view, c.format
	field := span{start: start, end: start, plain: true}
	for quoted := false; field.end < len(view); field.end++ {
		switch b := view[field.end]; {
		case quoted && c.csvEscapeAt(field.end):
			field.end++
		case b == f.Quote:
			quoted, field.plain = !quoted, false
		case b == f.Delimiter && !quoted:
			return field
		}
	}
	return field
}

func (c *CopyFields) csvEscapeAt(i int) bool {
	f := c.format
	return c.view[i] == f.Escape && i+1 < len(c.view) && (c.view[i+1] == f.Escape || c.view[i+1] == f.Quote)
}

// Field decodes field i, which Split has found.
func (c *CopyFields) Field(i int, force CopyForce) CopyField {
	f, at := c.format, c.spans[i]
	raw := c.row[at.start:at.end:at.end]
	switch {
	case f.Kind == CopyBinary && int32(binary.BigEndian.Uint32(raw)) < 0:
		return CopyField{}
	case f.Kind == CopyBinary:
		return CopyField{Data: raw[4:]}
	case string(raw) == f.Null && !force.NotNull:
		return CopyField{}
	case f.Default != nil && string(raw) == *f.Default:
		return CopyField{Default: true}
	case at.plain:
		return CopyField{Data: raw}
	case f.Kind == CopyText:
		return c.unescape(at)
	}
	if value := c.unquote(at); !force.Null || string(value) != f.Null {
		return CopyField{Data: value}
	}
	return CopyField{}
}

func (c *CopyFields) unquote(at span) []byte {
	first := len(c.decoded)
	for i, quoted := at.start, false; i < at.end; i++ {
		if quoted && c.csvEscapeAt(i) {
			i++
		} else if c.view[i] == c.format.Quote {
			quoted = !quoted
			continue
		}
		c.decoded = append(c.decoded, c.row[i])
	}
	return c.decoded[first:]
}

const escapeLetters, escapedBytes = "bfnrtv", "\b\f\n\r\t\v"

func (c *CopyFields) unescape(at span) (field CopyField) {
	first := len(c.decoded)
	for i := at.start; i < at.end; i++ {
		b := c.row[i]
		if c.view[i] == '\\' {
			var size int
			b, size = readEscape(c.row[i+1 : at.end])
			field.RawBytes = field.RawBytes || size > 1 && b >= utf8.RuneSelf
			i += size
		}
		c.decoded = append(c.decoded, b)
	}
	field.Data = c.decoded[first:]
	return field
}

// readEscape reads what follows a backslash.
func readEscape(text []byte) (b byte, size int) {
	if b, size = readByteDigits(text, "01234567", 3); size > 0 {
		return b, size
	}
	if b, size = readByteDigits(text[1:], "0123456789abcdef", 2); size > 0 && text[0] == 'x' {
		return b, size + 1
	}
	if i := strings.IndexByte(escapeLetters, text[0]); i >= 0 {
		return escapedBytes[i], 1
	}
	return text[0], 1
}

func readByteDigits(text []byte, digits string, most int) (b byte, size int) {
	for _, c := range text[:min(most, len(text))] {
		if 'A' <= c && c <= 'F' {
			c += 'a' - 'A'
		}
		digit := strings.IndexByte(digits, c)
		if digit < 0 {
			break
		}
		b, size = b*byte(len(digits))+byte(digit), size+1
	}
	return b, size
}

// AppendRow appends the content that was split, with the encoded fields in
// front added before its own, and those in replaced put in place of its own. A
// nil in replaced keeps the field. New fields go in front so that a row with
// too few or too many fails as it would have without them.
func (c *CopyFields) AppendRow(dst []byte, front, replaced [][]byte) []byte {
	done := 0
	if c.format.Kind == CopyBinary {
		dst, done = binary.BigEndian.AppendUint16(dst, uint16(len(front)+c.format.Columns)), 2
	}
	for _, field := range front {
		if dst = append(dst, field...); c.format.Kind != CopyBinary {
			dst = append(dst, c.format.Delimiter)
		}
	}
	for i, field := range replaced {
		if field != nil {
			dst, done = append(append(dst, c.row[done:c.spans[i].start]...), field...), c.spans[i].end
		}
	}
	return append(dst, c.row[done:]...)
}

// AppendField encodes a value, nil for NULL, for AppendRow. It reports false if
// the format's options leave no way to write it.
func (f *CopyFormat) AppendField(dst, value []byte, force CopyForce) ([]byte, bool) {
	switch {
	case f.Kind == CopyBinary && value == nil:
		return append(dst, 0xff, 0xff, 0xff, 0xff), true
	case f.Kind == CopyBinary:
		return append(binary.BigEndian.AppendUint32(dst, uint32(len(value))), value...), true
	case value == nil:
		return append(dst, f.Null...), !force.NotNull
	}
	view := value
	if f.hidesASCII() {
		masker := f.masker()
		view = masker.append(nil, value)
	}
	if f.Kind == CopyCSV {
		return f.appendQuoted(dst, value, view), !force.Null || string(value) != f.Null
	}
	start := len(dst)
	dst = f.appendEscaped(dst, value, view)
	if f.isMarker(dst[start:]) && len(value) > 0 && value[0] < utf8.RuneSelf {
		dst = f.appendEscaped(appendOctal(dst[:start], value[0]), value[1:], view[1:])
	}
	return dst, !f.isMarker(dst[start:])
}

func (f *CopyFormat) isMarker(field []byte) bool {
	return string(field) == f.Null || f.Default != nil && bytes.Equal(field, []byte(*f.Default))
}

func (f *CopyFormat) appendQuoted(dst, value, view []byte) []byte {
	dst = append(dst, f.Quote)
	for i, b := range view {
		if b == f.Quote || b == f.Escape {
			dst = append(dst, f.Escape)
		}
		dst = append(dst, value[i])
	}
	return append(dst, f.Quote)
}

func (f *CopyFormat) appendEscaped(dst, value, view []byte) []byte {
	for i, b := range view {
		if b == '\\' || b == '\n' || b == '\r' || b == f.Delimiter {
			dst = appendOctal(dst, b)
		} else {
			dst = append(dst, value[i])
		}
	}
	return dst
}

func appendOctal(dst []byte, b byte) []byte {
	return append(dst, '\\', '0'+b>>6, '0'+b>>3&7, '0'+b&7)
}
