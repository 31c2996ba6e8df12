package routing

import (
	"math"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Cursor describes DECLARE, FETCH, MOVE or CLOSE.
type Cursor struct {
	// Name is empty for CLOSE ALL.
	Name string
	// Binary, Scroll, NoScroll and Hold are DECLARE's options.
	Binary, Scroll, NoScroll, Hold bool
	// Move discards the rows.
	Move      bool
	Direction Direction
	// Count is AllRows for ALL. It may be negative.
	Count int64
}

// Direction is how FETCH or MOVE counts.
type Direction uint8

// The directions.
const (
	Forward Direction = iota
	Backward
	Absolute
	Relative
)

// AllRows is the count of FETCH ALL.
const AllRows = math.MaxInt64

// The bits of DeclareCursorStmt.Options.
const (
	cursorBinary   = 0x01
	cursorScroll   = 0x02
	cursorNoScroll = 0x04
	cursorHold     = 0x20
)

// planDeclare gives no route, since the session must learn where the cursor is.
func (s *Scope) planDeclare(text *Text, stmt *pg.DeclareCursorStmt) (*Plan, error) {
	inner, err := s.planQuery(text, stmt.Query)
	if err != nil {
		return nil, err
	}
	return &Plan{Kind: Declare, Effects: inner.Effects, Cursor: &Cursor{
		Name:     stmt.Portalname,
		Binary:   stmt.Options&cursorBinary != 0,
		Scroll:   stmt.Options&cursorScroll != 0,
		NoScroll: stmt.Options&cursorNoScroll != 0,
		Hold:     stmt.Options&cursorHold != 0,
	}}, nil
}

func planFetch(stmt *pg.FetchStmt) *Plan {
	return &Plan{Kind: Fetch, Cursor: &Cursor{
		Name:      stmt.Portalname,
		Move:      stmt.Ismove,
		Direction: Direction(stmt.Direction - pg.FetchDirection_FETCH_FORWARD),
		Count:     stmt.HowMany,
	}}
}

// Explanation describes EXPLAIN.
type Explanation struct {
	// Route is EXPLAIN (ROUTE), which the proxy answers.
	Route   bool
	Analyze bool
	// Format is in lower case.
	Format string
}

// planExplain sends EXPLAIN, but for (ROUTE), wherever its statement would go alone.
func (s *Scope) planExplain(text *Text, stmt *pg.ExplainStmt) (*Plan, error) {
	plan := &Plan{Kind: Explain, Explain: &Explanation{Format: "text"}}
	generic := false
	for _, node := range stmt.Options {
		option := node.GetDefElem()
		value := strings.ToLower(option.Arg.GetString_().GetSval())
		off := value == "false" || value == "off" || option.Arg.GetInteger() != nil && option.Arg.GetInteger().Ival == 0
		switch option.Defname {
		case "route":
			plan.Explain.Route = !off
		case "analyze":
			plan.Explain.Analyze = !off
		case "generic_plan":
			generic = !off
		case "format":
			plan.Explain.Format = value
		}
	}
	query := stmt.Query
	if declare := query.GetDeclareCursorStmt(); declare != nil {
		query = declare.Query
	}
	if plan.Explain.Route || !isQuery(asCreateTable(query)) {
		return plan, nil
	}
	// Without values there is nothing to choose a node by. Sizes are summed on the home node.
	if generic && len(find[*pg.ParamRef](query)) > 0 || !plan.Explain.Analyze && s.planSummed(text, query) != nil {
		plan.route = fixedRoute(s.Snapshot.Home.Set())
		return plan, nil
	}
	inner, err := s.planStatement(text, query)
	if err != nil {
		return nil, err
	}
	if inner.Kind == Read || inner.Kind == Write {
		plan.route = inner.route
	}
	if plan.Explain.Analyze {
		reach, settings := s.statementReach(text, query)
		plan.Effects, plan.Settings = inner.Effects, withOpaqueSettings(settings, reach)
		if reach.Effects.Any(catalog.Migrates) {
			plan.route = nil
		}
	}
	return plan, nil
}

// Inner splits EXPLAIN or DECLARE into the words before its statement, and that statement.
func (t *Text) Inner() (prefix string, inner *Text) {
	l := t.lexer()
	if l.take("declare") {
		l.next()
		for tok := l.next(); tok.kind != endToken && !l.is(tok, "for"); {
			tok = l.next()
		}
	} else {
		l.take("explain")
		l.skipExplainOptions()
	}
	inner = new(Text)
	inner.Scan(t.SQL[l.pos:], t.backslashQuotes)
	inner.Offset += t.Offset + l.pos
	return string(t.SQL[:l.pos]) + " ", inner
}

func (l *lexer) skipExplainOptions() {
	ahead := *l
	if ahead.take("(") {
		first := ahead.peek()
		starts := func(word string) bool { return ahead.is(first, word) }
		if !slices.ContainsFunc([]string{"(", "select", "with", "values", "table"}, starts) {
			for tok := l.next(); tok.kind != endToken && !l.is(tok, ")"); {
				tok = l.next()
			}
		}
		return
	}
	if !l.take("analyze") {
		l.take("analyse")
	}
	l.take("verbose")
}
