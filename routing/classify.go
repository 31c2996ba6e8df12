package routing

import (
	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// build plans a statement. The plan may keep text, which nothing else holds.
func (s *Scope) build(text *Text) (*Plan, error) {
	if len(text.SQL) == 0 {
		return s.atHome(Empty), nil
	}
	if plan, err := s.planPlacement(text); plan != nil || err != nil {
		return plan, err
	}
	return s.planStandard(text)
}

// planStandard plans a statement in Postgres's own syntax.
func (s *Scope) planStandard(text *Text) (*Plan, error) {
	if plan, err := s.planLongInsert(text); plan != nil || err != nil {
		return plan, err
	}
	if l := text.lexer(); l.take("copy") {
		plan, err := s.planCopy(text)
		if err == nil && plan.Kind == CopyOut {
			plan.Measures = showsSizes(s.resolve(sqlMentions(text.standardSQL())))
		}
		return plan, err
	}
	stmt, err := text.parse()
	if err != nil {
		return s.planUnparsed(text, err)
	}
	text.pinSyntax(stmt)
	stmt = asCreateTable(stmt)
	if !isQuery(stmt) {
		return s.planStatement(text, stmt)
	}
	if plan := s.planSummed(text, stmt); plan != nil {
		return plan, nil
	}
	reach, settings := s.statementReach(text, stmt)
	if reach.Effects.Any(catalog.Migrates) && stmt.GetDeclareCursorStmt() == nil {
		return s.planMigration(text, "a function in the statement", reach)
	}
	plan, err := s.planStatement(text, stmt)
	if err == nil {
		plan.Settings = withOpaqueSettings(settings, reach)
		plan.ApartFromMoves = !reach.Touches(s.Snapshot.Moving)
		if plan.Measures = showsSizes(reach); plan.Measures {
			plan.Repeatable = false
		}
		if plan.Repeatable {
			plan.Lookup = s.lookupOf(text, stmt.GetSelectStmt())
			plan.OnStandby = s.Config.ReplicaReads && plan.Kind == Read && s.readsOnlyUserTables(&reach)
		}
		plan.NoTables = len(reach.Reads)+len(reach.Writes) == 0 && !reach.Effects.Any(catalog.Opaque|catalog.Writes)
		if plan.Kind == Read {
			plan.SessionView = s.sessionViewIn(stmt)
		}
	}
	return plan, err
}

// isQuery reports whether a statement evaluates expressions that stand in its tree.
func isQuery(stmt *pg.Node) bool {
	switch stmt.Node.(type) {
	case *pg.Node_SelectStmt, *pg.Node_InsertStmt, *pg.Node_UpdateStmt, *pg.Node_DeleteStmt, *pg.Node_MergeStmt,
		*pg.Node_CallStmt, *pg.Node_DeclareCursorStmt:
		return true
	}
	return false
}

func (s *Scope) planStatement(text *Text, stmt *pg.Node) (*Plan, error) {
	switch node := stmt.Node.(type) {
	case *pg.Node_SelectStmt, *pg.Node_InsertStmt, *pg.Node_UpdateStmt, *pg.Node_DeleteStmt, *pg.Node_MergeStmt:
		return s.planQuery(text, stmt)
	case *pg.Node_ExplainStmt:
		return s.planExplain(text, node.ExplainStmt)
	case *pg.Node_DeclareCursorStmt:
		return s.planDeclare(text, node.DeclareCursorStmt)
	case *pg.Node_FetchStmt:
		return planFetch(node.FetchStmt), nil
	case *pg.Node_ClosePortalStmt:
		return &Plan{Kind: CloseCursor, Cursor: &Cursor{Name: node.ClosePortalStmt.Portalname}}, nil
	}
	return s.planUtility(text, stmt)
}

func (s *Scope) planUtility(text *Text, stmt *pg.Node) (*Plan, error) {
	if plan, err := s.planControl(text, stmt); plan != nil || err != nil {
		return plan, err
	}
	local := s.atHome(Local)
	switch node := stmt.Node.(type) {
	case *pg.Node_VariableShowStmt:
		local.Effects, local.NoSnapshot, local.NoTables = catalog.ReadsSettings, true, true
		return local, nil
	case *pg.Node_NotifyStmt:
		local.Effects, local.NoSnapshot = catalog.Notifies|catalog.Writes, true
		return local, nil
	case *pg.Node_DoStmt:
		return s.planDo(text, node.DoStmt)
	case *pg.Node_CallStmt:
		return s.planCall(text, node.CallStmt)
	case *pg.Node_CreateTableAsStmt:
		return s.planCreateAs(text, node.CreateTableAsStmt)
	case *pg.Node_RefreshMatViewStmt:
		return s.planRefresh(text, node.RefreshMatViewStmt)
	}
	return s.planDDL(text, stmt)
}

// atHome returns a plan that sends its statement to the home node.
func (s *Scope) atHome(kind Kind) *Plan {
	return &Plan{Kind: kind, route: fixedRoute(s.Snapshot.Home.Set())}
}
