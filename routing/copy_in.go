package routing

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// CopyInPlan is a COPY FROM STDIN whose rows the proxy must deal out or complete.
type CopyInPlan struct {
	Table   *catalog.Relation
	Options CopyOptions
	// SQL is what each node runs: the client's statement, with the Added columns.
	SQL string
	// Columns are the fields of a row as nodes get it. The client does not send
	// the first Added: their defaults are drawn from the home node.
	Columns []catalog.Column
	Added   int
	// Defaulted lists the other Columns whose default is drawn when a field asks for it.
	Defaulted []int
	// Key lists the Columns that make up the distribution key.
	Key []int
	// Timed lists the Columns in which a word such as "now" must be refused,
	// because each node would read its own clock.
	Timed []int

	// Filtered is true if WHERE or a BEFORE trigger may drop or change a row.
	Filtered bool
	// SkipsErrors is ON_ERROR ignore. RejectLimit bounds that, unless it is 0.
	SkipsErrors bool
	RejectLimit int64
	// Divisible is true if a node may get its rows in several statements:
	// nothing that runs at the end of one could tell the difference.
	Divisible bool

	scope *Scope
}

// Draw plans count defaults of Columns[i], in the data's format.
func (c *CopyInPlan) Draw(i, count int) (*Draw, error) {
	draw, err := c.scope.Draw([]*catalog.Column{&c.Columns[i]}, count)
	if err == nil && c.Options.Binary {
		draw.SQL = fmt.Sprintf("SELECT %s FROM (%s) AS drawn (value)", assignedSQL("value", &c.Columns[i]), draw.SQL)
		draw.Binary = true
	}
	return draw, err
}

// HashSQL returns a query that hashes, in order, the values of key column k in
// $1, a bytea[] of text in the given encoding. An invalid value is an error, or
// a NULL if the COPY skips errors.
func (c *CopyInPlan) HashSQL(k int, encoding string) string {
	column := catalog.Placement{Key: c.Table.Placement.Key[k : k+1]}
	text, keyType := "pg_catalog.convert_from(value, "+sqltext.Literal(encoding)+")", column.Key[0].Type.SQL()
	hash := column.HashSQL([]string{text + "::" + keyType})
	if c.SkipsErrors {
		hash = fmt.Sprintf("CASE WHEN pg_catalog.pg_input_is_valid(%s, %s) THEN %s END", text, sqltext.Literal(keyType), hash)
	}
	return "SELECT " + hash + " FROM pg_catalog.unnest($1) AS value"
}

// ReadsClock reports whether a date or a time in its text form names the present.
func ReadsClock(value []byte) bool { return readsClock(value) }

var timedTypes = []uint32{
	pgtype.DateOID, pgtype.TimeOID, pgtype.TimetzOID, pgtype.TimestampOID, pgtype.TimestamptzOID,
	pgtype.DateArrayOID, pgtype.TimeArrayOID, pgtype.TimetzArrayOID, pgtype.TimestampArrayOID, pgtype.TimestamptzArrayOID,
	pgtype.DaterangeOID, pgtype.TsrangeOID, pgtype.TstzrangeOID,
	pgtype.DatemultirangeOID, pgtype.TsmultirangeOID, pgtype.TstzmultirangeOID,
}

// planCopyIn leaves it to the home node to reject a wrong table or column.
func (s *Scope) planCopyIn(text *Text, syntax *copySyntax) (*Plan, error) {
	table := s.relation(syntax.table.Schema, syntax.table.Name)
	if table == nil {
		return s.atHome(CopyIn), nil
	}
	columns, ok := copiedColumns(table, syntax.columns)
	if !ok && len(table.Columns) > 0 || table.Kind == catalog.View && len(table.Triggers) == 0 {
		return s.atHome(CopyIn), nil
	}
	var filter mentions
	if syntax.where != nil {
		filter.scanSQL(*syntax.where)
	}
	all := filter
	all.writes = append(slices.Clip(all.writes), mentionedWrite{syntax.table, catalog.OnInsert})
	reach := s.resolve(&all)
	plan := &Plan{Kind: CopyIn, Effects: reach.Effects, Settings: withOpaqueSettings(namedSettings(reach), reach)}

	if home := s.Snapshot.Home.Set(); s.nodesOf(table) == home || table.Kind == catalog.View {
		if !s.nodesFor(reach, false).Covers(home) {
			return nil, (&call{what: "COPY into " + table.Name.Name, reach: reach}).refusal(s)
		}
		plan.route = fixedRoute(home)
		plan.Sequences.add(reach)
		return plan, nil
	}
	target, err := s.copyTarget(table, syntax, s.resolve(&filter))
	if err != nil {
		return nil, err
	}
	plan.Sequences = target.Sequences
	plan.CopyIn, err = s.spreadCopy(text, syntax, target, columns)
	return plan, err
}

