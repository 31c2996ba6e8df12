package routing

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Rows travel between nodes as one array parameter for each column. Built-in
// scalars are in binary format. Anything else is text from pgshard.carry, which
// no setting changes, since arrays would flatten and user types' OIDs differ.

// Column is a column of rows that travel, as Postgres describes it.
type Column struct {
	Name string
	// Type and Typmod are those of the base type if Domain is true.
	Type   uint32
	Typmod int32
	Domain bool
	// TypeSQL is the type as a cast spells it. Collation is quoted, and empty for the default.
	TypeSQL, Collation string
	// tableOID marks a tableoid, which travels as the table's name because each node numbers its own.
	tableOID bool
}

// scalar is a built-in type whose binary format means the same on every node.
type scalar struct {
	name  string
	array uint32
}

var scalars = map[uint32]scalar{
	pgtype.BoolOID:        {"bool", pgtype.BoolArrayOID},
	pgtype.ByteaOID:       {"bytea", pgtype.ByteaArrayOID},
	pgtype.Int2OID:        {"int2", pgtype.Int2ArrayOID},
	pgtype.Int4OID:        {"int4", pgtype.Int4ArrayOID},
	pgtype.Int8OID:        {"int8", pgtype.Int8ArrayOID},
	pgtype.Float4OID:      {"float4", pgtype.Float4ArrayOID},
	pgtype.Float8OID:      {"float8", pgtype.Float8ArrayOID},
	pgtype.NumericOID:     {"numeric", pgtype.NumericArrayOID},
	pgtype.TextOID:        {"text", pgtype.TextArrayOID},
	pgtype.VarcharOID:     {"varchar", pgtype.VarcharArrayOID},
	pgtype.BPCharOID:      {"bpchar", pgtype.BPCharArrayOID},
	pgtype.JSONOID:        {"json", pgtype.JSONArrayOID},
	pgtype.JSONBOID:       {"jsonb", pgtype.JSONBArrayOID},
	pgtype.UUIDOID:        {"uuid", pgtype.UUIDArrayOID},
	pgtype.InetOID:        {"inet", pgtype.InetArrayOID},
	pgtype.TIDOID:         {"tid", pgtype.TIDArrayOID},
	pgtype.DateOID:        {"date", pgtype.DateArrayOID},
	pgtype.TimeOID:        {"time", pgtype.TimeArrayOID},
	pgtype.TimetzOID:      {"timetz", pgtype.TimetzArrayOID},
	pgtype.TimestampOID:   {"timestamp", pgtype.TimestampArrayOID},
	pgtype.TimestamptzOID: {"timestamptz", pgtype.TimestamptzArrayOID},
	pgtype.IntervalOID:    {"interval", pgtype.IntervalArrayOID},
}

// unreadable are the types that Postgres prints but cannot read back: record,
// record[], anyarray, pg_node_tree and three kinds of statistics.
var unreadable = []uint32{pgtype.RecordOID, pgtype.RecordArrayOID, 2277, 194, 3361, 3402, 5017}

// Binary reports whether the column travels in its own type's binary format, and not as text.
func (c Column) Binary() bool {
	_, ok := scalars[c.Type]
	return ok
}

// Carrier returns the type in which the column travels, and that type's array.
func (c Column) Carrier() (element, array uint32) {
	if c.Binary() {
		return c.Type, scalars[c.Type].array
	}
	return pgtype.TextOID, pgtype.TextArrayOID
}

func (c Column) carrierSQL() string {
	element, _ := c.Carrier()
	return sqltext.Ident(systemSchema, scalars[element].name)
}

// packSQL turns a value of the column into the form in which it travels.
func (c Column) packSQL(value string) string {
	switch {
	case c.tableOID:
		return "pgshard.carry(" + value + "::pg_catalog.regclass)"
	case !c.Binary():
		return "pgshard.carry(" + value + ")"
	case c.Domain:
		return value + "::" + c.carrierSQL()
	}
	return value
}

// unpackSQL undoes packSQL.
func (c Column) unpackSQL(value string) string {
	sql := value
	switch {
	case c.tableOID:
		sql = value + "::pg_catalog.regclass::pg_catalog.oid"
	case c.Domain:
		// A NULL from an outer join must not meet the domain's NOT NULL.
		sql = fmt.Sprintf("(SELECT %s::%s WHERE %[1]s IS NOT NULL)", value, c.TypeSQL)
	case !c.Binary() || c.Typmod >= 0:
		sql = value + "::" + c.TypeSQL
	}
	if c.Collation != "" {
		sql += " COLLATE " + c.Collation
	}
	return sql
}

// CarriedSQL returns a query for rows that are passed as arrays, from the parameter first on.
func CarriedSQL(columns []Column, first int) string {
	return carriedSQL(columns, "carried", func(i int) string { return "$" + strconv.Itoa(first+i) })
}

