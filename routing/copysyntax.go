package routing

import (
	"strconv"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// copySyntax is a COPY statement as it was written. It is read from tokens,
// because each release adds options that the parser's grammar lacks. Postgres
// sees the statement before any row moves, so the reading need not be strict.
type copySyntax struct {
	// table is empty if query is given.
	table   catalog.Name
	query   string
	columns []string
	// columnsAt is the offset of the first listed column, or of where a list would go.
	columnsAt int

	from bool
	// onServer marks a file or a program.
	onServer bool
	// options are by their names in the bracketed syntax.
	options map[string]copyArgument
	// tail is the statement from its TO or FROM on.
	tail string
	// where is positioned at the WHERE clause's condition, if there is one.
	where *lexer
}

// copyArgument is an option's value: nothing, one string, or a list of names.
type copyArgument []string

// everyColumn is the argument `*`. No name can hold a NUL byte.
const everyColumn = "\x00"

func (a copyArgument) String() string {
	return strings.ReplaceAll(strings.Join(a, "."), everyColumn, "*")
}

func readCopy(l lexer) (*copySyntax, bool) {
	c := &copySyntax{options: map[string]copyArgument{}}
	l.take("copy")
	if !c.readSubject(&l) {
		return nil, false
	}
	c.tail = string(l.src[l.pos:])
	if c.from = l.take("from"); !c.from && !l.take("to") {
		return nil, false
	}
	if c.onServer = !l.take("stdin") && !l.take("stdout"); c.onServer {
		l.take("program")
		l.next()
	}
	ok := c.readOptions(&l)
	if l.take("where") {
		c.where = &l
		return c, ok
	}
	return c, ok && l.peek().kind == endToken
}

func (c *copySyntax) readSubject(l *lexer) (ok bool) {
	if l.take("(") {
		query := l.until(")")
		c.query = string(query.src[query.pos:])
		return true
	}
	if l.take("binary") {
		c.options["format"] = copyArgument{"binary"}
	}
	if c.table, ok = l.dottedName(l.next()); !ok {
		return false
	}
	listed := l.take("(")
	if c.columnsAt = l.pos; listed {
		c.columns, ok = l.copyList()
		return ok && l.take(")")
	}
	return true
}

func (c *copySyntax) readOptions(l *lexer) (ok bool) {
	if l.take("using", "delimiters") || l.take("delimiters") {
		if c.options["delimiter"], ok = l.copyArgument(); !ok {
			return false
		}
	}
	l.take("with")
	if !l.take("(") {
		return c.readBareOptions(l)
	}
	for more := true; more; more = l.take(",") {
		name, ok := l.name(l.next())
		if next := l.peek(); l.is(next, ",") || l.is(next, ")") {
			c.options[name] = nil
		} else {
			c.options[name], ok = l.copyArgument()
		}
		if !ok {
			return false
		}
	}
	return l.take(")")
}

// readBareOptions reads the syntax of Postgres 8, such as CSV HEADER NULL AS 'x'.
func (c *copySyntax) readBareOptions(l *lexer) bool {
	for ok := true; ok; {
		if next := l.peek(); next.kind == endToken || l.is(next, "where") {
			return true
		}
		switch word := l.keyword(l.next()); word {
		case "binary", "csv":
			c.options["format"] = copyArgument{word}
		case "header", "freeze":
			c.options[word] = nil
		case "force":
			if l.take("not") {
				word += "_not"
			}
			word += "_" + l.keyword(l.next())
			c.options[word], ok = l.copyList()
		default:
			l.take("as")
			c.options[word], ok = l.copyArgument()
		}
	}
	return false
}

func (l *lexer) copyArgument() (copyArgument, bool) {
	if l.take("(") {
		list, ok := l.copyList()
		return list, ok && l.take(")")
	}
	value, ok := l.copyValue()
	return copyArgument{value}, ok
}

func (l *lexer) copyList() (list copyArgument, ok bool) {
	for more := true; more; more = l.take(",") {
		value, ok := l.copyValue()
		if !ok {
			return nil, false
		}
		list = append(list, value)
	}
	return list, true
}

// copyValue returns the string that Postgres makes of a name or a constant.
func (l *lexer) copyValue() (string, bool) {
	sign := ""
	if !l.take("+") && l.take("-") {
		sign = "-"
	}
	switch tok := l.next(); {
	case l.is(tok, "*"):
		return everyColumn, true
	case tok.kind == stringToken:
		return l.stringValue(tok)
	case tok.kind == numberToken:
		number := sign + string(l.text(tok))
		if n, err := strconv.ParseInt(number, 10, 32); err == nil {
			return strconv.FormatInt(n, 10), true
		}
		return number, !strings.ContainsAny(number, "_xXoObB")
	default:
		return l.name(tok)
	}
}
