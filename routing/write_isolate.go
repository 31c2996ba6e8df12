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

// writtenBy is a step's write.
type writtenBy struct {
	step   *ChainStep
	target *Target
	reach  catalog.Reach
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
		if !step.Writes() {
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
