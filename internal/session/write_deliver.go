package session

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// part is one node's share of a write.
type part struct {
	*branch
	command routing.Command
	to      receiver
	count   int64
}

// sameParts gives each branch the same SQL.
func sameParts(branches []*branch, sql string, row func(pgwire.Frame) error) []*part {
	parts := make([]*part, len(branches))
	for i, b := range branches {
		parts[i] = &part{branch: b, command: routing.Command{SQL: sql}, to: receiver{row: row}}
	}
	return parts
}

// deliver runs a write on its nodes, and returns how many rows it wrote.
func (r *writeRun) deliver(d *routing.Delivery, to receiver) (int64, error) {
	branches, err := r.joinTarget(d.Target, d.Nodes)
	if err != nil {
		return 0, err
	}
	switch {
	case d.Target.Copied():
		return r.writeCopies(d, branches, to)
	case d.Owners != nil && len(to.formats) > 0 && len(branches) > 1:
		return r.writeInOrder(d, partsOf(d, branches, to), to)
	}
	return r.runParts(partsOf(d, branches, to), d.Locks)
}

func partsOf(d *routing.Delivery, branches []*branch, to receiver) []*part {
	parts := make([]*part, len(branches))
	for i, b := range branches {
		parts[i] = &part{branch: b, command: d.Command(b.node), to: to}
	}
	return parts
}

// joinTarget returns the branches on which a table is about to be written.
func (r *writeRun) joinTarget(target *routing.Target, nodes catalog.NodeSet) ([]*branch, error) {
	if err := target.Admits(nodes); err != nil {
		return nil, err
	}
	effects, sequences := r.x.plan.Effects, &r.x.plan.Sequences
	if target.Table.Placement.Nodes != r.s.snapshot.Home.Set() {
		// Temporary tables were read, and defaults drawn, by statements of their own.
		effects, sequences = effects&^catalog.UsesTemporary, &target.Sequences
	}
	branches, err := r.s.joinAll(nodes, branchRole(effects))
	if err != nil {
		return nil, err
	}
	return branches, r.s.useSequencesOn(branches, sequences)
}

// runParts runs the parts at once, or one by one if they lock rows: two such
// writes would otherwise deadlock by starting on different nodes.
func (r *writeRun) runParts(parts []*part, oneByOne bool) (count int64, err error) {
	for len(parts) > 0 {
		together := len(parts)
		if oneByOne {
			together = 1
		}
		for _, p := range parts[:together] {
			if err := r.send(p); err != nil {
				return 0, err
			}
		}
		for _, p := range parts[:together] {
			if err := p.await(); err != nil {
				return 0, err
			}
			count += p.count
		}
		parts = parts[together:]
	}
	return count, nil
}

func (r *writeRun) send(p *part) error {
	types, binding, err := r.bind(p.command.Arrays, p.to.formats)
	if err != nil {
		return err
	}
	sql := p.command.SQL
	if p.command.Returning != "" {
		sql += " RETURNING " + p.command.Returning
	}
	// A named statement that goes as it stands is worth keeping prepared.
	keep := r.x.stmt != nil && r.x.stmt.named && r.x.stmt.cacheable() && p.command.Steady
	p.send([]byte(sql), types, binding, keep)
	p.expectRows(p.to.fields, binding.ResultFormats)
	p.command = routing.Command{}
	return p.flush()
}

func (p *part) await() error {
	for {
		frame, err := p.next()
		if err != nil {
			return err
		}
		switch frame.Type() {
		case pgwire.MsgDataRow:
			if err := p.to.row(frame); err != nil {
				return err
			}
		case pgwire.MsgCommandComplete:
			if p.count = tagCount(string(pgwire.Tag(frame))); p.count > 0 {
				p.noteWork()
			}
		case pgwire.MsgReadyForQuery:
			return nil
		}
	}
}

// addOutput has the part return one more column, which goes to take and not to its receiver.
func (p *part) addOutput(output string, take func(value []byte) error) {
	own := p.to
	if p.command.Returning != "" {
		p.command.Returning += ", "
	}
	p.command.Returning += output
	p.to.formats = append(slices.Clip(own.formats), pgwire.TextFormat)
	p.to.fields = append(slices.Clip(own.fields), pgwire.Field{})
	var values [][]byte
	var row []byte
	p.to.row = func(frame pgwire.Frame) (err error) {
		if values, err = pgwire.DecodeDataRow(values[:0], frame); err != nil {
			return err
		}
		last := len(values) - 1
		if err := take(values[last]); err != nil || last == 0 {
			return err
		}
		row = pgwire.AppendDataRow(row[:0], values[:last])
		return own.row(row)
	}
}

// writeInOrder passes on what an INSERT returns in the order in which its rows were given.
func (r *writeRun) writeInOrder(d *routing.Delivery, parts []*part, to receiver) (int64, error) {
	places := map[catalog.NodeID][]int{}
	for i, owner := range d.Owners {
		places[owner] = append(places[owner], i)
	}
	rows := make([]pgwire.Frame, len(d.Owners))
	for _, p := range parts {
		next := 0
		p.to.row = func(frame pgwire.Frame) error {
			if next < 0 || next >= len(places[p.node]) {
				return fmt.Errorf("node %s returned a row that it was not sent", r.s.snapshot.Nodes[p.node].Name)
			}
			rows[places[p.node][next]] = bytes.Clone(frame)
			next++
			return r.budget.Take(len(frame))
		}
		if d.Ordinal != "" {
			p.addOutput(d.Ordinal, func(value []byte) error {
				ordinal, err := strconv.Atoi(string(value))
				next = ordinal - 1
				return err
			})
		}
	}
	count, err := r.runParts(parts, d.Locks)
	for _, row := range rows {
		if err == nil && row != nil {
			err = to.row(row)
		}
	}
	return count, err
}
