package session

import (
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

// insertBatch is how many bytes of rows go into one round of INSERTs.
const insertBatch = 512 << 10

// insertSelect runs the query to its end, since the inserts need the same
// connections, and then sends its rows to their nodes.
func (r *writeRun) insertSelect(plan *routing.InsertSelect) (total int64, err error) {
	source := routing.Command{SQL: plan.Source}
	columns, err := r.prepareToCollect(&source, false)
	if err != nil {
		return 0, err
	}
	insert, err := plan.Insert(len(columns))
	if err != nil {
		return 0, err
	}
	var fetched spool
	defer fetched.close()
	if _, err := r.runInner(source, receiver{row: fetched.add}); err != nil {
		return 0, err
	}

	var batch [][][]byte
	size, divisible, toBatch := 0, insert.Divisible(), r.toRows(&batch, len(columns))
	send := func() error {
		count, err := r.insert(insert, &routing.Rows{Columns: slices.Clip(columns), Values: batch})
		total, batch, size = total+count, nil, 0
		r.budget.Release()
		return err
	}
	err = fetched.each(func(row pgwire.Frame) error {
		if divisible && size >= insertBatch {
			if err := send(); err != nil {
				return err
			}
		}
		size += len(row)
		return toBatch.row(row)
	})
	if err == nil {
		err = send()
	}
	return total, err
}

func (r *writeRun) insert(insert *routing.Insert, rows *routing.Rows) (int64, error) {
	d, err := insert.Split(rows, len(r.x.args.Types), r)
	if err != nil {
		return 0, err
	}
	return r.deliver(d, r.toClient())
}
