package routing

import (
	"bytes"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// SequenceUse says what a statement may do with sequences on a node that runs it.
// Unlike Plan.Effects, it leaves out the defaults of columns that are given values.
type SequenceUse struct {
	// Names are those that it may draw from or set; Unnamed is true if there may be others.
	Names   []catalog.Name
	Unnamed bool
	// Sets is true if it may call setval.
	Sets bool
}

// Draws reports whether the statement may change what currval or lastval gives.
func (u *SequenceUse) Draws() bool { return u != nil && (u.Unnamed || len(u.Names) > 0) }

// Union returns what either use may draw.
func (u *SequenceUse) Union(other *SequenceUse) *SequenceUse {
	return &SequenceUse{Names: tidy(catalog.Reach{Sequences: slices.Concat(u.Names, other.Names)}).Sequences, Unnamed: u.Unnamed || other.Unnamed}
}

func (u *SequenceUse) add(reach catalog.Reach) {
	if !reach.Effects.Any(catalog.NextValue | catalog.Opaque) {
		return
	}
	for _, name := range reach.Sequences {
		if !slices.Contains(u.Names, name) {
			u.Names = append(u.Names, name)
		}
	}
	u.Unnamed = u.Unnamed || len(reach.Sequences) == 0 || reach.Effects.Any(catalog.Opaque)
	u.Sets = u.Sets || reach.Effects.Any(catalog.SetsValue)
}

func (a *analysis) sequenceUse() (use SequenceUse) {
	for _, c := range a.calls {
		use.add(c.reach)
	}
	for _, t := range a.targets {
		use.add(t.code)
	}
	return use
}

// WithLastValues returns the statement with its own calls of currval and lastval
// turned to pgshard's, which know what the client drew on other connections.
func (s *Scope) WithLastValues(text *Text) []byte {
	var sql bytes.Buffer
	l, copied := text.lexer(), 0
	for previous, tok := (token{}), l.next(); tok.kind != endToken; previous, tok = tok, l.next() {
		start := tok.start
		qualified := l.is(tok, systemSchema) && l.take(".")
		if qualified {
			tok = l.next()
		}
		name, _ := l.name(tok)
		if name != "currval" && name != "lastval" || !l.is(l.peek(), "(") || l.is(previous, ".") {
			continue
		}
		if qualified || all(s.functions("", name), func(f *catalog.Function) bool { return f.Builtin }) {
			sql.Write(text.SQL[copied:start])
			sql.WriteString("pgshard.")
			copied = tok.start
		}
	}
	sql.Write(text.SQL[copied:])
	return sql.Bytes()
}
