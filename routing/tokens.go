package routing

import "github.com/caddy-pgshard/caddy-pgshard/routing/catalog"

// These read keywords, names and lists from a lexer's tokens.

// peek returns the next token without taking it.
func (l *lexer) peek() token {
	ahead := *l
	return ahead.next()
}

// text returns a token as it was written.
func (l *lexer) text(t token) []byte { return l.src[t.start:t.end] }

// is reports whether t is the given mark, operator or lower-case keyword.
func (l *lexer) is(t token, want string) bool {
	return t.end-t.start == len(want) && equalFoldASCII(l.text(t), want)
}

// take consumes the given marks and keywords if they all come next.
func (l *lexer) take(want ...string) bool {
	ahead := *l
	for _, w := range want {
		if !ahead.is(ahead.next(), w) {
			return false
		}
	}
	*l = ahead
	return true
}

// equalFoldASCII folds only ASCII letters, as Postgres does for keywords.
func equalFoldASCII(text []byte, lower string) bool {
	if len(text) != len(lower) {
		return false
	}
	for i, c := range text {
		if c >= 'A' && c <= 'Z' {
			c |= 0x20
		}
		if c != lower[i] {
			return false
		}
	}
	return true
}

// name returns the identifier that a token spells, if it is one.
func (l *lexer) name(t token) (string, bool) {
	source := l.text(t)
	switch {
	case t.kind == wordToken:
		return catalog.TruncateIdent(lowerASCII(string(source))), true
	case t.kind != quotedToken:
		return "", false
	case source[0] == '"':
		name, _, _ := appendContent(nil, source, false)
		return catalog.TruncateIdent(string(name)), true
	}
	name, ok := unquoteUnicode(source, nil)
	return catalog.TruncateIdent(string(name)), ok
}

func lowerASCII(s string) string {
	lower := []byte(s)
	for i, c := range lower {
		if c >= 'A' && c <= 'Z' {
			lower[i] |= 0x20
		}
	}
	return string(lower)
}

// stringValue returns the content of a string token.
func (l *lexer) stringValue(t token) (string, bool) {
	if t.kind != stringToken {
		return "", false
	}
	value, ok := unquote(l.text(t), l.backslashQuotes, nil)
	return string(value), ok
}

// keyword returns a word in lower case, and "" for any other token.
func (l *lexer) keyword(t token) string {
	if t.kind != wordToken {
		return ""
	}
	return lowerASCII(string(l.text(t)))
}

// dottedName reads the rest of the name that starts with first. The schema is
// empty if none was written.
func (l *lexer) dottedName(first token) (name catalog.Name, ok bool) {
	if name.Name, ok = l.name(first); !ok {
		return name, false
	}
	for ahead := *l; ahead.take("."); *l = ahead {
		part, isName := ahead.name(ahead.next())
		if !isName {
			break
		}
		name = catalog.Name{Schema: name.Name, Name: part}
	}
	return name, true
}

// until takes the tokens up to stop outside brackets, and returns a lexer of them.
func (l *lexer) until(stop string) lexer {
	part := *l
	var previous token
	for depth := 0; ; {
		tok := l.next()
		switch {
		case tok.kind == endToken, depth <= 0 && l.is(tok, stop) && !l.is(previous, "."):
			part.src = l.src[:tok.start]
			return part
		case l.is(tok, "("), l.is(tok, "["):
			depth++
		case l.is(tok, ")"), l.is(tok, "]"):
			depth--
		}
		previous = tok
	}
}

// keywords returns the remaining words in lower case.
func (l *lexer) keywords() (words []string) {
	ahead := *l
	for tok := ahead.next(); tok.kind != endToken; tok = ahead.next() {
		if tok.kind == wordToken {
			words = append(words, ahead.keyword(tok))
		}
	}
	return words
}

// remainder returns the text from the next token to the end of the last.
func (l *lexer) remainder() string {
	ahead := *l
	start := ahead.peek().start
	end := start
	for tok := ahead.next(); tok.kind != endToken; tok = ahead.next() {
		end = tok.end
	}
	return string(l.src[start:end])
}

// listItems returns the text of each item of the next list in parentheses.
func (l *lexer) listItems() (items []string) {
	l.until("(")
	for list := l.until(")"); list.peek().kind != endToken; {
		item := list.until(",")
		items = append(items, item.remainder())
	}
	return items
}
