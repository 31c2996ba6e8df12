package routing

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Chain is a statement with WITH queries that write. Each of those runs as a
// statement of its own, and its rows stand in for it in the steps after it.
//
// In Postgres no part of such a statement sees another's changes. So a table
// that is read after it is written is fetched beforehand, and a write leaves
// out the rows that an earlier one returned.
type Chain struct {
	// Steps ends with the main statement.
	Steps []*ChainStep
	// collated is true if a value may have a collation other than its type's.
	collated bool
}

// ChainStep is one statement of a Chain.
type ChainStep struct {
	name    string
	aliases []string
	stmt    *pg.Node
	// keyWidth counts the outputs that were added to identify the rows it writes.
	keyWidth int
	// Rows is its result, once it has run.
	Rows *Rows
}

// Writes reports whether the step is an INSERT, UPDATE, DELETE or MERGE.
func (step *ChainStep) Writes() bool { return writtenRelation(step.stmt) != nil }

func (s *Scope) planChain(stmt *pg.Node) (*Chain, error) {
	with := *withOf(stmt)
	last := -1
	for i, item := range with.GetCtes() {
		if writtenRelation(item.GetCommonTableExpr().Ctequery) != nil {
			last = i
		}
	}
	if last < 0 || with.Recursive && refersAhead(with, last) {
		return nil, pgerr.Refuse("these WITH queries cannot write across nodes",
			"Put those that write at the top level, each after the ones that it uses.")
	}
	chain := &Chain{collated: s.hasCollations(stmt)}
	for _, item := range with.Ctes[:last+1] {
		query := item.GetCommonTableExpr()
		step := &ChainStep{name: query.Ctename, stmt: query.Ctequery}
		if !step.Writes() {
			if !slices.ContainsFunc(find[*pg.RangeVar](stmt), func(r *pg.RangeVar) bool { return r.Relname == step.name }) {
				continue
			}
			step.stmt = selectAll(&pg.RangeVar{Relname: step.name, Inh: true}, &pg.WithClause{Ctes: []*pg.Node{item}, Recursive: with.Recursive})
		}
		for _, alias := range query.Aliascolnames {
			step.aliases = append(step.aliases, alias.GetString_().GetSval())
		}
		chain.Steps = append(chain.Steps, step)
	}
	names := cteNames(with)
	*withOf(stmt) = joinWith(nil, &pg.WithClause{Ctes: with.Ctes[last+1:], Recursive: with.Recursive})
	chain.Steps = append(chain.Steps, &ChainStep{stmt: stmt})
	return chain, s.isolateSteps(chain, names)
}

func refersAhead(with *pg.WithClause, last int) bool {
	names := cteNames(with)
	for i, item := range with.Ctes[:last+1] {
		if slices.ContainsFunc(find[*pg.RangeVar](item), func(r *pg.RangeVar) bool { return slices.Contains(names[i+1:], r.Relname) }) {
			return true
		}
	}
	return false
}

// Command returns step i, with the rows of the earlier steps that it uses.
// params counts the statement's parameters.
func (chain *Chain) Command(i, params int) (Command, error) {
	stmt := cloneNode(chain.Steps[i].stmt)
	used := map[string]bool{}
	for _, mention := range find[*pg.RangeVar](stmt) {
		used[mention.Relname] = true
	}
	var command Command
	var queries []string
	add := func(name string, rows *Rows, columns []int, names []string) {
		if used[name] {
			queries = append(queries, fmt.Sprintf("%s AS (%s)", sqltext.Ident(name), rows.selectSQL(columns, names, params+len(command.Arrays))))
			command.Arrays = append(command.Arrays, rows.arrays(columns)...)
		}
	}
	for _, step := range chain.Steps[:i] {
		names := make([]string, len(step.Rows.Columns))
		for j, column := range step.Rows.Columns {
			names[j] = column.Name
		}
		copy(names, step.aliases)
		columns, own := upTo(len(names)), len(names)-step.keyWidth
		add(step.name, step.Rows, columns[:own], names[:own])
		add(step.keysName(), step.Rows, columns[own:], names[own:])
	}
	var c clauses
	if len(queries) > 0 {
		stand, err := parse("WITH " + strings.Join(queries, ", ") + " SELECT")
		if err != nil {
			return command, err
		}
		*withOf(stmt) = joinWith(stand.GetSelectStmt().WithClause, *withOf(stmt))
	}
	command.SQL = c.statement(stmt)
	return command, c.err
}

// CollationsSQL returns a query for one row with the collation of each column
// that step i has returned. It is empty if all have their type's own.
func (chain *Chain) CollationsSQL(i int, command Command) (string, error) {
	step := chain.Steps[i]
	if !chain.collated || len(step.Rows.Columns) == 0 {
		return "", nil
	}
	var c clauses
	query := command.SQL
	if step.Writes() {
		stmt, err := parse(command.SQL)
		if err != nil {
			return "", err
		}
		from := slices.Concat([]*pg.Node{rangeVarNode(writtenRelation(stmt))},
			stmt.GetUpdateStmt().GetFromClause(), stmt.GetDeleteStmt().GetUsingClause())
		query = c.with(*withOf(stmt)) + c.query(newSelect(*returningOf(stmt), from...))
	}
	names, outputs := make([]string, len(step.Rows.Columns)), make([]string, len(step.Rows.Columns))
	for j := range names {
		names[j] = rowsColumnName(j)
		outputs[j] = fmt.Sprintf(`NULLIF(pg_catalog.pg_collation_for(CAST(%s AS pg_catalog.text)), '"default"')`, names[j])
	}
	return fmt.Sprintf("SELECT %s FROM (SELECT) AS one LEFT JOIN (%s) AS %s (%s) ON false",
		strings.Join(outputs, ", "), query, rowsName, strings.Join(names, ", ")), c.err
}

func (s *Scope) hasCollations(stmt *pg.Node) bool {
	reach := s.reachOf(nil, stmt)
	collated := func(column catalog.Column) bool { return column.Collation != "" }
	return len(find[*pg.CollateClause](stmt)) > 0 || slices.ContainsFunc(s.tables(slices.Concat(reach.Reads, reach.Writes)),
		func(table *catalog.Relation) bool { return slices.ContainsFunc(table.Columns, collated) })
}
