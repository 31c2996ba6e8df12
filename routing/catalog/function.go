package catalog

import "slices"

// Function is one function, procedure or aggregate.
type Function struct {
	Name Name
	// Kind is pg_proc.prokind: 'f', 'p', 'a' or 'w'.
	Kind byte
	// Volatility is pg_proc.provolatile: 'i', 's' or 'v'.
	Volatility byte
	Builtin    bool
	ReturnsSet bool
	// Args names the arguments that a call passes; unnamed ones are empty.
	Args []string
	// Reach is followed through the calls, views and triggers of its body.
	Reach Reach
	// Route is set by a `function` line.
	Route *FunctionRoute
}

// FunctionRoute sends a call to the node that owns one argument as a key of Table.
type FunctionRoute struct {
	Argument int
	Table    Name
}

// Reach is what running a piece of code can touch.
type Reach struct {
	// Reads and Writes name tables, never views.
	Reads, Writes []Name
	Effects       Effects
	// Sequences names those that it draws from, sets or reads, where they are known.
	Sequences []Name
	// Settings names the settings that it may change; "" stands for any.
	Settings []string
}

// Touches reports whether the code may read or write one of the tables.
func (r *Reach) Touches(tables []Name) bool {
	return slices.ContainsFunc(tables, func(table Name) bool {
		return r.Effects.Any(Opaque) || slices.Contains(r.Reads, table) || slices.Contains(r.Writes, table)
	})
}

// Effects is a set of things that code may do besides reading tables.
type Effects uint32

// The effects.
const (
	// Writes: may change stored data, so its node takes part in the commit.
	Writes Effects = 1 << iota
	// Locks: takes row, table or transaction-level advisory locks.
	Locks
	// Volatile: calls a volatile function.
	Volatile
	// UserCode: calls a function that is not built in.
	UserCode
	// Clock: reads the transaction's or the statement's start time.
	Clock
	// NextValue: draws from or sets a sequence.
	NextValue
	// LastValue: calls currval or lastval.
	LastValue
	// Notifies: may send a notification, so its node cannot prepare.
	Notifies
	// ChangesSettings: may change a setting.
	ChangesSettings
	// ReadsSettings: may read a setting by name.
	ReadsSettings
	// SessionState: may take or drop a session-level advisory lock, or make or
	// drop a temporary object or a held cursor.
	SessionState
	// UsesTemporary: touches a temporary object, so its node cannot prepare.
	UsesTemporary
	// HomeOnly: means something only on the home node or the client's own
	// backend, as OIDs, advisory locks and large objects do.
	HomeOnly
	// ChangesSchema: may run DDL.
	ChangesSchema
	// Opaque: runs SQL that cannot be read, and so may reach every table.
	Opaque
	// Migrates: may run DDL on objects that are not temporary, which every node needs.
	Migrates
	// Commits: may end the transaction, as a procedure can.
	Commits
	// SetsValue: may call setval.
	SetsValue
)

// Any reports whether e holds at least one of the given effects.
func (e Effects) Any(of Effects) bool { return e&of != 0 }
