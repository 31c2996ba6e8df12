package routing

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// WritePlan says how to run a write that no one node can run as it stands.
// One of the fields from Each to Chain is set.
type WritePlan struct {
	// Route names the nodes that may be written.
	Route Route
	// Tag is the command tag without its count.
	Tag string

	// Each is set if each node runs the client's text on its own share.
	Each   *Delivery
	Values *Values
	Select *InsertSelect
	Change *Change
	Chain  *Chain

	// Again comes with Each. It returns a plan that reads all nodes in one
	// snapshot, or nil if there is none that does the same, and Change.Missed.
	Again func() (plan *WritePlan, missed string)

	sources catalog.NodeSet
}

// Delivery is one write, divided among its nodes.
type Delivery struct {
	Target *Target
	Nodes  catalog.NodeSet
	// Command returns one node's part.
	Command func(catalog.NodeID) Command
	// Owners has the node of each new row, in the order given, if they are divided.
	Owners []catalog.NodeID
	// Ordinal, unless empty, is an output for RETURNING: the row's place among its node's, from 1.
	Ordinal string
	// Rows counts the existing rows that were picked for it.
	Rows int
	// Locks is true if it may wait for rows that another write has locked, and Deletes if it deletes.
	Locks, Deletes bool
}

// includeOne keeps a write of no rows on some node, which checks the client's
// rights and fires statement triggers. Each copy of a table fires its own.
func (d *Delivery) includeOne() {
	if nodes := d.Target.Table.Placement.Nodes; d.Target.Copied() {
		d.Nodes = nodes
	} else if d.Nodes == 0 {
		d.Nodes = nodes.First().Set()
	}
}

// writeShape is what the writes of one shape have in common.
type writeShape struct {
	route Route
	tag   string
	// rule finds the nodes of the rows that the statement changes, if its keys say.
	rule       nodeRule
	assignsKey bool
	// sources are the nodes of the tables whose rows it fetches.
	sources catalog.NodeSet
	// each and values are set for the two kinds that need no parse for each execution.
	each   *Delivery
	values *valuesShape
}

// Write plans a statement of that kind for several nodes. It calls clock only
// if the statement itself names the time.
func (p *Plan) Write(args *Args, clock func(catalog.NodeID) (Clock, error)) (*WritePlan, error) {
	shape, err := p.query.write()
	if err != nil {
		return nil, err
	}
	plan := &WritePlan{Route: shape.route, Tag: shape.tag, sources: shape.sources}
	if shape.rule != nil {
		plan.Route.Nodes = shape.rule.nodes(args)
	}
	text, err := p.textAtClock(args.Text, func() (Clock, error) { return clock(plan.Route.Nodes.First()) })
	if err != nil {
		return nil, err
	}
	switch {
	case shape.each != nil:
		plan.Again = func() (*WritePlan, string) { return p.query.scope.planAgain(text) }
		each, command := *shape.each, splitReturning(text)
		command.Steady = text == args.Text
		each.Nodes, each.Command, plan.Each = plan.Route.Nodes, func(catalog.NodeID) Command { return command }, &each
	case shape.values != nil:
		plan.Values = &Values{valuesShape: shape.values, text: scanInsert(text), args: args}
	default:
		return plan, p.query.scope.planRewrite(plan, text, shape.assignsKey)
	}
	return plan, nil
}

// ShapeID is equal only for the plans of statements that Postgres describes
// alike, unless a literal is not valid for its type.
func (p *Plan) ShapeID() string { return p.query.id() }

// Abridged returns the statement that was planned in the place of a long INSERT, or nil.
func (p *Plan) Abridged() []byte {
	if !p.query.abridged {
		return nil
	}
	return p.query.text.SQL
}

// Explain returns the plan's route, with as few nodes as can be told without running anything.
// It returns the refusal that the statement is sure to meet.
func (plan *WritePlan) Explain() (Route, error) {
	route := plan.Route
	var err error
	switch {
	case plan.Each != nil:
		err = plan.Each.Target.Admits(route.Nodes)
	case plan.Values != nil:
		route.Nodes = plan.Values.nodes()
		err = plan.Values.Target.Admits(0)
		if route.Strategy == Scatter && plan.Values.text.rowCount() == 1 && !plan.Values.Target.Copied() && route.Nodes.Len() > 1 {
			route.Strategy, route.Reason = Single, "the row goes to one of these nodes, which is known only when it runs"
		}
	case plan.Change != nil:
		err = plan.Change.Target.Admits(0)
	}
	if route.Nodes |= plan.sources; route.Strategy == Scatter && route.Nodes.Len() == 1 {
		route.Strategy = Single
	}
	return route, err
}

