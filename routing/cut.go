package routing

import (
	"slices"
	"strconv"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Each cut makes a part of a block that stands alone, or of its lower clauses,
// and reports false if it does not apply.

// cutWhole has one of nodes run all of b.
func (p *readPlanner) cutWhole(b *block, nodes catalog.NodeSet) (bool, error) {
	if err := p.narrowWithin(b); err != nil {
		return false, err
	}
	tables := p.tablesIn(b)
	step := &Step{What: "a subquery", ReadsTables: len(tables) > 0, anyOf: nodes}
	if step.ReadsTables {
		step.What += " over " + listTables(tables)
	}
	columns, err := p.describe(b.stmt)
	if err != nil {
		return false, err
	}
	rows, err := p.addBlockPart(step, b, b.stmt)
	if rows == nil {
		return false, err
	}
	replaceSelect(b.stmt, selectFromPart(b, rows, columns))
	return true, nil
}

func (p *readPlanner) addBlockPart(step *Step, b *block, stmt *pg.SelectStmt) (*pg.SelectStmt, error) {
	size, err := p.blockRows(b)
	if err != nil {
		return nil, err
	}
	p.sizes.parts[len(p.plan.Parts)] = size
	return p.addPart(step, stmt, byPosition)
}

// rowsAlias names a part's rows in the block that they were cut from.
func rowsAlias(rows *pg.SelectStmt) string {
	alias := rows.FromClause[0].GetRangeSubselect().Alias.Aliasname
	return "_pgshard_rows" + alias[len(partAlias):]
}

// selectFromPart returns a query that gives b's columns from the first columns of a part.
func selectFromPart(b *block, rows *pg.SelectStmt, columns []Column) *pg.SelectStmt {
	alias := rowsAlias(rows)
	stmt := newSelect(nil, subqueryNode(rows, alias))
	for i, c := range columns {
		expr := columnNode(alias, positionName(i))
		// A bare constant takes its type from the other side of a set operation.
		if i < len(b.outputs) && b.outputs[i].expr.GetAConst() != nil && !b.deduplicates() {
			expr = b.outputs[i].expr
		}
		stmt.TargetList = append(stmt.TargetList, targetNode(c.Name, expr))
	}
	return stmt
}

// cutSpread leaves as much of b as it can to the nodes of s.
func (p *readPlanner) cutSpread(b *block, s *spread) (bool, error) {
	if err := p.narrowWithin(b); err != nil {
		return false, err
	}
	for _, cut := range []func(*block, *spread) (bool, error){p.cutSums, p.cutOutputs, p.cutGroups, p.cutRows} {
		if done, err := cut(b, s); done || err != nil {
			return done, err
		}
	}
	return false, nil
}

// tail is what remains of a block when each node has computed its outputs.
type tail struct {
	// stmt is the block as nodes run it, with its sort keys among the columns.
	stmt *pg.SelectStmt
	// visible describes the block's own columns.
	visible []Column
	// order and distinctOn hold positions in stmt's columns.
	order, distinctOn []int
}

// cutOutputs has each node compute b's rows. Only DISTINCT, ORDER BY and LIMIT remain.
func (p *readPlanner) cutOutputs(b *block, s *spread) (bool, error) {
	if b.grouped() && !s.separates(p.a.keyColumnsOf(b, b.stmt.GroupClause)) ||
		!p.a.windowsWithin(b, s.separates) || !p.runsOn(s.nodes, b) {
		return false, nil
	}
	// These are evaluated once, and see no row.
	if len(find[*pg.SubLink](b.stmt.LimitCount))+len(find[*pg.SubLink](b.stmt.LimitOffset)) > 0 {
		return false, nil
	}
	t, err := p.tailOf(b)
	if t == nil {
		return false, err
	}
	step := p.spreadStep("each node's share", b, s)
	if done, err := p.mergeInProxy(b, s, step, t); done || err != nil {
		return done, err
	}
	if t.stmt.LimitCount == nil && t.distinctOn == nil {
		t.stmt.SortClause = nil
		exact := func(f field) bool { return hasOneSpelling(f.definition) }
		if p.ignoresRepeats(b) && b.arms == nil && t.order == nil && b.stmt.LockingClause == nil &&
			len(t.visible) > 0 && !b.result.open && all(b.result.fields, exact) {
			t.stmt.DistinctClause = []*pg.Node{{}}
		}
	}
	rows, err := p.addBlockPart(step, b, t.stmt)
	if rows == nil {
		return false, err
	}
	p.unites = p.unites || b.arms != nil && !s.keepsDistinct(b)
	replaceSelect(b.stmt, t.finisher(b, rows))
	return true, nil
}

func (t *tail) finisher(b *block, rows *pg.SelectStmt) *pg.SelectStmt {
	stmt, alias := selectFromPart(b, rows, t.visible), rowsAlias(rows)
	for i, position := range t.order {
		item := cloneNode(b.stmt.SortClause[i])
		item.GetSortBy().Node = columnNode(alias, positionName(position))
		stmt.SortClause = append(stmt.SortClause, item)
	}
	for _, position := range t.distinctOn {
		stmt.DistinctClause = append(stmt.DistinctClause, columnNode(alias, positionName(position)))
	}
	if t.distinctOn == nil && b.deduplicates() {
		stmt.DistinctClause = []*pg.Node{{}}
	}
	stmt.LimitCount, stmt.LimitOffset, stmt.LimitOption = b.stmt.LimitCount, b.stmt.LimitOffset, b.stmt.LimitOption
	return stmt
}

// tailOf returns nil if a sort key cannot be added to b's columns.
func (p *readPlanner) tailOf(b *block) (t *tail, err error) {
	t = &tail{stmt: proto.CloneOf(b.stmt)}
	if t.visible, err = p.describe(b.stmt); err != nil {
		return nil, err
	}
	var hidden []*pg.Node
	position := func(key *pg.Node) int {
		if n := int(key.GetAConst().GetIval().GetIval()); n > 0 {
			return n - 1
		}
		if i := slices.IndexFunc(t.visible, func(c Column) bool { return c.Name == bareName(key) }); i >= 0 {
			return i
		}
		if i := slices.IndexFunc(b.outputs, func(out output) bool { return p.sameExpression(out.expr, key) }); i >= 0 {
			return i
		}
		i := slices.IndexFunc(hidden, func(other *pg.Node) bool { return p.sameExpression(other, key) })
		if i < 0 {
			i, hidden = len(hidden), append(hidden, key)
		}
		return len(t.visible) + i
	}
	for _, key := range sortExpressions(b.stmt) {
		t.order = append(t.order, position(key))
	}
	for _, key := range b.distinctOn() {
		t.distinctOn = append(t.distinctOn, position(key))
	}
	if hidden != nil && t.distinctOn == nil && b.deduplicates() || slices.ContainsFunc(hidden, isStar) {
		return nil, nil
	}
	for i, key := range hidden {
		t.stmt.TargetList = append(t.stmt.TargetList, targetNode("_pgshard_key"+strconv.Itoa(i), cloneNode(key)))
	}
	return t, p.pushLimit(t.stmt, b.stmt)
}

// pushLimit makes each node give as many rows as OFFSET and LIMIT could take from it.
func (p *readPlanner) pushLimit(stmt, original *pg.SelectStmt) (err error) {
	count, offset := original.LimitCount, original.LimitOffset
	stmt.LimitOffset = nil
	switch {
	case count == nil || (p.a.effectsIn(count) | p.a.effectsIn(offset)).Any(catalog.Volatile):
		stmt.LimitCount, stmt.LimitOption = nil, pg.LimitOption_LIMIT_OPTION_DEFAULT
	case offset != nil:
		// The sum may not overflow, and a negative value is for the finishing node to report.
		stmt.LimitCount, err = compose(`LEAST(pg_catalog.abs($1::int8::numeric) OPERATOR(pg_catalog.+) `+
			`GREATEST($2::int8, 0), 9223372036854775807)::int8`, count, offset)
	}
	return err
}