// carriedSQL calls unnest in a select list, where it needs no temporary store.
func carriedSQL(columns []Column, alias string, array func(i int) string) string {
	values, arrays := make([]string, len(columns)), make([]string, len(columns))
	for i, c := range columns {
		values[i] = c.unpackSQL(positionName(i)) + " AS " + sqltext.Ident(c.Name)
		arrays[i] = fmt.Sprintf("pg_catalog.unnest(%s::%s[]) AS %s", array(i), c.carrierSQL(), positionName(i))
	}
	return fmt.Sprintf("SELECT %s FROM (SELECT %s) %s", strings.Join(values, ", "), strings.Join(arrays, ", "), alias)
}

// positionName names a column of generated SQL, unlike any of the client's.
func positionName(i int) string { return "_pgshard" + strconv.Itoa(i+1) }

func positionNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = positionName(i)
	}
	return names
}

// Prober lets the planner ask Postgres what it would otherwise have to infer.
// The SQL may use the statement's parameters, and runs as the client.
type Prober interface {
	// Check returns what is wrong with the statement as the client wrote it.
	Check() error
	// Describe returns the Name, Type and Typmod of a query's columns.
	Describe(sql string) ([]Column, error)
	// Row runs a query on a node, and returns its first row as text, with "" for NULL.
	Row(node catalog.NodeID, sql string) ([]string, error)
}

// probeSQL renders a tree as the planned statement has it, with no earlier rows.
func (p *readPlanner) probeSQL(stmt *pg.SelectStmt) (string, error) {
	t, err := newTemplate(p.text, selectNode(stmt))
	noRows := func(sql []byte, _ piece) []byte { return append(sql, "NULL"...) }
	return string(t.appendTo(nil, p.args.Text, Clock{}, noRows)), err
}

func (p *readPlanner) describe(stmt *pg.SelectStmt) ([]Column, error) {
	sql, err := p.probeSQL(stmt)
	if err != nil {
		return nil, err
	}
	return p.prober.Describe(sql)
}

// columnsOf is describe with all that is needed to carry the columns.
func (p *readPlanner) columnsOf(stmt *pg.SelectStmt) ([]Column, error) {
	sql, err := p.probeSQL(stmt)
	if err != nil {
		return nil, err
	}
	columns, err := p.prober.Describe(sql)
	if err != nil || len(columns) == 0 {
		return columns, err
	}
	facts := make([]string, len(columns))
	for i, c := range columns {
		facts[i] = fmt.Sprintf(`pg_catalog.concat_ws(E'\n', (SELECT typtype FROM pg_catalog.pg_type WHERE oid = pg_catalog.pg_typeof(%[1]s)), pg_catalog.pg_typeof(%[1]s), `+
			`pg_catalog.format_type(pg_catalog.pg_typeof(%[1]s), %[2]d), pg_catalog.pg_collation_for(%[1]s::pg_catalog.text))`, positionName(i), c.Typmod)
	}
	row, err := p.prober.Row(p.scope.Snapshot.Home, fmt.Sprintf("SELECT %s FROM (SELECT) one LEFT JOIN (%s) part (%s) ON false",
		strings.Join(facts, ", "), sql, strings.Join(positionNames(len(columns)), ", ")))
	for i, answer := range row {
		c, fact := &columns[i], append(strings.Split(answer, "\n"), "")
		if c.Domain, c.TypeSQL = fact[0] == "d", fact[2]; c.Domain {
			c.TypeSQL = fact[1]
		}
		c.tableOID = c.Type == pgtype.OIDOID && (c.Name == "tableoid" || i < len(stmt.TargetList) &&
			lastName(stmt.TargetList[i].GetResTarget().Val.GetColumnRef().GetFields()) == "tableoid")
		if fact[3] != `"default"` {
			c.Collation = fact[3]
		}
	}
	return columns, err
}

func canTravel(columns []Column) bool {
	return !slices.ContainsFunc(columns, func(c Column) bool { return slices.Contains(unreadable, c.Type) })
}

// wrap returns `SELECT values FROM (stmt) part (_pgshard1, ...)`.
func wrap(stmt *pg.SelectStmt, width int, values []string) (*pg.SelectStmt, error) {
	outer, err := parseGenerated("SELECT " + strings.Join(values, ", "))
	if err == nil {
		outer.FromClause = []*pg.Node{subqueryNode(stmt, "part", positionNames(width)...)}
	}
	return outer, err
}

// packed returns stmt with its columns in the form in which they travel.
// Rows without columns get one, so that they can be counted.
func packed(stmt *pg.SelectStmt, columns []Column) (*pg.SelectStmt, []Column, error) {
	if len(columns) == 0 {
		stmt, err := wrap(stmt, 0, []string{"true"})
		return stmt, []Column{{Name: "present", Type: pgtype.BoolOID, Typmod: -1}}, err
	}
	values := make([]string, len(columns))
	for i, c := range columns {
		values[i] = c.packSQL(positionName(i))
	}
	if slices.Equal(values, positionNames(len(values))) {
		return stmt, columns, nil
	}
	stmt, err := wrap(stmt, len(columns), values)
	return stmt, columns, err
}

// parseGenerated parses a SELECT of the planner's own.
func parseGenerated(sql string) (*pg.SelectStmt, error) {
	stmt, err := parse(sql)
	forgetLocations(stmt)
	return stmt.GetSelectStmt(), err
}
