package routing

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// lift moves a block's FROM and WHERE into a part. The block's other clauses
// stay, and take what they need of its rows from the part's columns.
type lift struct {
	*readPlanner
	b *block
	// values are the part's columns. keys holds the positions of those that it groups by.
	values []*pg.Node
	keys   []int
	// aggregates is true if the part has a row for each group.
	aggregates bool
	// edits are made only once the part is known to work.
	edits []func(carried func(i int) *pg.Node) error
}

// carry adds a column to the part, if it is new, and returns its position.
func (l *lift) carry(expr *pg.Node) int {
	i := slices.IndexFunc(l.values, func(other *pg.Node) bool { return l.sameExpression(other, expr) })
	if i < 0 {
		i, l.values = len(l.values), append(l.values, expr)
	}
	return i
}

func (l *lift) groupBy(expr *pg.Node) int {
	i := l.carry(expr)
	if !slices.Contains(l.keys, i) {
		l.keys = append(l.keys, i)
	}
	return i
}

func (l *lift) replace(node *pg.Node, position int) {
	l.edits = append(l.edits, func(carried func(int) *pg.Node) error {
		node.Node = carried(position).Node
		return nil
	})
}

// visit calls take for the expressions of the block's upper clauses, outermost
// first. take says whether it has dealt with one, and whether the lift can go on.
func (l *lift) visit(take func(node *pg.Node) (taken, ok bool)) bool {
	ok := l.b.arms == nil && !l.b.result.open
	for _, clause := range upperClauses(l.b) {
		walk(clause, func(part proto.Message) bool {
			node, isNode := part.(*pg.Node)
			if !ok || !isNode {
				return ok
			}
			// What a star stands for, or a name next to unknown columns, cannot be carried.
			if bound := l.a.bindings[node.GetColumnRef()]; bound.block == l.b {
				ok = !isStar(node) && (!bound.guessed || !l.inSubquery(node))
			}
			var taken bool
			if ok {
				taken, ok = take(node)
			}
			return ok && !taken
		})
	}
	return ok
}

func (l *lift) inSubquery(ref *pg.Node) bool {
	return slices.ContainsFunc(l.b.children, func(child *block) bool {
		return child.correlated && slices.Contains(find[*pg.Node](child.stmt), ref)
	})
}

func (l *lift) isOwnColumn(node *pg.Node) bool { return l.a.bindings[node.GetColumnRef()].block == l.b }

// core returns the block's FROM and WHERE with the given select list.
func (l *lift) core(values []*pg.Node) *pg.SelectStmt {
	original := l.b.stmt
	stmt := newSelect(nil, original.FromClause...)
	stmt.WithClause, stmt.WhereClause, stmt.LockingClause = original.WithClause, original.WhereClause, original.LockingClause
	for i, value := range values {
		stmt.TargetList = append(stmt.TargetList, targetNode(positionName(i), value))
	}
	return stmt
}

func (l *lift) apply(step *Step) (bool, error) {
	stmt := l.core(l.values)
	for _, key := range l.keys {
		stmt.GroupClause = append(stmt.GroupClause, pg.MakeAConstIntNode(int64(key+1), -1))
	}
	// Under GROUP BY a constant, a node without rows must not report a group.
	if l.keys == nil && l.aggregates && l.b.stmt.GroupClause != nil {
		var err error
		if stmt.HavingClause, err = compose("pg_catalog.count(*) OPERATOR(pg_catalog.>) 0"); err != nil {
			return false, err
		}
	}
	rows, err := l.addBlockPart(step, l.b, stmt)
	if rows == nil {
		return false, err
	}
	l.nameTargets(l.b)
	alias := rowsAlias(rows)
	for _, edit := range l.edits {
		if err := edit(func(i int) *pg.Node { return columnNode(alias, positionName(i)) }); err != nil {
			return false, err
		}
	}
	l.b.stmt.FromClause, l.b.stmt.WhereClause, l.b.stmt.LockingClause = []*pg.Node{subqueryNode(rows, alias)}, nil, nil
	return true, nil
}

// cutRows has each node join and filter, and send the columns that the rest of b uses.
func (p *readPlanner) cutRows(b *block, s *spread) (bool, error) {
	l := &lift{readPlanner: p, b: b}
	ok := l.visit(func(node *pg.Node) (taken, ok bool) {
		if taken = l.isOwnColumn(node); taken {
			l.replace(node, l.carry(node))
		}
		return taken, true
	})
	if !ok {
		return false, nil
	}
	return l.apply(p.spreadStep("the filtered rows", b, s))
}

// cutGroups has each node group its own rows. The groups are then grouped again.
func (p *readPlanner) cutGroups(b *block, s *spread) (bool, error) {
	l := &lift{readPlanner: p, b: b, aggregates: true}
	if !b.grouped() || !all(b.aggregates, func(call *pg.FuncCall) bool { return p.splits(call, s) }) || !l.groupByKeys(s) {
		return false, nil
	}
	types, err := l.aggregateTypes()
	if err != nil {
		return false, err
	}
	keys := slices.Clone(l.keys)
	ok := l.visit(func(node *pg.Node) (taken, ok bool) {
		for _, key := range keys {
			if l.isBound(node) && p.sameExpression(node, l.values[key]) {
				l.replace(node, key)
				return true, true
			}
		}
		if i := slices.Index(b.aggregates, node.GetFuncCall()); i >= 0 {
			return true, l.split(node, types[i].Type)
		}
		return false, !l.isOwnColumn(node)
	})
	if !ok || len(l.values) == 0 {
		return false, nil
	}
	return l.apply(p.spreadStep("partial aggregates", b, s))
}

// isBound reports whether node uses the block's columns, and so is not an output's name or a subquery's own.
func (l *lift) isBound(node *pg.Node) bool {
	return slices.ContainsFunc(find[*pg.Node](node), l.isOwnColumn)
}

// groupByKeys makes the part group by each expression of GROUP BY that varies.
func (l *lift) groupByKeys(s *spread) bool {
	for _, leaf := range groupingLeaves(l.b.stmt.GroupClause) {
		key := l.a.keyOf(l.b, leaf).expr
		if key == nil || !l.pushable(key, s) || l.returnsSet(key) {
			return false
		}
		if l.isBound(key) {
			l.groupBy(key)
		}
	}
	return true
}

// pushable reports whether every node of s can evaluate expr, as often as it likes.
func (p *readPlanner) pushable(expr proto.Message, s *spread) bool {
	return all(p.a.callsIn(expr), func(c *call) bool { return c.nodes.Covers(s.nodes) && !c.reach.Effects.Any(catalog.Volatile) })
}

func (p *readPlanner) returnsSet(expr *pg.Node) bool {
	return slices.ContainsFunc(find[*pg.FuncCall](expr), func(call *pg.FuncCall) bool {
		return slices.ContainsFunc(p.scope.functions(qualifiedName(call.Funcname)), func(f *catalog.Function) bool { return f.ReturnsSet })
	})
}

// aggregateTypes describes the result of each of the block's aggregates.
func (l *lift) aggregateTypes() ([]Column, error) {
	var calls []*pg.Node
	for _, call := range l.b.aggregates {
		calls = append(calls, callNode(call))
	}
	return l.describe(l.core(calls))
}

func callNode(call *pg.FuncCall) *pg.Node { return &pg.Node{Node: &pg.Node_FuncCall{FuncCall: call}} }
