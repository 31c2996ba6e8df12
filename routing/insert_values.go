package routing

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// evaluationBatch bounds the cells in one query, which has to be parsed.
const evaluationBatch = 10_000

// valuesShape is what all INSERT … VALUES of one shape have in common.
type valuesShape struct {
	*Insert
	// evaluated marks the columns with expressions that the rows' nodes cannot evaluate.
	evaluated []bool
	// readsTables is true if one of those does, so that all need one snapshot.
	readsTables bool
}

// planValues takes the tree of the statement, or of its abridged form.
func (s *Scope) planValues(stmt *pg.InsertStmt, t *Target, width int, assignsKey, abridged bool) (*valuesShape, error) {
	in, err := s.newInsert(t, stmt.Cols, width, stmt.Override)
	if err != nil {
		return nil, err
	}
	if len(in.given) != width {
		return nil, pgerr.New(pgerr.SyntaxError, "INSERT does not have as many expressions as target columns", "Give one value for each column.")
	}
	in.addTail(stmt, assignsKey)
	shape := &valuesShape{Insert: in, evaluated: make([]bool, width)}
	for _, row := range stmt.SelectStmt.GetSelectStmt().GetValuesLists() {
		for i, cell := range row.GetList().Items {
			if cell.GetAConst() != nil {
				continue
			}
			// Only the rows that were parsed can have the clock pinned in their text.
			if !s.isSelfContained(t.Table, cell) || abridged && s.reachOf(nil, cell).Effects.Any(catalog.Clock) {
				shape.evaluated[i] = true
				shape.readsTables = shape.readsTables || len(find[*pg.RangeVar](cell)) > 0
			}
		}
	}
	for i, given := range in.given {
		if given.part && shape.evaluated[i] {
			t.refuse("a value for a part of a column needs rows or values from another node", "Give the whole column's value.")
		}
	}
	return shape, nil
}

// Values is one INSERT … VALUES. Each node gets the client's own text for its
// rows, with literals in place of the cells that had to be evaluated once.
type Values struct {
	*valuesShape
	text *insertText
	args *Args
	// filled holds those cells by column and row. Most columns have none.
	filled [][]filledCell
}

type filledCell struct {
	set bool
	// text is nil for NULL.
	text []byte
}

func (v *Values) fill(row, column int, text []byte) {
	if v.filled[column] == nil {
		v.filled[column] = make([]filledCell, v.text.rowCount())
	}
	v.filled[column][row] = filledCell{true, text}
}

func (v *Values) filledAt(row, column int) filledCell {
	if v.filled[column] == nil {
		return filledCell{}
	}
	return v.filled[column][row]
}

// Split divides the rows among their nodes.
func (v *Values) Split(ev Evaluator) (*Delivery, error) {
	v.filled = make([][]filledCell, len(v.given)+len(v.drawn))
	if err := v.drawDefaults(ev); err != nil {
		return nil, err
	}
	if err := v.evaluateCells(ev); err != nil {
		return nil, err
	}
	hashes, err := v.hashKeys(v.text.rowCount(), v.feedKey, ev)
	if err != nil {
		return nil, err
	}
	for _, cells := range v.filled {
		for i := range cells {
			if cells[i].text, err = ev.UTF8(cells[i].text); err != nil {
				return nil, err
			}
		}
	}
	d := v.newDelivery(v.text.rowCount(), hashes, v.text.returning.end > 0)
	d.Command = func(node catalog.NodeID) Command { return v.command(d, node) }
	return d, nil
}

func (v *Values) drawDefaults(ev Evaluator) error {
	drawn, err := v.draw(v.drawn, v.text.rowCount(), ev)
	for row, values := range drawn {
		for i, value := range values {
			v.fill(row, len(v.given)+i, value)
		}
	}
	for i, given := range v.given {
		if err != nil || given.ignored || !v.scope.mustDraw(v.Target.Table, &given.Column, given.stored) {
			continue
		}
		rows := slices.DeleteFunc(upTo(v.text.rowCount()), func(row int) bool { return !isDefault(v.text.cell(row, i)) })
		drawn, err = v.draw([]*targetColumn{given.targetColumn}, len(rows), ev)
		for j, values := range drawn {
			v.fill(rows[j], i, values[0])
		}
	}
	return err
}

