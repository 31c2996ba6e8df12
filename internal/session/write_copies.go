package session

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

// maxCopyTries bounds how often a write of a replicated table starts again.
const maxCopyTries = 20

// writeCopies writes a replicated table. ON CONFLICT DO NOTHING locks no row that
// it skips, so another transaction can delete one between two copies. The write
// is then undone and tried again.
func (r *writeRun) writeCopies(d *routing.Delivery, branches []*branch, to receiver) (int64, error) {
	queueHidden(branches, "SAVEPOINT pgshard_copies")
	for range maxCopyTries {
		count, agreed, err := r.tryCopies(d, branches, to)
		if err != nil {
			return 0, err
		}
		if agreed {
			queueHidden(branches, "RELEASE pgshard_copies")
			return count, nil
		}
		if err := r.s.execAll(branches, "ROLLBACK TO pgshard_copies"); err != nil {
			return 0, err
		}
	}
	return 0, pgerr.New(pgerr.SerializationFailure,
		fmt.Sprintf("could not write the same rows in every copy of %s", d.Target.Table.Name),
		"Run the transaction again. If that does not help, run `caddy pgshard verify`.")
}

// tryCopies reports whether every copy wrote as many rows. The first answers for
// all, and goes first, so that writers who need the same rows meet there.
func (r *writeRun) tryCopies(d *routing.Delivery, branches []*branch, to receiver) (count int64, agreed bool, err error) {
	var returned spool
	defer returned.close()
	parts := partsOf(d, branches, receiver{to.formats, to.fields, returned.add})
	first, others := parts[0], parts[1:]
	var written [][]byte
	if mend := d.Target.Mend; mend != nil && !d.Deletes {
		first.addOutput(mend.Row, func(row []byte) error {
			written = append(written, bytes.Clone(row))
			return r.budget.Take(len(row) + sliceHeader)
		})
	}
	if count, err = r.runParts(parts[:1], true); err != nil {
		return 0, false, err
	}
	for _, p := range others {
		p.quiet, p.command.Returning, p.to = true, "", receiver{}
	}
	if _, err := r.runParts(others, true); err != nil {
		return 0, false, err
	}
	for _, p := range others {
		if p.count != count {
			return 0, false, nil
		}
		if len(written) > 0 {
			if err := r.mend(p.branch, d.Target, written); err != nil {
				return 0, false, err
			}
		}
	}
	return count, true, returned.each(to.row)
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
