// Package pghash computes Postgres's hash of a distribution key from the forms
// in which clients send one. It answers only when it is certain.
package pghash

import (
	"fmt"
	"slices"
)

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

// The built-in types that a key or a value may have.
const (
	boolOID        = 16
	byteaOID       = 17
	nameOID        = 19
	int8OID        = 20
	int2OID        = 21
	int4OID        = 23
	textOID        = 25
	float4OID      = 700
	float8OID      = 701
	unknownOID     = 705
	charOID        = 1042
	varcharOID     = 1043
	dateOID        = 1082
	timestampOID   = 1114
	timestamptzOID = 1184
	numericOID     = 1700
	uuidOID        = 2950
)

var kindOIDs = [...]uint32{
	Int2: int2OID, Int4: int4OID, Int8: int8OID,
	Text: textOID, Varchar: varcharOID, Char: charOID,
	UUID: uuidOID, Bytea: byteaOID, Numeric: numericOID, Bool: boolOID,
	Date: dateOID, Timestamp: timestampOID, Timestamptz: timestamptzOID,
}

var kindNames = [...]string{
	Int2: "int2", Int4: "int4", Int8: "int8",
	Text: "text", Varchar: "varchar", Char: "bpchar",
	UUID: "uuid", Bytea: "bytea", Numeric: "numeric", Bool: "bool",
	Date: "date", Timestamp: "timestamp", Timestamptz: "timestamptz",
}

// TypeOf returns the Type of a column with this base type, if it can be a key.
func TypeOf(oid uint32, typmod int32) (Type, bool) {
	kind := slices.Index(kindOIDs[:], oid)
	if kind <= 0 {
		return Type{}, false
	}
	return Type{Kind: Kind(kind), Typmod: typmod}, true
}

// OID returns the base type's OID.
func (t Type) OID() uint32 { return kindOIDs[t.Kind] }

// SQL returns the base type as a cast spells it, with its typmod.
func (t Type) SQL() string {
	name := "pg_catalog." + kindNames[t.Kind]
	switch {
	case t.Typmod < 0:
		return name
	case t.Kind == Varchar || t.Kind == Char:
		return fmt.Sprintf("%s(%d)", name, t.Typmod-typmodHeader)
	case t.Kind == Numeric:
		return fmt.Sprintf("%s(%d, %d)", name, (t.Typmod-typmodHeader)>>16, t.scale())
	case t.Kind == Timestamp || t.Kind == Timestamptz:
		return fmt.Sprintf("%s(%d)", name, t.Typmod)
	default:
		return name
	}
}

// Family is equal for types whose equal values hash alike, so that tables
// keyed by them can be colocated.
func (t Type) Family() Kind {
	switch t.Kind {
	case Int2, Int4:
		return Int8
	case Varchar:
		return Text
	default:
		return t.Kind
	}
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
	// takes the column's type. It has no typmod: a value that is cast with one,
	// or to a domain, is not a Value.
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
	// SameEncoding is true when a Value's text is in the database's encoding.
	// Otherwise only ASCII is certain.
	SameEncoding bool
	// TimeZone and DateStyle are as Postgres reports them. Only dates that read
	// the same in every DateStyle are certain.
	TimeZone, DateStyle string
}
