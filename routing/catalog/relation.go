package catalog

// Relation is a table, view, sequence or other entry of pg_class. SQL text in
// it is deparsed under an empty search path, so user objects are qualified.
type Relation struct {
	OID   uint32
	Name  Name
	Kind  RelationKind
	Owner string
	// Temporary relations belong to one client and live on the home node.
	Temporary bool
	// Columns are in table order, without dropped ones.
	Columns []Column
	// Placement is the root's for a partition or an inheritance child.
	Placement Placement
	// Parent is the table that this one is a partition, child or index of.
	Parent *Name
	// Rows is the planner's estimate over all nodes.
	Rows float64

	// Definition is a view's or materialized view's query.
	Definition      string
	SecurityInvoker bool
	SecurityBarrier bool

	// Uniques lists the columns of each plain unique index, primary key first.
	Uniques       [][]string
	HasPrimaryKey bool
	// ForeignKeys point from this table, ReferencedBy at it.
	ForeignKeys, ReferencedBy []*ForeignKey
	Triggers                  []Trigger
	// ForceRowSecurity makes the policies bind the owner too.
	RowSecurity, ForceRowSecurity bool
	// Policies is what the table's row-level security expressions reach.
	Policies Reach
	// Checks is what its check constraints, indexes and rules reach on a write.
	Checks Reach
	// HasRules reports rewrite rules other than a view's own.
	HasRules bool
}

// RelationKind is pg_class.relkind.
type RelationKind byte

// The kinds of relation.
const (
	Table            RelationKind = 'r'
	PartitionedTable RelationKind = 'p'
	View             RelationKind = 'v'
	MaterializedView RelationKind = 'm'
	Sequence         RelationKind = 'S'
	ForeignTable     RelationKind = 'f'
	Index            RelationKind = 'i'
	PartitionedIndex RelationKind = 'I'
)

// Column is one column of a relation.
type Column struct {
	Name string
	// Type and Typmod are those of the base type when the column is a domain.
	Type   uint32
	Typmod int32
	// TypeSQL is the declared type as a cast spells it, with its typmod.
	TypeSQL string
	// Collation is quoted and qualified; empty for none or the default.
	Collation string
	NotNull   bool
	// Default is the column's or its domain's default. For an identity column
	// it is the nextval call that it stands for.
	Default      string
	DefaultReach Reach
	// Sequence is set when Default is one plain nextval call.
	Sequence *Name
	// Identity is pg_attribute.attidentity: 'a', 'd' or 0.
	Identity  byte
	Generated bool
}

// ForeignKey is a foreign key constraint.
type ForeignKey struct {
	From, To               Name
	FromColumns, ToColumns []string
	// OnUpdate and OnDelete are pg_constraint's action codes.
	OnUpdate, OnDelete byte
}

// Trigger is an enabled trigger that a user made.
type Trigger struct {
	Name   string
	Events Events
	// Before is also true of INSTEAD OF triggers.
	Before, ForEachRow bool
	Reach              Reach
}

// Events is a set of the statements that fire a trigger, as in pg_trigger.tgtype.
type Events uint8

// The events.
const (
	OnInsert   Events = 1 << 2
	OnDelete   Events = 1 << 3
	OnUpdate   Events = 1 << 4
	OnTruncate Events = 1 << 5
)
