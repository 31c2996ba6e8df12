package routing

import (
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// maxNestedCode bounds code within strings within code.
const maxNestedCode = 8

// body is the code of a function or a DO block, in SQL or PL/pgSQL. It is read
// from tokens: the parser's PL/pgSQL support rejects valid bodies, since it has
// no catalog, and recurses in C without a bound.
type body struct {
	mentions
	// ddl holds the statements that change the schema.
	ddl []lexer
	// computedDDL holds the known start of each such statement that is built at run time.
	computedDDL []lexer
	// conditions are the words of its exception handlers.
	conditions []string
	depth      int
}

// readBody reads code in the given language.
func readBody(language, code string) *body {
	var b body
	if language != "sql" && language != "plpgsql" {
		b.effects = catalog.Opaque
		return &b
	}
	b.addCode(code)
	b.classifyDDL()
	return &b
}

func (b *body) addCode(code string) {
	if b.depth++; b.depth > maxNestedCode {
		b.effects |= catalog.Opaque
		return
	}
	l := lexer{src: []byte(code)}
	for declaring, handling := false, false; l.peek().kind != endToken; {
		switch word := l.keyword(l.peek()); {
		case l.take(";"), l.take("loop"), l.take("else"):
		case l.take("<<"):
			l.until(">>")
		case l.take("#"): // a compiler option and its value
			l.next()
			l.next()
		case l.take("begin"):
			l.take("atomic")
			declaring = false
		case l.take("declare"):
			declaring = true
		case declaring, l.assigns():
			b.scanSQL(l.until(";"))
		case l.take("exception"):
			handling = true
		case word == "when" && handling:
			condition := l.until("then")
			b.conditions = append(b.conditions, condition.keywords()...)
			b.scanSQL(condition)
		case word == "if", word == "elsif", word == "elseif", word == "case", word == "when":
			b.scanSQL(l.until("then"))
		case word == "while", word == "for", word == "foreach":
			b.addQuery(l.until("loop"))
		default:
			b.addStatement(l.until(";"))
		}
	}
	b.depth--
}

// assigns reports whether an assignment comes next: a variable may be named like a command.
func (l *lexer) assigns() bool {
	ahead := *l
	ahead.next()
	return ahead.take(":=") || ahead.take("=") || ahead.take(".") || ahead.take("[")
}

// addQuery adds a statement that may end in EXECUTE and a string.
func (b *body) addQuery(l lexer) {
	b.scanSQL(l)
	if l.until("execute"); l.peek().kind != endToken {
		b.addDynamic(l)
	}
}

// addDynamic adds the expression that EXECUTE runs.
func (b *body) addDynamic(l lexer) {
	formatted := l.take("format", "(")
	start, ok := l.stringValue(l.next())
	head := lexer{src: []byte(start)}
	switch {
	case ok && !formatted && (l.peek().kind == endToken || l.take("into") || l.take("using")):
		b.addCode(start)
	case ok && isPlainDDL(head) && !slices.Contains(head.src, ';'):
		b.computedDDL = append(b.computedDDL, head)
		b.effects |= catalog.ChangesSchema | catalog.Migrates | catalog.Writes
	default:
		b.effects |= catalog.Opaque
	}
}

func (b *body) addStatement(l lexer) {
	rest := l
	switch word := rest.keyword(rest.next()); word {
	case "execute", "return", "open":
		b.addQuery(l)
	case "commit", "rollback":
		b.effects |= catalog.Commits
	case "notify":
		b.effects |= catalog.Notifies
	case "show":
		b.effects |= catalog.ReadsSettings
	case "set", "reset":
		b.addSet(l)
	case "lock":
		b.effects |= catalog.Locks
		b.reads = append(b.reads, rest.tableList()...)
	case "truncate":
		for _, table := range rest.tableList() {
			b.writes = append(b.writes, mentionedWrite{table, catalog.OnTruncate})
		}
	case "do":
		b.addNestedBlock(rest)
	case "analyze", "analyse":
	case "copy", "listen", "unlisten", "prepare", "deallocate", "discard", "load", "refresh", "cluster", "reindex":
		b.effects |= catalog.Opaque
	default:
		if slices.Contains(ddlCommands, word) {
			b.ddl = append(b.ddl, l)
		} else {
			b.scanSQL(l)
		}
	}
}

func (b *body) addSet(l lexer) {
	name := ""
	if stmt, err := parse(string(l.src[l.pos:])); err == nil {
		if stmt.GetConstraintsSetStmt() != nil {
			return
		}
		name = lowerASCII(stmt.GetVariableSetStmt().GetName())
	}
	b.effects |= catalog.ChangesSettings
	b.settings = append(b.settings, name)
}

func (b *body) addNestedBlock(l lexer) {
	code, ok := l.stringValue(l.next())
	if l.take("language", "plpgsql"); ok && l.peek().kind == endToken {
		b.addCode(code)
	} else {
		b.effects |= catalog.Opaque
	}
}

// tableList reads the tables of LOCK or TRUNCATE.
func (l *lexer) tableList() (tables []catalog.Name) {
	for l.take("table"); ; {
		l.take("only")
		if name, ok := l.dottedName(l.next()); ok {
			tables = append(tables, name)
		}
		if l.until(","); l.peek().kind == endToken {
			return tables
		}
	}
}

// classifyDDL tells the statements on the body's own temporary tables from the rest.
func (b *body) classifyDDL() {
	var temporary []string
	for _, l := range b.ddl {
		if name, ok := createsTemporary(l); ok {
			temporary = append(temporary, name)
		}
	}
	for _, l := range b.ddl {
		b.effects |= catalog.ChangesSchema | catalog.Writes
		_, own := createsTemporary(l)
		if target, ok := ddlTarget(l); own || ok && slices.Contains(temporary, target.Name) {
			b.effects |= temporaryDDL
		} else if b.effects |= catalog.Migrates; holdsQuery(l) {
			b.effects |= catalog.Opaque
		}
		if holdsQuery(l) {
			b.scanSQL(l)
		}
	}
}
