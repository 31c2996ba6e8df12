package session

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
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

// deliver runs a write on its nodes, and returns how many rows it wrote.
func (r *writeRun) deliver(d *routing.Delivery, to receiver) (int64, error) {
	branches, err := r.joinTarget(d.Target, d.Nodes)
	if err != nil {
		return 0, err
	}
	parts := make([]*part, len(branches))
	for i, b := range branches {
		parts[i] = &part{branch: b, command: d.Command(b.node), to: to}
	}
	switch {
	case d.Target.Copied():
		return r.writeCopies(d, parts)
	case d.Owners != nil && len(to.formats) > 0 && len(parts) > 1:
		return r.writeInOrder(d, parts, to)
	}
	return r.runParts(parts, d.Locks)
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

// writeCopies writes a replicated table. The first copy answers for all, and goes
// first, so that writers who need the same rows meet there.
func (r *writeRun) writeCopies(d *routing.Delivery, parts []*part) (int64, error) {
	first, others := parts[0], parts[1:]
	var written [][]byte
	if mend := d.Target.Mend; mend != nil && !d.Deletes {
		first.addOutput(mend.Row, func(row []byte) error {
			written = append(written, bytes.Clone(row))
			return r.budget.Take(len(row) + sliceHeader)
		})
	}
	if _, err := r.runParts(parts[:1], true); err != nil {
		return 0, err
	}
	for _, p := range others {
		p.quiet, p.command.Returning, p.to = true, "", receiver{}
	}
	if _, err := r.runParts(others, false); err != nil {
		return 0, err
	}
	for _, p := range others {
		if p.count != first.count {
			return 0, errCopiesRaced(d.Target)
		}
		if len(written) > 0 {
			if err := r.mend(p.branch, d.Target, written); err != nil {
				return 0, err
			}
		}
	}
	return first.count, nil
}

func errCopiesRaced(target *routing.Target) error {
	return pgerr.New(pgerr.SerializationFailure,
		fmt.Sprintf("could not write the same rows in every copy of %s", target.Table.Name),
		"Another transaction was committing to the table: run this one again. If that does not help, run `caddy pgshard verify`.")
}

// mend overwrites what a copy's own triggers made of the rows.
func (r *writeRun) mend(b *branch, target *routing.Target, rows [][]byte) error {
	types, binding, err := bindArrays(nil, &textBinding, [][][]byte{rows})
	if err != nil {
		return err
	}
	setRole := func(role string) error {
		return b.exec("SELECT pgshard.set_replication_role(" + sqltext.Literal(role) + ")")
	}
	return r.s.cluster.PermitReplicationRole(r.s.ctx, b.node, b.PID(), func() error {
		if err := setRole("replica"); err != nil {
			return err
		}
		b.send([]byte(target.Mend.SQL), types, binding, false)
		if tag, err := b.finish(); err != nil {
			return err
		} else if tagCount(tag) != int64(len(rows)) {
			return pgerr.Refuse(fmt.Sprintf("the copies of %s could not be made equal after its triggers had run", target.Table.Name),
				"Let no trigger compute the primary key, and let the role update the rows that it writes.")
		}
		return setRole(cmp.Or(r.s.settings.values["session_replication_role"], "origin"))
	})
}
