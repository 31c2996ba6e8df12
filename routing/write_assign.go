package routing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// assignment is one `column = value` of SET.
type assignment struct {
	target *pg.ResTarget
	column *targetColumn
	value  *pg.Node
}

// assignments lists SET with one column in each item.
func (p *changePlanner) assignments(set []*pg.Node) (list []assignment) {
	for _, item := range set {
		a := assignment{target: item.GetResTarget(), value: item.GetResTarget().Val}
		if a.column = p.target.column(a.target.Name); a.column == nil {
			p.keep("", errUnknownColumn(p.target, a.target.Name))
			return nil
		}
		if multiple := a.value.GetMultiAssignRef(); multiple != nil {
			a.value = p.partOf(multiple)
		}
		if a.value.GetSetToDefault() != nil && !p.scope.evaluatesInPlace(p.target.Table, a.column.DefaultReach) {
			a.value = p.withoutDefault(a)
		}
		for _, subscript := range a.target.Indirection {
			if !p.staysInPlace(subscript) {
				p.refuse("a subscript in SET needs rows or values from another node", "Set the whole column instead.")
			}
		}
		list = append(list, a)
	}
	return list
}

// partOf returns one column's value in SET (a, b) = source.
func (p *changePlanner) partOf(multiple *pg.MultiAssignRef) *pg.Node {
	if row := multiple.Source.GetRowExpr(); len(row.GetArgs()) == int(multiple.Ncolumns) {
		return row.Args[multiple.Colno-1]
	}
	query := multiple.Source.GetSubLink().GetSubselect()
	if query == nil || p.scope.callsVolatile(query) {
		p.refuse("SET (…) = … cannot be evaluated once for all its columns across nodes", "Set each column by itself.")
		return multiple.Source
	}
	names := make([]string, multiple.Ncolumns)
	for i := range names {
		names[i] = rowsColumnName(i)
	}
	return p.parsed(fmt.Sprintf("(SELECT %s FROM (%s) AS pgshard_source (%s))",
		names[multiple.Colno-1], p.statement(query), strings.Join(names, ", ")))
}

func (p *changePlanner) withoutDefault(a assignment) *pg.Node {
	if a.value.GetSetToDefault() == nil {
		return a.value
	}
	if a.column.Identity == 'a' {
		p.refuse(fmt.Sprintf("identity column %q cannot be given a new value across nodes", a.column.Name),
			"Insert a new row and delete the old one.")
	}
	return p.parsed(cmp.Or(a.column.Default, "NULL"))
}

// staysInPlace reports whether the node that holds a row can evaluate expr from that row alone.
func (p *changePlanner) staysInPlace(expr *pg.Node) bool {
	foreign := func(ref *pg.ColumnRef) bool { return !p.isTargets(ref) }
	return !slices.ContainsFunc(find[*pg.ColumnRef](expr), foreign) && p.scope.isSelfContained(p.target.Table, expr) &&
		!p.isMomentary(expr)
}

// isTargets reports whether a reference outside any subquery means the target.
func (p *changePlanner) isTargets(ref *pg.ColumnRef) bool {
	name := dottedName(ref.Fields)
	if name.Schema != "" {
		return name.Schema == p.target.alias || slices.Contains(p.versions, name.Schema)
	}
	return name.Name == p.target.alias || p.target.column(name.Name) != nil || slices.Contains(systemColumns, name.Name)
}

// rowVersions returns those of Postgres 18's names for the written row that stmt uses in that sense.
func rowVersions(stmt *pg.Node) []string {
	return slices.DeleteFunc([]string{"old", "new"}, func(name string) bool {
		isAlias := func(alias *pg.Alias) bool { return alias.Aliasname == name }
		isTable := func(table *pg.RangeVar) bool { return table.Relname == name }
		qualifies := func(ref *pg.ColumnRef) bool {
			return len(ref.Fields) > 1 && ref.Fields[0].GetString_().GetSval() == name
		}
		return !slices.ContainsFunc(find[*pg.ColumnRef](stmt), qualifies) ||
			slices.ContainsFunc(find[*pg.Alias](stmt), isAlias) || slices.ContainsFunc(find[*pg.RangeVar](stmt), isTable)
	})
}

