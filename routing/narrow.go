package routing

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// ownFilters returns the conditions that are about a table or view alone, and
// that its nodes can apply before any join.
func (p *readPlanner) ownFilters(item *fromItem, nodes catalog.NodeSet) []*pg.Node {
	var conditions []*pg.Node
	outer := item.outerJoin()
	if outer == nil {
		conditions = conjuncts(item.block.where)
	}
	for join := item.parent; join != nil; join = join.parent {
		if join.filteredByJoin(item) {
			conditions = append(conditions, conjuncts(join.join.Quals)...)
		}
		if join == outer {
			break
		}
	}
	return slices.DeleteFunc(conditions, func(condition *pg.Node) bool {
		refs := find[*pg.ColumnRef](condition)
		own := func(ref *pg.ColumnRef) bool {
			return p.a.bindings[ref].column.item == item && !p.a.bindings[ref].guessed
		}
		return len(refs) == 0 || !all(refs, own) || len(find[*pg.SubLink](condition)) > 0 || !p.pushable(condition, &spread{nodes: nodes})
	})
}

// qualified copies an item's own filters, naming its columns by its own name.
func (p *readPlanner) qualified(item *fromItem, filters []*pg.Node) (copies []*pg.Node) {
	for _, filter := range filters {
		clone := cloneNode(filter)
		refs := find[*pg.ColumnRef](filter)
		for i, ref := range find[*pg.ColumnRef](clone) {
			ref.Fields = nameNodes(item.name, item.fields[p.a.bindings[refs[i]].column.index].name)
		}
		copies = append(copies, clone)
	}
	return copies
}

// narrowWithin gives the tables of a block that is about to be cut the filters that the rest of the query implies.
func (p *readPlanner) narrowWithin(b *block) error {
	if b == p.a.root {
		return nil
	}
	inside := func(item *fromItem) bool { return b.contains(item.block) }
	for _, table := range p.tablesIn(b) {
		item := outermostView(table)
		if item.node == nil || p.narrowed[item.node] || !item.visibleToFilter() {
			continue
		}
		p.narrowed[item.node] = true
		filters, err := p.impliedFilters(item, inside, map[*fromItem]bool{})
		if err != nil {
			return err
		}
		condition := &item.block.stmt.WhereClause
		if outer := item.outerJoin(); outer != nil {
			condition = &outer.join.Quals
		}
		*condition = andNode(append(filters, *condition)...)
	}
	return nil
}

// visibleToFilter reports whether a condition in WHERE, or in the ON of its outer join, can filter the item.
func (item *fromItem) visibleToFilter() bool {
	outer := item.outerJoin()
	for join := item.parent; join != outer; join = join.parent {
		if join.name != "" {
			return false
		}
	}
	return !item.sharesName() && (outer == nil || outer.join.Quals != nil && outer.filteredByJoin(item))
}

// impliedFilters returns conditions on an item's columns that follow from facts
// about items that are not inside: their constants, or the values in a small one.
func (p *readPlanner) impliedFilters(item *fromItem, inside func(*fromItem) bool, busy map[*fromItem]bool) (filters []*pg.Node, err error) {
	busy[item] = true
	defer delete(busy, item)
	for _, f := range item.fields {
		sources := p.sourcesOf(f.column)
		target := columnNode(item.name, f.name)
		filter := p.constantFilter(target, sources)
		for _, source := range sources {
			if filter == nil && !inside(source.item) && !busy[source.item] {
				if filter, err = p.keyFilter(item, target, source, inside, busy); err != nil {
					return nil, err
				}
			}
		}
		if filter != nil {
			filters = append(filters, filter)
		}
	}
	return filters, nil
}

// sourcesOf returns c and then, nearest first, each column whose values include those of c that matter.
func (p *readPlanner) sourcesOf(c column) []column {
	sources := []column{c}
	for i := 0; i < len(sources); i++ {
		for _, f := range p.a.facts {
			if f.target == sources[i] && len(f.from) == 1 && !slices.Contains(sources, f.from[0]) {
				sources = append(sources, f.from[0])
			}
		}
	}
	return sources
}

// maxImpliedValues bounds the constants that are repeated for another table.
const maxImpliedValues = 100

