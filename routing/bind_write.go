package routing

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// target is the relation that one INSERT, UPDATE, DELETE or MERGE writes.
type target struct {
	block *block
	// item is the relation as it is named, and table the one that it stores in:
	// itself, or the table under an updatable view. table is nil if there is none.
	item, table *fromItem
	events      catalog.Events
	// inserts holds the rows that are added, and updates each SET list.
	inserts, updates []assignments
	// source is an INSERT's query, unless that is a plain VALUES list.
	source *block
	// ignoresIdentity is OVERRIDING USER VALUE, which drops the values given for identity columns.
	ignoresIdentity bool
	// mergeOn is a MERGE's join condition.
	mergeOn *pg.Node
	// code is what the write itself reaches: triggers, checks, rules and cascades.
	code catalog.Reach
}

// assignments gives new values to columns of target.table, by their names there.
// A value that is neither an expression nor a column is unknown.
type assignments map[string]output

func (a *analysis) bindInsert(b *block, stmt *pg.InsertStmt, outer *namespace) {
	names := a.bindWith(b, stmt.WithClause, outer)
	t := a.bindWriteTarget(b, stmt.Relation, catalog.OnInsert)
	t.ignoresIdentity = stmt.Override == pg.OverridingKind_OVERRIDING_USER_VALUE
	if t.table != nil {
		t.table.unread = true
	}
	switch query := stmt.SelectStmt.GetSelectStmt(); {
	case query == nil:
		t.insert(nil, nil)
	case len(query.ValuesLists) > 0 && query.WithClause == nil && query.LimitCount == nil && query.LimitOffset == nil:
		a.bindExpressions(names, query.ValuesLists...)
		for _, row := range query.ValuesLists {
			t.insert(stmt.Cols, a.outputsOf(row.GetList().Items))
		}
	default:
		t.source = a.bindSubquery(stmt.SelectStmt, names)
		values := slices.Clone(t.source.outputs)
		for i := range values {
			values[i].column = column{t.source.result, i}
		}
		t.insert(stmt.Cols, values)
	}
	names.add(t.item)
	if conflict := stmt.OnConflictClause; conflict.GetAction() == pg.OnConflictAction_ONCONFLICT_UPDATE {
		a.bindUpsert(t, conflict, names)
	}
	a.finishWrite(t, stmt.ReturningList, names)
}

func (a *analysis) bindUpsert(t *target, conflict *pg.OnConflictClause, names *namespace) {
	t.events |= catalog.OnUpdate
	excluded := &fromItem{block: t.block, name: "excluded"}
	for _, f := range t.item.fields {
		excluded.addField(f.name, f.definition)
	}
	names = names.with(t.item, excluded)
	a.bindExpressions(names, conflict.WhereClause)
	set := a.bindSet(t, conflict.TargetList, names)
	// Every unique index holds the key, so rows that conflict have the same one.
	for name, value := range set {
		if value.column.item == excluded && t.stored(excluded.fields[value.column.index].name) == name && t.isKey(name) {
			delete(set, name)
		}
	}
}

func (a *analysis) bindUpdate(b *block, stmt *pg.UpdateStmt, outer *namespace) {
	names := a.bindWith(b, stmt.WithClause, outer)
	t := a.bindWriteTarget(b, stmt.Relation, catalog.OnUpdate)
	a.bindWriteFilter(t, stmt.FromClause, stmt.WhereClause, names)
	a.bindSet(t, stmt.TargetList, names)
	a.finishWrite(t, stmt.ReturningList, names)
}

func (a *analysis) bindDelete(b *block, stmt *pg.DeleteStmt, outer *namespace) {
	names := a.bindWith(b, stmt.WithClause, outer)
	t := a.bindWriteTarget(b, stmt.Relation, catalog.OnDelete)
	a.bindWriteFilter(t, stmt.UsingClause, stmt.WhereClause, names)
	a.finishWrite(t, stmt.ReturningList, names)
}

func (a *analysis) bindMerge(b *block, stmt *pg.MergeStmt, outer *namespace) {
	names := a.bindWith(b, stmt.WithClause, outer)
	t := a.bindWriteTarget(b, stmt.Relation, 0)
	a.bindWriteFilter(t, []*pg.Node{stmt.SourceRelation}, stmt.JoinCondition, names)
	onlyMatched := true
	for _, node := range stmt.MergeWhenClauses {
		when, visible := node.GetMergeWhenClause(), names
		if !when.Matched {
			visible = names.with(b.from[1])
			onlyMatched = onlyMatched && when.CommandType == pg.CmdType_CMD_NOTHING
		}
		a.bindExpressions(visible, when.Condition)
		switch when.CommandType {
		case pg.CmdType_CMD_INSERT:
			t.events |= catalog.OnInsert
			t.ignoresIdentity = t.ignoresIdentity || when.Override == pg.OverridingKind_OVERRIDING_USER_VALUE
			a.bindExpressions(visible, when.Values...)
			t.insert(when.TargetList, a.outputsOf(when.Values))
		case pg.CmdType_CMD_UPDATE:
			t.events |= catalog.OnUpdate
			a.bindSet(t, when.TargetList, visible)
		case pg.CmdType_CMD_DELETE:
			t.events |= catalog.OnDelete
		}
	}
	// Source rows without a match still count, so ON filters only the target.
	if !onlyMatched {
		b.where, t.mergeOn = nil, stmt.JoinCondition
	}
	a.finishWrite(t, nil, names)
}