func (p *changePlanner) shippedValues(set []assignment) (values []*pg.Node) {
	for _, a := range set {
		if !p.staysInPlace(a.value) {
			values = append(values, a.value)
		}
	}
	return values
}

// value returns the right side of an assignment in the action's command.
func (p *changePlanner) value(action *Action, a assignment) string {
	value := p.expression(a.value)
	switch {
	case p.staysInPlace(a.value):
		return value
	case len(a.target.Indirection) > 0:
		return p.ship(action, value)
	}
	return p.ship(action, assignedSQL(value, &a.column.Column))
}

// changesKey reports whether a row may come to belong on another node. A key
// stays if it is set to itself, or to what the condition equates it with.
func (p *changePlanner) changesKey(set []assignment, condition *pg.Node) bool {
	return p.target.Table.Placement.Split() && slices.ContainsFunc(set, func(a assignment) bool {
		return isKeyColumn(p.target.Table, a.column.stored) && !p.isColumn(a.value, a.column) && !p.equates(condition, a)
	})
}

func (p *changePlanner) isColumn(expr *pg.Node, column *targetColumn) bool {
	ref := expr.GetColumnRef()
	return ref != nil && p.isTargets(ref) && dottedName(ref.Fields).Name == column.Name
}

func (p *changePlanner) equates(condition *pg.Node, a assignment) bool {
	if and := condition.GetBoolExpr(); and.GetBoolop() == pg.BoolExprType_AND_EXPR {
		return slices.ContainsFunc(and.Args, func(part *pg.Node) bool { return p.equates(part, a) })
	}
	equal := condition.GetAExpr()
	if equal.GetKind() != pg.A_Expr_Kind_AEXPR_OP || dottedName(equal.Name).Name != "=" || p.scope.callsVolatile(a.value) {
		return false
	}
	same := func(column, value *pg.Node) bool {
		return p.isColumn(column, a.column) && p.expression(value) == p.expression(a.value)
	}
	return same(equal.Lexpr, equal.Rexpr) || same(equal.Rexpr, equal.Lexpr)
}

// returning returns the RETURNING list of the action's command. Pick computes
// whatever in it is not the target's own.
func (p *changePlanner) returning(action *Action, parts changeParts, set []assignment) string {
	var list []string
	for _, item := range parts.returning {
		output := cloneNode(item).GetResTarget()
		if ref := output.Val.GetColumnRef(); ref != nil && ref.Fields[len(ref.Fields)-1].GetAStar() != nil {
			list = append(list, p.expandStar(action, dottedName(ref.Fields).Schema, parts.from)...)
			continue
		}
		before := len(action.columns)
		name := cmp.Or(output.Name, dottedName(output.Val.GetColumnRef().GetFields()).Name)
		p.shipForeignParts(action, output.Val, set)
		sql := p.expression(output.Val)
		if output.Name != "" || name != "" && len(action.columns) > before {
			sql += " AS " + sqltext.Ident(name)
		}
		list = append(list, sql)
	}
	return strings.Join(list, ", ")
}

func (p *changePlanner) shipForeignParts(action *Action, expr *pg.Node, set []assignment) {
	walk(expr, func(part proto.Message) bool {
		node, ok := part.(*pg.Node)
		if !ok || node.GetSubLink() == nil && node.GetColumnRef() == nil {
			return true
		}
		if !p.staysInPlace(node) {
			if node.GetSubLink() != nil && p.readsNewValues(node, set) {
				p.refuse("a subquery in RETURNING needs both the new row and rows of other nodes",
					"Write the statement as a WITH query, and run the subquery on its result.")
			}
			node.Node = p.parsed(p.ship(action, p.expression(node))).GetNode()
		}
		return false
	})
	p.scope.addClause(p.target, "a function in RETURNING", p.scope.reachOf(nil, expr))
}