// constantFilter compares target with the constants that one of sources is compared with.
func (p *readPlanner) constantFilter(target *pg.Node, sources []column) *pg.Node {
	for _, f := range p.a.facts {
		if f.values == nil || len(f.values.values) > maxImpliedValues || !slices.Contains(sources, f.target) {
			continue
		}
		var alternatives []*pg.Node
		for _, v := range f.values.values {
			value, kind := cloneNode(v.expr), pg.A_Expr_Kind_AEXPR_OP
			if v.origin == constantValue {
				forgetLocations(value)
			}
			if v.array {
				kind = pg.A_Expr_Kind_AEXPR_OP_ANY
			}
			alternatives = append(alternatives, pg.MakeAExprNode(kind, nameNodes(systemSchema, "="), widened(target, sources[0], f.target), value, -1))
		}
		if len(alternatives) == 1 {
			return alternatives[0]
		} else if len(alternatives) > 1 {
			return pg.MakeBoolExprNode(pg.BoolExprType_OR_EXPR, alternatives, -1)
		}
	}
	return nil
}

// widened casts a narrow integer column that stands in for a wider one, so that a quoted constant still fits.
func widened(target *pg.Node, c, standsFor column) *pg.Node {
	own, other := slices.Index(integerTypes, c.definition().Type), slices.Index(integerTypes, standsFor.definition().Type)
	if own < other {
		return builtinCast(target, "int8")
	}
	return target
}

// keyFilter returns `target IN (the values of source)`, or nil if source is not much smaller than item.
func (p *readPlanner) keyFilter(item *fromItem, target *pg.Node, source column, inside func(*fromItem) bool, busy map[*fromItem]bool) (*pg.Node, error) {
	from := source.item
	if p.options.Flat || isSystemTable(item) || !p.givesKeys(from) {
		return nil, nil
	}
	few, err := p.rows(from)
	if err != nil {
		return nil, err
	}
	many, err := p.rows(item)
	if err != nil || few*smallSide >= many {
		return nil, err
	}
	values := p.valuesOf(source)
	if from.relation != nil {
		if values, err = p.fetchKeys(from, values, inside, busy); values == nil {
			return nil, err
		}
	}
	return &pg.Node{Node: &pg.Node_SubLink{SubLink: &pg.SubLink{
		SubLinkType: pg.SubLinkType_ANY_SUBLINK, Testexpr: target, OperName: nameNodes(systemSchema, "="), Subselect: selectNode(values),
	}}}, nil
}

// givesKeys reports whether an item gives the same rows when it is read a second
// time: a table or view, or a subquery that any node computes from parts or constants.
func (p *readPlanner) givesKeys(item *fromItem) bool {
	switch {
	case item.node == nil || item.block.view != nil || item.name == "":
		return false
	case item.relation != nil:
		return item.node.GetRangeTableSample() == nil && !isSystemTable(item)
	}
	return item.query != nil && !item.query.correlated && len(p.tablesIn(item.query)) == 0 &&
		!p.a.callsVolatile(item.query) && p.runsOn(p.scope.Snapshot.Members, item.query)
}

// valuesOf returns a query for one column of a table, a view or a subquery that stands alone.
func (p *readPlanner) valuesOf(c column) *pg.SelectStmt {
	if item := c.item; item.relation != nil {
		return newSelect([]*pg.Node{targetNode("", columnNode(item.name, item.fields[c.index].name))}, item.node)
	}
	query := selectNode(c.item.query.stmt)
	from := subqueryNode(cloneNode(query).GetSelectStmt(), "keys", positionNames(c.index+1)...)
	return newSelect([]*pg.Node{targetNode("", columnNode("keys", positionName(c.index)))}, from)
}

// fetchKeys makes a part of the distinct values that a query takes from a table or view.
func (p *readPlanner) fetchKeys(item *fromItem, values *pg.SelectStmt, inside func(*fromItem) bool, busy map[*fromItem]bool) (*pg.SelectStmt, error) {
	step, nodes := p.readStep(item)
	if step == nil || p.a.callsVolatile(p.a.root) || !all(p.a.calls, func(c *call) bool { return c.table != item || c.nodes.Covers(nodes) }) {
		return nil, nil
	}
	implied, err := p.impliedFilters(item, inside, busy)
	if err != nil {
		return nil, err
	}
	step.What = "the join keys of " + item.relation.Name.Name
	values.DistinctClause = []*pg.Node{{}}
	values.WhereClause = andNode(append(p.qualified(item, p.ownFilters(item, nodes)), implied...)...)
	return p.addPart(step, values, byPosition)
}