func (a *analysis) bindWriteTarget(b *block, name *pg.RangeVar, events catalog.Events) *target {
	item := &fromItem{block: b, name: name.Relname}
	a.bindStored(item, name)
	item.rename(name.Alias)
	b.items = append(b.items, item)
	t := &target{block: b, item: item, table: storedIn(item), events: events}
	a.targets = append(a.targets, t)
	return t
}

// storedIn follows views that Postgres updates by itself down to their table.
func storedIn(item *fromItem) *fromItem {
	for item.query != nil {
		insteadOf := func(t catalog.Trigger) bool { return t.Before && t.ForEachRow }
		if item.relation == nil || item.relation.HasRules || slices.ContainsFunc(item.relation.Triggers, insteadOf) ||
			len(item.query.items) != 1 {
			return nil
		}
		item = item.query.items[0]
	}
	if item.relation == nil {
		return nil
	}
	return item
}

func (a *analysis) bindWriteFilter(t *target, from []*pg.Node, where *pg.Node, names *namespace) {
	a.bindFromList(from, names)
	names.items = slices.Insert(names.items, 0, t.item)
	t.block.from, t.block.where = names.items, where
	a.bindExpressions(names, where)
}

func (a *analysis) bindSet(t *target, list []*pg.Node, names *namespace) assignments {
	set := assignments{}
	for _, node := range list {
		entry := node.GetResTarget()
		value := entry.Val
		if multi := value.GetMultiAssignRef(); multi != nil {
			// Each column of SET (a, b) = ... has its own copy of the whole source.
			value = multi.Source
			if row := value.GetRowExpr().GetArgs(); len(row) == int(multi.Ncolumns) {
				value = row[multi.Colno-1]
			}
		}
		a.bindExpressions(names, value)
		a.bindExpressions(names, entry.Indirection...)
		name, from := t.stored(entry.Name), a.columnOf(value)
		if from.item != t.item || t.stored(t.item.fields[from.index].name) != name {
			set[name] = output{value, from}
		}
	}
	t.updates = append(t.updates, set)
	return set
}

func (a *analysis) finishWrite(t *target, returning []*pg.Node, names *namespace) {
	a.bindTargets(returning, names)
	// A RETURNING list shows new values, about which conditions say nothing.
	for i := range t.block.outputs {
		t.block.outputs[i].column = column{}
	}
	a.bindWriteCode(t)
}

func (a *analysis) outputsOf(exprs []*pg.Node) []output {
	values := make([]output, len(exprs))
	for i, expr := range exprs {
		values[i] = output{expr, a.columnOf(expr)}
	}
	return values
}

// insert records one row. Without a column list, values fill the columns in order.
func (t *target) insert(columns []*pg.Node, values []output) {
	row := assignments{}
	for i, value := range values {
		switch {
		case value.column.item == nil && isStar(value.expr):
			t.inserts = append(t.inserts, row)
			return
		case i < len(columns):
			row[t.stored(columns[i].GetResTarget().Name)] = value
		case len(columns) == 0 && i < len(t.item.fields):
			row[t.stored(t.item.fields[i].name)] = value
		}
	}
	t.inserts = append(t.inserts, row)
}

// stored returns the name in t.table of a column of t.item, or "".
func (t *target) stored(name string) string {
	f, _ := fieldNamed([]*fromItem{t.item}, name)
	c := f.column
	for c.item != nil && c.item.query != nil && c.index < len(c.item.query.outputs) {
		c = c.item.query.outputs[c.index].column
	}
	if c.item == nil || c.item != t.table {
		return ""
	}
	return c.definition().Name
}

func (t *target) isKey(name string) bool {
	return t.table != nil && slices.ContainsFunc(t.table.relation.Placement.Key,
		func(key catalog.KeyColumn) bool { return key.Name == name })
}

// assignsKey reports whether a SET list gives a key column anything but its own value.
func (t *target) assignsKey() bool {
	for _, set := range t.updates {
		for name := range set {
			if t.isKey(name) {
				return true
			}
		}
	}
	return false
}

// defaulted returns the columns of the table whose defaults the write may use.
func (t *target) defaulted() (columns []*catalog.Column) {
	if t.table == nil {
		return nil
	}
	for i := range t.table.relation.Columns {
		c := &t.table.relation.Columns[i]
		asked := func(row assignments) bool { return row[c.Name].expr.GetSetToDefault() != nil }
		omitted := func(row assignments) bool {
			_, given := row[c.Name]
			return !given || asked(row) || t.ignoresIdentity && c.Identity != 0
		}
		if slices.ContainsFunc(t.inserts, omitted) || slices.ContainsFunc(t.updates, asked) {
			columns = append(columns, c)
		}
	}
	return columns
}
