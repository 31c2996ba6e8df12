package routing

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// fact says that the rows of target's item cannot affect the statement unless
// target has one of some values: constants, or those that matter in other
// columns. Each fact is a filter that could be applied without changing the
// answer, so facts can be chained.
type fact struct {
	target column
	// Either values or from is set. Several columns in from are the sides of a set operation.
	values *valueSet
	from   []column
	// block is the smallest query for which the fact holds.
	block *block
}

// gatherFacts finds the facts of b and of the blocks inside it.
func (a *analysis) gatherFacts(b *block) {
	for _, child := range b.children {
		a.gatherFacts(child)
	}
	a.addConditionFacts(b, b.where, func(item *fromItem) bool { return item.block == b })
	for _, item := range b.from {
		a.addItemFacts(item)
	}
	for _, t := range a.targets {
		if t.block == b {
			a.addConditionFacts(b, t.mergeOn, t.item.contains)
		}
	}
	for i, out := range b.outputs {
		result := column{b.result, i}
		if out.column.item != nil {
			a.link(b, result, out.column)
			if out.column.item.block == b && a.filtersEarly(b, out.column) {
				a.link(b, out.column, result)
			}
		}
		if len(b.arms) == 2 && result.definition() != nil {
			left, right := column{b.arms[0].result, i}, column{b.arms[1].result, i}
			a.link(b, result, left, right)
			if !b.limited() {
				a.link(b, left, result)
				a.link(b, right, result)
			}
		}
	}
}

func (a *analysis) link(b *block, target column, from ...column) {
	a.facts = append(a.facts, &fact{target: target, from: from, block: b})
}

// filtersEarly reports whether filtering b's input on c equals filtering its result.
func (a *analysis) filtersEarly(b *block, c column) bool {
	return !b.limited() && a.worksWithin(b, func(columns []column) bool { return slices.Contains(columns, c) })
}

// worksWithin reports whether b's grouping, windows and DISTINCT ON each
// partition the rows by a list of columns that satisfies accept.
func (a *analysis) worksWithin(b *block, accept func([]column) bool) bool {
	if b.grouped() && !accept(a.keyColumnsOf(b, b.stmt.GetGroupClause())) {
		return false
	}
	if on := b.distinctOn(); on != nil && !accept(a.keyColumnsOf(b, on)) {
		return false
	}
	return a.windowsWithin(b, accept)
}

func (a *analysis) windowsWithin(b *block, accept func([]column) bool) bool {
	for _, window := range b.windows {
		// One that refers to a named window has its partitions, and that is listed too.
		declared := slices.ContainsFunc(b.stmt.GetWindowClause(), func(n *pg.Node) bool { return n.GetWindowDef() == window })
		if window.Refname != "" || window.Name != "" && !declared {
			continue
		}
		var columns []column
		for _, expr := range window.PartitionClause {
			columns = append(columns, a.columnOf(expr))
		}
		if !accept(columns) {
			return false
		}
	}
	return true
}

// keyColumnsOf returns the plain columns in GROUP BY or DISTINCT ON, outside grouping sets.
func (a *analysis) keyColumnsOf(b *block, items []*pg.Node) (columns []column) {
	for _, item := range items {
		columns = append(columns, a.keyOf(b, item).column)
	}
	return columns
}

func (a *analysis) addItemFacts(item *fromItem) {
	b := item.block
	if item.join != nil {
		a.addItemFacts(item.left)
		a.addItemFacts(item.right)
		a.addConditionFacts(b, item.join.Quals, item.filteredByJoin)
		a.addFacts(a.usingFacts(item), item.filteredByJoin)
		return
	}
	if item.query == nil {
		return
	}
	// A CTE must keep the rows that any one of its readers needs.
	soleReader := item.cte == nil || item.cte.uses == 1 && !item.query.contains(b)
	for i := range min(len(item.fields), len(item.query.outputs)) {
		outer, inner := column{item, i}, column{item.query.result, i}
		a.link(b, outer, inner)
		if soleReader {
			a.link(b, inner, outer)
		}
	}
}

// filteredByJoin reports whether rows of side that fail a join's condition are dropped.
func (item *fromItem) filteredByJoin(side *fromItem) bool {
	switch item.join.Jointype {
	case pg.JoinType_JOIN_INNER:
		return item.contains(side)
	case pg.JoinType_JOIN_LEFT:
		return item.right.contains(side)
	case pg.JoinType_JOIN_RIGHT:
		return item.left.contains(side)
	}
	return false
}

