package routing

import (
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// mentions is what a piece of code names, before the names are resolved. It may
// hold too much, never too little. A schema is empty if none was written.
type mentions struct {
	reads     []catalog.Name
	writes    []mentionedWrite
	calls     []mentionedCall
	operators []catalog.Name
	// fields are the last parts of dotted names: row.f can call f(row).
	fields   []string
	effects  catalog.Effects
	settings []string
}

type mentionedWrite struct {
	table  catalog.Name
	events catalog.Events
}

type mentionedCall struct {
	function  catalog.Name
	arguments int
	// first is the first argument if that is a string constant, perhaps cast.
	first string
}

const anyRowEvent = catalog.OnInsert | catalog.OnUpdate | catalog.OnDelete

// clockKeywords read the clock without parentheses.
var clockKeywords = []string{"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}

// tokenScan finds mentions in SQL by the keywords around each name. It needs no
// grammar, so it also reads PL/pgSQL's fragments and syntax newer than the parser.
type tokenScan struct {
	*mentions
	lexer
	bracket
	outer []bracket
	// previous is the last token if that was a keyword.
	previous string
	// tableNext is true where a name would be a table's.
	tableNext bool
	// events is how the next table is written, or 0.
	events catalog.Events
}

// bracket is the state of a tokenScan between one pair of brackets.
type bracket struct {
	// inTables is true in a list of tables, where a comma leads to another.
	inTables bool
	// call is one more than the index of the call whose arguments these are, or 0.
	call int
}

// scanSQL adds what the rest of l mentions.
func (m *mentions) scanSQL(l lexer) {
	s := tokenScan{mentions: m, lexer: l}
	for tok := s.next(); tok.kind != endToken; tok = s.next() {
		previous, tableHere := s.previous, s.tableNext
		s.previous, s.tableNext = s.keyword(tok), false
		switch tok.kind {
		case wordToken, quotedToken:
			if !s.clause(s.previous, previous, tableHere) {
				s.addName(tok, tableHere)
			}
		case markToken:
			s.addMark(s.src[tok.start], tableHere)
		case operatorToken:
			s.addOperator(tok)
		case stringToken:
			if value, _ := s.stringValue(tok); readsClock([]byte(value)) {
				s.effects |= catalog.Clock
			}
		}
	}
}

// clause follows the keywords that say where tables are, and reports whether word is one.
func (s *tokenScan) clause(word, previous string, tableHere bool) bool {
	switch {
	case word == "from" && previous == "distinct" && !s.inTables && s.comparesDistinct():
	case word == "from" && previous == "delete":
		s.tableNext, s.events = true, catalog.OnDelete
	case word == "from", word == "join", word == "using", word == "table":
		s.tableNext, s.inTables = true, true
	case word == "only" && tableHere:
		s.tableNext = true
	case word == "into" && previous == "insert":
		s.tableNext, s.events = true, catalog.OnInsert
	case word == "into" && previous == "merge":
		s.tableNext, s.events = true, anyRowEvent
	case (word == "update" || word == "share") && (previous == "for" || previous == "key"):
		s.effects |= catalog.Locks
	case word == "update" && !tableHere:
		s.addUpdate(previous)
	case (word == "select" || word == "where" || word == "order" || word == "group") && previous != "as":
		s.inTables = false
	case slices.Contains(clockKeywords, word):
		s.effects |= catalog.Clock
	default:
		return false
	}
	return true
}

// comparesDistinct reports whether the FROM just read is in IS DISTINCT FROM
// row.column, which is common in triggers.
func (s *tokenScan) comparesDistinct() bool {
	ahead := s.lexer
	return ahead.take("old", ".") || ahead.take("new", ".")
}

func (s *tokenScan) addOperator(tok token) {
	operator := catalog.Name{Name: string(s.text(tok))}
	if ahead := s.lexer; operator.Name == "::" {
		target, _ := ahead.dottedName(ahead.next())
		operator = castTo(target)
	}
	s.operators = append(s.operators, operator)
}

func (s *tokenScan) addUpdate(previous string) {
	if (previous != "do" && previous != "then") || !s.take("set") {
		s.tableNext, s.events = true, catalog.OnUpdate
		return
	}
	for i := range s.writes {
		s.writes[i].events |= catalog.OnUpdate
	}
}

func (s *tokenScan) addName(first token, tableHere bool) {
	name, ok := s.dottedName(first)
	if !ok {
		s.effects |= catalog.Opaque
		return
	}
	if name.Schema != "" {
		s.previous = ""
	}
	events := s.events
	s.events = 0
	switch {
	case tableHere && events != 0:
		s.writes = append(s.writes, mentionedWrite{name, events})
	case s.take("("):
		s.addCall(name)
	case tableHere:
		s.reads = append(s.reads, name)
	case name.Schema != "":
		s.fields = append(s.fields, name.Name)
	}
}

// addCall is called after the opening parenthesis.
func (s *tokenScan) addCall(function catalog.Name) {
	call := mentionedCall{function: function, arguments: 1}
	ahead := s.lexer
	if first, ok := ahead.stringValue(ahead.next()); ok {
		for ahead.take("::") {
			ahead.dottedName(ahead.next())
		}
		if ahead.take(",") || ahead.take(")") {
			call.first = first
		}
	}
	s.calls = append(s.calls, call)
	s.outer = append(s.outer, s.bracket)
	s.bracket, s.previous = bracket{call: len(s.calls)}, ""
}

func (s *tokenScan) addMark(mark byte, tableHere bool) {
	switch mark {
	case '(', '[':
		s.outer = append(s.outer, s.bracket)
		s.bracket, s.tableNext = bracket{}, tableHere
	case ')', ']':
		if last := len(s.outer) - 1; last >= 0 {
			s.bracket, s.outer = s.outer[last], s.outer[:last]
		}
	case ',':
		s.tableNext = s.inTables
		if s.call > 0 {
			s.calls[s.call-1].arguments++
		}
	case '.':
		if name, ok := s.name(s.peek()); ok {
			s.next()
			s.fields = append(s.fields, name)
		}
	case ';':
		s.bracket = bracket{}
	}
}
