package routing

import (
	"maps"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// AtClock returns the statement with the given times in the place of now() and
// its kin, and the same column names. A statement that is neither a Read nor a
// Write, or that does not itself name the clock, is returned as it is.
func (p *Plan) AtClock(text *Text, clock Clock) (string, error) {
	if p.query == nil || !p.Effects.Any(catalog.Clock) {
		return string(text.SQL), nil
	}
	t, err := p.query.clocked()
	if t == nil {
		return string(text.SQL), err
	}
	return string(t.appendTo(nil, text, clock, nil)), nil
}

// clockTemplate returns nil if the statement's own text does not read the clock.
func (q *query) clockTemplate() (template, error) {
	stmt, err := q.text.parse()
	if err != nil {
		return nil, err
	}
	a, err := q.scope.analyze(q.text, stmt)
	if err != nil {
		return nil, err
	}
	if original := cloneNode(stmt); !a.pinClock(stmt) {
		return nil, nil
	} else if err := checkDeparses(original); err != nil {
		return nil, err
	}
	return newTemplate(q.text, stmt)
}

// pinClock replaces now() and its kin under root by clock holes, and reports whether there were any.
func (a *analysis) pinClock(root *pg.Node) (found bool) {
	readsClock := func(expr *pg.Node) bool {
		return slices.ContainsFunc(find[*pg.Node](expr), func(n *pg.Node) bool { return a.clockNode(n) != nil })
	}
	walk(root, func(part proto.Message) bool {
		switch part := part.(type) {
		case *pg.ResTarget:
			if part.Name == "" && !isStar(part.Val) && readsClock(part.Val) {
				part.Name = a.targetName(part)
			}
		case *pg.RangeFunction:
			// Only a call may stand in FROM.
			for _, function := range part.Functions {
				call := function.GetList().Items[0]
				if pinned := a.clockNode(call); pinned != nil {
					if name, _ := a.expressionName(call); part.Alias == nil {
						part.Alias = &pg.Alias{Aliasname: name}
					}
					call.Node = &pg.Node_CoalesceExpr{CoalesceExpr: &pg.CoalesceExpr{Args: []*pg.Node{pinned}}}
					found = true
				}
			}
		case *pg.Node:
			if pinned := a.clockNode(part); pinned != nil {
				part.Node, found = pinned.Node, true
			}
		}
		return true
	})
	return found
}

// clockNode returns what replaces expr if it reads the clock, or nil.
func (a *analysis) clockNode(expr *pg.Node) *pg.Node {
	time := func(index int) *pg.Node { return builtinCast(holeNode(clockHole, index), "timestamptz") }
	if call := expr.GetFuncCall(); call != nil && len(call.Args) == 0 {
		c := a.callAt[call]
		switch {
		case c == nil || c.reach.Effects != catalog.Clock:
			return nil
		case dottedName(call.Funcname).Name == "statement_timestamp":
			return time(1)
		}
		return time(0)
	}
	function := expr.GetSqlvalueFunction()
	if function == nil {
		return nil
	}
	to, ok := clockTypes[strings.TrimSuffix(function.Op.String(), "_N")]
	if !ok {
		return nil
	}
	if function.Typmod >= 0 {
		return builtinCast(time(0), to, pg.MakeAConstIntNode(int64(function.Typmod), -1))
	}
	return builtinCast(time(0), to)
}

var clockTypes = map[string]string{
	"SVFOP_CURRENT_DATE":      "date",
	"SVFOP_CURRENT_TIME":      "timetz",
	"SVFOP_CURRENT_TIMESTAMP": "timestamptz",
	"SVFOP_LOCALTIME":         "time",
	"SVFOP_LOCALTIMESTAMP":    "timestamp",
}

func isMomentType(name *pg.TypeName) bool {
	return name.ArrayBounds == nil && slices.Contains(slices.Collect(maps.Values(clockTypes)), lastName(name.Names))
}
