package routing

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// DDLPlan says how a statement runs on every node that it concerns. The Plan's
// Effects have ChangesSchema if the catalog must be read again afterwards.
type DDLPlan struct {
	// Nodes run the statement; the home node is one of them.
	Nodes catalog.NodeSet
	// SQL is the client's statement, without what only pgshard understands. It
	// is empty if the nodes have nothing to run.
	SQL string
	// OthersSQL, if set, is what the nodes other than the home node run instead.
	OthersSQL string
	// NeedsBlock marks LOCK, which is an error outside a transaction block.
	NeedsBlock bool
	// NoRetry marks statements that cannot be given a lock timeout and tried
	// again: they act differently in a subtransaction, or could swallow the error.
	NoRetry bool
	// ChangesOwners marks REASSIGN OWNED, which fires no event trigger.
	ChangesOwners bool
	// RestartsSequences marks TRUNCATE … RESTART IDENTITY, which fires none either.
	RestartsSequences bool

	// Momentary is true if it may store a literal such as 'now' as a time.
	Momentary bool
	// Passwords are to be hashed once, so that all nodes store the same verifier.
	Passwords []Password
	// NewColumns have defaults that must be computed once for all nodes.
	NewColumns []NewColumn
	// Index is the index that CREATE INDEX CONCURRENTLY names.
	Index *Index
	// MustBeEmpty is checked after the statement has rewritten its table.
	MustBeEmpty []Emptiness
	// Fill is set if the statement makes a relation from a query.
	Fill *Fill
	// Refill is set if a materialized view needs rows from several nodes.
	Refill *Refill
	// Placing is what the statement says about placement, if anything.
	Placing *Placing
}

// Index is an index of a table.
type Index struct{ Name, Table catalog.Name }

// maintenanceCommands run on each node by itself, outside any transaction of ours.
var maintenanceCommands = []string{"vacuum", "analyze", "analyse", "cluster", "reindex", "checkpoint"}

// everywhere returns the plan of a statement that changes every node's schema.
func (s *Scope) everywhere(text *Text) *Plan {
	return &Plan{
		Kind: DDL, Effects: catalog.Writes | catalog.ChangesSchema,
		DDL: &DDLPlan{Nodes: s.Snapshot.Members, SQL: string(text.SQL)},
	}
}

// planDDL plans every statement that no other planner takes.
func (s *Scope) planDDL(text *Text, stmt *pg.Node) (*Plan, error) {
	text.pinAll()
	l := text.lexer()
	if temporary, err := s.isTemporaryDDL(text, stmt); err != nil {
		return nil, err
	} else if temporary {
		return s.temporaryPlan(stmt.GetVacuumStmt() != nil || slices.Contains(l.keywords(), "concurrently")), nil
	}
	plan := s.everywhere(text)
	plan.DDL.Momentary = storesExpressions(stmt) && text.Momentary()
	var err error
	switch stmt := stmt.Node.(type) {
	case *pg.Node_LockStmt:
		s.planLock(plan, stmt.LockStmt)
	case *pg.Node_TruncateStmt:
		err = s.planTruncate(plan, stmt.TruncateStmt)
	case *pg.Node_AlterTableStmt:
		err = s.planAlterTable(text, plan, stmt.AlterTableStmt)
	case *pg.Node_IndexStmt:
		err = s.planIndex(plan, stmt.IndexStmt)
	case *pg.Node_DropStmt:
		plan.NoTransaction = stmt.DropStmt.Concurrent
	case *pg.Node_VacuumStmt, *pg.Node_ClusterStmt, *pg.Node_ReindexStmt, *pg.Node_CheckPointStmt,
		*pg.Node_CreatedbStmt, *pg.Node_DropdbStmt, *pg.Node_AlterSystemStmt,
		*pg.Node_CreateTableSpaceStmt, *pg.Node_DropTableSpaceStmt:
		plan.NoTransaction, plan.Effects = true, catalog.Writes
	case *pg.Node_AlterDatabaseStmt:
		plan.NoTransaction = hasOption(stmt.AlterDatabaseStmt.Options, "tablespace")
	case *pg.Node_CreateRoleStmt, *pg.Node_AlterRoleStmt:
		plan.DDL.Passwords = passwordsIn(l)
	case *pg.Node_CreateEnumStmt, *pg.Node_AlterEnumStmt:
		plan.DDL.NoRetry = true
	case *pg.Node_ReassignOwnedStmt:
		plan.DDL.ChangesOwners = true
	case *pg.Node_CreateSubscriptionStmt:
		err = pgerr.Refuse("a subscription would write rows without regard to their placement",
			"Load the rows through pgshard, with COPY or INSERT.")
	case *pg.Node_LoadStmt:
		err = pgerr.Refuse("LOAD would affect one pooled connection only",
			"Add the library to session_preload_libraries on every node.")
	default:
		if isAboutLargeObject(l) {
			plan = s.atHome(Local)
			plan.Effects = catalog.Writes | catalog.HomeOnly
		}
	}
	return plan, err
}

