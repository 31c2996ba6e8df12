package routing

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Placing is what a statement says about placement.
type Placing struct {
	Action PlacingAction
	Table  catalog.Name
	// Spec holds only what the statement gives.
	Spec catalog.TableSpec
	// Group names a node group, whose nodes are Spec.To.
	Group string
	// Tag answers a statement that the nodes do not run.
	Tag string
}

// PlacingAction is what to do with a Placing.
type PlacingAction uint8

// The actions.
const (
	// PlaceNew places the table that the statement creates.
	PlaceNew PlacingAction = iota + 1
	// Replace changes the given parts of a table's placement.
	Replace
	// Stage records a key or a node group for the next Deploy.
	Stage
	// Deploy applies what was staged, with a partition count or a table to be close to.
	Deploy
	CreateGroup
	DropGroup
)

// placementParser reads the spellings of Postgres-XC, Greenplum and SynSQL. It
// keeps its first error, and reads nothing after that.
type placementParser struct {
	lexer
	scope *Scope
	err   error
}

// planPlacement returns nil unless the statement says something about placement.
func (s *Scope) planPlacement(text *Text) (*Plan, error) {
	p := placementParser{lexer: text.lexer(), scope: s}
	var placing *Placing
	switch {
	case p.take("create", "node", "group"):
		placing = &Placing{Action: CreateGroup, Tag: "CREATE NODE GROUP", Group: p.placeName()}
		p.expect("with")
		placing.Spec.To = p.list(p.placeName)
	case p.take("drop", "node", "group"):
		placing = &Placing{Action: DropGroup, Tag: "DROP NODE GROUP", Group: p.placeName()}
	case p.take("deploy", "table"):
		placing = p.deploy()
	case p.take("alter", "table"):
		placing = p.alterTable()
	case p.take("execute", "direct", "on"):
		text.pinAll()
		return p.executeDirect()
	case p.take("create"):
		return p.createTable(text)
	}
	if placing == nil {
		return nil, nil
	}
	p.expectEnd()
	plan := s.everywhere(text)
	plan.DDL.SQL, plan.DDL.Placing = "", placing
	return plan, p.err
}

func (p *placementParser) deploy() *Placing {
	placing := &Placing{Action: Deploy, Tag: "DEPLOY TABLE", Table: p.existing(p.tableName())}
	for p.err == nil && p.peek().kind != endToken {
		if p.take("close", "to") {
			placing.Spec.CloseTo = p.existing(p.tableName()).SQL()
			continue
		}
		p.expect("on")
		count := p.next()
		placing.Spec.Partitions, _ = strconv.Atoi(string(p.text(count)))
		if count.kind != numberToken {
			p.unexpected(count)
		} else if placing.Spec.Partitions < 1 || placing.Spec.Partitions > 1<<16 {
			p.fail(pgerr.New(pgerr.InvalidParameter, "a table has 1 to 65536 partitions", "Give a count in that range."))
		}
		if !p.take("partition") {
			p.expect("partitions")
		}
	}
	return placing
}

// alterTable returns nil for the forms of ALTER TABLE that are Postgres's.
func (p *placementParser) alterTable() *Placing {
	ifExists := p.take("if", "exists")
	p.take("only")
	name := p.tableName()
	placing := &Placing{Action: Replace, Tag: "ALTER TABLE"}
	switch {
	case p.take("set", "hash", "key"):
		placing.Action, placing.Spec.Key = Stage, p.list(p.columnName)
	case p.take("set", "datacenter"):
		placing.Action, placing.Spec.To = Stage, []string{p.placeName()}
	default:
		if p.take("set"); !p.clauses(&placing.Spec) {
			return nil
		}
	}
	if ifExists && p.scope.relation(name.Schema, name.Name) == nil {
		placing.Action = 0
		return placing
	}
	placing.Table = p.existing(name)
	return placing
}

