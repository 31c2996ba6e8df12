package routing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// InsertSelect is an INSERT whose rows are fetched and then sent to their nodes.
type InsertSelect struct {
	// Source is the query for the rows.
	Source string
	// Insert returns the plan for rows with that many columns.
	Insert func(width int) (*Insert, error)
}

func (s *Scope) planInsertSelect(stmt *pg.InsertStmt, t *Target, assignsKey bool) (*InsertSelect, error) {
	var c clauses
	events := catalog.OnInsert
	if stmt.OnConflictClause.GetAction() == pg.OnConflictAction_ONCONFLICT_UPDATE {
		events |= catalog.OnUpdate
	}
	s.addCode(t, events)
	columns, source := stmt.Cols, stmt.SelectStmt.GetSelectStmt()
	if rows := source.GetValuesLists(); source == nil || len(rows) == 1 && source.LimitCount == nil && source.LimitOffset == nil {
		// One row of VALUES may call functions that return sets, as a select list does.
		var values []*pg.Node
		if source != nil {
			columns, values = t.withoutDefaults(columns, rows[0].GetList().Items)
		}
		source = newSelect(nil)
		source.WithClause = stmt.SelectStmt.GetSelectStmt().GetWithClause()
		for _, value := range values {
			source.TargetList = append(source.TargetList, targetNode("", value))
		}
	}
	t.typeMoments(&c, source.TargetList, columns)
	source.WithClause = joinWith(stmt.WithClause, source.WithClause)
	conflict, returning := c.conflict(stmt.OnConflictClause), c.returning(stmt.ReturningList)
	plan := &InsertSelect{Source: c.statement(selectNode(source))}
	plan.Insert = func(width int) (*Insert, error) {
		in, err := s.newInsert(t, columns, width, stmt.Override)
		if err != nil {
			return nil, err
		}
		in.conflict, in.returning = conflict, returning
		in.addTail(stmt, assignsKey)
		if t.Copied() && scanText(conflict).Momentary() {
			s.markUnstable(t)
		}
		return in, nil
	}
	return plan, c.err
}

// typeMoments gives a literal such as 'now' its column's type, so that the
// source reads the clock once and the nodes do not.
func (t *Target) typeMoments(c *clauses, outputs, columns []*pg.Node) {
	list := t.columnList(columns, len(outputs))
	for i, item := range outputs[:min(len(outputs), len(list))] {
		output, column := item.GetResTarget(), t.column(list[i].GetResTarget().Name)
		if isStar(output.Val) {
			return
		}
		if output.Val.GetAConst().GetSval() != nil && column != nil && c.isMomentary(output.Val) {
			output.Val = c.parsed(assignedSQL(c.expression(output.Val), &column.Column))
		}
	}
}

// Divisible reports whether the rows may be inserted in several statements,
// because nothing looks at them all at once.
func (in *Insert) Divisible() bool {
	looks := func(t catalog.Trigger) bool { return len(t.Reach.Reads) > 0 || t.Reach.Effects.Any(catalog.Opaque) }
	pointsBack := func(key *catalog.ForeignKey) bool { return key.To == key.From }
	return !in.updates && !in.Target.statementTrigger && len(in.scope.resolve(sqlMentions("SELECT "+in.returning)).Reads) == 0 &&
		!slices.ContainsFunc(in.scope.firings(in.Target.Table, catalog.OnInsert), func(f firing) bool {
			return slices.ContainsFunc(f.triggers(), looks) || slices.ContainsFunc(f.table.ForeignKeys, pointsBack)
		})
}

// Split divides rows among their nodes. params counts the statement's parameters.
func (in *Insert) Split(rows *Rows, params int, ev Evaluator) (*Delivery, error) {
	if err := in.addDrawn(rows, ev); err != nil {
		return nil, err
	}
	hashes, err := in.hashKeys(len(rows.Values), func(key *keyHasher) error {
		for i, row := range rows.Values {
			if err := key.addText(i, row[key.position], rows.Columns[key.position]); err != nil {
				return err
			}
		}
		return nil
	}, ev)
	if err != nil {
		return nil, err
	}
	d := in.newDelivery(len(rows.Values), hashes, in.returning != "")
	command := Command{SQL: in.fromRowsSQL(d.Ordinal != ""), Returning: in.returning}
	d.Command = func(node catalog.NodeID) Command {
		share := &Rows{Columns: rows.Columns}
		for i, row := range rows.Values {
			if d.Owners == nil || d.Owners[i] == node {
				share.Values = append(share.Values, row)
			}
		}
		return command.With(share, in.positions(), params)
	}
	return d, nil
}

func (in *Insert) addDrawn(rows *Rows, ev Evaluator) error {
	drawn, err := in.draw(in.drawn, len(rows.Values), ev)
	for i, values := range drawn {
		rows.Values[i] = append(slices.Clip(rows.Values[i]), values...)
	}
	for _, column := range in.drawn {
		rows.Columns = append(rows.Columns, column.asText())
	}
	return err
}

// asText describes a value that was evaluated for the column.
func (c *targetColumn) asText() RowsColumn {
	return RowsColumn{Name: c.Name, OID: c.Type, Type: cmp.Or(unlimitedTypes[c.Type], c.TypeSQL)}
}

func (in *Insert) fromRowsSQL(ordinals bool) string {
	var columns, values []string
	for _, i := range in.positions() {
		value := rowsColumn(i)
		if i < len(in.given) {
			columns = append(columns, in.given[i].sql)
			// A literal in the source has become text on its way.
			if !in.given[i].part {
				value = assignedSQL(value, &in.given[i].Column)
			}
		}
		values = append(values, value)
	}
	sql := fmt.Sprintf("INSERT INTO %s%s SELECT %s FROM %s", in.Target.from, in.columnsSQL(columns...), strings.Join(values, ", "), rowsName)
	if ordinals {
		sql += " WHERE " + fmt.Sprintf(setOrdinal, rowsOrdinal) + " IS NOT NULL"
	}
	return sql + in.conflict
}
