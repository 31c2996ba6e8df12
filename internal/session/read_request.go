package session

import (
	"slices"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/merge"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// request is a step as one node is sent it.
type request struct {
	sql     []byte
	types   []uint32
	binding pgwire.Binding
	// keep is true if the node should keep it prepared.
	keep bool
	// shares are the rows that were copied for this node alone.
	shares []*merge.Rows
}

// stepRequests is one step on all its nodes. Each request is made when it is sent, as it may be large.
type stepRequests struct {
	nodes   catalog.NodeSet
	on      func(catalog.NodeID) (request, error)
	formats []int16
	// fields is set if the rows go to the client.
	fields []pgwire.Field
	// portal is empty unless the rows are to be fetched later.
	portal string
}

func (r *readRun) requests(step *routing.Step, nodes catalog.NodeSet, formats []int16) stepRequests {
	return r.prefixed("", step, nodes, formats)
}

// prefixed is requests with words such as EXPLAIN before the step's query.
func (r *readRun) prefixed(prefix string, step *routing.Step, nodes catalog.NodeSet, formats []int16) stepRequests {
	sql, _ := r.plan.AppendSQL(append(make([]byte, 0, 256), prefix...), step, r.x.args.Text, r.clock, len(r.x.args.Params)+1)
	all := stepRequests{nodes: nodes, formats: formats, on: func(node catalog.NodeID) (request, error) {
		return r.request(sql, step.Inputs, node)
	}}
	if step != r.plan.Final || prefix != "" || r.options.Carry {
		return all
	}
	all.fields = r.fields
	if m := r.plan.Merge; m != nil && m.Hidden > 0 {
		all.formats = slices.Repeat(allBinary, m.Visible+m.Hidden)
		for i := range m.Visible {
			all.formats[i] = pgwire.FormatOf(formats, i)
		}
		all.fields = slices.Concat(r.fields, make([]pgwire.Field, m.Hidden))
	}
	return all
}

// fewInputRows is the most for which Postgres's plan for unknown arrays will do.
const fewInputRows = 100

// request passes the client's parameters, and after them the rows of the inputs.
func (r *readRun) request(sql []byte, inputs []routing.Input, node catalog.NodeID) (request, error) {
	args := &r.x.args
	q := request{sql: sql, types: args.Types, binding: pgwire.Binding{ParamFormats: args.Formats, Params: args.Params}}
	q.keep = r.x.stmt != nil && r.x.stmt.named && r.x.stmt.cacheable() && r.clock == routing.Clock{}
	if len(inputs) == 0 {
		return q, nil
	}
	q.types, q.binding.Params, q.binding.ParamFormats = slices.Clone(args.Types), slices.Clone(args.Params), nil
	for i := range args.Params {
		q.binding.ParamFormats = append(q.binding.ParamFormats, pgwire.FormatOf(args.Formats, i))
	}
	for _, input := range inputs {
		rows := r.parts[input.Part]
		if input.Key != nil {
			var err error
			if rows, err = r.shareOf(input, node); err != nil {
				return q, err
			}
			q.shares = append(q.shares, rows)
		}
		q.keep = q.keep && rows.Len() <= fewInputRows
		q.types, q.binding.Params = append(q.types, rows.Types()...), append(q.binding.Params, rows.Arrays()...)
		q.binding.ParamFormats = append(q.binding.ParamFormats, slices.Repeat(allBinary, len(rows.Arrays()))...)
	}
	return q, nil
}

// shareOf returns the rows of an input that can meet a node's own: those whose key it owns, or may own.
func (r *readRun) shareOf(input routing.Input, node catalog.NodeID) (*merge.Rows, error) {
	all := r.parts[input.Part]
	share := all.Empty()
	for values := range all.All() {
		hash, certain := uint64(0), true
		for _, key := range input.Key {
			value := pghash.Value{Data: values[key.Column], Form: pghash.BinaryForm}
			part, ok := key.Type.Hash(value, pghash.Compare, r.x.args.Env)
			hash, certain = pghash.Combine(hash, part), certain && ok && value.Data != nil
		}
		// Equal keys are equally uncertain, so they still meet.
		if !certain && input.Disjoint {
			hash, certain = 0, true
		}
		if !certain || input.Map.Owner(hash) == node {
			if err := share.Append(values); err != nil {
				return nil, err
			}
		}
	}
	return share, nil
}

// start sends a step to its nodes. If it is gated, they take their snapshots
// while no commit across nodes is half done. A SELECT has its snapshot once it is bound.
func (r *readRun) start(step stepRequests, gated bool) (replies, error) {
	s := r.s
	branches, err := r.joinAll(step.nodes)
	if err != nil {
		return nil, err
	}
	replies := make(replies, len(branches))
	if !gated || len(branches) == 1 || s.tx.snapshotted {
		return replies, replies.bind(branches, step, true)
	}
	for attempt := 0; ; attempt++ {
		// Only what is safe to run twice may start before its snapshots are known to be good.
		eager := attempt == 0 && r.x.plan.Repeatable && step.portal == ""
		ticket, err := s.cluster.Txn().BeginRead(s.ctx, step.nodes, attempt)
		if err != nil {
			return nil, err
		}
		err = replies.bind(branches, step, eager)
		if valid := ticket.End(); err != nil || valid && eager {
			return replies, err
		} else if valid {
			return replies, replies.execute(step)
		}
		if err := replies.discard(step); err != nil {
			return nil, err
		}
	}
}

// replies holds each node's reply to one step.
type replies []reply

// reply is a merge.Source over a branch's oldest request.
type reply struct {
	b     *branch
	ended bool
	// suspended is true if the portal has more rows.
	suspended bool
}

// bind returns when every node has bound the step, which with execute they then go on to run.
func (all replies) bind(branches []*branch, step stepRequests, execute bool) error {
	for i, b := range branches {
		all[i] = reply{b: b}
		q, err := step.on(b.node)
		if err != nil {
			return err
		}
		q.binding.ResultFormats = step.formats
		b.conn.Bind(step.portal, b.prepare(q.sql, q.types, q.keep), &q.binding)
		for _, share := range q.shares {
			share.Drop()
		}
		if len(branches) > 1 || !execute {
			b.conn.AskFlush()
		}
		if err := all[i:i+1].proceed(step, execute); err != nil {
			return err
		}
	}
	for _, b := range branches {
		for bound := false; !bound; {
			frame, err := b.receive()
			if err != nil {
				return err
			}
			bound = frame.Type() == pgwire.MsgBindComplete
		}
	}
	return nil
}

func (all replies) execute(step stepRequests) error { return all.proceed(step, true) }

// proceed writes what is queued, and with execute first completes the request.
func (all replies) proceed(step stepRequests, execute bool) error {
	for _, reply := range all {
		if b := reply.b; execute {
			if step.portal == "" {
				b.conn.Execute("", 0)
			}
			b.conn.Sync()
			b.expectRows(step.fields, step.formats)
		}
		if err := reply.b.flush(); err != nil {
			return err
		}
	}
	return nil
}

// discard ends a step whose snapshots are of no use.
func (all replies) discard(step stepRequests) error {
	for _, reply := range all {
		if reply.b.conn.Open() {
			reply.b.conn.Sync()
		}
	}
	err := all.stop()
	for _, reply := range all {
		if step.portal != "" {
			reply.b.conn.ClosePortal(step.portal)
		}
	}
	return err
}

// stopGrace is how long a node gets to end by itself, which is cheaper than a cancel.
const stopGrace = 20 * time.Millisecond

// stop discards the rows that are still to come. A node that is slow about it
// is cancelled unless that would abort a transaction.
func (all replies) stop() error {
	var deadline time.Time
	for i := range all {
		reply := &all[i]
		for !reply.ended {
			if !reply.b.begun && !reply.b.conn.Ready() {
				if deadline.IsZero() {
					deadline = time.Now().Add(stopGrace)
				}
				if left := time.Until(deadline); left <= 0 || !reply.Await(left) {
					reply.b.conn.Interrupt()
					break
				}
			}
			if _, err := reply.Next(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (all replies) sources() []merge.Source {
	sources := make([]merge.Source, len(all))
	for i := range all {
		sources[i] = &all[i]
	}
	return sources
}

func (r *reply) Next() (pgwire.Frame, error) {
	for !r.ended {
		frame, err := r.b.receive()
		if r.ended = err != nil || frame.Type() == pgwire.MsgReadyForQuery; r.ended {
			return nil, err
		}
		if frame.Type() == pgwire.MsgDataRow {
			return frame, nil
		}
		r.suspended = frame.Type() == pgwire.MsgPortalSuspended
	}
	return nil, nil
}

func (r *reply) Await(patience time.Duration) bool { return r.ended || r.b.conn.Await(patience) }
