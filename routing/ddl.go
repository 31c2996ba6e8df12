package routing

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// DDLPlan says how a statement runs on every node that it concerns. The Plan's
// Effects have ChangesSchema if the catalog must be read again afterwards.
type DDLPlan struct {
	// Nodes run the statement; the home node is one of them.
	Nodes catalog.NodeSet
	// SQL is the client's statement, without what only pgshard understands and
	// with every token at its offset. It is empty if the nodes have nothing to run.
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
	if temporary, err := s.isTemporaryDDL(text, stmt); err != nil {
		return nil, err
	} else if temporary {
		return s.temporaryPlan(stmt.GetVacuumStmt() != nil), nil
	}
	plan := s.everywhere(text)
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
		plan.DDL.Passwords = passwordsIn(text.lexer())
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
		if isAboutLargeObject(text.lexer()) {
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

func (s *Scope) temporaryPlan(noTransaction bool) *Plan {
	plan := s.atHome(Local)
	plan.Effects, plan.NoTransaction = temporaryDDL, noTransaction
	return plan
}

// isTemporaryDDL reports whether a statement concerns the client's temporary
// objects, which only the home node has.
func (s *Scope) isTemporaryDDL(text *Text, stmt *pg.Node) (bool, error) {
	if created := createdRelation(stmt); created != nil && (s.isTemporaryTarget(created) || stmt.GetViewStmt() == nil) {
		return s.isTemporaryTarget(created), nil
	}
	var temporary, permanent int
	names := namedRelations(stmt)
	for _, name := range names {
		if relation := s.relation(name.Schema, name.Name); relation != nil && relation.Temporary {
			temporary++
		} else if relation != nil {
			permanent++
		}
	}
	takesList := stmt.GetDropStmt() != nil || stmt.GetTruncateStmt() != nil || stmt.GetLockStmt() != nil ||
		stmt.GetVacuumStmt() != nil || stmt.GetGrantStmt() != nil
	if takesList && temporary > 0 && permanent > 0 {
		return false, pgerr.Refuse("temporary tables exist on the home node only, so they cannot share this statement with other tables",
			"Name the temporary tables in a statement of their own.")
	}
	return temporary > 0 || namesTemporarySchema(text.lexer()), nil
}

func (s *Scope) isTemporaryTarget(created *pg.RangeVar) bool {
	return created.Relpersistence == "t" || isTemporarySchema(s.creationSchema(created.Schemaname))
}

func namesTemporarySchema(l lexer) bool {
	for tok := l.next(); tok.kind != endToken; tok = l.next() {
		if name, ok := l.dottedName(tok); ok && isTemporarySchema(name.Schema) {
			return true
		}
	}
	return false
}

// createdRelation returns the table, view or sequence that a statement makes, or nil.
func createdRelation(stmt *pg.Node) *pg.RangeVar {
	switch stmt := stmt.Node.(type) {
	case *pg.Node_CreateStmt:
		return stmt.CreateStmt.Relation
	case *pg.Node_ViewStmt:
		return stmt.ViewStmt.View
	case *pg.Node_CreateSeqStmt:
		return stmt.CreateSeqStmt.Sequence
	}
	return nil
}

// namedRelations returns the relations that a statement names.
func namedRelations(stmt *pg.Node) (names []catalog.Name) {
	for _, relation := range find[*pg.RangeVar](stmt) {
		names = append(names, writtenName(relation))
	}
	objectType, objects := stmt.GetDropStmt().GetRemoveType(), stmt.GetDropStmt().GetObjects()
	if comment := stmt.GetCommentStmt(); comment != nil {
		objectType, objects = comment.Objtype, []*pg.Node{comment.Object}
	}
	for _, object := range objects {
		switch parts := object.GetList().GetItems(); objectType {
		case pg.ObjectType_OBJECT_TABLE, pg.ObjectType_OBJECT_VIEW, pg.ObjectType_OBJECT_INDEX, pg.ObjectType_OBJECT_SEQUENCE:
			names = append(names, dottedName(parts))
		case pg.ObjectType_OBJECT_COLUMN, pg.ObjectType_OBJECT_TRIGGER, pg.ObjectType_OBJECT_POLICY,
			pg.ObjectType_OBJECT_RULE, pg.ObjectType_OBJECT_TABCONSTRAINT:
			names = append(names, dottedName(parts[:max(len(parts)-1, 0)]))
		}
	}
	return names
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
	plan.Effects, plan.DDL.NeedsBlock = catalog.Locks, true
	s.confine(plan, s.reachOf(nil, stmt).Reads)
}

func (s *Scope) planTruncate(plan *Plan, stmt *pg.TruncateStmt) error {
	var m mentions
	for _, relation := range stmt.Relations {
		m.writes = append(m.writes, mentionedWrite{writtenName(relation.GetRangeVar()), catalog.OnTruncate})
	}
	reach := s.resolve(&m)
	plan.Effects = catalog.Writes | reach.Effects&(catalog.Notifies|catalog.UsesTemporary)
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

// planMigration plans code that may run DDL. Each node runs it, which is right
// only if all take the same path through it: it may read no table but the catalogs.
func (s *Scope) planMigration(text *Text, what string, reach catalog.Reach) (*Plan, error) {
	text.pinAll()
	refuse := func(reason string) (*Plan, error) {
		return nil, pgerr.Refuse(fmt.Sprintf("%s changes the schema, so every node must run it, but it also %s", what, reason),
			"Send the DDL in statements of its own.")
	}
	const uneven = catalog.Opaque | catalog.NextValue | catalog.Notifies | catalog.SessionState | catalog.UsesTemporary
	tables := slices.DeleteFunc(slices.Concat(reach.Reads, reach.Writes), isCatalog)
	switch several := s.Snapshot.Members.Len() > 1; {
	case reach.Effects.Any(catalog.Commits):
		return refuse("commits")
	case several && len(tables) > 0:
		return refuse("reaches the rows of " + tables[0].String())
	case several && reach.Effects.Any(uneven):
		return refuse("runs dynamic SQL, draws from a sequence, notifies or keeps state in its session")
	}
	plan := s.everywhere(text)
	plan.Effects |= reach.Effects
	plan.Settings, plan.DDL.NoRetry = namedSettings(reach), true
	return plan, nil
}

func isCatalog(name catalog.Name) bool {
	return name.Schema == systemSchema || name.Schema == "information_schema"
}

// dataConditions are the errors that a node may or may not raise, by the rows it holds.
var dataConditions = []string{
	"others", "sqlstate", "lock_not_available", "data_exception", "integrity_constraint_violation", "unique_violation", "check_violation",
	"not_null_violation", "foreign_key_violation", "exclusion_violation", "invalid_text_representation",
}

func (s *Scope) planMigratingBlock(text *Text, block *body, reach catalog.Reach) (*Plan, error) {
	plan, err := s.planMigration(text, "the DO block", reach)
	if err != nil || s.Snapshot.Members.Len() == 1 {
		return plan, err
	}
	catchesData := slices.ContainsFunc(block.conditions, func(word string) bool { return slices.Contains(dataConditions, word) })
	plan.DDL.NoRetry = catchesData || reach.Effects.Any(catalog.UserCode)
	for _, l := range block.ddl {
		target, _ := ddlTarget(l)
		table := s.relation(target.Schema, target.Name)
		if table == nil || table.Placement.Nodes&^s.Snapshot.Home.Set() == 0 && !catchesData {
			continue
		}
		if catchesData && validatesRows(l) {
			return nil, pgerr.Refuse(
				fmt.Sprintf("the DO block could change %s on some nodes and swallow the error of others", table.Name),
				"Catch only duplicate_object and the like, or send the DDL as a statement of its own.")
		}
		plan.DDL.MustBeEmpty = append(plan.DDL.MustBeEmpty, s.unseenValues(table, l)...)
	}
	plan.DDL.Passwords, err = block.passwords(text)
	return plan, err
}

// validatesRows reports whether a statement could fail on a table's rows.
func validatesRows(l lexer) bool {
	words := strings.Join(l.keywords(), " ") + " "
	return slices.ContainsFunc([]string{" unique ", " primary key ", " check ", " references ", " not null ", " type ", " validate ", " exclude "},
		func(phrase string) bool { return strings.Contains(words, phrase) })
}
