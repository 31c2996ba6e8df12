package routing

import (
	"bytes"
	"strings"
)

// token is one token of Postgres's lexer: src[start:end].
type token struct {
	kind       tokenKind
	start, end int
}

type tokenKind uint8

const (
	endToken tokenKind = iota
	// wordToken is a keyword or an identifier without quotes.
	wordToken
	quotedToken
	numberToken
	stringToken
	bitsToken
	paramToken
	// operatorToken includes :: and :=.
	operatorToken
	// markToken is any other single byte, such as a bracket, a comma or a dot.
	markToken
	// badToken is text that Postgres's lexer rejects, such as an open quote.
	badToken
)

// lexer splits SQL as Postgres does, without allocating. A copy of it can look ahead.
type lexer struct {
	src []byte
	pos int
	// backslashQuotes is standard_conforming_strings = off.
	backslashQuotes bool
}

// The classes of a byte.
const (
	spaceByte uint8 = 1 << iota
	letterByte
	digitByte
	dollarByte
	operatorByte
)

var byteClass = func() (class [256]uint8) {
	for c := range class {
		switch {
		case strings.IndexByte(" \t\n\r\f\v", byte(c)) >= 0:
			class[c] = spaceByte
		case c >= 0x80, c == '_', c|0x20 >= 'a' && c|0x20 <= 'z':
			class[c] = letterByte
		case c >= '0' && c <= '9':
			class[c] = digitByte
		case c == '$':
			class[c] = dollarByte
		case strings.IndexByte("~!@#^&|`?+-*/%<>=", byte(c)) >= 0:
			class[c] = operatorByte
		}
	}
	return class
}()

// next returns the next token that is not a comment.
func (l *lexer) next() token {
	closed := l.skipBlanks()
	start := l.pos
	if !closed {
		l.pos = len(l.src)
		return token{badToken, start, l.pos}
	}
	kind := l.scan()
	return token{kind, start, l.pos}
}

// at returns the byte at i, or 0 past the end.
func (l *lexer) at(i int) byte {
	if i < len(l.src) {
		return l.src[i]
	}
	return 0
}

// span returns the end of the run of bytes of the given classes that starts at i.
func (l *lexer) span(i int, classes uint8) int {
	for i < len(l.src) && byteClass[l.src[i]]&classes != 0 {
		i++
	}
	return i
}

// skipBlanks stops at a token, or at a comment that never closes and reports false.
func (l *lexer) skipBlanks() bool {
	for {
		l.pos = l.span(l.pos, spaceByte)
		switch c := l.at(l.pos); {
		case c == '-' && l.at(l.pos+1) == '-':
			l.pos = l.lineEnd(l.pos)
		case c == '/' && l.at(l.pos+1) == '*':
			if !l.skipBlockComment() {
				return false
			}
		default:
			return true
		}
	}
}

func (l *lexer) lineEnd(i int) int {
	for i < len(l.src) && l.src[i] != '\n' && l.src[i] != '\r' {
		i++
	}
	return i
}

func (l *lexer) skipBlockComment() bool {
	for i, depth := l.pos, 0; i+1 < len(l.src); i++ {
		switch {
		case l.src[i] == '/' && l.src[i+1] == '*':
			depth++
			i++
		case l.src[i] == '*' && l.src[i+1] == '/':
			i++
			if depth--; depth == 0 {
				l.pos = i + 1
				return true
			}
		}
	}
	return false
}

func (l *lexer) scan() tokenKind {
	if l.pos == len(l.src) {
		return endToken
	}
	c, after := l.src[l.pos], l.at(l.pos+1)
	switch class := byteClass[c]; {
	case class == letterByte:
		return l.scanWord(c|0x20, after)
	case class == digitByte, c == '.' && byteClass[after] == digitByte:
		return l.scanNumber()
	case class == operatorByte:
		return l.scanOperator()
	case c == '\'':
		return l.scanString(l.pos, stringToken, l.backslashQuotes)
	case c == '"':
		return l.scanQuoted(l.pos)
	case c == '$':
		return l.scanDollar()
	case c == ':' && (after == ':' || after == '='), c == '.' && after == '.':
		l.pos += 2
		return operatorToken
	}
	l.pos++
	return markToken
}

// scanWord reads a word, or a quoted token that starts with a letter.
func (l *lexer) scanWord(first, after byte) tokenKind {
	switch {
	case after == '\'' && first == 'e':
		return l.scanString(l.pos+1, stringToken, true)
	case after == '\'' && (first == 'b' || first == 'x'):
		return l.scanString(l.pos+1, bitsToken, false)
	case after == '&' && first == 'u' && l.at(l.pos+2) == '\'':
		return l.withEscapeClause(l.scanString(l.pos+2, stringToken, false))
	case after == '&' && first == 'u' && l.at(l.pos+2) == '"':
		return l.withEscapeClause(l.scanQuoted(l.pos + 2))
	}
	l.pos = l.span(l.pos, letterByte|digitByte|dollarByte)
	return wordToken
}

// withEscapeClause makes UESCAPE 'c' part of the Unicode token before it.
func (l *lexer) withEscapeClause(kind tokenKind) tokenKind {
	const keyword = "uescape"
	ahead := *l
	ahead.skipBlanks()
	end := ahead.span(ahead.pos, letterByte|digitByte|dollarByte)
	if !equalFoldASCII(l.src[ahead.pos:end], keyword) {
		return kind
	}
	ahead.pos = end
	if ahead.skipBlanks(); ahead.at(ahead.pos)|0x20 != 'u' && ahead.next().kind == stringToken {
		*l = ahead
	}
	return kind
}

