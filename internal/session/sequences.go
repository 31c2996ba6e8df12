package session

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// sequences is what currval and lastval give this client.
//
// Postgres keeps those values in a backend, and has no way to set them. So they
// are read after each statement that draws, and the client's own calls are
// turned to functions that fall back on what was read. A connection forgets its
// values before it draws or answers for anyone else.
type sequences struct {
	// values is as pgshard.last_values gives it.
	values map[string]int64
	// drawer marks the one connection whose own values are the client's newest.
	drawer uint64
}

var drawers atomic.Uint64

func (s *Session) forgetSequences() { s.sequences = sequences{} }

// takeLastValues turns the statement's calls of currval and lastval to pgshard's.
func (s *Session) takeLastValues(x *execution) error {
	if kind := x.plan.Kind; len(s.sequences.values) == 0 || x.plan.NoTransaction ||
		kind != routing.Read && kind != routing.Write && kind != routing.Local {
		return nil
	}
	// The values are set for the transaction only.
	s.begin()
	sql := s.scope.WithLastValues(x.args.Text)
	if len(sql) == len(x.args.Text.SQL) {
		return nil
	}
	st, err := s.newStatement(s.encode(sql), x.args.Types)
	if err != nil {
		return err
	}
	if x.stmt != nil {
		st.description, x.stmt = x.stmt.description, st
	}
	x.plan, x.sql, x.args.Text = st.plan, st.sql, &st.text
	return nil
}

// useSequences readies a branch for a statement that may use sequences there.
func (s *Session) useSequences(b *branch, use *routing.SequenceUse) error {
	reads := s.tx.effects.Any(catalog.LastValue)
	if !use.Draws() && !reads {
		return nil
	}
	// What is queued here must not follow a statement that fails.
	if err := s.settle(); err != nil {
		return err
	}
	s.claimSequences(b.conn)
	if reads && b.begun && len(s.sequences.values) > 0 {
		values, err := json.Marshal(s.sequences.values)
		if err != nil {
			return err
		}
		b.conn.Hidden("SET LOCAL pgshard.last_values = " + sqltext.Literal(string(values)))
	}
	if !use.Draws() || b.drawing == use {
		return nil
	}
	if b.drawing != nil {
		use = use.Union(b.drawing)
	}
	b.drawing = use
	return s.cluster.LeaseSequences(s.ctx, s.snapshot, b.node, use.Names)
}

func (s *Session) useSequencesOn(branches []*branch, use *routing.SequenceUse) error {
	for _, b := range branches {
		if err := s.useSequences(b, use); err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) claimSequences(conn *pool.Conn) {
	if conn.Drawer == 0 || conn.Drawer != s.sequences.drawer {
		conn.Hidden("DISCARD SEQUENCES")
		s.sequences.drawer = drawers.Add(1)
		conn.Drawer = s.sequences.drawer
	}
}

// askLastValues queues the question of what the branch has drawn.
func (b *branch) askLastValues() {
	if b.drawing == nil || b.asked {
		return
	}
	names := "NULL"
	if !b.drawing.Unnamed {
		literals := make([]string, len(b.drawing.Names))
		for i, name := range b.drawing.Names {
			literals[i] = sqltext.Literal(name.SQL())
		}
		names = "ARRAY[" + strings.Join(literals, ", ") + "]"
	}
	b.send(fmt.Appendf(nil, "SELECT pgshard.last_values(%s)", names), nil, &textBinding, true)
	b.asked = true
}

// keepLastValues learns what the branch has drawn, after a statement that ended
// with failure. It returns the first error.
func (b *branch) keepLastValues(failure error) error {
	if b.drawing == nil {
		return failure
	}
	if failure == nil {
		b.askLastValues()
	}
	kept, readable := &b.s.sequences, b.asked && b.conn.Awaited() == 1
	b.drawing, b.asked = nil, false
	if readable {
		rows, err := b.rows()
		if err == nil {
			err = json.Unmarshal([]byte(rows[0][0]), &kept.values)
		}
		if err == nil || failure == nil {
			return cmp.Or(failure, err)
		}
	}
	// Older values would be wrong answers.
	kept.values = nil
	return failure
}

// followSequences runs after each statement, which ended with failure.
func (s *Session) followSequences(x *execution, failure error) error {
	for _, b := range s.tx.branches {
		failure = b.keepLastValues(failure)
	}
	if failure == nil && x.plan.Sequences.Sets && s.tx.nodes.Has(s.snapshot.Home) {
		return s.cluster.EndLeases(s.ctx, s.snapshot)
	}
	return failure
}

// sealRestarted keeps other nodes from giving the values that the home node is about to give again.
func (s *Session) sealRestarted(branches []*branch) error {
	if err := s.execAll(branches, "SELECT pgshard.seal_restarted_sequences()"); err != nil {
		return err
	}
	return s.cluster.EndLeases(s.ctx, s.snapshot)
}

// draw evaluates defaults on the home node, and passes each DataRow to row.
func (s *Session) draw(draw *routing.Draw, row func(pgwire.Frame) error) error {
	b, done, err := s.drawingBranch(draw.Effects)
	if err != nil {
		return err
	}
	defer done()
	if err := s.useSequences(b, &draw.Sequences); err != nil {
		return err
	}
	binding := &textBinding
	if draw.Binary {
		binding = &binaryBinding
	}
	b.send([]byte(draw.SQL), nil, binding, true)
	b.askLastValues()
	return b.keepLastValues((&part{branch: b, to: receiver{row: row}}).await())
}

// drawingBranch keeps the home node out of the client's transaction if it can.
// Sequences are not transactional, and a draw that commits at once is durable
// before its values are stored on another node.
func (s *Session) drawingBranch(effects catalog.Effects) (b *branch, done func(), err error) {
	home := s.snapshot.Home
	if s.tx.nodes.Has(home) || len(s.tx.replay) > 0 || effects&^(catalog.NextValue|catalog.Volatile) != 0 {
		b, err = s.join(home, branchRole(effects))
		return b, func() {}, err
	}
	b, err = s.borrow(home)
	return b, func() {
		if b.conn.Awaited() > 0 {
			b.conn.Interrupt()
		}
		s.giveBack(b)
	}, err
}
