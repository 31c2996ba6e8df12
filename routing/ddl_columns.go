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

// Emptiness lets a statement stand only if Table has no rows on Nodes.
type Emptiness struct {
	Table   catalog.Name
	Nodes   catalog.NodeSet
	Refusal error
}

// NewColumn is added with a default such as now(). Postgres computes that once
// for all existing rows, so we must too. Default stands at SQL[start:] of the DDLPlan.
type NewColumn struct {
	Name, Default string
	start         int
}

// WithConstants returns the statement with one constant in place of each new
// column's default, and then the clauses that put the defaults back.
func (d *DDLPlan) WithConstants(constants []string) string {
	var sql, restore strings.Builder
	done := 0
	for i, column := range d.NewColumns {
		sql.WriteString(d.SQL[done:column.start] + " " + constants[i] + " ")
		done = column.start + len(column.Default)
		fmt.Fprintf(&restore, ", ALTER COLUMN %s SET DEFAULT %s", sqltext.Ident(column.Name), column.Default)
	}
	return sql.String() + d.SQL[done:] + restore.String()
}

// newColumn finds the text of a column's default, which ends where its next clause starts.
func newColumn(text *Text, column *pg.ColumnDef) NewColumn {
	l := text.lexer()
	l.pos = int(defaultClause(column).Location)
	l.until("default")
	l = l.until(",")
	clauses := []int32{column.CollClause.GetLocation()}
	for _, constraint := range column.Constraints {
		clauses = append(clauses, constraint.GetConstraint().GetLocation())
	}
	for _, start := range clauses {
		if int(start) > l.pos && int(start) < len(l.src) {
			l.src = l.src[:start]
		}
	}
	return NewColumn{Name: column.Colname, Default: l.remainder(), start: l.peek().start}
}

func defaultClause(column *pg.ColumnDef) *pg.Constraint {
	for _, constraint := range column.Constraints {
		if constraint.GetConstraint().GetContype() == pg.ConstrType_CONSTR_DEFAULT {
			return constraint.GetConstraint()
		}
	}
	return nil
}

func (s *Scope) planAlterTable(text *Text, plan *Plan, stmt *pg.AlterTableStmt) error {
	table := s.relation(stmt.Relation.Schemaname, stmt.Relation.Relname)
	if table == nil {
		return nil
	}
	for _, node := range stmt.Cmds {
		cmd := node.GetAlterTableCmd()
		column := cmd.GetDef().GetColumnDef()
		if cmd.GetDef().GetPartitionCmd().GetConcurrent() {
			plan.NoTransaction = true
		}
		if cmd.Subtype == pg.AlterTableType_AT_AddColumn && hasColumn(table, column.Colname) && cmd.MissingOk {
			continue
		}
		if err := s.checkForeignKeys(table, cmd); err != nil {
			return err
		}
		if err := s.checkValidation(table, cmd); err != nil {
			return err
		}
		switch {
		case table.Placement.Nodes&^s.Snapshot.Home.Set() == 0:
			plan.DDL.MustBeEmpty = append(plan.DDL.MustBeEmpty, s.blindValues(table, append(computedBy(column), column.GetRawDefault()))...)
		case plan.NoTransaction:
			return pgerr.Refuse("the partition's placement cannot be recorded in the same transaction as DETACH ... CONCURRENTLY",
				"Detach it without CONCURRENTLY.")
		case cmd.Subtype == pg.AlterTableType_AT_AddColumn:
			s.planNewColumn(text, plan.DDL, table, column)
		case cmd.Subtype == pg.AlterTableType_AT_AlterColumnType:
			plan.DDL.MustBeEmpty = append(plan.DDL.MustBeEmpty, s.unevenValues(table, s.reachOf(nil, column.RawDefault))...)
		}
	}
	return nil
}

func hasColumn(table *catalog.Relation, name string) bool {
	return slices.ContainsFunc(table.Columns, func(column catalog.Column) bool { return column.Name == name })
}

func (s *Scope) planNewColumn(text *Text, plan *DDLPlan, table *catalog.Relation, column *pg.ColumnDef) {
	reach := s.reachOf(nil, &pg.List{Items: computedBy(column)})
	if _, typeName := qualifiedName(column.TypeName.GetNames()); isSerialType(typeName) || isIdentity(column) {
		reach.Effects |= catalog.NextValue | catalog.Volatile
	}
	switch {
	case reach.Effects.Any(catalog.Volatile) || !s.isAllAtHome(reach):
		plan.MustBeEmpty = append(plan.MustBeEmpty, s.unevenValues(table, reach)...)
	case defaultClause(column) == nil:
		plan.MustBeEmpty = append(plan.MustBeEmpty, s.blindValues(table, computedBy(column))...)
	case reach.Effects.Any(catalog.Clock | catalog.UserCode | catalog.HomeOnly):
		plan.NewColumns = append(plan.NewColumns, newColumn(text, column))
	}
}

// computedBy returns a new column's default or generation expression.
func computedBy(column *pg.ColumnDef) (exprs []*pg.Node) {
	for _, node := range column.GetConstraints() {
		if kind := node.GetConstraint().GetContype(); kind == pg.ConstrType_CONSTR_DEFAULT || kind == pg.ConstrType_CONSTR_GENERATED {
			exprs = append(exprs, node.GetConstraint().RawExpr)
		}
	}
	return exprs
}

