package routing

import (
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// CopyOutPlan is a COPY TO STDOUT whose rows may be on several nodes.
type CopyOutPlan struct {
	// Query gives the rows.
	Query   string
	Options CopyOptions
	// tail is the statement from its TO on.
	tail string
}

// EmptySQL returns a COPY of no rows with these columns and the statement's
// options. Postgres checks the options, and answers with the header and trailer.
func (c *CopyOutPlan) EmptySQL(columns []string) string {
	list := make([]string, len(columns))
	for i, name := range columns {
		list[i] = "NULL AS " + sqltext.Ident(name)
	}
	return "COPY (SELECT " + strings.Join(list, ", ") + " WHERE false) " + c.tail
}

// planCopyOut plans COPY TO as the query that gives its rows. The query's
// literals come first in the statement, so its route serves the whole.
func (s *Scope) planCopyOut(text *Text, syntax *copySyntax) (*Plan, error) {
	query := syntax.query
	if query == "" {
		table := s.relation(syntax.table.Schema, syntax.table.Name)
		if table == nil || table.Kind != catalog.Table && table.Kind != catalog.MaterializedView {
			return s.atHome(CopyOut), nil
		}
		columns, ok := copiedColumns(table, syntax.columns)
		if !ok {
			return s.atHome(CopyOut), nil
		}
		query = "SELECT " + columnList(columns) + " FROM ONLY " + table.Name.SQL()
	}
	var inner Text
	inner.Scan([]byte(query), text.backslashQuotes)
	rows, err := s.Plan(&inner)
	if err != nil {
		return nil, err
	}
	if rows.Kind != Read && rows.Kind != Write && rows.Kind != Inspect && rows.Kind != Local {
		return s.atHome(CopyOut), nil
	}
	plan := &Plan{Kind: CopyOut, Effects: rows.Effects, Sequences: rows.Sequences, Settings: rows.Settings, route: rows.route}
	if syntax.onServer {
		home := s.Snapshot.Home
		if node, ok := rows.OneNode(&Args{Text: &inner}, home.Set()); !ok || node != home {
			return nil, errCopyOnServer()
		}
		plan.route = fixedRoute(home.Set())
		return plan, nil
	}
	plan.CopyOut = &CopyOutPlan{Query: query, Options: readCopyOptions(syntax.options), tail: syntax.tail}
	// Another node's own binary COPY would show its own type OIDs.
	atHome := rows.route != nil && rows.route.anyOf == s.Snapshot.Home.Set()
	if rows.Kind == Inspect || plan.CopyOut.Options.Binary && !atHome {
		plan.route = nil
	}
	return plan, nil
}

func columnList(columns []catalog.Column) string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = sqltext.Ident(column.Name)
	}
	return strings.Join(names, ", ")
}
