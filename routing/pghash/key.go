// Package pghash computes Postgres's hash of a distribution key from the forms
// in which clients send one. It answers only when it is certain.
package pghash

// Kind is a key column's base type.
type Kind uint8

// The types that a key may have.
const (
	Int2 Kind = iota + 1
	Int4
	Int8
	Text
	Varchar
	Char
	UUID
	Bytea
	Numeric
	Date
	Timestamp
	Timestamptz
	Bool
)

// Type is a key column's type.
type Type struct {
	Kind   Kind
	Typmod int32
}

// Form says how a Value's bytes are to be read.
type Form uint8

// The forms of a value.
const (
	// TextForm is a string literal's content, a text parameter or a COPY field.
	TextForm Form = iota
	// BinaryForm is a binary parameter or COPY field.
	BinaryForm
	// NumberForm is a numeric literal as SQL spells it, perhaps after one minus.
	NumberForm
)

// Value is a value, not NULL, on its way to a key column.
type Value struct {
	Data []byte
	Form Form
	// OID is the type that the value has before it meets the column; 0 when it
	// takes the column's type.
	OID uint32
}

// Use says how a value meets the column.
type Use uint8

// The uses of a value.
const (
	// Compare is `key = value`: the column's typmod does not apply.
	Compare Use = iota
	// Assign stores the value: it is rounded or padded as the column says.
	Assign
)

// Env holds the client's settings that decide what a value means.
type Env struct {
	// SameEncoding is true when the client's text is in the database's encoding.
	// Otherwise only ASCII is certain.
	SameEncoding bool
	// TimeZone and DateStyle are as Postgres reports them.
	TimeZone, DateStyle string
}