func (s *Scope) planUnparsedDDL(text *Text, command string) (*Plan, error) {
	l := text.lexer()
	target, _ := ddlTarget(l)
	relation := s.relation(target.Schema, target.Name)
	if _, creates := createsTemporary(l); creates || relation != nil && relation.Temporary {
		return s.temporaryPlan(false), nil
	}
	plan := s.everywhere(text)
	if slices.Contains(maintenanceCommands, command) {
		plan.NoTransaction, plan.Effects = true, catalog.Writes
	}
	if relation != nil && command == "alter" {
		plan.DDL.MustBeEmpty = s.unseenValues(relation, l)
	}
	return plan, nil
}

func hasOption(options []*pg.Node, name string) bool {
	return slices.ContainsFunc(options, func(option *pg.Node) bool { return option.GetDefElem().GetDefname() == name })
}

// isAboutLargeObject reports whether a statement names a large object, which only the home node has.
func isAboutLargeObject(l lexer) bool {
	if !l.take("alter") {
		l.until("on")
	}
	return l.take("large", "object")
}

// confine runs a statement that leaves the schema alone on the home node and
// wherever the tables have rows.
func (s *Scope) confine(plan *Plan, tables []catalog.Name) {
	plan.DDL.Nodes = s.Snapshot.Home.Set()
	for _, table := range s.tables(tables) {
		plan.DDL.Nodes |= table.Placement.Nodes
	}
}

func (s *Scope) planLock(plan *Plan, stmt *pg.LockStmt) {
	plan.Effects, plan.NoSnapshot, plan.DDL.NeedsBlock = catalog.Locks, true, true
	s.confine(plan, s.reachOf(nil, stmt).Reads)
}

func (s *Scope) planTruncate(plan *Plan, stmt *pg.TruncateStmt) error {
	var m mentions
	for _, relation := range stmt.Relations {
		m.writes = append(m.writes, mentionedWrite{writtenName(relation.GetRangeVar()), catalog.OnTruncate})
	}
	reach := s.resolve(&m)
	plan.Effects = catalog.Writes | reach.Effects&(catalog.Notifies|catalog.UsesTemporary)
	plan.DDL.RestartsSequences = stmt.RestartSeqs
	if s.confine(plan, reach.Writes); plan.DDL.Nodes.Len() == 1 && s.isAllAtHome(reach) {
		return nil
	}
	for _, table := range s.tables(reach.Writes) {
		for _, trigger := range table.Triggers {
			acts := len(trigger.Reach.Reads) > 0 || trigger.Reach.Effects.Any(catalog.Writes|catalog.Notifies|catalog.Opaque)
			if acts && trigger.Events&catalog.OnTruncate != 0 {
				return pgerr.Refuse(fmt.Sprintf("trigger %q of %s would run once on each node", trigger.Name, table.Name),
					"Use DELETE, or disable the trigger for this TRUNCATE.")
			}
		}
	}
	return nil
}

// planIndex checks an index before it is built if CONCURRENTLY could not undo that.
func (s *Scope) planIndex(plan *Plan, stmt *pg.IndexStmt) error {
	table := s.relation(stmt.Relation.Schemaname, stmt.Relation.Relname)
	if reach := s.reachOf(nil, &pg.IndexStmt{IndexParams: stmt.IndexParams, WhereClause: stmt.WhereClause}); table != nil && s.isBlindOn(table, reach) {
		return (&call{what: "an index of " + table.Name.Name, reach: reach}).refusal(s)
	}
	if plan.NoTransaction = stmt.Concurrent; !stmt.Concurrent || table == nil {
		return nil
	}
	if stmt.Idxname != "" {
		plan.DDL.Index = &Index{Name: catalog.Name{Schema: table.Name.Schema, Name: stmt.Idxname}, Table: table.Name}
	}
	if !stmt.Unique {
		return nil
	}
	var columns []string
	for _, param := range stmt.IndexParams {
		if name := param.GetIndexElem().GetName(); name != "" {
			columns = append(columns, name)
		}
	}
	return table.CheckUnique(stmt.Idxname, columns)
}
