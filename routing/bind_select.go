package routing

import (
	"slices"
	"strconv"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"
)

// bindStatement fills b from a query that can see the names in outer.
func (a *analysis) bindStatement(b *block, stmt *pg.Node, outer *namespace) {
	switch stmt := stmt.GetNode().(type) {
	case *pg.Node_SelectStmt:
		a.bindSelect(b, stmt.SelectStmt, outer)
	case *pg.Node_InsertStmt:
		a.bindInsert(b, stmt.InsertStmt, outer)
	case *pg.Node_UpdateStmt:
		a.bindUpdate(b, stmt.UpdateStmt, outer)
	case *pg.Node_DeleteStmt:
		a.bindDelete(b, stmt.DeleteStmt, outer)
	case *pg.Node_MergeStmt:
		a.bindMerge(b, stmt.MergeStmt, outer)
	}
}

// bindSubquery binds a query inside the block of names.
func (a *analysis) bindSubquery(stmt *pg.Node, names *namespace) *block {
	b := a.newBlock(names.block)
	a.bindStatement(b, stmt, names)
	return b
}

func (a *analysis) bindSelect(b *block, stmt *pg.SelectStmt, outer *namespace) {
	b.stmt, b.where = stmt, stmt.WhereClause
	if a.err != nil {
		return
	}
	names := a.bindWith(b, stmt.WithClause, outer)
	switch {
	case stmt.Larg != nil:
		a.bindSetOperation(b, names)
	case len(stmt.ValuesLists) > 0:
		for i := range stmt.ValuesLists[0].GetList().GetItems() {
			b.addOutput("column"+strconv.Itoa(i+1), output{})
		}
		a.bindExpressions(names, stmt.ValuesLists...)
	default:
		a.bindFromList(stmt.FromClause, names)
		a.bindTargets(stmt.TargetList, names)
		a.bindExpressions(names, stmt.WhereClause, stmt.HavingClause)
		a.bindExpressions(names, stmt.WindowClause...)
		a.bindGrouping(stmt.GroupClause, names)
		a.describePart(b)
		for _, clause := range stmt.LockingClause {
			b.applyLock(clause.GetLockingClause())
		}
	}
	for _, key := range slices.Concat(sortExpressions(stmt), b.distinctOn()) {
		if b.outputNamed(key) < 0 {
			a.bindExpressions(names, key)
		}
	}
	a.bindExpressions(names, stmt.LimitCount, stmt.LimitOffset)
}

// describePart gives types to the columns of a block that unpacks a part.
func (a *analysis) describePart(b *block) {
	if part := b.part(); part >= 0 && part < len(a.parts) {
		for i := range min(len(b.outputs), len(a.parts[part])) {
			b.result.fields[i].definition = &a.parts[part][i]
		}
	}
}

// bindWith returns the block's namespace, which so far holds its CTEs.
func (a *analysis) bindWith(b *block, with *pg.WithClause, outer *namespace) *namespace {
	for _, node := range with.GetCtes() {
		b.ctes = append(b.ctes, &cte{node: node.GetCommonTableExpr(), owner: b})
	}
	for i, c := range b.ctes {
		c.names = &namespace{outer: outer, block: b, ctes: b.ctes[:i]}
		if with.Recursive {
			c.names.ctes = b.ctes
		}
	}
	for _, c := range b.ctes {
		a.bindCTE(c)
	}
	return &namespace{outer: outer, block: b, ctes: b.ctes}
}

// bindCTE may be called early, since WITH RECURSIVE lets a CTE use a later one.
func (a *analysis) bindCTE(c *cte) {
	if c.query == nil {
		c.query = a.newBlock(c.owner)
		a.bindStatement(c.query, c.node.Ctequery, c.names)
	}
}

func (a *analysis) bindSetOperation(b *block, names *namespace) {
	left := a.bindSubquery(selectNode(b.stmt.Larg), names)
	// A recursive right side needs the columns already, but their types are not settled.
	for _, f := range left.result.fields {
		b.addOutput(f.name, output{})
	}
	b.result.open = left.result.open
	right := a.bindSubquery(selectNode(b.stmt.Rarg), names)
	b.arms = []*block{left, right}
	if len(right.outputs) != len(left.outputs) {
		return
	}
	for i, f := range left.result.fields {
		if sameFamily(f.definition, right.result.fields[i].definition) {
			b.result.fields[i].definition = f.definition
		}
	}
}

func (a *analysis) bindTargets(targets []*pg.Node, names *namespace) {
	b := names.block
	for _, node := range targets {
		target := node.GetResTarget()
		a.bindTarget(target.Val, names)
		if !isStar(target.Val) {
			b.addOutput(a.targetName(target), output{target.Val, a.columnOf(target.Val)})
			continue
		}
		items := a.starredItems(target.Val, b)
		b.result.open = b.result.open || items == nil
		for _, item := range items {
			item.star()
			for _, f := range item.fields {
				b.addOutput(f.name, output{column: f.column})
			}
			b.result.open = b.result.open || item.open
		}
	}
}

// bindTarget is bindExpressions, except that t.* here means t's columns and not its row.
func (a *analysis) bindTarget(expr *pg.Node, names *namespace) {
	ref := expr.GetColumnRef()
	if !isStar(expr) || len(ref.GetFields()) < 2 {
		a.bindExpressions(names, expr)
		a.bindObjectNumber(ref, names.block)
		return
	}
	schema, qualifier := qualifiedName(ref.Fields[:len(ref.Fields)-1])
	a.bindings[ref] = names.bindQualified(schema, qualifier, "")
	markCorrelated(names.block, a.bindings[ref].block)
}

