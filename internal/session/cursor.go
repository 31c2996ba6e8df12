package session

import (
	"fmt"
	"maps"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// cursors holds what the client has declared.
type cursors struct {
	named map[string]*cursor
	// opened counts the portals of reads, to name them.
	opened int
}

// cursor is a real cursor on one node, or a stream that the proxy merges.
type cursor struct {
	node   catalog.NodeID
	stream *cursorStream
	// gathered is true if its rows came from several nodes.
	hold, gathered bool
	// depth is the number of savepoints that it was made under, or -1 once it has outlived its transaction.
	depth int

	// These are for pg_cursors.
	declared  *routing.Cursor
	statement string
	created   time.Time
}

func (s *Session) runDeclare(x *execution) error {
	declared := x.plan.Cursor
	if !declared.Hold && (s.tx.phase == idle || s.tx.phase == implicit && !s.tx.script) {
		return pgerr.New(pgerr.NoActiveTransaction, "DECLARE CURSOR can only be used in transaction blocks", "")
	}
	if s.cursors.named[declared.Name] != nil || s.portals[declared.Name] != nil {
		return pgerr.New(pgerr.DuplicateCursor, fmt.Sprintf(`cursor "%s" already exists`, declared.Name), "")
	}
	prefix, query, err := s.innerOf(x)
	if err != nil {
		return err
	}
	s.begin()
	c := &cursor{hold: declared.Hold, depth: len(s.tx.savepoints), declared: declared, created: time.Now()}
	var whole bool
	switch c.node, whole = s.oneNode(query); {
	case query.plan.Kind != routing.Read:
		return pgerr.Refuse("a cursor's query must only read, and not from the pgshard views", "Run the query by itself.")
	case whole:
		err = s.relayNow(x, c.node)
	default:
		source, _ := s.decode(x.sql) // it was decoded once before
		c.gathered, c.statement = true, string(source)
		err = s.declareAcross(c, declared, prefix, query)
	}
	if err != nil {
		return err
	}
	if s.cursors.named == nil {
		s.cursors.named = map[string]*cursor{}
	}
	s.cursors.named[declared.Name] = c
	c.mayHold(s)
	return nil
}

// mayHold has the session find out whether it must keep the cursor's connection.
func (c *cursor) mayHold(s *Session) {
	if b := s.tx.branch(c.node); b != nil && c.hold {
		// A node with a held cursor cannot prepare.
		if b.mayKeep = true; c.depth >= 0 {
			b.role = txn.MustDecide
		}
	}
}

// innerOf returns the words before the statement in an EXPLAIN or a DECLARE, and an execution of that statement.
func (s *Session) innerOf(x *execution) (prefix string, inner *execution, err error) {
	prefix, text := x.args.Text.Inner()
	inner = &execution{args: x.args, sql: s.encode(text.SQL), binding: &pgwire.Binding{ParamFormats: x.args.Formats, Params: x.args.Params}}
	inner.args.Text = text
	inner.plan, err = s.scope.Plan(text)
	return prefix, inner, err
}

// relayNow is relay for a run function, which must have the answer before it returns.
func (s *Session) relayNow(x *execution, node catalog.NodeID) error {
	now := *x
	now.more, now.portal = false, nil
	return s.relay(&now, node)
}

// declareAcross streams a forward cursor if it can. Any other is declared on the home node, over the gathered rows.
func (s *Session) declareAcross(c *cursor, declared *routing.Cursor, prefix string, query *execution) error {
	r, err := s.planRead(query, routing.ReadOptions{})
	if err != nil {
		return err
	}
	m := r.plan.Merge
	streams := m != nil && m.Totals == nil && !declared.Scroll && !declared.Hold && canFormat(r.fields)
	if r, err = s.planRead(query, routing.ReadOptions{Carry: streams, Home: !streams}); err != nil {
		return err
	}
	defer r.budget.Release()
	s.noteSpread(r.plan.Strategy)
	if err = r.runParts(); err == nil && streams {
		c.stream, err = r.openCursorStream(declared)
	} else if err == nil {
		c.node = s.snapshot.Home
		var replies replies
		if replies, err = r.start(r.prefixed(prefix, r.plan.Final, r.final(), nil), false); err == nil {
			err = replies.stop()
		}
	}
	if err != nil {
		return withoutPosition(err)
	}
	return s.complete("DECLARE CURSOR")
}

func (s *Session) runFetch(x *execution) error {
	c, err := s.findCursor(x.plan.Cursor.Name)
	if err != nil {
		return err
	}
	if c.stream != nil {
		return c.stream.fetch(x)
	}
	fetch := *x
	if x.stmt != nil {
		// A prepared FETCH would keep the columns of an earlier cursor of the same name.
		fetch.stmt = &statement{sql: x.sql, plan: x.plan, description: x.stmt.description}
	}
	return s.relayNow(&fetch, c.node)
}

// findCursor also looks for one that a function has opened. The home node reports one that does not exist.
func (s *Session) findCursor(name string) (*cursor, error) {
	if c := s.cursors.named[name]; c != nil {
		return c, nil
	}
	if len(s.tx.branches) == 1 {
		return &cursor{node: s.tx.branches[0].node}, nil
	}
	for _, b := range s.tx.branches {
		b.query("SELECT FROM pg_catalog.pg_cursors WHERE name OPERATOR(pg_catalog.=) " + sqltext.Literal(name))
		if rows, err := b.rows(); len(rows) > 0 || err != nil {
			return &cursor{node: b.node}, err
		}
	}
	return &cursor{node: s.snapshot.Home}, nil
}

// cursorNode returns the node for a write WHERE CURRENT OF, if its cursor is on one that can run it.
func (s *Session) cursorNode(x *execution) (catalog.NodeID, bool) {
	c := s.cursors.named[x.plan.Cursor.Name]
	if c == nil {
		return x.plan.OneNode(&x.args, s.tx.nodes)
	}
	node, whole := x.plan.OneNode(&x.args, c.node.Set())
	return node, whole && node == c.node && !c.gathered
}

func (s *Session) runCloseCursor(x *execution) error {
	name := x.plan.Cursor.Name
	if name == "" {
		return s.closeAllCursors()
	}
	c, err := s.findCursor(name)
	if err != nil {
		return err
	}
	delete(s.cursors.named, name)
	if c.stream != nil {
		c.stream.portals.close()
		c.stream.forget()
		return s.complete("CLOSE CURSOR")
	}
	err = s.relayNow(x, c.node)
	c.depth = -1
	c.mayHold(s)
	return err
}

// nodesWithCursors returns the nodes on which the client has a connection.
func (s *Session) nodesWithCursors() catalog.NodeSet {
	nodes := s.tx.nodes
	for node := range s.kept {
		nodes |= node.Set()
	}
	return nodes
}

func (s *Session) closeAllCursors() error {
	branches, err := s.joinAll(s.nodesWithCursors(), txn.Reader)
	if err != nil {
		return err
	}
	for _, b := range branches {
		b.mayKeep = b.mayKeep || s.kept[b.node] != nil
	}
	s.discardCursors()
	if err := s.execAll(branches, "CLOSE ALL"); err != nil {
		return err
	}
	return s.complete("CLOSE CURSOR ALL")
}

func (s *Session) describeFetch(st *statement) (*description, error) {
	if st.plan.Cursor.Move {
		return &description{params: st.types}, nil
	}
	c, err := s.findCursor(st.plan.Cursor.Name)
	if err != nil {
		return nil, err
	}
	if c.stream != nil {
		return &description{params: st.types, fields: c.stream.fields}, nil
	}
	b, err := s.join(c.node, txn.Reader)
	if err != nil {
		return nil, err
	}
	defer s.endStatement()
	return b.describe(st.sql, st.types)
}

// describeCursor serves a Describe of a portal that the client did not bind.
func (s *Session) describeCursor(name string) ([]pgwire.Field, error) {
	st, err := s.newStatement(s.encode([]byte("FETCH "+sqltext.Ident(name))), nil)
	if err != nil {
		return nil, errNoPortal(name)
	}
	d, err := s.describeFetch(st)
	if err != nil {
		return nil, err
	}
	if d.fields == nil {
		return nil, errNoPortal(name)
	}
	return d.fields, nil
}

// endCursors follows a transaction's end. Its branches are released by then.
func (s *Session) endCursors(committed bool) {
	for _, c := range s.cursors.named {
		if c.hold && committed {
			c.depth = -1
		}
	}
	s.undoCursors(0)
}

// undoCursors forgets the cursors declared under so many savepoints, or more.
func (s *Session) undoCursors(depth int) {
	maps.DeleteFunc(s.cursors.named, func(_ string, c *cursor) bool {
		if c.depth >= depth && c.stream != nil {
			c.stream.forget()
		}
		return c.depth >= depth
	})
}

// releaseCursors hands the cursors of released savepoints to the one around them.
func (s *Session) releaseCursors(depth int) {
	for _, c := range s.cursors.named {
		c.depth = min(c.depth, depth)
	}
}

// discardCursors forgets every cursor, when nodes have closed them.
func (s *Session) discardCursors() { s.undoCursors(-1) }