// isBlindOn reports whether code that runs beside a table's rows would miss rows of the tables that it reads.
func (s *Scope) isBlindOn(table *catalog.Relation, reach catalog.Reach) bool {
	reach.Effects &= catalog.Opaque
	return s.Snapshot.Members.Len() > 1 && !s.nodesFor(reach, false).Covers(s.nodesOf(table))
}

// blindValues demands an empty table if the expressions cannot be computed beside its rows.
func (s *Scope) blindValues(table *catalog.Relation, exprs []*pg.Node) []Emptiness {
	if reach := s.reachOf(nil, &pg.List{Items: exprs}); s.isBlindOn(table, reach) {
		return s.unevenValues(table, reach)
	}
	return nil
}

// checkValidation refuses to judge a table's rows by a check that cannot be computed beside them.
func (s *Scope) checkValidation(table *catalog.Relation, cmd *pg.AlterTableCmd) error {
	var reach catalog.Reach
	if cmd.Subtype == pg.AlterTableType_AT_ValidateConstraint {
		reach = union(reach, table.Checks)
	}
	for _, constraint := range find[*pg.Constraint](cmd) {
		if constraint.Contype == pg.ConstrType_CONSTR_CHECK && !constraint.SkipValidation {
			reach = union(reach, s.reachOf(nil, constraint.RawExpr))
		}
	}
	if s.isBlindOn(table, reach) {
		return (&call{what: "a check of " + table.Name.Name, reach: reach}).refusal(s)
	}
	return nil
}

func isSerialType(name string) bool {
	return slices.Contains([]string{"serial", "bigserial", "smallserial", "serial2", "serial4", "serial8"}, name)
}

func isIdentity(column *pg.ColumnDef) bool {
	return slices.ContainsFunc(column.Constraints, func(constraint *pg.Node) bool {
		return constraint.GetConstraint().GetContype() == pg.ConstrType_CONSTR_IDENTITY
	})
}

// unevenValues demands an empty table if each node, computing values for its
// own rows with this reach, would not give what one Postgres gives.
func (s *Scope) unevenValues(table *catalog.Relation, reach catalog.Reach) []Emptiness {
	absent := slices.ContainsFunc(s.tables(reach.Reads), func(read *catalog.Relation) bool {
		return read.Placement.Split() || !read.Placement.Nodes.Covers(table.Placement.Nodes)
	})
	var reason string
	switch {
	case reach.Effects.Any(catalog.NextValue):
		reason = "each node would number its rows by itself"
	case absent, reach.Effects.Any(catalog.Opaque | catalog.Writes | catalog.HomeOnly):
		reason = "the expression reaches data that some of its nodes lack"
	case table.Placement.Policy == catalog.Replicated && reach.Effects.Any(catalog.Volatile|catalog.Clock):
		reason = "its copies would compute different values"
	default:
		return nil
	}
	nodes := table.Placement.Nodes
	if reach.Effects.Any(catalog.NextValue) {
		nodes &^= s.Snapshot.Home.Set()
	}
	return []Emptiness{{table.Name, nodes, pgerr.Refuse(
		fmt.Sprintf("cannot compute a column for the existing rows of %s: %s", table.Name, reason),
		"Add the column without a default, fill it with UPDATE, and then set its default or identity.")}}
}

// unseenValues is unevenValues for an ALTER TABLE of which we have only the tokens.
func (s *Scope) unseenValues(table *catalog.Relation, l lexer) (checks []Emptiness) {
	if !l.take("alter", "table") || table.Placement.Nodes&^s.Snapshot.Home.Set() == 0 {
		return nil
	}
	for l.peek().kind != endToken {
		action := l.until(",")
		words := action.keywords()
		phrase := strings.Join(words, " ")
		adds := slices.Contains(words, "add") && !strings.Contains(phrase, "add generated")
		var m mentions
		if adds && (slices.ContainsFunc(words, isSerialType) || strings.Contains(phrase, "as identity")) {
			m.effects = catalog.NextValue
		}
		if adds {
			action.until("default")
		} else {
			action.until("using")
		}
		m.scanSQL(action)
		checks = append(checks, s.unevenValues(table, s.resolve(&m))...)
	}
	return checks
}

// checkForeignKeys refuses a foreign key before the nodes validate it, since
// they would report rows as missing that are merely elsewhere.
func (s *Scope) checkForeignKeys(table *catalog.Relation, cmd *pg.AlterTableCmd) error {
	for _, constraint := range find[*pg.Constraint](cmd) {
		target := s.relation(constraint.Pktable.GetSchemaname(), constraint.Pktable.GetRelname())
		if constraint.Contype != pg.ConstrType_CONSTR_FOREIGN || target == nil {
			continue
		}
		key := catalog.ForeignKey{
			From: table.Name, To: target.Name,
			FromColumns: stringValues(constraint.FkAttrs), ToColumns: stringValues(constraint.PkAttrs),
		}
		if column := cmd.GetDef().GetColumnDef(); column != nil {
			key.FromColumns = []string{column.Colname}
		}
		if len(key.ToColumns) == 0 && target.HasPrimaryKey {
			key.ToColumns = target.Uniques[0]
		}
		// Postgres words the error when the two lists do not match.
		if len(key.FromColumns) == len(key.ToColumns) {
			if err := s.Snapshot.CheckForeignKey(&key); err != nil {
				return err
			}
		}
	}
	return nil
}

func stringValues(nodes []*pg.Node) []string {
	values := make([]string, len(nodes))
	for i, node := range nodes {
		values[i] = node.GetString_().GetSval()
	}
	return values
}
