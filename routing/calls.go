package routing

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// call is code that a statement runs: a function, an operator, a policy, a
// default or a trigger.
type call struct {
	block *block
	// what names it in an error.
	what  string
	reach catalog.Reach
	// nodes are those on which it sees and changes all that it should.
	nodes catalog.NodeSet
	// table is set for a policy, and target for a write's own code.
	table  *fromItem
	target *target
}

// homeEffects tie code to the home node.
const homeEffects = catalog.HomeOnly | catalog.UsesTemporary | catalog.SessionState

// sequenceEffects tie code to the home node too, unless it runs on leased values.
const sequenceEffects = catalog.NextValue | catalog.LastValue

// bindCode records the code behind a part of the tree, which may be nil.
func (a *analysis) bindCode(part proto.Message, b *block, reach catalog.Reach) *call {
	c := &call{block: b, what: "a function", reach: reach, nodes: a.scope.nodesFor(reach, false)}
	if node, placed := a.scope.KeyNode(); placed && a.scope.seesOneShare(reach) {
		c.nodes = a.scope.nodesFor(reach, true) & node.Set()
	}
	a.calls = append(a.calls, c)
	if part != nil {
		a.callAt[part] = c
	}
	return c
}

// seesOneShare reports whether code would take one node's rows of a table for all of them.
func (s *Scope) seesOneShare(reach catalog.Reach) bool {
	return reach.Effects.Any(catalog.Opaque) ||
		slices.ContainsFunc(slices.Concat(reach.Reads, reach.Writes), func(name catalog.Name) bool {
			relation := s.Snapshot.Relations[name]
			return relation != nil && relation.Placement.Split()
		})
}

// nodesFor returns the nodes that can run code. vouched says that the user has
// tied it to one key, so that one node's share is all that it needs.
func (s *Scope) nodesFor(reach catalog.Reach, vouched bool) catalog.NodeSet {
	if !vouched && s.seesOneShare(reach) || reach.Effects.Any(catalog.Migrates) {
		return 0
	}
	nodes := s.Snapshot.Members
	if reach.Effects.Any(homeEffects) || !vouched && reach.Effects.Any(sequenceEffects) {
		nodes = s.Snapshot.Home.Set()
	}
	for i, name := range slices.Concat(reach.Reads, reach.Writes) {
		relation := s.Snapshot.Relations[name]
		if written := i >= len(reach.Reads); written && relation != nil && hasCopies(relation) {
			return 0
		}
		nodes &= s.nodesOf(relation)
	}
	return nodes
}

// nodesOf returns the nodes that hold rows of a relation. What is not placed is at home.
func (s *Scope) nodesOf(relation *catalog.Relation) catalog.NodeSet {
	if relation == nil || relation.Temporary || relation.Placement.Nodes == 0 {
		return s.Snapshot.Home.Set()
	}
	return relation.Placement.Nodes
}

func hasCopies(relation *catalog.Relation) bool {
	return relation.Placement.Policy == catalog.Replicated && relation.Placement.Nodes.Len() > 1
}

func (a *analysis) bindCall(function *pg.FuncCall, b *block) {
	name := dottedName(function.Funcname)
	c := a.bindCode(function, b, a.scope.callReach(a.textOf(b), function))
	c.what = "function " + name.Name
	overloads := a.scope.functions(name.Schema, name.Name)
	if function.Over == nil && slices.ContainsFunc(overloads, func(f *catalog.Function) bool { return f.Kind == 'a' }) {
		owner := a.aggregateLevel(function, b)
		owner.aggregates = append(owner.aggregates, function)
	}
	for _, overload := range overloads {
		if overload.Route != nil && a.bindRoutedCall(c, function, overload) {
			return
		}
	}
}

func (a *analysis) bindOperator(part proto.Message, name catalog.Name, b *block) {
	if len(a.scope.operators(name.Schema, name.Name)) > 0 {
		a.bindCode(part, b, a.scope.resolve(&mentions{operators: []catalog.Name{name}}))
	}
}

// aggregateLevel returns the innermost block whose columns an aggregate in b uses.
func (a *analysis) aggregateLevel(aggregate *pg.FuncCall, b *block) *block {
	var innermost *block
	for _, ref := range find[*pg.ColumnRef](aggregate) {
		bound := a.bindings[ref]
		if bound.guessed {
			return b
		}
		if bound.block.contains(b) && (innermost == nil || innermost.contains(bound.block)) {
			innermost = bound.block
		}
	}
	if innermost == nil {
		return b
	}
	return innermost
}

// bindRoutedCall treats a call with a `function` line as a read of the row that its argument names.
func (a *analysis) bindRoutedCall(c *call, function *pg.FuncCall, overload *catalog.Function) bool {
	table := a.scope.Snapshot.Relations[overload.Route.Table]
	argument := argumentAt(function, overload, overload.Route.Argument)
	if table == nil || len(table.Placement.Key) != 1 || argument == nil {
		return false
	}
	item := &fromItem{block: c.block, relation: table, routedCall: c}
	for i := range table.Columns {
		item.addField(table.Columns[i].Name, &table.Columns[i])
	}
	key := item.keyColumns()[0]
	facts := a.equalityFacts(c.block, output{column: key}, output{argument, a.columnOf(argument)})
	if _, placed := a.scope.KeyNode(); placed && len(facts) == 0 {
		return false
	}
	a.addFacts(facts, item.contains)
	a.tables = append(a.tables, item)
	c.nodes = a.scope.nodesFor(c.reach, true)
	return true
}

