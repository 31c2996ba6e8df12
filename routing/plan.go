package routing

import (
	"sync/atomic"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Plan says what a statement is and whether one node can run it as it stands.
// It is immutable, and serves every statement of the same shape in its Scope.
type Plan struct {
	Kind    Kind
	Effects catalog.Effects
	// Settings lists the settings that the statement may change.
	Settings  []SettingChange
	Sequences SequenceUse
	// NoTransaction marks statements that must not be put inside a transaction
	// block that the client did not ask for, such as VACUUM.
	NoTransaction bool
	// Repeatable is true when running the statement twice is harmless: it only
	// reads, takes no lock and reaches only built-in functions that are not volatile.
	Repeatable bool
	// OnStandby is true if replica reads are on, and a standby can run this Repeatable statement.
	OnStandby bool
	// ApartFromMoves is true if the statement is known to reach no table that is being moved.
	ApartFromMoves bool
	// Lookup is set for a Repeatable read of one row by a unique index.
	Lookup *Lookup
	// SessionView is set for a Read of such a view.
	SessionView SessionView
	// NoTables marks statements that touch no table, so that no isolation level concerns them.
	NoTables bool
	// NoSnapshot marks statements that leave a transaction's snapshot untaken, as LOCK does.
	NoSnapshot bool
	// QuickRuns and PrimaryRuns are the sessions' tallies of how the plan has fared,
	// and all that changes in it.
	QuickRuns, PrimaryRuns atomic.Int32

	// Control is set for the kinds from Begin on.
	Control *Control

	// DDL is set for that kind, and Direct or Summed for Inspect.
	DDL    *DDLPlan
	Direct *Direct
	Summed *Summed
	// Measures is true if the statement reads sizes from the pgshard views,
	// which the home node must first be given.
	Measures bool

	// Cursor is set for Declare, Fetch and CloseCursor, and for a Write WHERE
	// CURRENT OF, whose OneNode holds only for the cursor's node. Explain is set for that kind.
	Cursor  *Cursor
	Explain *Explanation

	// query is set for Read and Write.
	query *query
	// CopyIn and CopyOut are set for those kinds, unless the statement is sure to be relayed.
	CopyIn  *CopyInPlan
	CopyOut *CopyOutPlan

	// route decides OneNode.
	route *route
}

// Kind says which part of a session runs a statement.
type Kind uint8

// The kinds of statement.
const (
	// Empty has only white space and comments.
	Empty Kind = iota
	// Read is SELECT, VALUES or TABLE without a writing CTE.
	Read
	// Write is INSERT, UPDATE, DELETE, MERGE, or a query with a writing CTE.
	Write
	// Local runs whole on the node that OneNode gives: SHOW, NOTIFY, CALL, DO.
	Local
	// CopyIn is COPY FROM and CopyOut is COPY TO.
	CopyIn
	CopyOut
	// DDL changes schema, rights or placement, or runs on every node as LOCK,
	// TRUNCATE and VACUUM do.
	DDL
	// Explain is EXPLAIN in any form.
	Explain
	// Inspect is EXECUTE DIRECT, or a query that asks for the sizes of files or for statistics.
	Inspect
	// Declare opens a cursor; Fetch is FETCH or MOVE; CloseCursor is CLOSE.
	Declare
	Fetch
	CloseCursor

	Begin
	Commit
	Rollback
	Savepoint
	Release
	RollbackTo
	// TwoPhase is the client's own PREPARE TRANSACTION, COMMIT PREPARED or
	// ROLLBACK PREPARED.
	TwoPhase
	// SetTransaction is SET TRANSACTION, or a SET of one of its three settings.
	SetTransaction
	// Set is SET, RESET or SET CONSTRAINTS.
	Set
	Discard
	Prepare
	Execute
	Deallocate
	Listen
	Unlisten
)

// SettingChange is a setting that a statement may change.
type SettingChange struct {
	// Name is in lower case. It is empty when a parameter supplies it, and,
	// with Param 0, when any setting may change.
	Name string
	// Param is the number of that parameter, from 1.
	Param int
}

// Strategy is how far a statement's work is spread.
type Strategy string

// The strategies, from cheapest to dearest.
const (
	Single  Strategy = "single"
	Scatter Strategy = "scatter"
	Gather  Strategy = "gather"
)

// OneNode returns the node that gives the whole answer when it is sent the
// client's own text, if there is one. Of several such nodes it takes one in
// prefer. It does not allocate.
func (p *Plan) OneNode(args *Args, prefer catalog.NodeSet) (catalog.NodeID, bool) {
	return p.route.oneNode(args, prefer)
}
