package oracle

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Case is a list of statements for one connection, and how to judge their answers.
type Case struct {
	Name       string
	Statements []Statement
	// Ordered compares rows in order. Otherwise they compare as a multiset.
	Ordered bool
	// Strategy is the dearest that the last statement may take, or "" for any.
	Strategy string
	// Refused expects SQLSTATE 0A000 for the last statement, which the oracle does not run.
	Refused bool
}

// Statement is SQL with its parameters in text form. A nil parameter is NULL.
type Statement struct {
	SQL    string
	Params [][]byte
}

// strategies are in order of cost.
var strategies = []string{"single", "scatter", "gather"}

// ParseCases reads a case file: a "-- name flags" line opens each case, and
// each further line is a statement.
func ParseCases(file string) ([]Case, error) {
	var cases []Case
	for i, line := range strings.Split(file, "\n") {
		line = strings.TrimSpace(line)
		switch header, isHeader := strings.CutPrefix(line, "-- "); {
		case line == "":
		case isHeader:
			name, flags, _ := strings.Cut(header, " ")
			c, err := NewCase(flags)
			if err != nil {
				return nil, fmt.Errorf("line %d: %w", i+1, err)
			}
			c.Name = name
			cases = append(cases, c)
		case len(cases) == 0:
			return nil, fmt.Errorf(`line %d: a statement comes before the first "-- name" line`, i+1)
		default:
			last := &cases[len(cases)-1]
			last.Statements = append(last.Statements, parseStatement(line))
		}
	}
	return cases, nil
}

// NewCase makes a case from flags and statements, each spelled as in a case file.
func NewCase(flags string, statements ...string) (Case, error) {
	var c Case
	for flag := range strings.FieldsSeq(flags) {
		switch {
		case flag == "ordered":
			c.Ordered = true
		case flag == "refused":
			c.Refused = true
		case slices.Contains(strategies, flag):
			c.Strategy = flag
		default:
			return Case{}, fmt.Errorf("unknown flag %q", flag)
		}
	}
	for _, line := range statements {
		c.Statements = append(c.Statements, parseStatement(line))
	}
	return c, nil
}

// OnlySelects reports whether every statement begins with SELECT.
func (c Case) OnlySelects() bool {
	return !slices.ContainsFunc(c.Statements, func(s Statement) bool {
		return !strings.HasPrefix(strings.ToUpper(s.SQL), "SELECT")
	})
}

func parseStatement(line string) Statement {
	sql, values, _ := strings.Cut(line, ` \bind `)
	s := Statement{SQL: sql}
	for value := range strings.FieldsSeq(values) {
		if value == "NULL" {
			s.Params = append(s.Params, nil)
		} else {
			s.Params = append(s.Params, []byte(value))
		}
	}
	return s
}

var placeholder = regexp.MustCompile(`\$\d+`)

// inlined writes the parameters into the SQL, as drivers do for the simple protocol.
func (s Statement) inlined() string {
	return placeholder.ReplaceAllStringFunc(s.SQL, func(match string) string {
		n, _ := strconv.Atoi(match[1:]) // 0 when out of range
		switch {
		case n < 1 || n > len(s.Params):
			return match
		case s.Params[n-1] == nil:
			return "NULL"
		default:
			return "'" + strings.ReplaceAll(string(s.Params[n-1]), "'", "''") + "'"
		}
	})
}
