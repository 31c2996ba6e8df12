package routing

import (
	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// temporaryDDL is the effects of making, changing or dropping a temporary object.
const temporaryDDL = catalog.SessionState | catalog.UsesTemporary | catalog.ChangesSchema | catalog.HomeOnly | catalog.Writes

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