func (p *Plan) textAtClock(text *Text, clock func() (Clock, error)) (*Text, error) {
	if !p.Effects.Any(catalog.Clock) {
		return text, nil
	}
	if template, err := p.query.clocked(); template == nil {
		return text, err
	}
	now, err := clock()
	if err != nil {
		return nil, err
	}
	source := text
	if p.query.abridged {
		source = p.query.text
	}
	sql, err := p.AtClock(source, now)
	var pinned Text
	if pinned.Scan([]byte(sql), text.backslashQuotes); err == nil && p.query.abridged {
		return scanInsert(&pinned).withRowsOf(scanInsert(text)), nil
	}
	return &pinned, err
}

func (q *query) writeShape() (*writeShape, error) {
	s := q.scope
	stmt, err := q.text.parse()
	if err != nil {
		return nil, err
	}
	a, err := s.analyze(q.text, stmt)
	if err != nil {
		return nil, err
	}
	var shape *writeShape
	if len(a.targets) > 1 || a.targets[0].block != a.root {
		shape = a.chainShape()
	} else if shape, err = q.loneWriteShape(a, stmt); err != nil {
		return nil, err
	}
	if s.Config.Strict && shape.route.Strategy == Gather {
		return nil, pgerr.Refuse("routing is strict, and "+shape.route.Reason,
			"Join on the key of colocated tables, or name one key; or take `strict` out of the routing block.")
	}
	shape.tag = commandTag(stmt)
	return shape, a.checkRowAddresses(stmt, shape.route.Strategy == Gather)
}

func commandTag(stmt *pg.Node) string {
	switch stmt.Node.(type) {
	case *pg.Node_InsertStmt:
		return "INSERT 0"
	case *pg.Node_UpdateStmt:
		return "UPDATE"
	case *pg.Node_DeleteStmt:
		return "DELETE"
	case *pg.Node_MergeStmt:
		return "MERGE"
	}
	return "SELECT"
}

func (a *analysis) chainShape() *writeShape {
	route := Route{Strategy: Scatter, Reason: "its WITH queries write one after another, and pass their rows through the proxy"}
	for _, table := range a.tables {
		if route.Nodes |= a.scope.nodesOf(table.relation); !hasCopies(table.relation) {
			route.Strategy = Gather
		}
	}
	return &writeShape{route: route}
}

func (q *query) loneWriteShape(a *analysis, stmt *pg.Node) (*writeShape, error) {
	s, written := q.scope, a.targets[0]
	if len(find[*pg.CurrentOfExpr](stmt)) > 0 {
		return nil, pgerr.Refuse("WHERE CURRENT OF cannot be used across nodes", "Fetch the row's primary key, and name it in WHERE.")
	}
	t, err := s.target(writtenRelation(stmt))
	if err != nil {
		return nil, err
	}
	s.addCode(t, written.events)
	rule, spreads := a.spreadWrite()
	shape := a.rewriteShape(t, spreads)
	inPlace := func(c *catalog.Column) bool { return c.Generated || s.evaluatesInPlace(t.Table, c.DefaultReach) }
	values := scanInsert(q.text)
	if a.readsWhatItDraws(slices.DeleteFunc(written.defaulted(), inPlace), values != nil && values.rowCount() == 1 && !q.abridged) {
		return nil, pgerr.Refuse("currval and lastval cannot follow, row by row, a sequence that the same write draws from across nodes",
			"Draw the values first with nextval, or name another sequence by a constant.")
	}
	switch {
	case spreads && !shape.assignsKey && all(written.defaulted(), inPlace):
		shape.rule, shape.each = rule, &Delivery{Target: t, Locks: written.events != catalog.OnInsert || stmt.GetInsertStmt().GetOnConflictClause() != nil}
		shape.route.Reason = "each node writes its own share of " + t.Table.Name.Name
	case values != nil && !s.expands(stmt.GetInsertStmt().SelectStmt.GetSelectStmt().GetValuesLists()):
		shape.values, err = s.planValues(stmt.GetInsertStmt(), t, values.width, shape.assignsKey, q.abridged)
	case stmt.GetInsertStmt() != nil:
	case t.Table.Placement.Split() && (shape.assignsKey || stmt.GetMergeStmt() != nil):
		shape.route.Strategy = Gather
		shape.route.Reason = fmt.Sprintf("the rows to write in %s are found first, and may belong on any of its nodes", t.Table.Name.Name)
	case t.Table.Placement.Split():
		shape.rule = a.nodeRule([]*fromItem{written.table})
	}
	return shape, err
}

