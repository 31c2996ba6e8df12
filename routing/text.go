package routing

// Text is one statement with its literals lifted out. Scan reuses its buffers.
type Text struct {
	// SQL is the statement in UTF-8. It points into what was scanned.
	SQL []byte
	// Shape is equal for statements that differ only in comments, white space
	// and the values of literals of the same kind.
	Shape    []byte
	Literals []Literal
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