// readsNewValues reports whether a subquery could tell the row from what it was before the UPDATE.
func (p *changePlanner) readsNewValues(subquery *pg.Node, set []assignment) bool {
	if mentionsColumn(subquery, p.versions...) {
		return true
	}
	if len(set) == 0 {
		return false
	}
	return slices.ContainsFunc(find[*pg.ColumnRef](subquery), func(ref *pg.ColumnRef) bool {
		column := p.target.column(dottedName(ref.Fields).Name)
		assigned := func(a assignment) bool { return a.column == column }
		return p.isTargets(ref) && (column == nil || column.Generated || p.target.beforeTrigger || slices.ContainsFunc(set, assigned))
	})
}

// expandStar returns the outputs that qualifier.* stands for; the qualifier may be empty.
func (p *changePlanner) expandStar(action *Action, qualifier string, from []*pg.Node) (list []string) {
	if slices.Contains(p.versions, qualifier) {
		return []string{qualifier + ".*"}
	}
	if qualifier == "" || qualifier == p.target.alias {
		list = append(list, sqltext.Ident(p.target.alias)+".*")
	}
	for _, item := range from {
		for _, column := range p.columnsOf(item, qualifier) {
			list = append(list, p.ship(action, column.SQL())+" AS "+sqltext.Ident(column.Name))
		}
	}
	return list
}

// columnsOf lists the columns of a FROM item that a star with this qualifier
// includes. Each has its item's alias for a schema.
func (p *changePlanner) columnsOf(item *pg.Node, qualifier string) (columns []catalog.Name) {
	if join := item.GetJoinExpr(); join != nil && join.Alias == nil && (qualifier != "" || !join.IsNatural && join.UsingClause == nil) {
		return append(p.columnsOf(join.Larg, qualifier), p.columnsOf(join.Rarg, qualifier)...)
	}
	alias, names := p.outputNames(item)
	if qualifier != "" && alias != qualifier && alias != "" {
		return nil
	}
	if len(names) == 0 || slices.Contains(names, "") {
		p.refuse("RETURNING * cannot list the columns of this FROM item across nodes", "Name the columns in RETURNING.")
	}
	for _, name := range names {
		columns = append(columns, catalog.Name{Schema: alias, Name: name})
	}
	return columns
}

// outputNames names a table, view or subquery and its columns, as far as that is plain.
func (p *changePlanner) outputNames(item *pg.Node) (alias string, names []string) {
	var given *pg.Alias
	if table := item.GetRangeVar(); table != nil {
		alias, given = table.Relname, table.Alias
		if relation := p.scope.relation(table.Schemaname, table.Relname); relation != nil && !slices.Contains(p.ctes, table.Relname) {
			for _, column := range relation.Columns {
				names = append(names, column.Name)
			}
		}
	} else if subquery := item.GetRangeSubselect(); subquery != nil {
		given = subquery.Alias
		query := subquery.Subquery.GetSelectStmt()
		if rows := query.GetValuesLists(); rows != nil {
			names = make([]string, len(rows[0].GetList().Items))
		}
		for _, output := range query.GetTargetList() {
			if len(find[*pg.A_Star](output.GetResTarget().Val.GetColumnRef())) > 0 {
				return given.GetAliasname(), nil
			}
			names = append(names, cmp.Or(output.GetResTarget().Name, dottedName(output.GetResTarget().Val.GetColumnRef().GetFields()).Name))
		}
	}
	for i, name := range given.GetColnames()[:min(len(names), len(given.GetColnames()))] {
		names[i] = name.GetString_().GetSval()
	}
	return cmp.Or(given.GetAliasname(), alias), names
}