// readsWhatItDraws reports whether currval or lastval may depend on when the
// defaults of these columns are drawn. The proxy draws them first, as Postgres
// does for the first column of a single row.
func (a *analysis) readsWhatItDraws(drawn []*catalog.Column, oneRow bool) bool {
	return slices.ContainsFunc(drawn, func(column *catalog.Column) bool {
		if !column.DefaultReach.Effects.Any(catalog.NextValue) || oneRow && column == &a.targets[0].table.relation.Columns[0] {
			return false
		}
		same := func(name catalog.Name) bool { return slices.Contains(column.DefaultReach.Sequences, name) }
		return slices.ContainsFunc(a.calls, func(c *call) bool {
			return c.target == nil && c.reach.Effects.Any(catalog.LastValue) &&
				(len(c.reach.Sequences) == 0 || slices.ContainsFunc(c.reach.Sequences, same))
		})
	})
}

// rewriteShape starts the shape of a write as if its rows or values passed through the proxy.
func (a *analysis) rewriteShape(t *Target, spreads bool) *writeShape {
	name, nodes := t.Table.Name.Name, a.scope.nodesOf(t.Table)
	shape := &writeShape{
		route:      Route{Scatter, nodes, "each row of " + name + " is written on its own node"},
		assignsKey: a.targets[0].assignsKey(),
	}
	if t.Copied() {
		shape.route.Reason = "every copy of " + name + " is written"
	}
	for _, table := range a.tables {
		if table != a.targets[0].table && !spreads && !a.wholeOn(table).Covers(nodes) {
			shape.sources |= a.scope.nodesOf(table.relation)
			shape.route.Strategy = Gather
			shape.route.Reason = fmt.Sprintf("writing %s needs rows of %s from other nodes", name, table.relation.Name.Name)
		}
	}
	return shape
}

// expands reports whether rows of VALUES may stand for more cells than they show,
// through a star or a function that returns a set.
func (s *Scope) expands(rows []*pg.Node) bool {
	returnsSet := func(call *pg.FuncCall) bool {
		return slices.ContainsFunc(s.functions(qualifiedName(call.Funcname)), func(f *catalog.Function) bool { return f.ReturnsSet })
	}
	return len(rows) == 1 && slices.ContainsFunc(find[*pg.FuncCall](rows[0]), returnsSet) ||
		slices.ContainsFunc(rows, func(row *pg.Node) bool { return slices.ContainsFunc(row.GetList().Items, isStar) })
}

// planRewrite plans the writes that become a query and further statements.
// Those cost several round trips anyway, so each execution is parsed afresh.
func (s *Scope) planRewrite(plan *WritePlan, text *Text, assignsKey bool) error {
	stmt, err := text.parse()
	if err != nil {
		return err
	}
	writes := func(query *pg.CommonTableExpr) bool { return writtenRelation(query.Ctequery) != nil }
	if slices.ContainsFunc(find[*pg.CommonTableExpr](stmt), writes) {
		plan.Chain, err = s.planChain(stmt)
		return err
	}
	t, err := s.target(writtenRelation(stmt))
	if err != nil {
		return err
	}
	switch node := stmt.Node.(type) {
	case *pg.Node_InsertStmt:
		plan.Select, err = s.planInsertSelect(node.InsertStmt, t, assignsKey)
	case *pg.Node_UpdateStmt:
		u := node.UpdateStmt
		plan.Change, err = s.planChange(stmt, t, changeParts{u.WithClause, u.Relation, u.TargetList, u.FromClause, u.ReturningList, u.WhereClause})
	case *pg.Node_DeleteStmt:
		d := node.DeleteStmt
		plan.Change, err = s.planChange(stmt, t, changeParts{d.WithClause, d.Relation, nil, d.UsingClause, d.ReturningList, d.WhereClause})
	default:
		plan.Change, err = s.planMerge(stmt, t)
	}
	return err
}

func (s *Scope) planAgain(text *Text) (_ *WritePlan, missed string) {
	plan := &WritePlan{}
	if s.planRewrite(plan, text, false) != nil {
		return nil, ""
	}
	change := plan.Change
	if change == nil {
		return plan, ""
	}
	// A query meets the policies for SELECT, which the write itself may not.
	if change.SplitsTwins || change.Merges && s.Config.Strict || change.Target.Table.RowSecurity && !change.readsColumns {
		return nil, change.Missed
	}
	change.LockFirst = change.lockFirst
	return plan, change.Missed
}

// splitReturning cuts a write before its RETURNING list.
func splitReturning(text *Text) Command {
	l := text.lexer()
	body, list := scanReturning(&l)
	return Command{SQL: string(body.of(text.SQL)), Returning: string(list.of(text.SQL))}
}
