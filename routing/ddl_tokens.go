package routing

import (
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// ddlCommands are the first words of the statements that change schema or rights.
var ddlCommands = []string{"create", "alter", "drop", "comment", "grant", "revoke", "reassign", "security", "import"}

// The functions below judge DDL from its tokens, for code and for syntax that
// the parser does not know. Each takes a lexer at the start of the statement.

// isPlainDDL reports whether a statement that starts so runs no query and makes
// nothing temporary, however it goes on.
func isPlainDDL(l lexer) bool {
	if !l.take("create") {
		return slices.Contains(ddlCommands, l.keyword(l.next()))
	}
	l.take("or", "replace")
	l.take("unlogged")
	switch l.keyword(l.next()) {
	case "", "temp", "temporary", "local", "global", "materialized":
		return false
	case "table":
		words := l.keywords()
		return !slices.Contains(words, "as") && (slices.Contains(words, "partition") || slices.Contains(words, "like"))
	}
	return true
}

// createsTemporary returns the name of the temporary object that a statement makes.
func createsTemporary(l lexer) (string, bool) {
	if !l.take("create") {
		return "", false
	}
	l.take("or", "replace")
	_ = l.take("local") || l.take("global")
	declared := l.take("temp") || l.take("temporary")
	l.take("recursive")
	l.next()
	l.take("if", "not", "exists")
	name, _ := l.dottedName(l.next())
	return name.Name, declared || isTemporarySchema(name.Schema)
}

// ddlTarget returns the one table that a statement alters, drops or indexes.
func ddlTarget(l lexer) (catalog.Name, bool) {
	switch {
	case l.take("alter", "table"), l.take("drop", "table"), l.take("drop", "view"):
		l.take("if", "exists")
	case l.take("create", "index"), l.take("create", "unique", "index"):
		l.until("on")
	default:
		return catalog.Name{}, false
	}
	l.take("only")
	name, ok := l.dottedName(l.next())
	return name, ok && !l.take(",")
}

// holdsQuery reports whether a statement fills a new relation from a query.
func holdsQuery(l lexer) bool {
	if !l.take("create") {
		return false
	}
	_ = l.take("local") || l.take("global")
	_ = l.take("temp") || l.take("temporary") || l.take("unlogged")
	if !l.take("table") && !l.take("materialized") {
		return false
	}
	l.until("as")
	return l.peek().kind != endToken
}