// starredItems returns the items whose columns a star in b's select list stands for.
func (a *analysis) starredItems(star *pg.Node, b *block) []*fromItem {
	if len(star.GetColumnRef().GetFields()) == 1 {
		return b.from
	}
	if item := a.bindings[star.GetColumnRef()].item; item != nil {
		return []*fromItem{item}
	}
	return nil
}

// addOutput stops at the first unknown column, since later positions are unknown too.
func (b *block) addOutput(name string, out output) {
	if !b.result.open {
		b.outputs = append(b.outputs, out)
		b.result.addField(name, out.column.definition())
	}
}

// bindGrouping binds GROUP BY, where a bare name is an output's only if no input has it.
func (a *analysis) bindGrouping(items []*pg.Node, names *namespace) {
	for _, item := range groupingLeaves(items) {
		if _, isInput := fieldNamed(names.items, bareName(item)); isInput || names.block.outputNamed(item) < 0 {
			a.bindExpressions(names, item)
		}
	}
}

// groupingLeaves returns the expressions of GROUP BY, from inside grouping sets and parentheses too.
func groupingLeaves(items []*pg.Node) (leaves []*pg.Node) {
	for _, item := range items {
		switch {
		case item.GetGroupingSet() != nil:
			leaves = append(leaves, groupingLeaves(item.GetGroupingSet().Content)...)
		case item.GetRowExpr().GetRowFormat() == pg.CoercionForm_COERCE_IMPLICIT_CAST:
			leaves = append(leaves, groupingLeaves(item.GetRowExpr().Args)...)
		default:
			leaves = append(leaves, item)
		}
	}
	return leaves
}

// outputNamed returns the output that an item of ORDER BY, GROUP BY or DISTINCT
// ON names by position or by name, or -1.
func (b *block) outputNamed(item *pg.Node) int {
	if position := int(item.GetAConst().GetIval().GetIval()); position >= 1 && position <= len(b.outputs) {
		return position - 1
	}
	name := bareName(item)
	return slices.IndexFunc(b.result.fields, func(f field) bool { return name != "" && f.name == name })
}

// keyOf returns the output or input expression that an item of ORDER BY, GROUP
// BY or DISTINCT ON stands for.
func (a *analysis) keyOf(b *block, item *pg.Node) output {
	if _, bound := a.bindings[item.GetColumnRef()]; !bound {
		if i := b.outputNamed(item); i >= 0 {
			return b.outputs[i]
		}
	}
	return output{item, a.columnOf(item)}
}

func sortExpressions(stmt *pg.SelectStmt) (keys []*pg.Node) {
	for _, item := range stmt.GetSortClause() {
		keys = append(keys, item.GetSortBy().Node)
	}
	return keys
}

// applyLock passes FOR UPDATE and its kin down to tables, but not into CTEs.
func (b *block) applyLock(clause *pg.LockingClause) {
	for _, item := range b.items {
		names := func(n *pg.Node) bool { return n.GetRangeVar().Relname == item.name }
		if len(clause.LockedRels) > 0 && !slices.ContainsFunc(clause.LockedRels, names) {
			continue
		}
		if item.lock == nil || item.lock.Strength < clause.Strength {
			item.lock = &pg.LockingClause{Strength: clause.Strength, WaitPolicy: clause.WaitPolicy}
		}
		if item.query != nil && item.cte == nil {
			item.query.applyLock(item.lock)
		}
	}
}

// bindExpressions binds the columns, subqueries and calls in exprs.
func (a *analysis) bindExpressions(names *namespace, exprs ...*pg.Node) {
	for _, expr := range exprs {
		walk(expr, func(part proto.Message) bool { return a.bindPart(part, names) })
	}
}

func (a *analysis) bindPart(part proto.Message, names *namespace) (descend bool) {
	switch part := part.(type) {
	case *pg.A_Const, *pg.TypeName:
		return false
	case *pg.ColumnRef:
		a.bindColumn(part, names)
		return false
	case *pg.SubLink:
		a.bindOperator(part, dottedName(part.OperName), names.block)
		a.bindExpressions(names, part.Testexpr)
		if a.sublinks[part] == nil {
			a.sublinks[part] = a.bindSubquery(part.Subselect, names)
		}
		return false
	case *pg.WindowDef:
		names.block.windows = append(names.block.windows, part)
	case *pg.A_Expr:
		a.bindOperator(part, dottedName(part.Name), names.block)
		a.bindObjectNumber(part, names.block)
	case *pg.TypeCast:
		a.bindOperator(part, castTo(dottedName(part.TypeName.Names)), names.block)
		a.bindObjectNumber(part, names.block)
	case *pg.JsonArrayQueryConstructor:
		a.bindSubquery(part.Query, names)
		return false
	case *pg.JsonAggConstructor:
		// These are aggregates that the grammar does not make calls of.
		if part.Over == nil {
			names.block.aggregates = append(names.block.aggregates, &pg.FuncCall{})
		}
	case *pg.FuncCall:
		eachChild(part, func(child proto.Message) {
			walk(child, func(inner proto.Message) bool { return a.bindPart(inner, names) })
		})
		a.bindCall(part, names.block)
		return false
	}
	return true
}

func selectNode(stmt *pg.SelectStmt) *pg.Node {
	return &pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: stmt}}
}