func (a *analysis) usingFacts(join *fromItem) (facts []*fact) {
	for _, pair := range join.using {
		facts = append(facts, a.equalityFacts(join.block, output{column: pair[0]}, output{column: pair[1]})...)
	}
	return facts
}

func (a *analysis) addConditionFacts(b *block, condition *pg.Node, filtered func(*fromItem) bool) {
	a.addFacts(a.conditionFacts(b, condition), filtered)
	for _, part := range conjuncts(condition) {
		// `x IN (SELECT y ...)` also needs only the y that some x equals.
		link := part.GetSubLink()
		if inner := a.sublinks[link]; inner != nil && link.SubLinkType == pg.SubLinkType_ANY_SUBLINK {
			a.addFacts(a.subqueryFacts(b, link), inner.result.contains)
		}
	}
}

func (a *analysis) addFacts(facts []*fact, filtered func(*fromItem) bool) {
	for _, f := range facts {
		if filtered(f.target.item) {
			a.facts = append(a.facts, f)
		}
	}
}

// conditionFacts returns what holds for every row for which condition is true.
func (a *analysis) conditionFacts(b *block, condition *pg.Node) (facts []*fact) {
	for _, part := range conjuncts(condition) {
		switch e := part.Node.(type) {
		case *pg.Node_AExpr:
			facts = append(facts, a.comparisonFacts(b, e.AExpr)...)
		case *pg.Node_SubLink:
			facts = append(facts, a.subqueryFacts(b, e.SubLink)...)
		case *pg.Node_BoolExpr:
			if e.BoolExpr.Boolop == pg.BoolExprType_OR_EXPR {
				var cases [][]*fact
				for _, alternative := range e.BoolExpr.Args {
					cases = append(cases, a.conditionFacts(b, alternative))
				}
				facts = append(facts, eitherFacts(b, cases)...)
			}
		}
	}
	return facts
}

func (a *analysis) comparisonFacts(b *block, e *pg.A_Expr) []*fact {
	if !a.scope.isEquals(e.Name) {
		return nil
	}
	switch e.Kind {
	case pg.A_Expr_Kind_AEXPR_OP:
		return a.rowFacts(b, a.rowOf(e.Lexpr), a.rowOf(e.Rexpr))
	case pg.A_Expr_Kind_AEXPR_IN:
		var cases [][]*fact
		left := a.rowOf(e.Lexpr)
		for _, alternative := range e.Rexpr.GetList().GetItems() {
			cases = append(cases, a.rowFacts(b, left, a.rowOf(alternative)))
		}
		return eitherFacts(b, cases)
	case pg.A_Expr_Kind_AEXPR_OP_ANY:
		target := a.columnOf(e.Lexpr)
		if keyType, ok := keyTypeOf(target.definition()); ok {
			if values, ok := a.arrayValues(b, e.Rexpr, keyType); ok {
				return []*fact{{target: target, values: &valueSet{values: values}, block: b}}
			}
		}
	}
	return nil
}

func (a *analysis) subqueryFacts(b *block, link *pg.SubLink) []*fact {
	inner := a.sublinks[link]
	switch {
	case inner == nil:
	case link.SubLinkType == pg.SubLinkType_EXISTS_SUBLINK && !inner.grouped():
		facts := a.conditionFacts(inner, inner.where)
		for _, f := range facts {
			f.block = b
		}
		return facts
	case link.SubLinkType == pg.SubLinkType_ANY_SUBLINK && (len(link.OperName) == 0 || a.scope.isEquals(link.OperName)):
		right := make([]output, len(inner.outputs))
		for i := range right {
			right[i].column = column{inner.result, i}
		}
		return a.rowFacts(b, a.rowOf(link.Testexpr), right)
	}
	return nil
}

// isEquals reports whether an operator's name means Postgres's own equality for key types.
func (s *Scope) isEquals(operator []*pg.Node) bool {
	schema, name := qualifiedName(operator)
	if name != "=" || schema != "" {
		return name == "=" && schema == systemSchema
	}
	return !slices.ContainsFunc(s.path[:slices.Index(s.path, systemSchema)], func(earlier string) bool {
		return len(s.operators(earlier, name)) > 0
	})
}

