package pgwire

import "strings"

// CopyWriter formats rows as COPY TO does.
type CopyWriter struct {
	format *CopyFormat
	// forceQuote is by column, and may be short.
	forceQuote []bool
	// special marks the bytes that text escapes, or for which CSV quotes.
	special [256]bool
	masked  bool
	view    []byte
}

// NewCopyWriter returns a writer of the text or the CSV format.
func NewCopyWriter(format *CopyFormat, forceQuote []bool) *CopyWriter {
	w := &CopyWriter{format: format, forceQuote: forceQuote, masked: format.hidesASCII()}
	specials := []byte(escapedBytes + `\`)
	if format.Kind == CopyCSV {
		specials = []byte{'\n', '\r', format.Quote}
	}
	for _, b := range append(specials, format.Delimiter) {
		w.special[b] = true
	}
	return w
}

// AppendRow appends a CopyData that holds one row of values in their text form.
func (w *CopyWriter) AppendRow(dst []byte, values [][]byte) []byte {
	dst, start := BeginFrame(dst, MsgCopyData)
	for i, value := range values {
		if i > 0 {
			dst = append(dst, w.format.Delimiter)
		}
		view := value
		if w.masked {
			masker := w.format.masker()
			w.view = masker.append(w.view[:0], value)
			view = w.view
		}
		switch {
		case value == nil:
			dst = append(dst, w.format.Null...)
		case w.format.Kind == CopyText:
			dst = w.appendEscaped(dst, value, view)
		case i < len(w.forceQuote) && w.forceQuote[i] || w.needsQuotes(value, view, len(values) == 1):
			dst = w.format.appendQuoted(dst, value, view)
		default:
			dst = append(dst, value...)
		}
	}
	return EndFrame(append(dst, '\n'), start)
}

func (w *CopyWriter) appendEscaped(dst, value, view []byte) []byte {
	done := 0
	for i, b := range view {
		if !w.special[b] {
			continue
		}
		if control := strings.IndexByte(escapedBytes, b); control >= 0 {
			b = escapeLetters[control]
		}
		dst, done = append(append(dst, value[done:i]...), '\\', b), i+1
	}
	return append(dst, value[done:]...)
}

func (w *CopyWriter) needsQuotes(value, view []byte, alone bool) bool {
	for _, b := range view {
		if w.special[b] {
			return true
		}
	}
	return string(value) == w.format.Null || alone && string(value) == `\.`
}
