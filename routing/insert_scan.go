package routing

import (
	"bytes"
	"fmt"
	"slices"
)

// extent is a part of a statement: SQL[start:end].
type extent struct{ start, end int32 }

func (e extent) of(sql []byte) []byte { return sql[e.start:e.end] }

// insertText is an INSERT … VALUES, cut into its parts by the lexer alone.
// Parsing a long one would take 35 times its size in memory.
type insertText struct {
	text *Text
	// with is all before INSERT, table the name with its alias, conflict that
	// clause, and returning the list after that word.
	with, table, conflict, returning extent
	columns                          []extent
	// rows runs from the first row's opening bracket to the last's closing one.
	rows extent
	// cells holds width cells for each row. DEFAULT VALUES is one row of none.
	cells []extent
	width int
}

// scanInsert returns nil unless text inserts a plain, even list of VALUES.
func scanInsert(text *Text) *insertText {
	t, l := &insertText{text: text}, text.lexer()
	if plain := t.scanHead(&l) && (l.take("default", "values") || l.take("values") && t.scanRows(&l)); !plain {
		return nil
	}
	if next := l.peek(); next.kind != endToken && !l.is(next, "on") && !l.is(next, "returning") {
		return nil
	}
	t.conflict, t.returning = scanReturning(&l)
	return t
}

func (t *insertText) scanHead(l *lexer) bool {
	if l.is(l.peek(), "with") {
		for ahead := *l; !ahead.take("insert", "into"); ahead = *l {
			if skipBrackets(l, l.next()).kind == endToken {
				return false
			}
		}
	}
	t.with.end = int32(l.pos)
	if !l.take("insert", "into") {
		return false
	}
	t.table.start = int32(l.pos)
	for l.next(); l.take(".") || l.take("as"); {
		l.next()
	}
	t.table.end = int32(l.pos)
	if l.take("(") && !scanItems(l, &t.columns) {
		return false
	}
	_ = l.take("overriding", "system", "value") || l.take("overriding", "user", "value")
	return true
}

func (t *insertText) scanRows(l *lexer) bool {
	t.rows.start = int32(l.peek().start)
	for more := true; more; more = l.take(",") {
		before := len(t.cells)
		if !l.take("(") || !scanItems(l, &t.cells) {
			return false
		}
		if before == 0 {
			t.width = len(t.cells)
		}
		if len(t.cells)-before != t.width {
			return false
		}
	}
	t.rows.end = int32(l.pos)
	return true
}

// scanItems appends the items of a list, and reads its closing bracket.
func scanItems(l *lexer, items *[]extent) bool {
	for cell := (extent{}); ; {
		switch tok := l.next(); {
		case tok.kind == endToken:
			return false
		case l.is(tok, ",") || l.is(tok, ")"):
			*items = append(*items, cell)
			if cell.end == 0 || l.is(tok, ")") {
				return cell.end != 0
			}
			cell = extent{}
		default:
			if cell.end == 0 {
				cell.start = int32(tok.start)
			}
			cell.end = int32(skipBrackets(l, tok).end)
		}
	}
}

// skipBrackets returns the bracket that closes first, or first if it opens none.
func skipBrackets(l *lexer, first token) token {
	for tok, depth := first, 0; ; tok = l.next() {
		if l.is(tok, "(") || l.is(tok, "[") {
			depth++
		} else if l.is(tok, ")") || l.is(tok, "]") {
			depth--
		}
		if depth <= 0 || tok.kind == endToken {
			return tok
		}
	}
}

func (t *insertText) rowCount() int {
	if t.width == 0 {
		return 1
	}
	return len(t.cells) / t.width
}

func (t *insertText) cell(row, column int) []byte {
	return t.cells[row*t.width+column].of(t.text.SQL)
}

// abridged returns a statement that has, in each column, one cell of each shape
// that the whole has there. What a statement reaches depends only on shapes.
func (t *insertText) abridged() *Text {
	samples, rows := make([][][]byte, t.width), 0
	for column := range samples {
		samples[column] = t.distinctCells(column)
		rows = max(rows, len(samples[column]))
	}
	var list []byte
	for row := range rows {
		cells := make([][]byte, t.width)
		for column, sample := range samples {
			cells[column] = sample[row%len(sample)]
		}
		list = fmt.Appendf(list, "(%s),", bytes.Join(cells, []byte(",")))
	}
	return t.withRows(bytes.TrimSuffix(list, []byte(",")))
}

func (t *insertText) withRowsOf(other *insertText) *Text {
	return t.withRows(other.rows.of(other.text.SQL))
}

func (t *insertText) withRows(list []byte) *Text {
	var text Text
	text.Scan(slices.Concat(t.text.SQL[:t.rows.start], list, t.text.SQL[t.rows.end:]), t.text.backslashQuotes)
	return &text
}

func (t *insertText) distinctCells(column int) (cells [][]byte) {
	var cell Text
	seen := map[string]bool{}
	for row := range t.rowCount() {
		source := t.cell(row, column)
		if cell.Scan(source, t.text.backslashQuotes); !seen[string(cell.Shape)] {
			seen[string(cell.Shape)] = true
			cells = append(cells, source)
		}
	}
	return cells
}

// planLongInsert plans an INSERT … VALUES that is too long to parse by its
// abridged form. It returns nil for any other statement.
func (s *Scope) planLongInsert(text *Text) (*Plan, error) {
	if len(text.SQL) <= maxCachedSQL {
		return nil, nil
	}
	insert := scanInsert(text)
	if insert == nil {
		return nil, nil
	}
	short := insert.abridged()
	if len(short.SQL) > len(text.SQL)/2 {
		return nil, nil
	}
	plan, err := s.planStandard(short)
	if err != nil || plan.query == nil {
		return plan, err
	}
	if plan.query.abridged = true; len(plan.route.keys) > 0 {
		plan.route = nil
	}
	return plan, nil
}

// scanReturning cuts the rest of a statement at a RETURNING outside brackets.
func scanReturning(l *lexer) (before, list extent) {
	before = extent{int32(l.pos), int32(l.pos)}
	for previous, tok := (token{}), l.next(); tok.kind != endToken; previous, tok = tok, l.next() {
		if l.is(tok, "returning") && !l.is(previous, ".") && !l.is(previous, "as") {
			return before, extent{int32(tok.end), int32(len(l.src))}
		}
		before.end = int32(skipBrackets(l, tok).end)
	}
	return before, extent{}
}
