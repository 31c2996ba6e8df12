package routing

import (
	"regexp"

	pg "github.com/pganalyze/pg_query_go/v5"
)

// Moment is a word such as now, at SQL[Start:End], inside a literal. If Postgres
// takes the literal for a time, it stores the reading of its own clock.
type Moment struct{ Start, End int }

var momentWord = regexp.MustCompile(`(?i)\b(now|today|tomorrow|yesterday)\b`)

// MomentsIn returns the moments of a statement, in order.
func MomentsIn(sql string, backslashQuotes bool) (moments []Moment) {
	var text Text
	text.Scan([]byte(sql), backslashQuotes)
	for i, literal := range text.Literals {
		if !text.momentary(i) {
			continue
		}
		for _, word := range momentWord.FindAllIndex(text.source(i), -1) {
			start := text.Offset + literal.Start
			moments = append(moments, Moment{start + word[0], start + word[1]})
		}
	}
	return moments
}

// storesExpressions reports whether Postgres keeps a statement's literals as
// values. A function's body, by contrast, is kept as text.
func storesExpressions(stmt *pg.Node) bool {
	switch stmt.Node.(type) {
	case *pg.Node_CreateStmt, *pg.Node_AlterTableStmt, *pg.Node_ViewStmt, *pg.Node_IndexStmt,
		*pg.Node_CreateDomainStmt, *pg.Node_AlterDomainStmt, *pg.Node_CreatePolicyStmt, *pg.Node_AlterPolicyStmt:
		return true
	}
	return false
}
