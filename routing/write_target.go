package routing

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Target is what a write names, seen through to the table that stores its rows.
type Target struct {
	// Table stores the rows.
	Table *catalog.Relation
	// named is Table, or an updatable view of it.
	named *catalog.Relation
	// columns are named's.
	columns []targetColumn
	// alias is the name by which the statement's expressions know it.
	alias string
	// from is its name and alias as SQL, with ONLY if that was written.
	from string

	// Sequences are those that its triggers draw from.
	Sequences SequenceUse
	// Mend is set if the write may leave each copy with different rows.
	Mend *Mend
	// limits are what Admits checks.
	limits                                         []limit
	statementTrigger, beforeTrigger, triggerWrites bool
}

// targetColumn is a column of a Target. That of a view has the view's name and
// default, and is otherwise the table's.
type targetColumn struct {
	catalog.Column
	// stored is its name in the table; it is empty for a view's expression.
	stored string
}

func (s *Scope) target(written *pg.RangeVar) (*Target, error) {
	named := s.relation(written.Schemaname, written.Relname)
	if named == nil {
		return nil, pgerr.Refuse(fmt.Sprintf("the placement of %q is not known", written.Relname),
			"Create the table through the proxy.")
	}
	table, columns, err := s.storage(named)
	if err != nil {
		return nil, err
	}
	t := &Target{Table: table, named: named, columns: columns, alias: cmp.Or(written.Alias.GetAliasname(), written.Relname)}
	if t.from = sqltext.Ident(written.Relname); written.Schemaname != "" {
		t.from = sqltext.Ident(written.Schemaname, written.Relname)
	}
	if written.Alias != nil {
		t.from += " AS " + sqltext.Ident(t.alias)
	}
	if !written.Inh {
		t.from = "ONLY " + t.from
	}
	return t, nil
}

// storage follows a relation through updatable views.
func (s *Scope) storage(relation *catalog.Relation) (*catalog.Relation, []targetColumn, error) {
	if relation.HasRules {
		return nil, nil, pgerr.Refuse(fmt.Sprintf("the rules of %s cannot be applied across nodes", relation.Name),
			"Name one key, so that the statement runs on one node.")
	}
	columns := make([]targetColumn, len(relation.Columns))
	for i, column := range relation.Columns {
		columns[i] = targetColumn{column, column.Name}
	}
	if relation.Kind != catalog.View {
		return relation, columns, nil
	}
	base, outputs := s.viewBase(relation)
	if base == nil || len(outputs) != len(columns) || len(relation.Triggers) > 0 {
		return nil, nil, pgerr.Refuse(fmt.Sprintf("view %s cannot be written across nodes", relation.Name),
			"Write to its tables. Only automatically updatable views without triggers can be written across nodes.")
	}
	table, below, err := s.storage(base)
	for i, output := range outputs {
		name := dottedName(output.GetResTarget().GetVal().GetColumnRef().GetFields()).Name
		columns[i] = throughView(relation.Columns[i], below, name)
	}
	return table, columns, err
}

// viewBase returns the one relation that a view selects from, and its select list.
func (s *Scope) viewBase(view *catalog.Relation) (*catalog.Relation, []*pg.Node) {
	tree, _ := parse(view.Definition)
	query := tree.GetSelectStmt()
	if len(query.GetFromClause()) != 1 {
		return nil, nil
	}
	base := query.FromClause[0].GetRangeVar()
	if base == nil || len(base.Alias.GetColnames()) > 0 {
		return nil, nil
	}
	return s.relation(base.Schemaname, base.Relname), query.TargetList
}

func throughView(own catalog.Column, below []targetColumn, name string) targetColumn {
	i := slices.IndexFunc(below, func(c targetColumn) bool { return c.Name == name })
	if i < 0 {
		return targetColumn{Column: own}
	}
	column := below[i]
	column.Name = own.Name
	if own.Default != "" {
		column.Default, column.DefaultReach, column.Sequence = own.Default, own.DefaultReach, own.Sequence
	}
	return column
}

// column returns the column with this name, or nil.
func (t *Target) column(name string) *targetColumn {
	return t.findColumn(func(c *targetColumn) bool { return c.Name == name })
}

// storedAs returns the column that shows one of the table's, or nil.
func (t *Target) storedAs(name string) *targetColumn {
	return t.findColumn(func(c *targetColumn) bool { return c.stored == name })
}

func (t *Target) findColumn(match func(*targetColumn) bool) *targetColumn {
	for i := range t.columns {
		if match(&t.columns[i]) {
			return &t.columns[i]
		}
	}
	return nil
}

// Copied reports whether a row of the table is on several nodes.
func (t *Target) Copied() bool { return hasCopies(t.Table) }

func isKeyColumn(table *catalog.Relation, name string) bool {
	return slices.ContainsFunc(table.Placement.Key, func(k catalog.KeyColumn) bool { return k.Name == name })
}

// ref returns a reference to one of the target's columns.
func (t *Target) ref(column string) string { return sqltext.Ident(t.alias, column) }

// refs returns references to the table's columns, or nil if a view hides one.
func (t *Target) refs(stored []string) []string {
	refs := make([]string, len(stored))
	for i, name := range stored {
		column := t.storedAs(name)
		if column == nil {
			return nil
		}
		refs[i] = t.ref(column.Name)
	}
	return refs
}

// primaryKey returns references to the columns that tell rows apart, if there
// are any. A primary key does not span the children of plain inheritance.
func (s *Scope) primaryKey(t *Target) []string {
	inherited := t.Table.Kind == catalog.Table && len(s.index().children[t.Table.Name]) > 0
	if !t.Table.HasPrimaryKey || inherited {
		return nil
	}
	return t.refs(t.Table.Uniques[0])
}

// unlimitedTypes spells the types whose explicit cast cuts a value that an
// assignment rejects, without their limit.
var unlimitedTypes = map[uint32]string{
	pgtype.BPCharOID: "pg_catalog.bpchar", pgtype.BPCharArrayOID: "pg_catalog.bpchar[]",
	pgtype.VarcharOID: "pg_catalog.varchar", pgtype.VarcharArrayOID: "pg_catalog.varchar[]",
	pgtype.BitOID: "pg_catalog.varbit", pgtype.BitArrayOID: "pg_catalog.varbit[]",
	pgtype.VarbitOID: "pg_catalog.varbit", pgtype.VarbitArrayOID: "pg_catalog.varbit[]",
}

// assignedSQL converts a value as storing it in the column would, but leaves
// the check of its length to the write.
func assignedSQL(value string, column *catalog.Column) string {
	return "CAST(" + value + " AS " + cmp.Or(unlimitedTypes[column.Type], column.TypeSQL) + ")"
}