// isDefault also takes (DEFAULT), as the grammar does.
func isDefault(cell []byte) bool { return equalFoldASCII(bytes.Trim(cell, "() \t\r\n"), "default") }

// evaluateCells has Postgres evaluate, once and in order, the cells that the nodes cannot be left.
func (v *Values) evaluateCells(ev Evaluator) error {
	momentary := v.args.Text.Momentary()
	var batch []cellAt
	for row := range v.text.rowCount() {
		for column := range v.given {
			if v.needsEvaluation(row, column, momentary) {
				batch = append(batch, cellAt{row, column})
			}
		}
		if len(batch) >= evaluationBatch && !v.readsTables || row == v.text.rowCount()-1 && len(batch) > 0 {
			if err := v.evaluate(batch, ev); err != nil {
				return err
			}
			batch = batch[:0]
		}
	}
	return nil
}

type cellAt struct{ row, column int }

func (v *Values) needsEvaluation(row, column int, momentary bool) bool {
	given, cell := v.given[column], v.text.cell(row, column)
	if given.ignored || given.part || isDefault(cell) {
		return false
	}
	if key, isKey := v.keyType(column); isKey {
		_, _, certain := v.hashCell(cell, key)
		return !certain
	}
	if momentary {
		var text Text
		if text.Scan(cell, v.args.Text.backslashQuotes); text.Momentary() {
			return true
		}
	}
	if !v.evaluated[column] {
		return false
	}
	_, plain := v.plainCell(cell)
	return !plain
}

func (v *Values) keyType(column int) (pghash.Type, bool) {
	placement := &v.Target.Table.Placement
	i := slices.IndexFunc(placement.Key, func(key catalog.KeyColumn) bool { return key.Name == v.given[column].stored })
	if i < 0 || !placement.Split() {
		return pghash.Type{}, false
	}
	return placement.Key[i].Type, true
}

// evaluate runs a VALUES list with a row for each row that has one of the cells.
func (v *Values) evaluate(cells []cellAt, ev Evaluator) error {
	var columns []int
	for _, at := range cells {
		if !slices.Contains(columns, at.column) {
			columns = append(columns, at.column)
		}
	}
	slices.Sort(columns)
	var rows [][]string
	places := make([]cellAt, len(cells))
	for i, at := range cells {
		if i == 0 || at.row != cells[i-1].row {
			rows = append(rows, slices.Repeat([]string{"NULL"}, len(columns)))
		}
		places[i] = cellAt{len(rows) - 1, slices.Index(columns, at.column)}
		rows[len(rows)-1][places[i].column] = assignedSQL(string(v.text.cell(at.row, at.column)), &v.given[at.column].Column)
	}
	lists := make([]string, len(rows))
	for i, row := range rows {
		lists[i] = strings.Join(row, ", ")
	}
	answer, err := ev.Query(fmt.Sprintf("%s VALUES (%s)", v.text.with.of(v.text.text.SQL), strings.Join(lists, "), (")))
	if err != nil {
		return err
	}
	for i, at := range cells {
		v.fill(at.row, at.column, answer.Values[places[i].row][places[i].column])
	}
	return nil
}

// plainCell recognizes NULL, a literal or a parameter, perhaps with a cast to a key type.
func (v *Values) plainCell(cell []byte) (value keyValue, ok bool) {
	l := lexer{src: cell, backslashQuotes: v.args.Text.backslashQuotes}
	negated := l.take("-")
	tok := l.next()
	value.origin, ok = constantValue, !negated
	switch source := l.text(tok); {
	case tok.kind == numberToken:
		value.constant, ok = pghash.Value{Data: source, Form: pghash.NumberForm}, true
		if negated {
			value.constant.Data = append([]byte("-"), source...)
		}
	case tok.kind == stringToken && ok:
		value.constant.Data, ok = unquote(source, l.backslashQuotes, []byte{})
	case tok.kind == paramToken:
		number, err := strconv.Atoi(string(source[1:]))
		value.origin, value.index, ok = paramValue, number-1, ok && err == nil && number > 0
	default:
		value.origin, ok = nullValue, ok && l.is(tok, "null")
	}
	if !negated && l.take("::") {
		name, _ := l.name(l.next())
		if grammar, renamed := grammarTypes[name]; renamed {
			name = grammar
		}
		value.cast = keyCasts[name]
		ok = ok && value.cast != 0
	}
	return value, ok && l.next().kind == endToken
}

