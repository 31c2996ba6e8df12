package routing

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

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

// writtenBy is a step's write.
type writtenBy struct {
	step   *ChainStep
	target *Target
	reach  catalog.Reach
}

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
	chain := &Chain{}
	for _, item := range with.Ctes[:last+1] {
		query := item.GetCommonTableExpr()
		step := &ChainStep{name: query.Ctename, stmt: query.Ctequery}
		if writtenRelation(step.stmt) == nil {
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

// isolateSteps keeps each step from seeing what those before it write.
func (s *Scope) isolateSteps(chain *Chain, ctes []string) error {
	var earlier []writtenBy
	var frozen []*ChainStep
	for _, step := range chain.Steps {
		var written []catalog.Name
		for _, w := range earlier {
			written = append(written, w.reach.Writes...)
		}
		if err := s.freezeReads(step, written, ctes, &frozen); err != nil {
			return err
		}
		if writtenRelation(step.stmt) == nil {
			continue
		}
		t, err := s.target(writtenRelation(step.stmt))
		if err != nil {
			return err
		}
		this := writtenBy{step, t, s.reachOf(nil, step.stmt)}
		for _, before := range earlier {
			if err := s.separate(before, this); err != nil {
				return err
			}
		}
		earlier = append(earlier, this)
	}
	chain.Steps = append(frozen, chain.Steps...)
	return nil
}

// freezeReads points a step's reads of the written tables at steps that fetch them first.
func (s *Scope) freezeReads(step *ChainStep, written []catalog.Name, ctes []string, frozen *[]*ChainStep) error {
	isWritten := func(name catalog.Name) bool { return slices.Contains(written, name) }
	ctes = slices.Clone(ctes)
	for _, nested := range find[*pg.WithClause](step.stmt) {
		ctes = append(ctes, cteNames(nested)...)
	}
	var err error
	walk(step.stmt, func(part proto.Message) bool {
		switch part := part.(type) {
		case *pg.LockingClause:
			return false
		case *pg.FuncCall:
			if slices.ContainsFunc(s.callReach(nil, part).Reads, isWritten) {
				err = errChain("a function reads a table that an earlier part writes")
			}
		case *pg.RangeVar:
			if part == writtenRelation(step.stmt) || !slices.ContainsFunc(s.reachOf(nil, part).Reads, isWritten) {
				break
			}
			if part.Schemaname == "" && slices.Contains(ctes, part.Relname) {
				err = errChain("a WITH query has the name of a table that is written")
			}
			freeze(part, frozen)
		}
		return true
	})
	return err
}

func freeze(table *pg.RangeVar, frozen *[]*ChainStep) {
	query := selectAll(&pg.RangeVar{Schemaname: table.Schemaname, Relname: table.Relname, Inh: table.Inh}, nil)
	i := slices.IndexFunc(*frozen, func(step *ChainStep) bool { return proto.Equal(step.stmt, query) })
	if i < 0 {
		i = len(*frozen)
		*frozen = append(*frozen, &ChainStep{name: fmt.Sprintf("pgshard_before_%d", i), stmt: query})
	}
	if table.Alias == nil {
		table.Alias = &pg.Alias{Aliasname: table.Relname}
	}
	table.Catalogname, table.Schemaname, table.Relname, table.Inh = "", "", (*frozen)[i].name, true
}

// separate keeps a write from acting on what an earlier one did.
func (s *Scope) separate(before, this writtenBy) error {
	insert := this.step.stmt.GetInsertStmt()
	links := func(child, parent *catalog.Relation) bool {
		return slices.ContainsFunc(child.ForeignKeys, func(key *catalog.ForeignKey) bool { return key.To == parent.Name })
	}
	if before.step.stmt.GetDeleteStmt() != nil && links(this.target.Table, before.target.Table) ||
		before.step.stmt.GetDeleteStmt() == nil && insert != nil && before.target.Table != this.target.Table && links(before.target.Table, this.target.Table) {
		return errChain("a foreign key between its tables would be checked before all parts have run")
	}
	if !slices.Contains(before.reach.Writes, this.target.Table.Name) || insert != nil && insert.OnConflictClause.GetAction() != pg.OnConflictAction_ONCONFLICT_UPDATE {
		return nil
	}
	where, beforeKey, key := whereOf(this.step.stmt), s.primaryKey(before.target), s.primaryKey(this.target)
	switch {
	case before.target.Table == this.target.Table && where != nil && before.step.stmt.GetDeleteStmt() != nil:
		return nil
	case before.target.Table != this.target.Table || where == nil || beforeKey == nil || key == nil:
		return errChain("two of its parts may write the same rows")
	}
	var c clauses
	if before.step.keyWidth == 0 {
		before.step.keyWidth = len(beforeKey)
		for _, column := range beforeKey {
			returning := returningOf(before.step.stmt)
			*returning = append(*returning, pg.MakeResTargetNodeWithVal(c.parsed(column), -1))
		}
	}
	untouched := c.parsed(fmt.Sprintf("(%s) NOT IN (SELECT * FROM %s)", strings.Join(key, ", "), sqltext.Ident(before.step.keysName())))
	*where = andNode(*where, untouched)
	return c.err
}

func (step *ChainStep) keysName() string { return "pgshard_keys_" + step.name }

func errChain(why string) error {
	return pgerr.Refuse("this statement with WITH queries that write cannot run across nodes: "+why,
		"Run its parts as separate statements in one transaction.")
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
