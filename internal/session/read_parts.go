package session

import (
	"encoding/binary"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/merge"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// runParts runs every step but the last, so that all that read tables see one snapshot of each node.
func (r *readRun) runParts() error {
	if r.x.plan.Effects.Any(lastingEffects) {
		r.s.begin()
	}
	if !r.plan.ReadsOnce() && !r.options.Sealed {
		if err := r.holdSnapshots(); err != nil {
			return err
		}
	}
	if err := r.readClock(); err != nil {
		return err
	}
	r.parts = make([]*merge.Rows, len(r.plan.Parts))
	if r.options.Sealed && !r.plan.ReadsOnce() {
		return r.runSealed()
	}
	for i, part := range r.plan.Parts {
		if err := r.runPart(i, part.ReadsTables); err != nil {
			return err
		}
	}
	return nil
}

func (r *readRun) readsClock() bool {
	return r.x.plan.Effects.Any(catalog.Clock) || r.x.args.Text.Momentary()
}

func (r *readRun) readClock() (err error) {
	if r.readsClock() {
		r.clock, err = r.s.readClock(r.placed[0].First())
	}
	return err
}

// holdSnapshots puts a read that is alone into a REPEATABLE READ transaction of its own.
func (r *readRun) holdSnapshots() error {
	s := r.s
	if s.tx.phase != idle {
		return nil
	}
	s.begin()
	s.tx.modes.Isolation, s.tx.snapshotted = routing.RepeatableRead, true
	var nodes catalog.NodeSet
	for _, placed := range r.placed {
		nodes |= placed
	}
	branches, err := r.joinAll(nodes)
	for attempt := 0; err == nil; attempt++ {
		var valid bool
		if valid, err = s.snapshotTogether(branches, attempt); valid {
			break
		}
		for _, b := range branches {
			b.conn.Hidden("ROLLBACK")
			b.beginBlock()
		}
	}
	return err
}

func (r *readRun) joinAll(nodes catalog.NodeSet) (branches []*branch, err error) {
	for node := range nodes.All() {
		b, err := r.join(node)
		if err != nil {
			return nil, err
		}
		branches = append(branches, b)
	}
	return branches, nil
}

func (r *readRun) runPart(i int, gated bool) error {
	step := r.plan.Parts[i]
	replies, err := r.start(r.requests(step, r.placed[i], allBinary), gated)
	if err != nil {
		return err
	}
	r.parts[i] = merge.NewRows(carriers(step.Columns), &r.budget)
	return merge.Each(merge.Concat(replies.sources()), r.parts[i].Append)
}

// sealedAttempts is how often a sealed plan is tried before a flat one takes over.
const sealedAttempts = 2

// runSealed serves a READ COMMITTED transaction, where only one statement has
// one snapshot. Parts that feed a read of tables run first, as a guess. Then each
// node runs all its parts as one statement, which counts if the guesses came out again.
func (r *readRun) runSealed() error {
	feeds := make([]bool, len(r.plan.Parts))
	for i, part := range slices.Backward(r.plan.Parts) {
		for _, input := range part.Inputs {
			feeds[input.Part] = feeds[input.Part] || part.ReadsTables || feeds[i]
		}
	}
	for range sealedAttempts {
		r.budget.Release()
		clear(r.parts)
		if err := r.runEach(func(i int) bool { return feeds[i] }); err != nil {
			return err
		}
		confirmed, err := r.runTogether()
		if err != nil {
			return err
		}
		if confirmed {
			return r.runEach(func(i int) bool { return r.parts[i] == nil })
		}
	}
	r.budget.Release()
	r.options.Flat = true
	if err := r.replan(); err != nil {
		return err
	}
	return r.runParts()
}

func (r *readRun) runEach(wanted func(i int) bool) error {
	for i := range r.parts {
		if wanted(i) {
			if err := r.runPart(i, false); err != nil {
				return err
			}
		}
	}
	return nil
}

// runTogether runs every part that reads tables, and reports whether those that had run before gave the same rows.
func (r *readRun) runTogether() (confirmed bool, err error) {
	var partsOn [catalog.MaxNodes][]int
	var nodes catalog.NodeSet
	fresh := make([]*merge.Rows, len(r.parts))
	for i, part := range r.plan.Parts {
		if part.ReadsTables {
			fresh[i] = merge.NewRows(carriers(part.Columns), &r.budget)
			for node := range r.placed[i].All() {
				partsOn[node], nodes = append(partsOn[node], i), nodes|node.Set()
			}
		}
	}
	replies, err := r.start(stepRequests{nodes: nodes, formats: allBinary, on: func(node catalog.NodeID) (request, error) {
		var inputs []routing.Input
		for _, i := range partsOn[node] {
			inputs = append(inputs, r.plan.Parts[i].Inputs...)
		}
		return r.request(r.plan.AppendTogether(nil, partsOn[node], r.x.args.Text, r.clock, len(r.x.args.Params)+1), inputs, node)
	}}, true)
	if err != nil {
		return false, err
	}
	for _, reply := range replies {
		if err := r.sortOut(&reply, partsOn[reply.b.node], fresh); err != nil {
			return false, err
		}
	}
	for i, rows := range fresh {
		if rows != nil && r.parts[i] != nil && !rows.Same(r.parts[i]) {
			return false, nil
		} else if rows != nil {
			r.parts[i] = rows
		}
	}
	return true, nil
}

// sortOut appends each row of one node's combined statement to its part.
func (r *readRun) sortOut(rows merge.Stream, parts []int, into []*merge.Rows) error {
	starts, next := make([]int, len(into)), 1
	for _, i := range parts {
		starts[i] = next
		next += len(r.plan.Parts[i].Columns)
	}
	return merge.Each(rows, func(values [][]byte) error {
		i := binary.BigEndian.Uint32(values[0])
		return into[i].Append(values[starts[i]:])
	})
}