func (a *analysis) rowOf(expr *pg.Node) []output {
	if row := expr.GetRowExpr(); row != nil && !slices.ContainsFunc(row.Args, isStar) {
		return a.outputsOf(row.Args)
	}
	return a.outputsOf([]*pg.Node{expr})
}

func (a *analysis) rowFacts(b *block, left, right []output) (facts []*fact) {
	if len(left) != len(right) {
		return nil
	}
	for i := range left {
		facts = append(facts, a.equalityFacts(b, left[i], right[i])...)
	}
	return facts
}

func (a *analysis) equalityFacts(b *block, left, right output) []*fact {
	if left.column.item == nil {
		left, right = right, left
	}
	if right.column.item != nil {
		if !sameFamily(left.column.definition(), right.column.definition()) {
			return nil
		}
		return []*fact{
			{target: left.column, from: []column{right.column}, block: b},
			{target: right.column, from: []column{left.column}, block: b},
		}
	}
	if keyType, ok := keyTypeOf(left.column.definition()); ok {
		if value, ok := a.valueOf(b, right.expr, keyType, pghash.Compare); ok {
			return []*fact{{target: left.column, values: &valueSet{values: []keyValue{value}}, block: b}}
		}
	}
	return nil
}

// eitherFacts returns what holds if any one of several cases does. The value
// sets that it makes remember the cases, so that the columns of a composite
// key can be paired up again.
func eitherFacts(b *block, cases [][]*fact) (facts []*fact) {
	if len(cases) == 0 {
		return nil
	}
	choice := new(int)
next:
	for _, first := range cases[0] {
		merged := &valueSet{choice: choice}
		for _, known := range cases {
			i := slices.IndexFunc(known, func(f *fact) bool { return f.target == first.target && f.values != nil })
			if i < 0 {
				continue next
			}
			merged.values = append(merged.values, known[i].values.values...)
			merged.cases = append(merged.cases, known[i].values.values)
		}
		facts = append(facts, &fact{target: first.target, values: merged, block: b})
	}
	return facts
}

// keyTypeOf returns a column's type if equal values of it hash alike. That is
// not so under a nondeterministic collation, which only a user can make.
func keyTypeOf(definition *catalog.Column) (pghash.Type, bool) {
	if definition == nil || definition.Collation != "" && nameInString(definition.Collation).Schema != systemSchema {
		return pghash.Type{}, false
	}
	return pghash.TypeOf(definition.Type, definition.Typmod)
}

// sameFamily reports whether equal values of two columns hash alike.
func sameFamily(left, right *catalog.Column) bool {
	leftType, leftOK := keyTypeOf(left)
	rightType, rightOK := keyTypeOf(right)
	return leftOK && rightOK && leftType.Family() == rightType.Family()
}

// maxValueSets bounds how many constraints on one column are intersected.
const maxValueSets = 4

// knownValues chains the facts. A column's rows matter only if its value is in each of its sets.
func (a *analysis) knownValues() map[column][]*valueSet {
	known := map[column][]*valueSet{}
	merged := map[*fact]bool{}
	learn := func(target column, set *valueSet) bool {
		if len(known[target]) >= maxValueSets || slices.Contains(known[target], set) {
			return false
		}
		known[target] = append(known[target], set)
		return true
	}
	a.chainFacts(func(f *fact) (learned bool) {
		switch {
		case f.values != nil:
			return learn(f.target, f.values)
		case len(f.from) == 1:
			for _, set := range known[f.from[0]] {
				learned = learn(f.target, set) || learned
			}
		case !merged[f] && known[f.from[0]] != nil && known[f.from[1]] != nil:
			merged[f] = true
			return learn(f.target, &valueSet{values: slices.Concat(known[f.from[0]][0].values, known[f.from[1]][0].values)})
		}
		return learned
	})
	return known
}

// chainFacts applies each fact, and again whenever apply reports news about a column that it draws on.
func (a *analysis) chainFacts(apply func(*fact) (learned bool)) {
	readers := map[column][]*fact{}
	for _, f := range a.facts {
		for _, from := range f.from {
			readers[from] = append(readers[from], f)
		}
	}
	for queue := slices.Clone(a.facts); len(queue) > 0; queue = queue[1:] {
		if f := queue[0]; apply(f) {
			queue = append(queue, readers[f.target]...)
		}
	}
}
