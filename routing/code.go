package routing

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// planDo plans a DO block: on every node if it only changes the schema, and
// otherwise on the one node that has what it reaches.
func (s *Scope) planDo(text *Text, stmt *pg.DoStmt) (*Plan, error) {
	text.pinAll()
	language, code := "plpgsql", ""
	for _, arg := range stmt.Args {
		if value := arg.GetDefElem().GetArg().GetString_().GetSval(); arg.GetDefElem().GetDefname() == "language" {
			language = value
		} else {
			code = value
		}
	}
	block := readBody(language, code)
	reach := s.resolve(&block.mentions)
	if reach.Effects.Any(catalog.Migrates) {
		return s.planMigratingBlock(text, block, reach)
	}
	return s.planCode("the DO block", reach)
}

// planCode plans something that must run whole on one node.
func (s *Scope) planCode(what string, reach catalog.Reach) (*Plan, error) {
	node, err := s.nodeForCode(what, reach)
	if err != nil {
		return nil, err
	}
	plan := localPlan(reach)
	plan.route = fixedRoute(node.Set())
	return plan, nil
}

func localPlan(reach catalog.Reach) *Plan {
	plan := &Plan{Kind: Local, Effects: reach.Effects | catalog.UserCode, Settings: withOpaqueSettings(namedSettings(reach), reach)}
	plan.NoTransaction = reach.Effects.Any(catalog.Commits)
	plan.Sequences.add(reach)
	// Scripts set sequences by dynamic SQL.
	plan.Sequences.Sets = reach.Effects.Any(catalog.SetsValue | catalog.Opaque)
	if reach.Effects.Any(catalog.Opaque) {
		plan.Effects |= catalog.Writes | catalog.ChangesSettings | catalog.SessionState
	}
	return plan
}

// withOpaqueSettings adds that any setting may change if some code cannot be read.
func withOpaqueSettings(changes []SettingChange, reach catalog.Reach) []SettingChange {
	if reach.Effects.Any(catalog.Opaque) {
		return append(changes, SettingChange{})
	}
	return changes
}

// nodeForCode returns the home node if that has all that the code reaches, and
// otherwise the node that pgshard.key names.
func (s *Scope) nodeForCode(what string, reach catalog.Reach) (catalog.NodeID, error) {
	if s.isAllAtHome(reach) {
		return s.Snapshot.Home, nil
	}
	nodes := s.nodesFor(reach, false)
	if node, keyed := s.KeyNode(); keyed && s.seesOneShare(reach) {
		nodes = s.nodesFor(reach, true) & node.Set()
	}
	if nodes == 0 {
		return 0, (&call{what: what, reach: reach}).refusal(s)
	}
	return nodes.First(), nil
}

// isAllAtHome reports whether the home node alone can run code with this reach.
func (s *Scope) isAllAtHome(reach catalog.Reach) bool {
	return s.Snapshot.Members.Len() == 1 || s.nodesFor(reach, false).Has(s.Snapshot.Home)
}

// planCall plans CALL as a SELECT of the same call, so that `function` lines route it.
func (s *Scope) planCall(text *Text, stmt *pg.CallStmt) (*Plan, error) {
	reach := s.reachOf(text, stmt)
	name := dottedName(stmt.Funccall.Funcname)
	if !slices.ContainsFunc(s.functions(name.Schema, name.Name), func(f *catalog.Function) bool { return f.Route != nil }) {
		return s.planCode("procedure "+name.Name, reach)
	}
	if s.Snapshot.Members.Len() > 1 && s.nodesFor(reach, true) == 0 {
		return nil, (&call{what: "procedure " + name.Name, reach: reach}).refusal(s)
	}
	query, err := s.planQuery(text, selectOf(&pg.Node{Node: &pg.Node_FuncCall{FuncCall: stmt.Funccall}}))
	if err != nil {
		return nil, err
	}
	plan := localPlan(reach)
	plan.route = query.route
	return plan, nil
}

// tables returns the relations of a reach that are not temporary.
func (s *Scope) tables(names []catalog.Name) (tables []*catalog.Relation) {
	for _, name := range names {
		if table := s.Snapshot.Relations[name]; table != nil {
			tables = append(tables, table)
		}
	}
	return tables
}

// opaqueCommands act on the session, or on what their tokens do not show.
var opaqueCommands = strings.Fields(`set reset begin start commit end rollback abort savepoint release listen unlisten
	discard execute deallocate declare fetch move close do lock truncate refresh load copy`)

// planUnparsed plans, from its tokens, a statement that the parser rejected
// with cause. Its syntax may be newer than the parser, or wrong: then the
// node that it goes to words the error.
func (s *Scope) planUnparsed(text *Text, cause error) (*Plan, error) {
	text.pinAll()
	l := text.lexer()
	words := append(l.keywords(), "")
	refusal := pgerr.Refuse("pgshard cannot read this statement: "+pgerr.From(cause).Message, "Write it in syntax that Postgres 16 knows.")
	if pgerr.Is(cause, pgerr.LimitExceeded) {
		refusal = pgerr.From(cause)
	}
	switch first := words[0]; {
	case first == "prepare" && slices.Contains(words, "as"):
		return preparePlan(l), nil
	case slices.Contains(opaqueCommands, first), holdsQuery(l), selectsInto(words):
		return nil, refusal
	case slices.Contains(ddlCommands, first), slices.Contains(maintenanceCommands, first):
		return s.planUnparsedDDL(text, first)
	}
	var m mentions
	m.scanSQL(l)
	reach := s.resolve(&m)
	plan, err := s.planCode("the statement", reach)
	if err != nil || reach.Effects.Any(catalog.Migrates) {
		refusal.Hint += " If it concerns one key, SET LOCAL pgshard.key = 'table:value' sends it to that key's node."
		return nil, refusal
	}
	return plan, nil
}

// selectsInto reports whether the words hold an INTO that makes a table.
func selectsInto(words []string) bool {
	for i, word := range words[1:] {
		if word == "into" && words[i] != "insert" && words[i] != "merge" {
			return true
		}
	}
	return false
}
