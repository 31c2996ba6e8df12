package routing

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
)

// Rows are values on their way from one statement to another. Each is text in
// the client's encoding that reads back exactly, or nil for NULL.
type Rows struct {
	Columns []RowsColumn
	Values  [][][]byte
}

// RowsColumn is a column of Rows.
type RowsColumn struct {
	Name string
	// OID is its type, and Type the same as a cast spells it.
	OID  uint32
	Type string
	// Collation is quoted and qualified; it is empty for the type's own.
	Collation string
	// Record marks an anonymous row, which passes as mere text.
	Record bool
}

// Evaluator runs SQL for a write, as the client and in its transaction.
type Evaluator interface {
	// Query plans and runs a query, which may use the statement's parameters.
	Query(sql string) (*Rows, error)
	// Ask runs a query that reads no table, with a text[] parameter, on any node.
	Ask(sql string, array [][]byte) ([][][]byte, error)
	// Draw evaluates defaults.
	Draw(*Draw) ([][][]byte, error)
	// UTF8 converts text from the client's encoding.
	UTF8(text []byte) ([]byte, error)
}

// Command is SQL for one node. It may use the statement's parameters.
type Command struct {
	SQL string
	// Returning is the list of a RETURNING clause to follow SQL, or empty.
	Returning string
	// Arrays are further parameters, of type text[].
	Arrays [][][]byte
	// Steady is true if the SQL is the same each time that a prepared statement runs.
	Steady bool
}

// rowsName is the name under which a Command finds the rows that it is sent.
const (
	rowsName    = "pgshard_rows"
	rowsOrdinal = rowsName + ".pgshard_n"
)

func rowsColumnName(i int) string { return "pgshard_" + strconv.Itoa(i) }

func rowsColumn(i int) string { return rowsName + "." + rowsColumnName(i) }

// With returns the command with some columns of rows as its rowsName. They
// follow the statement's own parameters, of which there are params.
func (c Command) With(rows *Rows, columns []int, params int) Command {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = rowsColumnName(column)
	}
	c.SQL = fmt.Sprintf("WITH %s AS (%s) %s", rowsName, rows.selectSQL(columns, names, params, "pgshard_n"), c.SQL)
	c.Arrays = rows.arrays(columns)
	return c
}

// selectSQL returns a query for some columns under these names, and then any extra outputs.
func (r *Rows) selectSQL(columns []int, names []string, params int, extra ...string) string {
	var outputs []string
	arrays := []string{fmt.Sprintf("pg_catalog.generate_series(1, %d)", len(r.Values))}
	aliases := []string{"pgshard_n"}
	for i, index := range columns {
		column := r.Columns[index]
		value := fmt.Sprintf("CAST(%s AS %s)", rowsColumnName(i), column.Type)
		if column.Collation != "" {
			value += " COLLATE " + column.Collation
		}
		outputs = append(outputs, value+" AS "+sqltext.Ident(names[i]))
		arrays = append(arrays, fmt.Sprintf("pg_catalog.unnest($%d::pg_catalog.text[])", params+i+1))
		aliases = append(aliases, rowsColumnName(i))
	}
	return fmt.Sprintf("SELECT %s FROM ROWS FROM (%s) AS pgshard_arrays (%s)",
		strings.Join(append(outputs, extra...), ", "), strings.Join(arrays, ", "), strings.Join(aliases, ", "))
}

func (r *Rows) arrays(columns []int) [][][]byte {
	arrays := make([][][]byte, len(columns))
	for i, column := range columns {
		arrays[i] = make([][]byte, len(r.Values))
		for j, row := range r.Values {
			arrays[i][j] = row[column]
		}
	}
	return arrays
}

// upTo returns 0, 1, … n-1.
func upTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

// ExactSQL returns the text of a value in a form that no setting changes.
func ExactSQL(value string) string { return "pgshard.carry(" + value + ")" }

// ExactQuery returns a query for the same rows in that form.
func ExactQuery(sql string, columns []RowsColumn) string {
	names, outputs := make([]string, len(columns)), make([]string, len(columns))
	for i, column := range columns {
		names[i] = rowsColumnName(i)
		outputs[i] = exactSQL(names[i], column.OID)
	}
	return fmt.Sprintf("SELECT %s FROM (%s) AS %s (%s)", strings.Join(outputs, ", "), sql, rowsName, strings.Join(names, ", "))
}

// exactSQL spares the call for a type that no setting shows differently.
func exactSQL(value string, oid uint32) string {
	if HasOneText(oid) {
		return value
	}
	return ExactSQL(value)
}

// HasOneText reports whether no setting changes how values of a type are shown.
func HasOneText(oid uint32) bool {
	switch oid {
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.NumericOID, pgtype.BoolOID, pgtype.UUIDOID,
		pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.JSONOID, pgtype.JSONBOID:
		return true
	}
	return false
}
