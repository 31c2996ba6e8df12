package routing

import (
	"bytes"
	"math"
	"slices"
)

// Text is one statement with its literals lifted out. Scan reuses its buffers.
type Text struct {
	// SQL is the statement in UTF-8, from its first token to its last. It
	// points into what was scanned, and starts at the byte Offset there.
	SQL    []byte
	Offset int
	// Shape is equal for statements that differ only in comments, white space
	// and the values of literals of the same kind.
	Shape    []byte
	Literals []Literal

	backslashQuotes bool
	// pinned lists the literals whose values the plan being built depends on.
	pinned []int
	// key is the buffer for looking up a plan with pinned literals.
	key []byte
}

// Literal is a constant in a statement: SQL[Start:End], quotes included.
type Literal struct {
	Start, End int
	Kind       LiteralKind
}

// LiteralKind tells literals apart as far as Postgres types them differently.
type LiteralKind uint8

// The kinds of literal.
const (
	Int4Literal LiteralKind = iota + 1
	Int8Literal
	NumericLiteral
	StringLiteral
	BitsLiteral
)

// maxKeptShape bounds the buffers that a Text keeps from one statement to the next.
const maxKeptShape = 256 << 10

// Scan takes the first statement of src. The rest is empty when only blanks,
// comments and semicolons follow; SQL is empty when src has nothing else.
func (t *Text) Scan(src []byte, backslashQuotes bool) (rest []byte) {
	if cap(t.Shape) > maxKeptShape {
		*t = Text{}
	}
	t.Shape, t.Literals, t.backslashQuotes = t.Shape[:0], t.Literals[:0], backslashQuotes

	l := lexer{src: src, backslashQuotes: backslashQuotes}
	tok := l.nextStatement()
	t.Offset = tok.start
	end := tok.start
	for n := (nesting{first: tok}); tok.kind != endToken && !n.ends(&l, tok); tok = l.next() {
		t.add(&l, tok)
		end = tok.end
	}
	t.SQL = src[t.Offset:end]

	rest = src[l.pos:]
	if l.nextStatement().kind == endToken {
		return nil
	}
	return rest
}

// nextStatement returns the first token that is not a semicolon.
func (l *lexer) nextStatement() token {
	for {
		if tok := l.next(); !l.is(tok, ";") {
			return tok
		}
	}
}

func (t *Text) add(l *lexer, tok token) {
	var kind LiteralKind
	switch tok.kind {
	case stringToken:
		kind = StringLiteral
	case bitsToken:
		kind = BitsLiteral
	case numberToken:
		var onEdge bool
		if kind, onEdge = numberKind(l.text(tok)); onEdge {
			t.Shape = append(t.Shape, 0, '-')
		}
	default:
		t.Shape = append(t.Shape, l.text(tok)...)
		// N'x' is a national string, and N 'x' a value of the type n.
		if tok.end-tok.start == 1 && l.src[tok.start]|0x20 == 'n' && l.at(tok.end) == '\'' {
			t.Shape = append(t.Shape, 0, 'n')
		}
		t.Shape = append(t.Shape, ' ')
		return
	}
	t.Shape = append(t.Shape, 0, byte(kind))
	t.Literals = append(t.Literals, Literal{tok.start - t.Offset, tok.end - t.Offset, kind})
}

// numberKind types a number as Postgres does. onEdge marks the two numbers
// that take a narrower type when they are negated.
func numberKind(number []byte) (kind LiteralKind, onEdge bool) {
	base := radix(number)
	if base != 10 {
		number = number[2:]
	}
	var value uint64
	for _, c := range number {
		if c == '_' {
			continue
		}
		digit := digitValue(c)
		if digit >= base || value > math.MaxUint64/16 && value > (math.MaxUint64-digit)/base {
			return NumericLiteral, false
		}
		value = value*base + digit
	}
	switch {
	case value <= math.MaxInt32:
		return Int4Literal, false
	case value <= math.MaxInt64:
		return Int8Literal, value == -math.MinInt32
	}
	return NumericLiteral, value == -math.MinInt64
}

// nesting finds the semicolon that ends a statement. Those between a rule's
// actions and in a BEGIN ATOMIC body do not.
type nesting struct {
	first, previous     token
	parentheses, bodies int
}

func (n *nesting) ends(l *lexer, tok token) bool {
	previous := n.previous
	n.previous = tok
	switch {
	case tok.kind == markToken:
		switch l.src[tok.start] {
		case '(':
			n.parentheses++
		case ')':
			n.parentheses--
		case ';':
			return n.parentheses <= 0 && n.bodies == 0
		}
	case n.bodies > 0 && l.is(tok, "end") && (l.is(previous, ";") || l.is(previous, "atomic")):
		n.bodies--
	case n.parentheses == 0 && l.is(tok, "atomic") && l.is(previous, "begin") && n.definesRoutine(l):
		n.bodies++
	}
	return false
}

func (n *nesting) definesRoutine(l *lexer) bool {
	head := lexer{src: l.src, pos: n.first.start}
	if !head.take("create") {
		return false
	}
	head.take("or", "replace")
	return head.take("function") || head.take("procedure")
}

// Clone returns a copy that shares no memory with t or with what it scanned.
func (t *Text) Clone() *Text {
	return &Text{
		SQL:             bytes.Clone(t.SQL),
		Offset:          t.Offset,
		Shape:           bytes.Clone(t.Shape),
		Literals:        slices.Clone(t.Literals),
		backslashQuotes: t.backslashQuotes,
	}
}

// lexer returns a lexer at the start of the statement.
func (t *Text) lexer() lexer {
	return lexer{src: t.SQL, backslashQuotes: t.backslashQuotes}
}

// scanText returns the first statement of sql, which has standard strings.
func scanText(sql string) *Text {
	var t Text
	t.Scan([]byte(sql), false)
	return &t
}