// copyTarget refuses a COPY that would not do on the table's nodes what it does on one server.
func (s *Scope) copyTarget(table *catalog.Relation, syntax *copySyntax, filter catalog.Reach) (*Target, error) {
	switch {
	case syntax.onServer:
		return nil, errCopyOnServer()
	case !s.evaluatesInPlace(table, filter):
		return nil, pgerr.Refuse("the WHERE of this COPY would not mean the same on every node",
			"Keep tables and sequences out of it and, for a replicated table, the clock and volatile functions.")
	}
	target := &Target{Table: table, named: table}
	if s.addCode(target, catalog.OnInsert); target.Mend != nil {
		return nil, pgerr.Refuse(fmt.Sprintf("the triggers of %s could make its copies differ", table.Name), "Use INSERT.")
	}
	return target, target.Admits(table.Placement.Nodes)
}

func (s *Scope) spreadCopy(text *Text, syntax *copySyntax, target *Target, listed []catalog.Column) (*CopyInPlan, error) {
	table := target.Table
	c := &CopyInPlan{
		Table: table, Options: readCopyOptions(syntax.options), SQL: string(text.SQL), scope: s,
		SkipsErrors: strings.EqualFold(syntax.options["on_error"].String(), "ignore"),
		Divisible:   s.divisible(table), Filtered: syntax.where != nil || target.beforeTrigger,
	}
	if c.placeColumns(listed); slices.Contains(c.Key, -1) {
		return nil, pgerr.Refuse(fmt.Sprintf("COPY cannot compute the generated key of %s", table.Name), "Use INSERT.")
	}
	if c.Added > 0 {
		c.SQL = c.SQL[:syntax.columnsAt] + columnList(c.Columns[:c.Added]) + ", " + c.SQL[syntax.columnsAt:]
	}
	if limit, ok := syntax.options["reject_limit"]; ok {
		// The rejects are counted as the rows that were sent but not stored.
		var err error
		if c.RejectLimit, err = strconv.ParseInt(limit.String(), 10, 64); err != nil || c.Filtered {
			c.Options.refuse("this REJECT_LIMIT, or one with WHERE or a BEFORE trigger")
		}
	}
	return c, nil
}

// placeColumns fills in Columns and the lists that point into it.
func (c *CopyInPlan) placeColumns(listed []catalog.Column) {
	var defaulted []string
	for _, column := range c.scope.DrawnColumns(c.Table) {
		switch {
		case column.Generated:
		case columnIndex(listed, column.Name) < 0:
			c.Columns = append(c.Columns, *column)
		case c.Options.Default != nil && column.Default != "":
			defaulted = append(defaulted, column.Name)
		}
	}
	c.Added, c.Columns = len(c.Columns), append(c.Columns, listed...)
	for _, name := range defaulted {
		c.Defaulted = append(c.Defaulted, columnIndex(c.Columns, name))
	}
	if c.Table.Placement.Split() {
		for _, key := range c.Table.Placement.Key {
			c.Key = append(c.Key, columnIndex(c.Columns, key.Name))
		}
	}
	for i, column := range c.Columns {
		if hasCopies(c.Table) && !c.Options.Binary && slices.Contains(timedTypes, column.Type) {
			c.Timed = append(c.Timed, i)
		}
	}
}

func (s *Scope) divisible(table *catalog.Relation) bool {
	atEnd := func(t catalog.Trigger) bool { return t.Events&catalog.OnInsert != 0 && (!t.Before || !t.ForEachRow) }
	toItself := func(key *catalog.ForeignKey) bool { return key.To == table.Name }
	return !slices.ContainsFunc(s.firings(table, catalog.OnInsert), func(f firing) bool {
		return slices.ContainsFunc(f.table.Triggers, atEnd) || slices.ContainsFunc(f.table.ForeignKeys, toItself)
	})
}
