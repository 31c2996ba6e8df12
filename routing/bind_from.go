package routing

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// bindFromList adds the entries of a FROM list to names and to its block.
func (a *analysis) bindFromList(list []*pg.Node, names *namespace) {
	for _, node := range list {
		names.add(a.bindFromItem(node, names))
	}
}

// bindFromItem binds one entry. The items in names are those that LATERAL sees.
func (a *analysis) bindFromItem(node *pg.Node, names *namespace) *fromItem {
	item := &fromItem{block: names.block, node: node}
	if join := node.GetJoinExpr(); join != nil {
		a.bindJoin(item, join, names)
		return item
	}
	names.block.items = append(names.block.items, item)
	switch entry := node.Node.(type) {
	case *pg.Node_RangeVar:
		a.bindRelation(item, entry.RangeVar, names)
	case *pg.Node_RangeTableSample:
		a.bindRelation(item, entry.RangeTableSample.Relation.GetRangeVar(), names)
		a.bindExpressions(names.with(), append(slices.Clone(entry.RangeTableSample.Args), entry.RangeTableSample.Repeatable)...)
	case *pg.Node_RangeSubselect:
		if !entry.RangeSubselect.Lateral {
			names = names.with()
		}
		item.takeColumnsOf(a.bindSubquery(entry.RangeSubselect.Subquery, names))
		item.rename(entry.RangeSubselect.Alias)
	case *pg.Node_RangeFunction:
		a.bindFunction(item, entry.RangeFunction, names)
	default:
		a.bindExpressions(names, node)
		item.open = true
		item.rename(node.GetRangeTableFunc().GetAlias())
	}
	return item
}

func (a *analysis) bindRelation(item *fromItem, name *pg.RangeVar, names *namespace) {
	item.name = name.Relname
	if c := names.cte(name); c != nil {
		a.bindCTE(c)
		c.uses++
		markCorrelated(names.block, c.owner)
		item.cte = c
		item.takeColumnsOf(c.query)
		item.rename(&pg.Alias{Aliasname: item.name, Colnames: c.node.Aliascolnames})
		item.open = item.open || c.node.SearchClause != nil || c.node.CycleClause != nil
	} else {
		a.bindStored(item, name)
	}
	item.rename(name.Alias)
}

// bindStored binds a table or a view.
func (a *analysis) bindStored(item *fromItem, name *pg.RangeVar) {
	relation := a.scope.relation(name.Schemaname, name.Relname)
	if relation == nil {
		// The home node words the error, or has a table that the snapshot lacks.
		a.unknown, relation = true, &catalog.Relation{Name: writtenName(name), Kind: catalog.Table}
	}
	item.relation, item.open = relation, len(relation.Columns) == 0
	for i := range relation.Columns {
		item.addField(relation.Columns[i].Name, &relation.Columns[i])
	}
	a.bindPolicies(item)
	if relation.Kind != catalog.View || relation.Definition == "" {
		a.tables = append(a.tables, item)
		return
	}
	definition, err := parse(relation.Definition)
	if err != nil || item.block.insideView(relation) {
		a.bindUnreadableView(item)
		return
	}
	item.query = a.newBlock(item.block)
	item.query.view = item
	a.bindStatement(item.query, definition, nil)
}

// insideView reports whether b is in the definition of view, which is then circular.
func (b *block) insideView(view *catalog.Relation) bool {
	for outer := b.view; outer != nil; outer = outer.block.view {
		if outer.relation == view {
			return true
		}
	}
	return false
}

func (a *analysis) bindFunction(item *fromItem, function *pg.RangeFunction, names *namespace) {
	a.bindExpressions(names, function.Functions...)
	if calls := function.Functions[0].GetList().GetItems(); len(calls) > 0 {
		item.name, _ = a.expressionName(calls[0])
	}
	for _, definition := range function.Coldeflist {
		item.addField(definition.GetColumnDef().Colname, nil)
	}
	item.open = len(function.Coldeflist) == 0 || function.Ordinality
	item.rename(function.Alias)
}

func (a *analysis) bindJoin(item *fromItem, join *pg.JoinExpr, names *namespace) {
	left := a.bindFromItem(join.Larg, names)
	right := a.bindFromItem(join.Rarg, names.with(append(slices.Clone(names.items), left)...))
	item.join, item.left, item.right = join, left, right
	left.parent, right.parent = item, item
	item.open = left.open || right.open

	merged := item.mergedNames()
	for _, name := range merged {
		item.merge(name)
	}
	for _, f := range slices.Concat(left.fields, right.fields) {
		if !slices.Contains(merged, f.name) {
			item.fields = append(item.fields, f)
		}
	}
	// Dropping a column would change what these two mean.
	if join.IsNatural && item.open || len(join.Alias.GetColnames()) > 0 {
		item.star()
	}
	a.bindExpressions(names.with(left, right), join.Quals)
	item.rename(join.Alias)
}

// mergedNames returns the names in a join's USING, or those that NATURAL stands for.
func (item *fromItem) mergedNames() (merged []string) {
	for _, name := range item.join.UsingClause {
		merged = append(merged, name.GetString_().Sval)
	}
	for _, f := range item.left.fields {
		if _, shared := fieldNamed([]*fromItem{item.right}, f.name); shared && item.join.IsNatural {
			merged = append(merged, f.name)
		}
	}
	return merged
}

// merge adds the one column that USING makes of two. It is one side's column,
// unless the join is full or the types differ.
func (item *fromItem) merge(name string) {
	left, _ := fieldNamed([]*fromItem{item.left}, name)
	right, _ := fieldNamed([]*fromItem{item.right}, name)
	left.column.use()
	right.column.use()
	item.using = append(item.using, [2]column{left.column, right.column})
	item.addField(name, nil)
	merged := &item.fields[len(item.fields)-1]
	switch {
	case !sameFamily(left.definition, right.definition), item.join.Jointype == pg.JoinType_JOIN_FULL:
	case item.join.Jointype == pg.JoinType_JOIN_RIGHT:
		*merged = right
	default:
		*merged = left
	}
	merged.merged = true
}

// takeColumnsOf makes the item a subquery.
func (item *fromItem) takeColumnsOf(query *block) {
	item.query = query
	item.open = query.result.open || len(query.outputs) == 0
	for _, f := range query.result.fields {
		item.addField(f.name, f.definition)
	}
}

func (item *fromItem) rename(alias *pg.Alias) {
	if alias == nil {
		return
	}
	item.name = alias.Aliasname
	if item.join != nil && item.open && len(alias.Colnames) > 0 {
		item.fields = slices.Clone(item.fields)
		for i := range item.fields {
			item.fields[i].name = "" // the positions are unknown
		}
		return
	}
	for i, name := range alias.Colnames {
		if i == len(item.fields) {
			item.addField("", nil)
		}
		item.fields[i].name = name.GetString_().Sval
	}
}

// star notes that all of the item's columns are used.
func (item *fromItem) star() {
	item.starred = true
	if item.join != nil {
		item.left.star()
		item.right.star()
	}
}

func (c column) use() {
	if c.item != nil {
		c.item.uses[c.index]++
	}
}

// conjuncts returns the parts of a condition that AND joins.
func conjuncts(condition *pg.Node) (parts []*pg.Node) {
	walk(condition, func(part proto.Message) bool {
		node, isNode := part.(*pg.Node)
		if isNode && node.GetBoolExpr().GetBoolop() != pg.BoolExprType_AND_EXPR {
			parts = append(parts, node)
			return false
		}
		return true
	})
	return parts
}
