// Package catalog describes a cluster in plain values: the layout that was
// declared, and the placement and schema that are recorded. It does no I/O.
package catalog

import "github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"

// FirstUserOID is the lowest OID that can differ between nodes.
const FirstUserOID = 16384

// Snapshot is the cluster at one epoch. It is immutable once published.
// Its OIDs are the home node's.
type Snapshot struct {
	// Epoch rises with every change of schema, rights or placement.
	Epoch int64
	// Private marks the view of one transaction with uncommitted DDL.
	Private bool
	// Encoding is the database's server_encoding.
	Encoding string

	Home    NodeID
	Members NodeSet
	// Nodes is indexed by NodeID; slots outside Members are empty.
	Nodes  []Node
	Groups map[string]NodeSet

	Schemas map[string]*Schema
	// Relations includes the system catalogs, as global tables without columns.
	Relations map[Name]*Relation
	// Functions holds every overload of a name, built-in ones too.
	Functions map[Name][]*Function
	// Operators holds the functions behind each user-defined operator. The
	// operator ::t stands for the casts to type t, and for its checks if it is a domain.
	Operators map[Name][]*Function
	// Types holds the user-defined types and their arrays.
	Types map[uint32]*Type
	// Moving names the tables whose rows may change nodes between two transactions.
	// It holds one empty name while a node is about to leave.
	Moving []Name

	// Origin lets the loader make the next snapshot from this one.
	Origin Origin
}

// Origin is the loader's own account of a Snapshot.
type Origin interface {
	// Snapshot returns the snapshot that it accounts for.
	Snapshot() *Snapshot
}

// Node is a member of the cluster.
type Node struct {
	Name string
	// ToHome and FromHome translate the OIDs of user types and relations.
	// They are nil for the home node.
	ToHome, FromHome map[uint32]uint32
}

// Name is a schema-qualified name, unquoted and in its stored letter case.
type Name struct{ Schema, Name string }

// SQL returns the name quoted.
func (n Name) SQL() string { return sqltext.Ident(n.Schema, n.Name) }

func (n Name) String() string { return n.Schema + "." + n.Name }

// Schema says who may use a schema: a search path skips the ones a role may not.
type Schema struct {
	Public bool
	// Users is filled only when Public is false.
	Users map[string]bool
}

// Type is a user-defined type.
type Type struct {
	Name Name
	Kind TypeKind
	// Inner is an array's element, a domain's base, a range's subtype or a
	// multirange's range.
	Inner uint32
}

// TypeKind is pg_type.typtype, with arrays told apart from other base types.
type TypeKind byte

// The kinds of type.
const (
	BaseType       TypeKind = 'b'
	ArrayType      TypeKind = 'a'
	CompositeType  TypeKind = 'c'
	DomainType     TypeKind = 'd'
	EnumType       TypeKind = 'e'
	RangeType      TypeKind = 'r'
	MultirangeType TypeKind = 'm'
)
