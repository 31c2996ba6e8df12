package routing

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// mustDraw reports whether the proxy has to evaluate a column's default, because
// it places the row or because the row's nodes cannot.
func (s *Scope) mustDraw(table *catalog.Relation, column *catalog.Column, stored string) bool {
	if table.Placement.Split() && isKeyColumn(table, stored) {
		return true
	}
	return column.Default != "" && !column.Generated && !s.evaluatesInPlace(table, column.DefaultReach)
}

// DrawnColumns lists the columns whose defaults the proxy has to evaluate for new rows.
func (s *Scope) DrawnColumns(table *catalog.Relation) (columns []*catalog.Column) {
	for i := range table.Columns {
		if column := &table.Columns[i]; s.mustDraw(table, column, column.Name) {
			columns = append(columns, column)
		}
	}
	return columns
}

// Draw is a query for the home node that gives rows of defaults, as text that reads back exactly.
type Draw struct {
	SQL       string
	Effects   catalog.Effects
	Sequences SequenceUse
	// Binary asks for the values in binary format instead.
	Binary bool
}

// Draw plans count rows of the columns' defaults.
func (s *Scope) Draw(columns []*catalog.Column, count int) (*Draw, error) {
	draw := &Draw{}
	sources, names := []string{fmt.Sprintf("pg_catalog.generate_series(1, %d)", count)}, []string{"pgshard_n"}
	values := make([]string, len(columns))
	for i, column := range columns {
		if code := (call{what: "the default of " + column.Name, reach: column.DefaultReach}); !s.nodesFor(code.reach, false).Has(s.Snapshot.Home) {
			return nil, code.refusal(s)
		}
		draw.Effects |= column.DefaultReach.Effects
		draw.Sequences.add(column.DefaultReach)
		value := cmp.Or(column.Default, "NULL")
		if column.Identity != 0 && column.Sequence != nil {
			value = rowsColumnName(i)
			sources = append(sources, fmt.Sprintf("pgshard.draw_identity(%s, %d)", sqltext.Literal(column.Sequence.SQL()), count))
			names = append(names, value)
		}
		values[i] = exactSQL(assignedSQL(value, column), column.Type)
	}
	draw.SQL = fmt.Sprintf("SELECT %s FROM ROWS FROM (%s) AS pgshard_draws (%s)",
		strings.Join(values, ", "), strings.Join(sources, ", "), strings.Join(names, ", "))
	return draw, nil
}

// draw evaluates count rows of defaults.
func (in *Insert) draw(columns []*targetColumn, count int, ev Evaluator) ([][][]byte, error) {
	if len(columns) == 0 || count == 0 {
		return nil, nil
	}
	definitions := make([]*catalog.Column, len(columns))
	for i, column := range columns {
		definitions[i] = &column.Column
	}
	draw, err := in.scope.Draw(definitions, count)
	if err != nil {
		return nil, err
	}
	return ev.Draw(draw)
}
