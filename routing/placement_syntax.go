package routing

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// placementSyntax is the part of a statement that only pgshard understands, at
// SQL[start:end]. Its table names are as they were written.
type placementSyntax struct {
	start, end int
	Placing
	closeTo  catalog.Name
	ifExists bool
	// direct marks EXECUTE DIRECT, of query on node.
	direct      bool
	node, query string
}

// appendBlanked appends sql with a space for each character of this part.
func (own *placementSyntax) appendBlanked(buf, sql []byte) []byte {
	buf = append(buf, sql[:own.start]...)
	buf = append(buf, bytes.Repeat([]byte{' '}, utf8.RuneCount(sql[own.start:own.end]))...)
	return append(buf, sql[own.end:]...)
}

// WithoutPlacement returns a script in syntax that Postgres knows, with every
// other character in its position.
func WithoutPlacement(script []byte, backslashQuotes bool) (standard []byte) {
	var text Text
	for len(script) > 0 {
		rest := text.Scan(script, backslashQuotes)
		statement := script[:len(script)-len(rest)]
		own, _ := parsePlacement(&text) // the error is reported when the statement runs
		if own == nil {
			own = new(placementSyntax)
		}
		standard = own.appendBlanked(append(standard, statement[:text.Offset]...), statement[text.Offset:])
		script = rest
	}
	return standard
}

// placementParser reads the spellings of Postgres-XC, Greenplum and SynSQL. It
// keeps its first error.
type placementParser struct {
	lexer
	err error
}

// parsePlacement returns nil for a statement that is wholly Postgres's.
func parsePlacement(text *Text) (*placementSyntax, error) {
	p := placementParser{lexer: text.lexer()}
	own := &placementSyntax{end: len(text.SQL)}
	switch {
	case p.take("create", "node", "group"):
		own.Placing = Placing{Action: CreateGroup, Tag: "CREATE NODE GROUP", Group: p.placeName()}
		p.expect("with")
		own.Spec.To = p.list(p.placeName)
	case p.take("drop", "node", "group"):
		own.Placing = Placing{Action: DropGroup, Tag: "DROP NODE GROUP", Group: p.placeName()}
	case p.take("deploy", "table"):
		p.deploy(own)
	case p.take("execute", "direct", "on"):
		p.executeDirect(own)
	case p.take("alter", "table") && p.alterTable(own):
	case p.take("create") && p.createTable(own):
		return own, p.err
	default:
		return nil, nil
	}
	p.expectEnd()
	return own, p.err
}

func (p *placementParser) deploy(own *placementSyntax) {
	own.Placing = Placing{Action: Deploy, Tag: "DEPLOY TABLE", Table: p.tableName()}
	for p.err == nil && p.peek().kind != endToken {
		if p.take("close", "to") {
			own.closeTo = p.tableName()
			continue
		}
		p.expect("on")
		count := p.next()
		own.Spec.Partitions, _ = strconv.Atoi(string(p.text(count)))
		if count.kind != numberToken {
			p.unexpected(count)
		} else if own.Spec.Partitions < 1 || own.Spec.Partitions > 1<<16 {
			p.fail(pgerr.New(pgerr.InvalidParameter, "a table has 1 to 65536 partitions", "Give a count in that range."))
		}
		if !p.take("partition") {
			p.expect("partitions")
		}
	}
}

func (p *placementParser) executeDirect(own *placementSyntax) {
	p.take("node")
	nodes := p.list(p.placeName)
	if len(nodes) > 1 {
		p.fail(pgerr.Refuse("EXECUTE DIRECT runs on one node", "Run it once for each node."))
	}
	query := p.next()
	own.node = nodes[0]
	if own.query, own.direct = p.stringValue(query); !own.direct {
		p.unexpected(query)
	}
}

// alterTable reports false for the forms that are Postgres's.
func (p *placementParser) alterTable(own *placementSyntax) bool {
	own.ifExists = p.take("if", "exists")
	p.take("only")
	own.Placing = Placing{Action: Stage, Tag: "ALTER TABLE", Table: p.tableName()}
	switch {
	case p.take("set", "hash", "key"):
		own.Spec.Key = p.list(p.columnName)
	case p.take("set", "datacenter"):
		own.Spec.To = []string{p.placeName()}
	default:
		p.take("set")
		own.Action = Replace
		return p.clauses(&own.Spec)
	}
	return true
}

// createTable looks for placement clauses outside brackets. They come last, or
// before PARTITION BY or the AS of a query.
func (p *placementParser) createTable(own *placementSyntax) bool {
	_ = p.take("local") || p.take("global")
	_ = p.take("unlogged") || p.take("temp") || p.take("temporary")
	if !p.take("table") {
		return false
	}
	p.take("if", "not", "exists")
	own.Placing = Placing{Action: PlaceNew, Table: p.tableName()}
	for own.start = p.peek().start; !p.clauses(&own.Spec); own.start = p.peek().start {
		if tok := p.next(); tok.kind == endToken {
			return false
		} else if p.is(tok, "(") {
			p.until(")")
		}
	}
	if !p.is(p.peek(), "as") && !p.is(p.peek(), "partition") {
		p.expectEnd()
	}
	if own.Spec.Policy = cmp.Or(own.Spec.Policy, catalog.Hash); p.err == nil {
		own.end = p.pos
	}
	return true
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
		name, _ = p.stringValue(tok)
	}
	if name == "" {
		p.unexpected(tok)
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
