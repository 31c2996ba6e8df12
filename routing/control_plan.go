package routing

import (
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// planControl returns nil unless the statement acts on the client's session.
func (s *Scope) planControl(text *Text, stmt *pg.Node) (*Plan, error) {
	var plan *Plan
	switch stmt := stmt.Node.(type) {
	case *pg.Node_TransactionStmt:
		plan = transactionPlan(stmt.TransactionStmt)
	case *pg.Node_VariableSetStmt:
		plan = setPlan(stmt.VariableSetStmt)
		if plan.Control.Name == "pgshard.key" {
			if err := s.CheckKey(plan.Control.Value); err != nil {
				return nil, err
			}
		}
	case *pg.Node_ConstraintsSetStmt:
		plan = &Plan{Kind: Set, Control: &Control{Tag: "SET CONSTRAINTS", Local: true}}
	case *pg.Node_DiscardStmt:
		plan = discardPlan(stmt.DiscardStmt)
	case *pg.Node_PrepareStmt:
		plan = preparePlan(text.lexer())
	case *pg.Node_ExecuteStmt:
		l := text.lexer()
		plan = &Plan{Kind: Execute, Control: &Control{Tag: "EXECUTE", Name: stmt.ExecuteStmt.Name, Arguments: l.listItems()}}
	case *pg.Node_DeallocateStmt:
		plan = &Plan{Kind: Deallocate, Control: &Control{Tag: "DEALLOCATE", Name: stmt.DeallocateStmt.Name}}
		if plan.Control.Name == "" {
			plan.Control.Tag = "DEALLOCATE ALL"
		}
	case *pg.Node_ListenStmt:
		plan = &Plan{Kind: Listen, Control: &Control{Tag: "LISTEN", Name: stmt.ListenStmt.Conditionname}}
	case *pg.Node_UnlistenStmt:
		plan = &Plan{Kind: Unlisten, Control: &Control{Tag: "UNLISTEN", Name: stmt.UnlistenStmt.Conditionname}}
	default:
		return nil, nil
	}
	text.pinAll()
	plan.route = fixedRoute(s.Snapshot.Home.Set())
	return plan, nil
}

// preparePlan reads PREPARE from its tokens, since its body may not parse.
func preparePlan(l lexer) *Plan {
	l.take("prepare")
	name, _ := l.name(l.next())
	head := l.until("as")
	return &Plan{Kind: Prepare, Control: &Control{Tag: "PREPARE", Name: name, ParamTypes: head.listItems(), Body: l.remainder()}}
}

var transactionKinds = map[pg.TransactionStmtKind]struct {
	kind Kind
	tag  string
}{
	pg.TransactionStmtKind_TRANS_STMT_BEGIN:             {Begin, "BEGIN"},
	pg.TransactionStmtKind_TRANS_STMT_START:             {Begin, "START TRANSACTION"},
	pg.TransactionStmtKind_TRANS_STMT_COMMIT:            {Commit, "COMMIT"},
	pg.TransactionStmtKind_TRANS_STMT_ROLLBACK:          {Rollback, "ROLLBACK"},
	pg.TransactionStmtKind_TRANS_STMT_SAVEPOINT:         {Savepoint, "SAVEPOINT"},
	pg.TransactionStmtKind_TRANS_STMT_RELEASE:           {Release, "RELEASE"},
	pg.TransactionStmtKind_TRANS_STMT_ROLLBACK_TO:       {RollbackTo, "ROLLBACK"},
	pg.TransactionStmtKind_TRANS_STMT_PREPARE:           {TwoPhase, "PREPARE TRANSACTION"},
	pg.TransactionStmtKind_TRANS_STMT_COMMIT_PREPARED:   {TwoPhase, "COMMIT PREPARED"},
	pg.TransactionStmtKind_TRANS_STMT_ROLLBACK_PREPARED: {TwoPhase, "ROLLBACK PREPARED"},
}

func transactionPlan(stmt *pg.TransactionStmt) *Plan {
	known := transactionKinds[stmt.Kind]
	return &Plan{
		Kind:          known.kind,
		NoTransaction: known.kind == TwoPhase && stmt.Kind != pg.TransactionStmtKind_TRANS_STMT_PREPARE,
		Control: &Control{
			Tag: known.tag, Name: stmt.SavepointName + stmt.Gid, Chain: stmt.Chain, Modes: modesOf(stmt.Options),
		},
	}
}

func modesOf(options []*pg.Node) (modes Modes) {
	for _, option := range options {
		modes.set(option.GetDefElem().GetDefname(), constantText(option.GetDefElem().GetArg()))
	}
	return modes
}

// set applies one of the three settings of a transaction, and reports whether
// name is one and value is valid for it.
func (m *Modes) set(name, value string) bool {
	value = lowerASCII(value)
	on, isBool := parseBool(value)
	switch level := Isolation(value); {
	case name == "transaction_isolation" &&
		(level == ReadUncommitted || level == ReadCommitted || level == RepeatableRead || level == Serializable):
		m.Isolation = level
	case name == "transaction_read_only" && isBool && on:
		m.Access = "READ ONLY"
	case name == "transaction_read_only" && isBool:
		m.Access = "READ WRITE"
	case name == "transaction_deferrable" && isBool && on:
		m.Deferrable = "DEFERRABLE"
	case name == "transaction_deferrable" && isBool:
		m.Deferrable = "NOT DEFERRABLE"
	default:
		return false
	}
	return true
}

// parseBool reads a lower-case Boolean as Postgres does, which takes any unique prefix.
func parseBool(value string) (on, ok bool) {
	starts := func(word string) bool { return value != "" && value != "o" && strings.HasPrefix(word, value) }
	on = starts("true") || starts("yes") || starts("on") || starts("1")
	return on, on || starts("false") || starts("no") || starts("off") || starts("0")
}

// constantText returns a constant's value as text, or "" for anything else.
func constantText(node *pg.Node) string {
	switch value := node.GetAConst().GetVal().(type) {
	case *pg.A_Const_Ival:
		return strconv.Itoa(int(value.Ival.Ival))
	case *pg.A_Const_Fval:
		return value.Fval.Fval
	case *pg.A_Const_Sval:
		return value.Sval.Sval
	}
	return ""
}

func setPlan(stmt *pg.VariableSetStmt) *Plan {
	control := &Control{Tag: "SET", Local: stmt.IsLocal}
	plan := &Plan{Kind: Set, Control: control}
	switch {
	case stmt.Kind != pg.VariableSetKind_VAR_SET_MULTI:
		describeSet(plan, stmt)
	case stmt.Name == "TRANSACTION":
		plan.Kind, control.Modes = SetTransaction, modesOf(stmt.Args)
	case stmt.Name == "TRANSACTION SNAPSHOT":
		plan.Kind, control.Modes.Snapshot = SetTransaction, constantText(stmt.Args[0])
	default: // SET SESSION CHARACTERISTICS
		for _, option := range stmt.Args {
			plan.Settings = append(plan.Settings, SettingChange{Name: "default_" + option.GetDefElem().GetDefname()})
		}
	}
	if plan.Kind == Set {
		plan.Effects = catalog.ChangesSettings
	}
	return plan
}

// describeSet fills in the plan of a SET or RESET of one setting, or of all.
func describeSet(plan *Plan, stmt *pg.VariableSetStmt) {
	control := plan.Control
	values := make([]string, len(stmt.Args))
	for i, arg := range stmt.Args {
		values[i] = constantText(arg)
	}
	control.Name, control.Value = lowerASCII(stmt.Name), strings.Join(values, ", ")
	switch stmt.Kind {
	case pg.VariableSetKind_VAR_RESET, pg.VariableSetKind_VAR_RESET_ALL:
		control.Tag, control.Reset = "RESET", true
	case pg.VariableSetKind_VAR_SET_DEFAULT:
		control.Reset = true
	}
	if control.Modes.set(control.Name, control.Value) {
		plan.Kind = SetTransaction
		return
	}
	plan.Settings = []SettingChange{{Name: control.Name}}
	if control.Name == "session_authorization" {
		plan.Settings = append(plan.Settings, SettingChange{Name: "role"})
	}
}

func discardPlan(stmt *pg.DiscardStmt) *Plan {
	target := strings.TrimPrefix(stmt.Target.String(), "DISCARD_")
	plan := &Plan{Kind: Discard, Control: &Control{Tag: "DISCARD " + target}}
	if stmt.Target == pg.DiscardMode_DISCARD_ALL {
		plan.NoTransaction = true
	} else {
		plan.Control.Name = lowerASCII(target)
	}
	return plan
}
