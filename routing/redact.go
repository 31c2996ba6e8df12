package routing

import (
	"regexp"
	"strings"
)

var (
	shapeLiteral = regexp.MustCompile(`\x00[\x01-\x1f]`)
	// shapeNoise is a Shape's other marks, and a string that was never closed.
	shapeNoise = regexp.MustCompile(`(?s)\x00.?|(?:'|\B\$\D).*`)
	tighten    = strings.NewReplacer(" . ", ".", " :: ", "::", "( ", "(", " )", ")", " ,", ",", "[ ", "[", " ]", "]")
)

// Redacted returns up to limit bytes of the statement's shape, for people to
// read: each literal is a question mark. It does not touch the scanned text,
// which may be gone by the time a statement ends.
func (t *Text) Redacted(limit int) string {
	text := string(t.Shape[:min(len(t.Shape), limit)])
	text = shapeNoise.ReplaceAllString(shapeLiteral.ReplaceAllString(text, "? "), "")
	text = strings.ToValidUTF8(tighten.Replace(strings.TrimSpace(text)), "")
	if len(t.Shape) > limit {
		text += " …"
	}
	return text
}