// grammarTypes holds the one-word key types that the grammar renames.
var grammarTypes = map[string]string{"smallint": "int2", "int": "int4", "integer": "int4", "bigint": "int8"}

func (v *Values) hashCell(cell []byte, key pghash.Type) (hash uint64, null, certain bool) {
	value, plain := v.plainCell(cell)
	if !plain {
		return 0, false, false
	}
	value.keyType, value.use = key, pghash.Assign
	values := value.read(v.args, v.scope.Snapshot, nil)
	hash, found := values.next()
	return hash, !found, !values.uncertain
}

func (v *Values) feedKey(h *keyHasher) error {
	source := v.columnAt(h.position).asText()
	for row := range v.text.rowCount() {
		if cell := v.filledAt(row, h.position); cell.set {
			if err := h.addText(row, cell.text, source); err != nil {
				return err
			}
			continue
		}
		hash, null, _ := v.hashCell(v.text.cell(row, h.position), h.key.Type)
		if null {
			return errNullKey(v.Target.Table, h.key.Name)
		}
		h.add(row, hash)
	}
	return nil
}

// nodes returns the nodes that the rows may go to, without evaluating anything.
func (v *Values) nodes() (nodes catalog.NodeSet) {
	placement := &v.Target.Table.Placement
	if !placement.Split() || placement.Map == nil {
		return placement.Nodes
	}
	for row := range v.text.rowCount() {
		var combined uint64
		for _, key := range placement.Key {
			position := v.position(key.Name)
			if position >= len(v.given) {
				return placement.Nodes
			}
			hash, null, certain := v.hashCell(v.text.cell(row, position), key.Type)
			if null || !certain {
				return placement.Nodes
			}
			combined = pghash.Combine(combined, hash)
		}
		nodes |= placement.Map.Owner(combined).Set()
	}
	return nodes
}

func (v *Values) command(d *Delivery, node catalog.NodeID) Command {
	source, positions := v.text.text.SQL, v.positions()
	var sql strings.Builder
	fmt.Fprintf(&sql, "INSERT INTO %s%s ", v.text.table.of(source), v.columnsSQL(v.givenSQL()...))
	if len(positions) == 0 {
		fmt.Fprintf(&sql, "SELECT FROM pg_catalog.generate_series(1, %d)", v.text.rowCount())
	}
	for row, ordinal := 0, 0; row < v.text.rowCount() && len(positions) > 0; row++ {
		if d.Owners != nil && d.Owners[row] != node {
			continue
		}
		separator := ", ("
		if ordinal++; ordinal == 1 {
			separator = "VALUES ("
		}
		for _, column := range positions {
			sql.WriteString(separator)
			if separator = ", "; d.Ordinal != "" && column == v.position(v.Target.Table.Placement.Key[0].Name) {
				fmt.Fprintf(&sql, "CASE WHEN "+setOrdinal+" IS NOT NULL THEN %s END",
					ordinal, assignedSQL(string(v.cellSQL(row, column)), &v.columnAt(column).Column))
			} else {
				sql.Write(v.cellSQL(row, column))
			}
		}
		sql.WriteByte(')')
	}
	fmt.Fprintf(&sql, " %s", v.text.conflict.of(source))
	return Command{SQL: sql.String(), Returning: string(v.text.returning.of(source))}
}

// givenSQL lists the given columns. Subscripts are taken from the text, as they
// may differ between statements of one shape.
func (v *Values) givenSQL() (columns []string) {
	for i, given := range v.given {
		switch {
		case given.part:
			columns = append(columns, string(v.text.columns[i].of(v.text.text.SQL)))
		case !given.ignored:
			columns = append(columns, given.sql)
		}
	}
	return columns
}

func (v *Values) cellSQL(row, column int) []byte {
	switch cell := v.filledAt(row, column); {
	case !cell.set:
		return v.text.cell(row, column)
	case cell.text == nil:
		return []byte("NULL")
	default:
		return []byte(sqltext.Literal(string(cell.text)))
	}
}
