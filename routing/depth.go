package routing

import (
	"fmt"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// The parser is C and recurses over its tree, so a deep one ends the process.
// These bounds hold on the 2 MB stacks that threads get under `ulimit -s unlimited`.
const (
	maxDepth = 1000
	// bracketDepth is the most levels that one bracket adds, as a subquery's does.
	bracketDepth = 3
	// maxTokens bounds the parser's memory, which is about 150 bytes for each token.
	maxTokens = 1_000_000
)

func errTooDeep() error {
	return pgerr.New(pgerr.LimitExceeded,
		fmt.Sprintf("the statement nests more than %d levels deep", maxDepth),
		"Shorten its chains of operators, joins or UNIONs. Lists such as IN, VALUES and OR may be long.")
}

func errTooLong() error {
	return pgerr.New(pgerr.LimitExceeded,
		fmt.Sprintf("the statement has more than %d tokens", maxTokens),
		"Pass long lists as an array parameter, or load them with COPY.")
}

// level estimates the depth of the tree between one pair of brackets.
type level struct {
	// isCase is true between CASE and END.
	isCase bool
	// chain counts joins and set operations, which each wrap all before them.
	chain int
	// deepest is the depth of the deepest finished item of a list.
	deepest int
	// operators and inner are the current item's own depth and its brackets'.
	operators, inner int
	// betweens counts the ANDs to come that do not separate items.
	betweens int
}

func (v *level) depth() int { return v.chain + max(v.deepest, v.operators+v.inner) }

func (v *level) endItem() {
	v.deepest = max(v.deepest, v.operators+v.inner)
	v.operators, v.inner = 0, 0
}

// depthGauge follows tokens and never underestimates the depth of their tree.
type depthGauge struct {
	level
	outer []level
}

// checkSize refuses SQL that the parser could not safely be given.
func checkSize(sql []byte) error {
	var gauge depthGauge
	var previous token
	l := lexer{src: sql}
	for count := 0; ; count++ {
		tok := l.next()
		gauge.add(&l, tok, previous)
		switch {
		case gauge.depth()+len(gauge.outer)*bracketDepth > maxDepth:
			return errTooDeep()
		case count > maxTokens:
			return errTooLong()
		case tok.kind == badToken:
			// The parser forgives some of these, and could then see tokens that we did not.
			return l.syntaxError(tok)
		case tok.kind == endToken:
			return nil
		}
		previous = tok
	}
}

func (g *depthGauge) add(l *lexer, tok, previous token) {
	switch {
	case tok.kind == operatorToken:
		g.operators++
	case tok.kind == wordToken && !l.is(previous, ".") && !l.is(previous, "as"):
		g.addWord(l, tok, previous)
	case l.is(tok, "("), l.is(tok, "["):
		g.open(false)
	case l.is(tok, ")"), l.is(tok, "]"):
		for g.isCase {
			g.close()
		}
		g.close()
	case l.is(tok, ","), l.is(tok, ";"):
		g.endItem()
	case tok.kind == endToken:
		for len(g.outer) > 0 {
			g.close()
		}
	}
}

func (g *depthGauge) addWord(l *lexer, tok, previous token) {
	switch {
	case l.is(tok, "case"):
		g.open(true)
	case l.is(tok, "end") && g.isCase:
		g.close()
	case l.is(tok, "between"):
		g.betweens++
		g.operators++
	case l.is(tok, "and") && g.betweens > 0:
		g.betweens--
	case l.is(tok, "and"), l.is(tok, "or"), l.is(tok, "when"):
		g.endItem()
	case l.is(tok, "join") && previous.kind != operatorToken,
		l.is(tok, "union"), l.is(tok, "intersect"), l.is(tok, "except"):
		g.chain++
		g.endItem()
	case previous.kind != operatorToken, l.is(tok, "not"):
		g.operators++
	}
}

func (g *depthGauge) open(isCase bool) {
	g.outer = append(g.outer, g.level)
	g.level = level{isCase: isCase}
}

func (g *depthGauge) close() {
	if len(g.outer) == 0 {
		return
	}
	depth := g.depth() + bracketDepth
	g.level, g.outer = g.outer[len(g.outer)-1], g.outer[:len(g.outer)-1]
	g.inner = max(g.inner, depth)
}
