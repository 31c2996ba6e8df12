package routing

// Control describes a statement that acts on the client's session rather than
// on data.
type Control struct {
	// Tag is the command tag that Postgres answers with.
	Tag string
	// Name is the savepoint, prepared statement, channel, setting or transaction
	// identifier, or what DISCARD drops: plans, sequences or temp. It is empty
	// for ALL and *, and for SET CONSTRAINTS and SET SESSION CHARACTERISTICS.
	Name string
	// Value is what SET gives, with ", " between the items of a list.
	Value string
	// Modes are those given to BEGIN or SET TRANSACTION.
	Modes Modes
	// Chain is AND CHAIN.
	Chain bool
	// Local is SET LOCAL, or SET CONSTRAINTS, which also ends with its transaction.
	Local bool
	// Reset is RESET, or SET TO DEFAULT.
	Reset bool
	// Body is the statement that PREPARE names, and ParamTypes its declared
	// types as SQL.
	Body       string
	ParamTypes []string
	// Arguments are EXECUTE's expressions as SQL.
	Arguments []string
}

// Modes are a transaction's characteristics. An empty field was not given.
type Modes struct {
	Isolation Isolation
	// Access is "READ ONLY" or "READ WRITE".
	Access string
	// Deferrable is "DEFERRABLE" or "NOT DEFERRABLE".
	Deferrable string
	// Snapshot is SET TRANSACTION SNAPSHOT's identifier.
	Snapshot string
}

// Isolation is an isolation level, spelled as Postgres shows it.
type Isolation string

// The isolation levels.
const (
	ReadUncommitted Isolation = "read uncommitted"
	ReadCommitted   Isolation = "read committed"
	RepeatableRead  Isolation = "repeatable read"
	Serializable    Isolation = "serializable"
)