// createTable plans CREATE TABLE with its placement clauses blanked out. They
// come last, or before the AS of a query.
func (p *placementParser) createTable(text *Text) (*Plan, error) {
	_ = p.take("local") || p.take("global")
	_ = p.take("unlogged") || p.take("temp") || p.take("temporary")
	if !p.take("table") {
		return nil, nil
	}
	p.take("if", "not", "exists")
	name, _ := p.dottedName(p.next())
	placing := &Placing{Action: PlaceNew, Table: catalog.Name{Schema: p.scope.creationSchema(name.Schema), Name: name.Name}}
	start, end := p.findClauses(&placing.Spec)
	if start == end || p.err != nil {
		return nil, p.err
	}
	if placing.Spec.Policy == "" {
		placing.Spec.Policy = catalog.Hash
	}

	sql := bytes.Clone(text.SQL)
	copy(sql[start:], bytes.Repeat([]byte{' '}, end-start))
	var plain Text
	plain.Scan(sql, text.backslashQuotes)
	text.pinAll()
	plan, err := p.scope.planStandard(&plain)
	switch {
	case err != nil:
		return nil, err
	case plan.Effects.Any(catalog.UsesTemporary):
		return nil, pgerr.Refuse("a temporary table lives on the home node", "Leave out the placement clause.")
	case p.scope.relationIn(placing.Table.Schema, name.Name) == nil:
		plan.DDL.Placing = placing
	}
	return plan, nil
}

// findClauses returns where the placement clauses are, outside brackets.
func (p *placementParser) findClauses(spec *catalog.TableSpec) (start, end int) {
	for inQuery := false; p.err == nil && p.peek().kind != endToken; {
		start = p.peek().start
		if p.clauses(spec) {
			if inQuery || !p.is(p.peek(), "as") && !p.is(p.peek(), "partition") {
				p.expectEnd()
			}
			return start, p.pos
		}
		switch tok := p.next(); {
		case p.is(tok, "("):
			p.until(")")
		case p.is(tok, "as"):
			inQuery = true
		}
	}
	return 0, 0
}

// clauses reads a policy, nodes or both, and reports whether there was either.
func (p *placementParser) clauses(spec *catalog.TableSpec) bool {
	start := p.pos
	switch {
	case p.take("distribute", "by", "hash"), p.take("distributed", "by"):
		spec.Policy, spec.Key = catalog.Hash, p.list(p.columnName)
	case p.take("distribute", "by", "replication"), p.take("distributed", "replicated"):
		spec.Policy = catalog.Replicated
	case p.take("distribute", "by", "roundrobin"), p.take("distribute", "by", "round", "robin"), p.take("distributed", "randomly"):
		spec.Policy = catalog.Random
	case p.take("distribute", "by"):
		p.fail(pgerr.Refuse(fmt.Sprintf("cannot distribute by %s", p.text(p.peek())), "Use HASH (columns), REPLICATION or ROUNDROBIN."))
	}
	if p.take("to", "node") || p.take("to", "group") {
		spec.To = p.list(p.placeName)
	}
	return p.pos != start
}

// list reads items with commas between, in parentheses or not.
func (p *placementParser) list(item func() string) []string {
	enclosed := p.take("(")
	items := []string{item()}
	for p.err == nil && p.take(",") {
		items = append(items, item())
	}
	if enclosed {
		p.expect(")")
	}
	return items
}

// columnName returns a column spelled as in SQL, as a TableSpec holds it.
func (p *placementParser) columnName() string {
	tok := p.next()
	name, ok := p.name(tok)
	if !ok {
		p.unexpected(tok)
	}
	return sqltext.Ident(name)
}

// placeName returns the name of a node or a group, which may be a string.
func (p *placementParser) placeName() string {
	tok := p.next()
	name, ok := p.name(tok)
	if !ok {
		if name, ok = p.stringValue(tok); !ok {
			p.unexpected(tok)
		}
	}
	return name
}

func (p *placementParser) tableName() catalog.Name {
	tok := p.next()
	name, ok := p.dottedName(tok)
	if !ok {
		p.unexpected(tok)
	}
	return name
}

// existing resolves the name of a table that can be placed.
func (p *placementParser) existing(name catalog.Name) catalog.Name {
	table := p.scope.relation(name.Schema, name.Name)
	switch {
	case table == nil:
		p.fail(errNoRelation(name))
		return name
	case table.Temporary:
		p.fail(pgerr.Refuse("a temporary table lives on the home node", "Place only tables that are not temporary."))
	}
	return table.Name
}

func errNoRelation(name catalog.Name) error {
	return pgerr.New(pgerr.UndefinedTable, fmt.Sprintf("relation %q does not exist", strings.TrimPrefix(name.String(), ".")),
		"Check the name and the search path.")
}

func (p *placementParser) expect(want string) {
	if !p.take(want) {
		p.unexpected(p.peek())
	}
}

func (p *placementParser) expectEnd() {
	if tok := p.peek(); tok.kind != endToken {
		p.unexpected(tok)
	}
}

func (p *placementParser) unexpected(tok token) {
	err := p.syntaxError(tok)
	err.Hint = "See docs/schema.md for the forms of placement in SQL."
	p.fail(err)
}

func (p *placementParser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}
