package routing

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Change is an UPDATE, DELETE or MERGE that its nodes cannot run as it stands.
// A query picks the rows and computes what the nodes cannot. The rows are then
// locked, and written if they are still as the query saw them.
type Change struct {
	Target *Target
	// Pick is that query. Its first columns are those of the constants below,
	// then comes the primary key, and then the values of the actions.
	Pick string
	// identity lists the columns of Pick that tell the target's rows apart.
	identity []int
	lock     string
	// LockFirst is set if each node can find its own rows. It locks them in the order
	// in which the statement itself would, and so as others of its kind do.
	LockFirst string
	lockFirst string
	// Missed is set if the statement reads no table but its target. On a node that has
	// run the statement as it stands, it gives a row if it would now match further ones.
	Missed string
	// LockAll locks every row. It is set if a row that has changed cannot be found again, for lack of a key.
	LockAll string
	// Actions are in the order in which to run them.
	Actions []*Action
	// Merges is true for MERGE, which may not act twice on one row.
	Merges bool
	// SplitsTwins is true if the statement could treat equal rows differently,
	// and only their content identifies them.
	SplitsTwins bool
	// readsColumns is true if the statement itself reads a column of the target.
	readsColumns bool
}

// The first columns of Change.Pick.
const (
	// pickAction is the number of the action on the row, or NULL for none.
	pickAction = iota
	// pickVersion is the text of the target's columns that the query read.
	pickVersion
	// pickHash is the hash of the row's key, or NULL if it has none.
	pickHash
	// pickMayLock is false if the role may delete rows but not lock them.
	pickMayLock
	pickKey
)

// Action is one write of a Change.
type Action struct {
	// It applies to the rows that have number in their column selector.
	selector, number int
	// columns lists the columns of Pick that it needs.
	columns []int
	deletes bool
	// Command writes existing rows; its SQL is empty for MERGE's INSERT.
	Command Command
	// Insert takes the rows that Command returns, or else those that Pick found no match for.
	Insert *Insert
	// Probe fails if the role may not make the UPDATE that Command and Insert stand for.
	Probe string
}

// matchColumns lists the columns of Pick that find a row and tell whether it has changed.
func (c *Change) matchColumns() []int {
	if c.identity[0] == pickVersion {
		return c.identity
	}
	return append([]int{pickVersion}, c.identity...)
}

// changePlanner builds a Change.
type changePlanner struct {
	clauses
	scope  *Scope
	target *Target
	change *Change
	// outputs is the select list of Pick.
	outputs []string
	// matchRow joins the target to the rows that were picked.
	matchRow string
	// locking is the clause that locks the target's rows.
	locking string
	// ctes names the WITH queries of the statement.
	ctes []string
	// versions holds old and new, if RETURNING uses them for the target's row.
	versions []string
}

func (s *Scope) newChangePlanner(stmt *pg.Node, t *Target, events catalog.Events) *changePlanner {
	ctes, written := cteNames(*withOf(stmt)), writtenRelation(stmt)
	if slices.Contains(ctes, written.Relname) {
		// A WITH query hides a table from a query, though not from a write.
		written.Schemaname = t.named.Name.Schema
	}
	s.addCode(t, events)
	twins := s.primaryKey(t) == nil && (mentionsColumn(stmt, "ctid", "xmin") || s.callsVolatile(stmt))
	p := &changePlanner{scope: s, target: t, ctes: ctes, versions: rowVersions(stmt), change: &Change{Target: t, SplitsTwins: twins}}
	p.change.readsColumns = slices.ContainsFunc(find[*pg.ColumnRef](stmt), p.isTargets)
	return p
}

// callsVolatile looks at the calls in part, not at the triggers and defaults of what it writes.
func (s *Scope) callsVolatile(part *pg.Node) bool {
	return slices.ContainsFunc(find[*pg.FuncCall](part), func(call *pg.FuncCall) bool {
		return s.callReach(nil, call).Effects.Any(catalog.Volatile)
	})
}