// scanString reads from the opening quote through every continuation.
func (l *lexer) scanString(quote int, kind tokenKind, backslashes bool) tokenKind {
	for i := quote + 1; ; {
		n := bytes.IndexByte(l.src[i:], '\'')
		if n < 0 {
			l.pos = len(l.src)
			return badToken
		}
		escaped := backslashes && (n-len(bytes.TrimRight(l.src[i:i+n], `\`)))%2 == 1
		i += n + 1
		if escaped {
			continue
		}
		if kind == stringToken && l.at(i) == '\'' {
			i++
		} else if resumed, ok := l.continuation(i); ok {
			i = resumed
		} else {
			l.pos = i
			return kind
		}
	}
}

// continuation finds where a string that closed before i goes on: two strings
// with a line break between them are one.
func (l *lexer) continuation(i int) (int, bool) {
	for newline := false; ; {
		switch c := l.at(i); {
		case byteClass[c] == spaceByte:
			newline = newline || c == '\n' || c == '\r'
			i++
		case c == '-' && l.at(i+1) == '-':
			i = l.lineEnd(i)
		default:
			return i + 1, newline && c == '\''
		}
	}
}

func (l *lexer) scanQuoted(quote int) tokenKind {
	for i := quote + 1; ; i++ {
		n := bytes.IndexByte(l.src[i:], '"')
		if n < 0 {
			l.pos = len(l.src)
			return badToken
		}
		if i += n + 1; l.at(i) != '"' {
			l.pos = i
			return quotedToken
		}
	}
}

// scanDollar reads a parameter or a dollar-quoted string.
func (l *lexer) scanDollar() tokenKind {
	if byteClass[l.at(l.pos+1)] == digitByte {
		l.pos = l.span(l.pos+1, digitByte)
		return l.unlessJunkFollows(paramToken)
	}
	tagEnd := l.span(l.pos+1, letterByte|digitByte)
	if l.at(tagEnd) != '$' {
		l.pos++
		return markToken
	}
	delimiter := l.src[l.pos : tagEnd+1]
	n := bytes.Index(l.src[tagEnd+1:], delimiter)
	if n < 0 {
		l.pos = len(l.src)
		return badToken
	}
	l.pos = tagEnd + 1 + n + len(delimiter)
	return stringToken
}

func (l *lexer) scanNumber() tokenKind {
	if base := radix(l.src[l.pos:]); base != 10 {
		if end := l.digits(l.pos+2, base); end > l.pos+2 {
			l.pos = end
			return l.unlessJunkFollows(numberToken)
		}
	}
	l.pos = l.digits(l.pos, 10)
	if l.at(l.pos) == '.' && l.at(l.pos+1) != '.' {
		if l.pos++; byteClass[l.at(l.pos)] == digitByte {
			l.pos = l.digits(l.pos, 10)
		}
	}
	if l.at(l.pos)|0x20 == 'e' {
		exponent := l.pos + 1
		if sign := l.at(exponent); sign == '+' || sign == '-' {
			exponent++
		}
		if byteClass[l.at(exponent)] == digitByte {
			l.pos = l.digits(exponent, 10)
		}
	}
	return l.unlessJunkFollows(numberToken)
}

// radix returns the base that a number's prefix gives.
func radix(number []byte) uint64 {
	if len(number) > 1 && number[0] == '0' {
		switch number[1] | 0x20 {
		case 'x':
			return 16
		case 'o':
			return 8
		case 'b':
			return 2
		}
	}
	return 10
}

// digits returns the end of a run of digits, each perhaps after one underscore.
func (l *lexer) digits(i int, base uint64) int {
	for {
		switch {
		case digitValue(l.at(i)) < base:
			i++
		case l.at(i) == '_' && digitValue(l.at(i+1)) < base:
			i += 2
		default:
			return i
		}
	}
}

// digitValue returns 16 for a byte that is no digit in any base.
func digitValue(c byte) uint64 {
	switch {
	case c >= '0' && c <= '9':
		return uint64(c - '0')
	case c|0x20 >= 'a' && c|0x20 <= 'f':
		return uint64(c|0x20-'a') + 10
	}
	return 16
}

func (l *lexer) unlessJunkFollows(kind tokenKind) tokenKind {
	if byteClass[l.at(l.pos)] != letterByte {
		return kind
	}
	l.pos = l.span(l.pos, letterByte|digitByte|dollarByte)
	return badToken
}

// scanOperator stops before a comment. An operator ends in + or - only if it
// holds a character that standard SQL's operators lack, so that =-1 is = and -1.
func (l *lexer) scanOperator() tokenKind {
	// Postgres rejects longer operators; the bound keeps a run of signs linear.
	const longest = 128
	end, standard := l.pos, true
	for end-l.pos < longest && byteClass[l.at(end)] == operatorByte {
		c, after := l.src[end], l.at(end+1)
		if c == '-' && after == '-' || c == '/' && after == '*' {
			break
		}
		standard = standard && strings.IndexByte("+-*/<>=", c) >= 0
		end++
	}
	for standard && end > l.pos+1 && (l.src[end-1] == '+' || l.src[end-1] == '-') {
		end--
	}
	l.pos = end
	return operatorToken
}
