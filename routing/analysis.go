package routing

import (
	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// analysis is a query's parse tree with its names bound and its views opened.
// It points into the tree and does not change it. A name that cannot be bound
// is left for Postgres to report.
type analysis struct {
	scope *Scope
	text  *Text
	root  *block
	// tables lists every mention of a table, also inside views.
	tables []*fromItem
	// targets lists what the statement and its CTEs write.
	targets []*target
	// calls lists the code that the statement runs, with the nodes that may run it.
	calls    []*call
	callAt   map[proto.Message]*call
	bindings map[*pg.ColumnRef]binding
	sublinks map[*pg.SubLink]*block
	facts    []*fact
	// unknown is true if some relation does not exist.
	unknown bool

	parts  [][]catalog.Column
	blocks int
	err    error
}

// maxBlocks bounds the work for views that mention one another many times over.
const maxBlocks = 20000

// block is one query level: a SELECT, a VALUES list, a set operation or a write.
type block struct {
	parent   *block
	children []*block
	// stmt is nil for a write.
	stmt *pg.SelectStmt
	// view is the innermost view whose definition holds this block.
	view *fromItem
	// arms are the two sides of a set operation.
	arms []*block
	ctes []*cte
	// from is the FROM list, and items every entry under it that is not a join.
	from, items []*fromItem
	where       *pg.Node
	// result stands for the block's rows, and outputs says where its columns come from.
	result  *fromItem
	outputs []output

	aggregates []*pg.FuncCall
	windows    []*pg.WindowDef
	// correlated is true if the block uses a column or a CTE from outside it.
	correlated bool
}

// output is one column of a block's result.
type output struct {
	// expr is nil if the column comes from a star.
	expr *pg.Node
	// column is set if the output is a plain column.
	column column
}

// cte is one entry of a WITH clause.
type cte struct {
	node  *pg.CommonTableExpr
	owner *block
	// names is what the CTE's own query can see.
	names *namespace
	query *block
	uses  int
}

// fromItem is anything with columns: a table, view, subquery, CTE, function or join.
type fromItem struct {
	block *block
	// parent is the join that this item is a side of.
	parent *fromItem
	// node is the item's place in the tree. A write's target has none.
	node *pg.Node
	// name qualifies its columns. It is empty for a join without an alias.
	name   string
	fields []field
	// open is true if there may be columns besides fields.
	open bool

	// relation is set for a table or a view, and query for a view, subquery or CTE.
	relation *catalog.Relation
	query    *block
	cte      *cte
	// join, left and right are set for a join, and using holds the columns that it merges.
	join        *pg.JoinExpr
	left, right *fromItem
	using       [][2]column

	// uses counts the references to each of the item's own columns.
	uses []int
	// systemColumns names those, such as ctid, that are referenced.
	systemColumns     []string
	starred, wholeRow bool
	// lock is the clause that locks the item's rows.
	lock *pg.LockingClause
	// routedCall is set if the item only stands for the key of a routed function.
	routedCall *call
	// unread marks the target of an INSERT, whose existing rows do not place the statement.
	unread bool
}

// field is a name by which a fromItem offers a column.
type field struct {
	name   string
	column column
	// definition is the table column whose values these are, if there is one.
	definition *catalog.Column
	// merged marks the column of a USING, whose type may be wider than column's.
	merged bool
}

// column is one of an item's own columns. The zero value is no column.
type column struct {
	item  *fromItem
	index int
}

// binding is what a column reference means.
type binding struct {
	// block has the item that is referred to.
	block  *block
	column column
	// item is set for a reference to a whole row.
	item *fromItem
	// guessed is true if an item whose columns are unknown could be meant instead.
	guessed bool
	// splitAddress is true for the ctid of a table whose rows are divided among nodes.
	splitAddress bool
}

// analyze binds a SELECT, INSERT, UPDATE, DELETE or MERGE. The locations in
// stmt are offsets in text, or negative.
func (s *Scope) analyze(text *Text, stmt *pg.Node) (*analysis, error) {
	return s.analyzeWith(text, stmt, nil)
}

// analyzeWith is analyze for a tree that unpacks parts with the given columns.
func (s *Scope) analyzeWith(text *Text, stmt *pg.Node, parts [][]catalog.Column) (*analysis, error) {
	a := &analysis{
		scope: s, text: text, parts: parts,
		callAt:   map[proto.Message]*call{},
		bindings: map[*pg.ColumnRef]binding{},
		sublinks: map[*pg.SubLink]*block{},
	}
	a.root = a.newBlock(nil)
	a.bindStatement(a.root, stmt, nil)
	if a.err != nil {
		return nil, a.err
	}
	a.gatherFacts(a.root)
	return a, nil
}

func (a *analysis) newBlock(parent *block) *block {
	b := &block{parent: parent}
	b.result = &fromItem{block: b}
	if parent != nil {
		b.view = parent.view
		parent.children = append(parent.children, b)
	}
	if a.blocks++; a.blocks > maxBlocks {
		a.err = pgerr.New(pgerr.LimitExceeded, "the statement has too many subqueries, counting those in views",
			"Split it into smaller statements.")
	}
	return b
}

// textOf returns the text that a block's locations point into, or nil for a view's.
func (a *analysis) textOf(b *block) *Text {
	if b.view != nil {
		return nil
	}
	return a.text
}

// contains reports whether inner is b or lies inside it.
func (b *block) contains(inner *block) bool {
	for inner != nil && inner != b {
		inner = inner.parent
	}
	return inner != nil
}

// grouped reports whether the block turns several rows into one.
func (b *block) grouped() bool {
	return len(b.aggregates) > 0 || len(b.stmt.GetGroupClause()) > 0 || b.stmt.GetHavingClause() != nil
}

func (b *block) limited() bool {
	return b.stmt.GetLimitCount() != nil || b.stmt.GetLimitOffset() != nil
}

// distinctOn returns the expressions of DISTINCT ON; a plain DISTINCT has none.
func (b *block) distinctOn() []*pg.Node {
	if on := b.stmt.GetDistinctClause(); len(on) > 0 && on[0].GetNode() != nil {
		return on
	}
	return nil
}

// contains reports whether inner is the item or a side of it, however deep.
func (item *fromItem) contains(inner *fromItem) bool {
	for inner != nil && inner != item {
		inner = inner.parent
	}
	return inner != nil
}

// outerJoin returns the nearest join that can put NULLs in the item's place, or nil.
func (item *fromItem) outerJoin() *fromItem {
	for side := item; side.parent != nil; side = side.parent {
		switch join := side.parent; {
		case join.join.Jointype == pg.JoinType_JOIN_FULL,
			join.join.Jointype == pg.JoinType_JOIN_LEFT && side == join.right,
			join.join.Jointype == pg.JoinType_JOIN_RIGHT && side == join.left:
			return join
		}
	}
	return nil
}

// addField gives the item one more column of its own.
func (item *fromItem) addField(name string, definition *catalog.Column) {
	item.fields = append(item.fields, field{name: name, column: column{item, len(item.fields)}, definition: definition})
	item.uses = append(item.uses, 0)
}

// tableColumn returns a table's column by the name that the catalog gives it.
func (item *fromItem) tableColumn(name string) column {
	for i := range item.relation.Columns {
		if item.relation.Columns[i].Name == name {
			return column{item, i}
		}
	}
	return column{}
}

// keyColumns returns the columns of a hash table's key.
func (item *fromItem) keyColumns() (columns []column) {
	for _, key := range item.relation.Placement.Key {
		columns = append(columns, item.tableColumn(key.Name))
	}
	return columns
}

func (c column) definition() *catalog.Column {
	if c.item == nil {
		return nil
	}
	return c.item.fields[c.index].definition
}

// columnOf returns the column that expr plainly names, if it does.
func (a *analysis) columnOf(expr *pg.Node) column {
	if bound := a.bindings[expr.GetColumnRef()]; !bound.guessed {
		return bound.column
	}
	return column{}
}
