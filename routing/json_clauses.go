package routing

import (
	"bytes"
	"encoding/hex"
	"regexp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"
)

// Postgres 17's JSON_VALUE and its kin have clauses that the parser does not
// know. It is shown plain calls. In the tree each clause is one more argument, a
// constant that deparse turns back into the clause's text.

var (
	jsonFunctions = []string{"json_value", "json_query", "json_exists", "json_table"}
	// jsonClauseStarts are the words that can follow an argument of those functions.
	jsonClauseStarts = []string{
		"format", "passing", "as", "returning", "columns", "with", "without", "keep", "omit",
		"default", "error", "null", "empty", "true", "false", "unknown",
	}
	clauseArgument = regexp.MustCompile(`, '` + clauseMarker + `([0-9a-f]*)'(?:, )?`)
	clauseMarker   = "clause" + marker
)

// jsonClause is the text src[start:end], which follows so many of a call's arguments.
type jsonClause struct {
	start, end, follows int
	// last is false if another argument comes after it.
	last bool
}

// jsonCalls holds the clauses of each call, by the call's location.
type jsonCalls map[int32][]jsonClause

func findJSONCalls(src []byte) jsonCalls {
	calls := jsonCalls{}
	l := lexer{src: src}
	for tok := l.next(); tok.kind != endToken; tok = l.next() {
		if ahead := l; slices.Contains(jsonFunctions, l.keyword(tok)) && ahead.take("(") {
			if clauses := jsonClausesIn(ahead.until(")")); clauses != nil {
				calls[int32(tok.start)] = clauses
			}
		}
	}
	return calls
}

// jsonClausesIn reads: context [FORMAT …], path [AS name] [PASSING value AS name, …] [more clauses].
func jsonClausesIn(l lexer) (clauses []jsonClause) {
	for arguments := 1; l.peek().kind != endToken; arguments++ {
		l.skipJSONArgument()
		start := l.peek().start
		if l.take(",") || start == len(l.src) {
			continue
		}
		if l.take("format", "json") && l.take("encoding") {
			l.next()
		}
		if l.take("as") {
			l.next()
		}
		last := !l.take(",") && !l.take("passing")
		for last && l.peek().kind != endToken {
			l.next()
		}
		clauses = append(clauses, jsonClause{start, l.pos, arguments, last})
	}
	return clauses
}

// skipJSONArgument stops before the comma or the clause that follows an expression.
func (l *lexer) skipJSONArgument() {
	for complete := false; ; {
		tok := l.peek()
		if tok.kind == endToken || l.is(tok, ",") || complete && slices.Contains(jsonClauseStarts, l.keyword(tok)) {
			return
		}
		l.next()
		for open, shut := range map[string]string{"(": ")", "[": "]", "case": "end"} {
			if l.is(tok, open) {
				l.until(shut)
			}
		}
		complete = tok.kind != operatorToken && !l.is(tok, ".") && !l.is(tok, "is") && !l.is(tok, "not")
	}
}

// blanked returns src without the clauses, and every other token at its old offset.
func (calls jsonCalls) blanked(src []byte) []byte {
	plain := bytes.Clone(src)
	for _, clauses := range calls {
		for _, clause := range clauses {
			copy(plain[clause.start:], bytes.Repeat([]byte(" "), clause.end-clause.start))
			if !clause.last {
				plain[clause.start] = ','
			}
		}
	}
	return plain
}

// attach puts the clauses into the tree of the blanked text.
func (calls jsonCalls) attach(tree *pg.ParseResult, src []byte) {
	for _, call := range find[*pg.FuncCall](tree) {
		for _, clause := range slices.Backward(calls[call.Location]) {
			constant := pg.MakeAConstStrNode(clauseMarker+hex.EncodeToString(src[clause.start:clause.end]), -1)
			call.Args = slices.Insert(call.Args, min(clause.follows, len(call.Args)), constant)
		}
	}
}

// parseWithJSONClauses returns nil unless sql has such clauses and nothing else that the parser rejects.
func parseWithJSONClauses(sql string) *pg.ParseResult {
	src := []byte(sql)
	calls := findJSONCalls(src)
	if len(calls) == 0 {
		return nil
	}
	tree, err := pg.Parse(string(calls.blanked(src)))
	if err != nil {
		return nil
	}
	calls.attach(tree, src)
	return tree
}

// restoreJSONClauses finishes deparsed SQL.
func restoreJSONClauses(sql string) string {
	return clauseArgument.ReplaceAllStringFunc(sql, func(argument string) string {
		clause, _ := hex.DecodeString(clauseArgument.FindStringSubmatch(argument)[1])
		return " " + string(clause) + " "
	})
}
