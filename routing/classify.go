package routing

import (
	pg "github.com/pganalyze/pg_query_go/v5"
)

// build plans a statement. The plan may keep text, which nothing else holds.
func (s *Scope) build(text *Text) (*Plan, error) {
	if len(text.SQL) == 0 {
		return s.atHome(Empty), nil
	}
	stmt, err := text.parse()
	if err != nil {
		return nil, err
	}
	text.pinSyntax(stmt)
	return s.planStatement(text, stmt)
}

func (s *Scope) planStatement(text *Text, stmt *pg.Node) (*Plan, error) {
	switch stmt.Node.(type) {
	}
	return s.atHome(Local), nil
}

// atHome returns a plan that sends its statement to the home node.
func (s *Scope) atHome(kind Kind) *Plan {
	return &Plan{Kind: kind, route: fixedRoute(s.Snapshot.Home.Set())}
}
