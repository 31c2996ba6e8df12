package session

import (
	"slices"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/merge"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// readRun is one execution of a read across nodes.
type readRun struct {
	s       *Session
	x       *execution
	options routing.ReadOptions
	plan    *routing.ReadPlan
	// placed has the nodes of each step, and parts the rows of those that have run.
	placed []catalog.NodeSet
	parts  []*merge.Rows
	budget merge.Budget
	clock  routing.Clock
	// fields describes the answer.
	fields        []pgwire.Field
	offset, count int64
}

// runRead answers a read that no one node can.
func (s *Session) runRead(x *execution) error {
	r, err := s.planRead(x, routing.ReadOptions{})
	if err != nil {
		return err
	}
	defer r.budget.Release()
	s.noteSpread(r.plan.Strategy)
	if answered, err := r.answerShared(); answered || err != nil {
		return err
	}
	if err := r.runParts(); err != nil {
		return withoutPosition(err)
	}
	return withoutPosition(r.answer())
}

// planRead chooses a plan that can have one snapshot of each node in the client's transaction.
func (s *Session) planRead(x *execution, options routing.ReadOptions) (*readRun, error) {
	r := &readRun{s: s, x: x, options: options, budget: s.config.Merge.NewBudget()}
	r.options.MemoryLimit = r.budget.Limit()
	if err := r.replan(); err != nil {
		return nil, err
	}
	if !r.plan.ReadsOnce() && !r.canHoldSnapshots() {
		// Parts that feed others then run twice, which must do no harm.
		r.options.Sealed, r.options.Flat = true, x.plan.Effects.Any(catalog.Volatile|lastingEffects&^catalog.Locks)
		if err := r.replan(); err != nil {
			return nil, err
		}
	}
	return r, r.describe()
}

// lastingEffects make a read matter to the transaction that it is in.
const lastingEffects = catalog.Writes | catalog.Locks | catalog.Notifies | catalog.ChangesSettings | catalog.Opaque

// canHoldSnapshots reports whether the read is in a REPEATABLE READ transaction, or could be given one.
func (r *readRun) canHoldSnapshots() bool {
	isolation := r.s.isolation()
	return isolation == routing.RepeatableRead ||
		isolation != routing.Serializable && r.s.tx.phase == idle && !r.x.plan.Effects.Any(lastingEffects)
}

func (r *readRun) replan() (err error) {
	if r.plan, err = r.x.plan.AcrossNodes(&r.x.args, r.options, r); err != nil {
		return err
	}
	if r.offset, r.count = 0, -1; r.plan.Merge != nil {
		var plain bool
		if r.offset, r.count, plain = r.plan.Merge.Window(&r.x.args); !plain {
			r.options.Home = true
			return r.replan()
		}
	}
	r.placed = r.plan.Place(&r.x.args, r.s.tx.nodes)
	return nil
}

// describe finds the columns of the client's own statement, which all of its plan's executions share.
func (r *readRun) describe() (err error) {
	s := r.s
	if r.x.stmt != nil {
		r.fields = r.x.stmt.fields()
		return nil
	}
	id := pool.StatementID{s.meaning, r.plan.ID}
	d, known := s.server.descriptions.GetIfPresent(id)
	if !known {
		if d, err = s.describeRaw(r.x.sql, r.x.args.Types); err != nil {
			return err
		}
		s.server.descriptions.Set(id, d)
	}
	r.fields = d.fields
	return nil
}

// join returns a node's branch, in the role that the statement's effects give it there.
func (r *readRun) join(node catalog.NodeID) (*branch, error) {
	effects := r.x.plan.Effects
	if node != r.s.snapshot.Home {
		effects &^= catalog.UsesTemporary
		if key, placed := r.s.scope.KeyNode(); !placed || key != node {
			effects &^= catalog.Notifies
		}
	}
	return r.s.join(node, branchRole(effects))
}

// final returns the nodes of the last step.
func (r *readRun) final() catalog.NodeSet { return r.placed[len(r.plan.Parts)] }

// answer runs the last step and sends its rows to the client.
func (r *readRun) answer() error {
	began, before := time.Now(), r.s.tx.relayed
	formats := r.x.binding.ResultFormats
	if m := r.plan.Merge; m != nil && m.Rank != "" {
		portals, err := r.openPortals(formats)
		if err == nil {
			err = portals.start()
		}
		if err != nil {
			return err
		}
		defer portals.close()
		return r.send(portals.sources(), func() error { return nil })
	}
	replies, err := r.start(r.requests(r.plan.Final, r.final(), formats), r.plan.Final.ReadsTables)
	if err != nil {
		return err
	}
	err = r.send(replies.sources(), replies.stop)
	recordPace(r.x.plan, time.Since(began), r.s.tx.relayed-before)
	return err
}

// send merges the nodes' rows for the client. It calls done before the command tag.
func (r *readRun) send(sources []merge.Source, done func() error) error {
	rows, err := r.merged(sources, r.x.binding.ResultFormats)
	if err != nil {
		return err
	}
	if err := r.s.sendFields(r.x, r.fields); err != nil {
		return err
	}
	for count := int64(0); ; count++ {
		row, err := rows.Next()
		switch {
		case row != nil:
			r.s.tx.relayed += len(row)
			err = r.s.emit(row)
		case err == nil:
			if err := done(); err != nil {
				return err
			}
			return r.s.completeRows("SELECT", count)
		}
		if err != nil {
			return err
		}
	}
}

// merged combines the rows of the last step, whose visible columns are in the given formats.
func (r *readRun) merged(sources []merge.Source, formats []int16) (merge.Stream, error) {
	m := r.plan.Merge
	var rows merge.Stream
	switch {
	case m == nil:
		return sources[0], nil
	case m.Totals != nil:
		return merge.Totals(merge.Concat(sources), m.Totals, formats)
	case m.Rank != "":
		rows = merge.Ranked(sources, merge.Ranking{First: m.Visible, Keys: carriers(m.RankColumns), Rank: r.rank, Budget: &r.budget})
	case m.Order != nil:
		keys := make([]merge.Key, len(m.Order))
		for i, key := range m.Order {
			text := key.Column < m.Visible && pgwire.FormatOf(formats, key.Column) == pgwire.TextFormat
			keys[i] = merge.Key{Column: key.Column, Type: key.Type, Text: text, Descending: key.Descending, NullsFirst: key.NullsFirst}
		}
		rows = merge.Ordered(sources, keys)
	default:
		rows = merge.Concat(sources)
	}
	if rows = merge.Window(rows, r.offset, r.count); m.Hidden > 0 {
		rows = merge.Narrow(rows, m.Visible)
	}
	return rows, nil
}

// rank has a node sort a batch of keys.
func (r *readRun) rank(keys *merge.Rows) (order []byte, err error) {
	b, err := r.s.join(r.final().First(), txn.Reader)
	if err != nil {
		return nil, err
	}
	binding := &pgwire.Binding{ParamFormats: allBinary, Params: keys.Arrays(), ResultFormats: allBinary}
	b.send([]byte(r.plan.Merge.Rank), keys.Types(), binding, false)
	_, err = b.each(func(values [][]byte) error {
		order = slices.Clone(values[0])
		return nil
	})
	return order, err
}

var allBinary = []int16{pgwire.BinaryFormat}

func carriers(columns []routing.Column) []merge.Carrier {
	carriers := make([]merge.Carrier, len(columns))
	for i, column := range columns {
		carriers[i].Element, carriers[i].Array = column.Carrier()
	}
	return carriers
}
