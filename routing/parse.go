package routing

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	pg "github.com/pganalyze/pg_query_go/v5"
	"github.com/pganalyze/pg_query_go/v5/parser"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// parse returns the tree of sql, which is one statement with standard strings.
func parse(sql string) (*pg.Node, error) {
	statements, err := parseAll(sql)
	if err != nil {
		return nil, err
	}
	if len(statements) != 1 {
		return nil, pgerr.New(pgerr.SyntaxError,
			fmt.Sprintf("expected one statement, found %d", len(statements)), "Give exactly one statement.")
	}
	return statements[0].Stmt, nil
}

// parseAll is the only way to the parser, and bounds what it is given.
func parseAll(sql string) ([]*pg.RawStmt, error) {
	if strings.IndexByte(sql, 0) >= 0 {
		return nil, pgerr.New(pgerr.ProtocolViolation, "the statement holds a NUL byte", "Remove it.")
	}
	if err := checkSize([]byte(sql)); err != nil {
		return nil, err
	}
	tree, err := pg.Parse(sql)
	if err != nil {
		tree = parseWithJSONClauses(sql)
	}
	if tree == nil {
		syntax := pgerr.New(pgerr.SyntaxError, err.Error(), "")
		if cause, ok := errors.AsType[*parser.Error](err); ok {
			syntax.Position = int32(cause.Cursorpos)
		}
		return nil, syntax
	}
	return tree.Stmts, nil
}

// syntaxError is worded as Postgres words it.
func (l *lexer) syntaxError(at token) *pgerr.Error {
	message := fmt.Sprintf(`syntax error at or near "%.100s"`, l.text(at))
	if at.kind == endToken {
		message = "syntax error at end of input"
	}
	err := pgerr.New(pgerr.SyntaxError, message, "")
	err.Position = int32(utf8.RuneCount(l.src[:at.start]) + 1)
	return err
}

// parse returns the statement's tree, whose locations are offsets in t.SQL.
func (t *Text) parse() (*pg.Node, error) { return parse(t.standardSQL()) }

// standardSQL returns the statement as it is spelled under
// standard_conforming_strings = on, with every token at its old offset.
func (t *Text) standardSQL() string {
	if !t.backslashQuotes {
		return string(t.SQL)
	}
	sql := bytes.Clone(t.SQL)
	for i, lit := range t.Literals {
		if source := t.source(i); source[0] != '\'' || bytes.IndexByte(source, '\\') < 0 {
			continue
		}
		value, ok := t.Value(i, nil)
		if !ok {
			return "'" // fails to parse, so that the value is never misread
		}
		quoted := "'" + strings.ReplaceAll(string(value.Data), "'", "''") + "'"
		copy(sql[lit.Start:lit.End], quoted+strings.Repeat(" ", lit.End-lit.Start-len(quoted)))
	}
	return string(sql)
}

// CheckSyntax returns the syntax error in a script with standard strings. The
// grammar is Postgres 16's, so a newer node may still accept what fails here.
func CheckSyntax(script []byte) error {
	_, err := parseAll(string(script))
	return err
}

// deparse returns the SQL of one statement's tree.
func deparse(stmt *pg.Node) (string, error) {
	if treeDepth(stmt) > maxDepth {
		return "", errTooDeep()
	}
	sql, err := pg.Deparse(&pg.ParseResult{Stmts: []*pg.RawStmt{{Stmt: stmt}}})
	if err != nil {
		return "", pgerr.Refuse("the statement cannot be rewritten for several nodes: "+err.Error(),
			"Name its key, so that it runs on one node.")
	}
	return restoreJSONClauses(sql), nil
}

// selectOf returns SELECT expr.
func selectOf(expr *pg.Node) *pg.Node {
	return &pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: &pg.SelectStmt{
		TargetList:  []*pg.Node{pg.MakeResTargetNodeWithVal(expr, -1)},
		Op:          pg.SetOperation_SETOP_NONE,
		LimitOption: pg.LimitOption_LIMIT_OPTION_DEFAULT,
	}}}
}

// parseExpression returns the tree of one expression.
func parseExpression(sql string) (*pg.Node, error) {
	stmt, err := parse("SELECT (" + sql + "\n)")
	if err != nil {
		return nil, err
	}
	targets := stmt.GetSelectStmt().GetTargetList()
	if len(targets) != 1 {
		return nil, pgerr.New(pgerr.SyntaxError, "expected one expression", "Give exactly one expression.")
	}
	return targets[0].GetResTarget().GetVal(), nil
}

// qualifiedName splits a dotted name such as a function's, operator's or
// type's. The schema is empty if none was written.
func qualifiedName(parts []*pg.Node) (schema, name string) {
	if n := len(parts); n > 0 {
		name = parts[n-1].GetString_().GetSval()
		if n > 1 {
			schema = parts[n-2].GetString_().GetSval()
		}
	}
	return schema, name
}
