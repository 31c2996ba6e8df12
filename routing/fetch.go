package routing

import (
	"fmt"
	"slices"
	"strconv"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// fetch replaces a table or a view by its filtered, narrowed rows. It works
// wherever the item stands, which makes the planner complete.
func (p *readPlanner) fetch(item *fromItem) error {
	step, nodes := p.readStep(item)
	if step == nil && item.query != nil {
		return p.expandView(item)
	}
	for _, c := range p.a.calls {
		if c.table == item && !c.nodes.Covers(nodes) {
			return c.refusal(p.scope)
		}
	}
	if len(item.systemColumns) > 0 && item.starred {
		return pgerr.Refuse("system columns of "+item.name+" cannot pass between nodes together with its whole row",
			"Name the columns that the query needs.")
	}
	size, err := p.rows(item)
	if err != nil {
		return err
	}
	own := p.ownFilters(item, nodes)
	implied, err := p.impliedFilters(item, item.contains, map[*fromItem]bool{})
	if err != nil {
		return err
	}
	stmt := newSelect(p.neededColumns(item, own), item.node)
	stmt.WhereClause = andNode(append(p.qualified(item, own), implied...)...)
	if item.lock != nil {
		stmt.LockingClause = []*pg.Node{lockNode(item)}
	} else if p.ignoresRepeats(item.block) && p.comparesExactly(item, own) {
		stmt.DistinctClause = []*pg.Node{{}}
	}
	p.sizes.parts[len(p.plan.Parts)] = size
	rows, err := p.addPart(step, stmt, asDescribed)
	if err != nil {
		return err
	}
	if rows == nil {
		return errCannotTravel()
	}
	if !item.wholeRow && size > fewRowsToScan {
		if rows, err = p.indexed(item, rows, step.Columns); err != nil {
			return err
		}
	}
	for _, filter := range own {
		filter.Node = trueNode().Node
	}
	return p.replaceItem(item, rows)
}

func trueNode() *pg.Node {
	return &pg.Node{Node: &pg.Node_AConst{AConst: &pg.A_Const{Val: &pg.A_Const_Boolval{Boolval: &pg.Boolean{Boolval: true}}, Location: -1}}}
}

// readStep returns a step that reads all of a table or view, and the nodes on
// which it may run. It returns nil for a view that no nodes can run as it stands.
func (p *readPlanner) readStep(item *fromItem) (*Step, catalog.NodeSet) {
	step := &Step{What: "the needed rows of " + item.relation.Name.Name, ReadsTables: true}
	if item.query == nil {
		if step.anyOf = p.a.wholeOn(item); step.anyOf == 0 {
			step.rule = p.a.nodeRule([]*fromItem{item})
			return step, item.relation.Placement.Nodes
		}
		for _, c := range p.a.calls {
			if c.table == item && c.nodes&step.anyOf != 0 {
				step.anyOf &= c.nodes
			}
		}
		return step, step.anyOf
	}
	if item.relation.Temporary {
		return nil, 0
	}
	if step.anyOf = p.nodesForWhole(item.query); step.anyOf != 0 {
		return step, step.anyOf
	}
	for _, drivers := range p.a.drivers(item.query) {
		s := p.a.spreadBy(item.query, drivers)
		if len(s.missing) == 0 && p.runsOn(s.nodes, item.query) && p.a.unsteady(item.query, s) == nil {
			step.rule = p.a.nodeRule(drivers)
			return step, s.nodes
		}
	}
	return nil, 0
}

// neededColumns returns the select list of what the query uses of item, outside the given filters.
func (p *readPlanner) neededColumns(item *fromItem, filters []*pg.Node) (targets []*pg.Node) {
	star := pg.MakeColumnRefNode([]*pg.Node{pg.MakeStrNode(item.name), pg.MakeAStarNode()}, -1)
	switch {
	case item.wholeRow:
		return []*pg.Node{targetNode("row", &pg.Node{Node: &pg.Node_CoalesceExpr{CoalesceExpr: &pg.CoalesceExpr{Args: []*pg.Node{star}}}})}
	case item.starred:
		return []*pg.Node{targetNode("", star)}
	}
	var names []string
	for _, f := range p.usedFields(item, filters) {
		names = append(names, f.name)
	}
	for _, name := range append(names, item.systemColumns...) {
		targets = append(targets, targetNode("", columnNode(item.name, name)))
	}
	if item.open {
		return append(targets, targetNode("", star))
	}
	return targets
}

func (p *readPlanner) usedFields(item *fromItem, filters []*pg.Node) []field {
	uses := slices.Clone(item.uses)
	for _, filter := range filters {
		for _, ref := range find[*pg.ColumnRef](filter) {
			uses[p.a.bindings[ref].column.index]--
		}
	}
	return slices.DeleteFunc(slices.Clone(item.fields), func(f field) bool { return uses[f.column.index] <= 0 })
}

// ignoresRepeats reports whether b is a subquery of EXISTS, IN, ANY or ALL, to which a repeated row means nothing.
func (p *readPlanner) ignoresRepeats(b *block) bool {
	for link, inner := range p.a.sublinks {
		if inner == b {
			return link.SubLinkType <= pg.SubLinkType_ANY_SUBLINK && !b.grouped() && !b.limited() &&
				len(b.windows) == 0 && !p.a.callsVolatile(b)
		}
	}
	return false
}

// comparesExactly reports whether DISTINCT over the columns that are used of item drops only identical rows.
func (p *readPlanner) comparesExactly(item *fromItem, filters []*pg.Node) bool {
	used := p.usedFields(item, filters)
	return len(used) > 0 && !item.starred && !item.open && item.systemColumns == nil &&
		all(used, func(f field) bool { return hasOneSpelling(f.definition) })
}

// replaceItem puts a part's rows in the place of a table or a view.
func (p *readPlanner) replaceItem(item *fromItem, rows *pg.SelectStmt) error {
	b := item.block
	b.stmt.LockingClause = slices.DeleteFunc(b.stmt.LockingClause, func(clause *pg.Node) bool {
		return clause.GetLockingClause().LockedRels[0].GetRangeVar().Relname == item.name
	})
	if !item.wholeRow {
		item.node.Node = subqueryNode(rows, p.aliasFor(item)).Node
		return nil
	}
	// Only a function gives its rows a named type.
	array, err := compose("pg_catalog.unnest($1::text[]::"+rowTypeSQL(item.relation)+"[])", inputNode(len(p.plan.Parts)-1, 0))
	item.node.Node = functionNode(array, p.aliasFor(item), item.fieldNames()...).Node
	return err
}

func (item *fromItem) fieldNames() (names []string) {
	for _, f := range item.fields {
		names = append(names, f.name)
	}
	return names
}

// aliasFor returns the name for what replaces a table or a view. A subquery has
// no schema, so references that give one are rewritten.
func (p *readPlanner) aliasFor(item *fromItem) string {
	alias := item.name
	if item.sharesName() {
		alias = "_pgshard_table" + strconv.Itoa(slices.Index(item.block.items, item))
	}
	for ref, bound := range p.a.bindings {
		if len(ref.Fields) > 2 && (bound.column.item == item || bound.item == item) {
			ref.Fields = []*pg.Node{pg.MakeStrNode(alias), ref.Fields[len(ref.Fields)-1]}
		}
	}
	return alias
}

// expandView puts a view's definition in its place, so that it can be taken apart.
func (p *readPlanner) expandView(item *fromItem) error {
	definition, err := parseGenerated(item.relation.Definition)
	if err != nil {
		return err
	}
	if err := p.checkViewRights(item, definition); err != nil {
		return err
	}
	// As for a security barrier, OFFSET keeps the client's conditions from seeing the rows that the view hides.
	if item.relation.SecurityBarrier && definition.LimitOffset == nil {
		definition.LimitOffset = pg.MakeAConstIntNode(0, -1)
		if definition.LimitCount == nil {
			definition.LimitOption = pg.LimitOption_LIMIT_OPTION_COUNT
		}
	}
	item.node.Node = subqueryNode(definition, p.aliasFor(item), item.fieldNames()...).Node
	return nil
}

// checkViewRights makes sure that the client may read a view, and that its
// definition means for the client what it means for its owner.
func (p *readPlanner) checkViewRights(item *fromItem, definition *pg.SelectStmt) error {
	mayRead := func(stmt *pg.SelectStmt) error {
		sql, err := p.probeSQL(stmt)
		if err == nil {
			_, err = p.prober.Row(p.scope.Snapshot.Home, "SELECT FROM ("+sql+") probe WHERE false")
		}
		return err
	}
	view := item.relation
	if err := mayRead(newSelect(p.neededColumns(item, nil), item.node)); err != nil || view.SecurityInvoker || view.Owner == p.scope.Role {
		return err
	}
	err := mayRead(definition)
	secured := func(table *fromItem) bool { return table.relation.RowSecurity }
	if pgerr.Is(err, pgerr.InsufficientPrivilege) || err == nil && slices.ContainsFunc(p.tablesIn(item.query), secured) {
		return pgerr.Refuse(fmt.Sprintf("view %s lends its owner's rights, and cannot be run whole on each node", view.Name.Name),
			"Name its key, or make it security_invoker and grant the role SELECT on its tables.")
	}
	return err
}

func relationLiteral(relation *catalog.Relation) string { return sqltext.Literal(rowTypeSQL(relation)) }