// planChange plans an UPDATE, or a DELETE if set is nil.
func (s *Scope) planChange(stmt *pg.Node, t *Target, parts changeParts) (*Change, error) {
	events := catalog.OnUpdate
	if parts.set == nil {
		events = catalog.OnDelete
	}
	p := s.newChangePlanner(stmt, t, events)
	set := p.assignments(parts.set)
	read := slices.Concat(parts.from, []*pg.Node{parts.where}, p.shippedValues(set))
	for _, sublink := range find[*pg.SubLink](&pg.List{Items: parts.returning}) {
		read = append(read, &pg.Node{Node: &pg.Node_SubLink{SubLink: sublink}})
	}
	p.identify("1", read, parts.set == nil)
	action := p.newAction(1)
	returning := p.returning(action, parts, set)
	switch {
	case parts.set == nil:
		p.delete(action, returning)
	case p.changesKey(set, parts.where):
		p.move(action, set, returning)
	default:
		p.update(action, set, returning)
	}
	from := append([]*pg.Node{rangeVarNode(parts.relation)}, parts.from...)
	with, search := p.with(parts.with), p.fromWhere(from, parts.where)
	p.change.Pick, p.change.lockFirst = with+selectList(p.outputs, 0)+search, p.lockSQL(with, search)
	if len(find[*pg.RangeVar](stmt)) == 1 && t.named == t.Table && !s.callsVolatile(parts.where) {
		unwritten := p.parsed(t.ref("xmin") + " OPERATOR(pg_catalog.<>) ALL (" + ownTransactions + ")")
		p.change.Missed = with + "SELECT true" + p.fromWhere(from, andNode(parts.where, unwritten)) + " LIMIT 1"
	}
	return p.change, p.err
}

// ownTransactions is an array of the ids of the backend's transaction and open savepoints.
const ownTransactions = `ARRAY(SELECT l.transactionid FROM pg_catalog.pg_locks AS l
	WHERE l.pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid() AND l.transactionid IS NOT NULL)`

// lockSQL locks the target's rows that a FROM and WHERE find.
func (p *changePlanner) lockSQL(with, search string) string {
	return fmt.Sprintf("%sSELECT pg_catalog.count(*) FROM (SELECT%s %s) AS locked", with, search, p.locking)
}

// changeParts are what UPDATE and DELETE have in common.
type changeParts struct {
	with                 *pg.WithClause
	relation             *pg.RangeVar
	set, from, returning []*pg.Node
	where                *pg.Node
}

// selectList names outputs by their positions in Pick, counted from first.
func selectList(outputs []string, first int) string {
	named := make([]string, len(outputs))
	for i, output := range outputs {
		named[i] = output + " AS " + rowsColumnName(first+i)
	}
	return "SELECT " + strings.Join(named, ", ")
}

// identify sets the first outputs, and the statements that lock.
func (p *changePlanner) identify(action string, read []*pg.Node, deletes bool) {
	t, key := p.target, p.scope.primaryKey(p.target)
	version, mayLock, strength := p.version(read, key == nil), "true", "NO KEY UPDATE"
	if deletes {
		mayLock = fmt.Sprintf("pg_catalog.has_any_column_privilege(%s, 'UPDATE')", sqltext.Literal(t.named.Name.SQL()))
		strength = "UPDATE"
	}
	p.outputs = append([]string{action, version, p.keyHash(), mayLock}, key...)

	locking := fmt.Sprintf("FOR %s OF %s", strength, sqltext.Ident(t.alias))
	p.locking = locking
	unchanged := version + " OPERATOR(pg_catalog.=) " + rowsColumn(pickVersion)
	sameRow := unchanged
	if p.matchRow = unchanged; key == nil {
		p.change.identity = []int{pickVersion}
		p.change.LockAll = p.lockSQL("", " FROM "+t.from)
	} else {
		equal := make([]string, len(key))
		for i, column := range key {
			// The key's own operator, which may be an extension's, is the one that its index serves.
			equal[i] = column + " = " + rowsColumn(pickKey+i)
			p.change.identity = append(p.change.identity, pickKey+i)
		}
		sameRow, locking = strings.Join(equal, " AND "), "ORDER BY "+strings.Join(key, ", ")+" "+locking
		p.matchRow = sameRow + " AND " + unchanged
	}
	p.change.lock = fmt.Sprintf("SELECT CASE WHEN %s THEN %s END FROM %s, %s WHERE %s %s",
		unchanged, rowsOrdinal, t.from, rowsName, sameRow, locking)
}

// version is the text of the columns that the parts may read. A row whose
// other columns change meanwhile need not be picked again.
func (p *changePlanner) version(read []*pg.Node, whole bool) string {
	mentioned := map[string]bool{}
	for _, ref := range find[*pg.ColumnRef](&pg.List{Items: read}) {
		name := dottedName(ref.Fields)
		whole = whole || name == catalog.Name{Name: p.target.alias} || name == catalog.Name{Schema: p.target.alias}
		mentioned[name.Name] = true
	}
	var columns []string
	for _, column := range p.target.columns {
		if whole || mentioned[column.Name] {
			columns = append(columns, p.target.ref(column.Name))
		}
	}
	return "CAST(ROW(" + strings.Join(columns, ", ") + ") AS pg_catalog.text)"
}

