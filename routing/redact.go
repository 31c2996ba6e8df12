package routing

import "strings"

// Redacted returns about limit bytes of the statement, for logs: each literal is
// a question mark, and comments and runs of white space are one space.
func (t *Text) Redacted(limit int) string {
	var out strings.Builder
	l, end := t.lexer(), 0
	for tok := l.next(); tok.kind != endToken; tok = l.next() {
		if out.Len() >= limit {
			return out.String() + " …"
		}
		if tok.start > end {
			out.WriteByte(' ')
		}
		if text := l.text(tok); tok.kind == stringToken || tok.kind == bitsToken || tok.kind == numberToken || tok.kind == badToken {
			out.WriteByte('?')
		} else {
			out.Write(text[:min(len(text), limit)])
		}
		end = tok.end
	}
	return out.String()
}
