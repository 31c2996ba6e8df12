package routing

import (
	"crypto/rand"
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"
)

// template is SQL with holes, so that one plan serves every statement of a shape.
type template []piece

// piece is some text and the hole that follows it.
type piece struct {
	text  string
	hole  holeKind
	index int
}

type holeKind byte

const (
	noHole holeKind = 0
	// literalHole and negatedHole take a literal of the statement, as it was written.
	literalHole holeKind = 'l'
	negatedHole holeKind = 'n'
	// momentHole takes a literal that is cast to a date or a time, and so may be 'now'.
	momentHole holeKind = 'm'
	// clockHole takes the transaction's start time, or with index 1 the statement's.
	clockHole holeKind = 'c'
	// inputHole takes the parameter that carries one column of earlier rows.
	inputHole holeKind = 'i'
)

// marker is a name that no statement holds. In a tree, a hole is a string
// constant that starts with it.
var marker = "m" + strings.ToLower(rand.Text())

func holeNode(kind holeKind, index int) *pg.Node {
	return pg.MakeAConstStrNode(marker+string(rune(kind))+strconv.Itoa(index), -1)
}

// newTemplate deparses a statement. Its constants become holes if their
// locations are those of literals in text that are not pinned.
func newTemplate(text *Text, stmt *pg.Node) (template, error) {
	stmt = cloneNode(stmt)
	var moment *pg.Node
	walk(stmt, func(part proto.Message) bool {
		node, _ := part.(*pg.Node)
		if cast := node.GetTypeCast(); cast != nil && isMomentType(cast.TypeName) {
			moment = cast.Arg
		}
		if constant := node.GetAConst(); constant != nil {
			if i, negated, ok := text.literalAt(constant.Location); ok && !slices.Contains(text.pinned, i) {
				kind := literalHole
				if negated {
					kind = negatedHole
				} else if node == moment {
					kind = momentHole
				}
				node.Node = holeNode(kind, i).Node
			}
		}
		return true
	})
	sql, err := deparseExactly(stmt)
	if err != nil {
		return nil, err
	}
	var t template
	for {
		before, after, found := strings.Cut(sql, "'"+marker)
		if !found {
			return append(t, piece{text: sql}), nil
		}
		hole, rest, _ := strings.Cut(after, "'")
		index, _ := strconv.Atoi(hole[1:])
		t, sql = append(t, piece{before, holeKind(hole[0]), index}), rest
	}
}

// Clock holds the times that now() and statement_timestamp() stand for, as
// timestamptz input that no setting changes. An empty one is left to the node.
type Clock struct{ Transaction, Statement string }

// appendTo renders the template. other renders the holes that text and clock do not fill.
func (t template) appendTo(sql []byte, text *Text, clock Clock, other func(sql []byte, hole piece) []byte) []byte {
	for _, p := range t {
		sql = append(sql, p.text...)
		switch p.hole {
		case noHole:
		case literalHole, momentHole:
			if p.hole == momentHole && clock.Transaction != "" && equalFoldASCII(text.source(p.index), "'now'") {
				sql = append(append(append(sql, '\''), clock.Transaction...), "'::pg_catalog.timestamptz"...)
				break
			}
			sql = append(sql, text.source(p.index)...)
		case negatedHole:
			sql = append(append(append(sql, "(-"...), text.source(p.index)...), ')')
		case clockHole:
			if time := [...]string{clock.Transaction, clock.Statement}[p.index]; time != "" {
				sql = append(append(append(sql, '\''), time...), '\'')
			} else {
				sql = append(sql, [...]string{"pg_catalog.now()", "pg_catalog.statement_timestamp()"}[p.index]...)
			}
		default:
			sql = other(sql, p)
		}
	}
	return sql
}

func cloneNode(node *pg.Node) *pg.Node { return proto.CloneOf(node) }