func (p *changePlanner) keyHash() string {
	placement := &p.target.Table.Placement
	var names []string
	for _, column := range placement.Key {
		names = append(names, column.Name)
	}
	if key := p.target.refs(names); len(key) > 0 {
		return placement.HashSQL(key)
	}
	return "CAST(NULL AS pg_catalog.int8)"
}

func (p *changePlanner) newAction(number int) *Action {
	action := &Action{selector: pickAction, number: number, columns: slices.Clone(p.change.matchColumns())}
	p.change.Actions = append(p.change.Actions, action)
	return action
}

// ship has Pick compute a value, and returns how the action's command refers to it.
func (p *changePlanner) ship(action *Action, value string) string {
	action.columns = append(action.columns, len(p.outputs))
	if p.change.Merges {
		// A value may be an error for the rows that another action takes.
		value = fmt.Sprintf("CASE %s WHEN %d THEN %s END", p.outputs[action.selector], action.number, value)
	}
	p.outputs = append(p.outputs, value)
	return rowsColumn(len(p.outputs) - 1)
}

func (p *changePlanner) delete(action *Action, returning string) {
	action.deletes = true
	action.Command = Command{SQL: fmt.Sprintf("DELETE FROM %s USING %s WHERE %s", p.target.from, rowsName, p.matchRow), Returning: returning}
}

func (p *changePlanner) update(action *Action, set []assignment, returning string) {
	list := make([]string, len(set))
	for i, a := range set {
		list[i] = p.column(a.target) + " = " + p.value(action, a)
	}
	action.Command = Command{
		SQL:       fmt.Sprintf("UPDATE %s SET %s FROM %s WHERE %s", p.target.from, strings.Join(list, ", "), rowsName, p.matchRow),
		Returning: returning,
	}
}

// move plans an UPDATE of the key as a DELETE that returns the new rows, and their INSERT.
func (p *changePlanner) move(action *Action, set []assignment, returning string) {
	if why := p.whyNotMovable(set, returning); why != "" {
		p.refuse(fmt.Sprintf("an UPDATE of the key cannot move rows of %s between nodes: %s", p.target.Table.Name, why),
			"Insert the row under its new key and delete the old one.")
		return
	}
	var columns []*pg.Node
	var values, probe []string
	for _, column := range p.target.columns {
		if column.Generated {
			continue
		}
		value := p.target.ref(column.Name)
		if i := slices.IndexFunc(set, func(a assignment) bool { return a.column.Name == column.Name }); i >= 0 {
			set[i].value = p.withoutDefault(set[i])
			value = assignedSQL(p.value(action, set[i]), &column.Column)
			probe = append(probe, sqltext.Ident(column.Name)+" = DEFAULT")
		}
		columns, values = append(columns, pg.MakeResTargetNodeWithName(column.Name, -1)), append(values, exactSQL(value, column.Type))
	}
	p.delete(action, strings.Join(values, ", "))
	action.Probe = fmt.Sprintf("UPDATE %s SET %s WHERE false", p.target.from, strings.Join(probe, ", "))
	p.insert(action, columns, pg.OverridingKind_OVERRIDING_SYSTEM_VALUE, returning)
}

func (p *changePlanner) insert(action *Action, columns []*pg.Node, override pg.OverridingKind, returning string) {
	in, err := p.scope.newInsert(p.target, columns, len(columns), override)
	if p.keep("", err); err == nil {
		action.Insert, in.returning = in, returning
	}
}

func (p *changePlanner) whyNotMovable(set []assignment, returning string) string {
	table := p.target.Table
	tables := p.scope.firings(table, anyRowEvent)
	switch {
	case slices.ContainsFunc(tables, func(f firing) bool { return len(f.table.ReferencedBy) > 0 }):
		return "a foreign key points at the table"
	case slices.ContainsFunc(tables, func(f firing) bool { return len(f.triggers()) > 0 }):
		return "its triggers would see a DELETE and an INSERT"
	case !p.scope.escapesPolicies(table):
		return "its row-level security would see a DELETE and an INSERT"
	case p.target.named != table || table.Kind == catalog.Table && len(p.scope.index().children[table.Name]) > 0:
		return "it is written through a view or a parent table"
	case slices.ContainsFunc(set, func(a assignment) bool { return len(a.target.Indirection) > 0 }):
		return "the statement also sets a part of a column"
	case slices.Contains(p.versions, "old"):
		return "RETURNING asks for the old row"
	case strings.Contains(returning, rowsName):
		return "RETURNING reads other tables"
	}
	return ""
}

func (p *changePlanner) refuse(message, hint string) { p.keep("", pgerr.Refuse(message, hint)) }