// argumentAt returns what a call passes for a parameter, by position or by name.
func argumentAt(function *pg.FuncCall, overload *catalog.Function, position int) *pg.Node {
	for i, argument := range function.Args {
		named := argument.GetNamedArgExpr()
		if named == nil && i == position {
			return argument
		}
		if named != nil && position < len(overload.Args) && named.Name == overload.Args[position] {
			return named.Arg
		}
	}
	return nil
}

// escapesPolicies reports whether the client, naming a table itself, is sure not to be bound by its policies.
func (s *Scope) escapesPolicies(table *catalog.Relation) bool {
	return !table.RowSecurity || table.Owner == s.Role && !table.ForceRowSecurity
}

func (a *analysis) bindPolicies(item *fromItem) {
	if item.relation.RowSecurity && (item.block.view != nil || !a.scope.escapesPolicies(item.relation)) {
		c := a.bindCode(nil, item.block, item.relation.Policies)
		c.what, c.table = "a policy of "+item.relation.Name.Name, item
	}
	if item.relation.Temporary {
		a.bindCode(nil, item.block, catalog.Reach{Effects: catalog.UsesTemporary}).table = item
	}
}

// bindUnreadableView treats a view whose definition cannot be parsed as code.
func (a *analysis) bindUnreadableView(item *fromItem) {
	name := item.relation.Name
	c := a.bindCode(nil, item.block, a.scope.resolve(&mentions{reads: []catalog.Name{name}}))
	c.what = "view " + name.Name
}

// bindWriteCode records the defaults, triggers, checks and rules that a write runs.
func (a *analysis) bindWriteCode(t *target) {
	if t.item.relation == nil {
		return
	}
	for _, column := range t.defaulted() {
		if column.Default != "" {
			c := a.bindCode(nil, t.block, column.DefaultReach)
			c.what, c.target = "the default of "+column.Name, t
		}
	}
	seen := map[*catalog.Relation]catalog.Events{}
	for item := t.item; ; item = item.query.items[0] {
		t.code = union(t.code, a.scope.firedBy(item.relation, t.events, seen))
		if t.table == nil || item == t.table {
			break
		}
	}
	// Triggers draw from blocks that their node leases.
	leased := t.code
	leased.Effects &^= sequenceEffects
	c := a.bindCode(nil, t.block, leased)
	c.what, c.target = "a trigger, rule or check of "+t.item.relation.Name.Name, t
}

// firedBy returns the code that a write runs, also on partitions and through cascades.
func (s *Scope) firedBy(relation *catalog.Relation, events catalog.Events, seen map[*catalog.Relation]catalog.Events) catalog.Reach {
	var reach catalog.Reach
	if relation == nil || events&^seen[relation] == 0 {
		return reach
	}
	seen[relation] |= events
	reach = union(reach, relation.Checks)
	for _, trigger := range relation.Triggers {
		if trigger.Events&events != 0 {
			reach = union(reach, trigger.Reach)
		}
	}
	for _, child := range s.index().children[relation.Name] {
		reach = union(reach, s.firedBy(child, events, seen))
	}
	for _, key := range relation.ReferencedBy {
		reach = union(reach, s.firedBy(s.Snapshot.Relations[key.From], cascade(key, events), seen))
	}
	return reach
}

// refusal says why the code cannot run where its statement needs it.
func (c *call) refusal(s *Scope) error {
	for _, name := range c.reach.Writes {
		if relation := s.Snapshot.Relations[name]; relation != nil && hasCopies(relation) {
			return pgerr.Refuse(fmt.Sprintf("%s would write only one copy of the replicated table %s", c.what, name.Name),
				"Write that table in a statement of its own.")
		}
	}
	if s.seesOneShare(c.reach) {
		return pgerr.Refuse(c.what+" would see only one node's share of the data",
			"If it needs only one key's rows, name that key with SET pgshard.key = 'table:value' "+
				"or with a `function` line in the Caddyfile, and replicate the other tables that it reads.")
	}
	return pgerr.Refuse(c.what+" needs tables or state that are not on the nodes where it would run",
		"Replicate the tables that it reads to those nodes.")
}

// checkSettingOrder refuses a query across nodes that may change a setting for
// its own policies or views to read. Their nodes would learn of it too late.
func (a *analysis) checkSettingOrder() error {
	changes := func(c *call) bool { return c.reach.Effects.Any(catalog.ChangesSettings) }
	reads := func(c *call) bool {
		return (c.table != nil || c.block.view != nil) && c.reach.Effects.Any(catalog.ReadsSettings)
	}
	if slices.ContainsFunc(a.calls, changes) && slices.ContainsFunc(a.calls, reads) {
		return pgerr.Refuse("the query changes a setting that a policy or a view may read on other nodes",
			"Call set_config in a statement of its own, earlier in the transaction.")
	}
	return nil
}

// callsIn returns the code that a part of the tree runs, also in its subqueries.
func (a *analysis) callsIn(root proto.Message) (calls []*call) {
	walk(root, func(part proto.Message) bool {
		if c := a.callAt[part]; c != nil {
			calls = append(calls, c)
		}
		return true
	})
	return calls
}

func (a *analysis) effectsIn(root proto.Message) (effects catalog.Effects) {
	for _, c := range a.callsIn(root) {
		effects |= c.reach.Effects
	}
	return effects
}
