package session

import (
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

// change runs an UPDATE, DELETE or MERGE whose rows a query picks.
func (r *writeRun) change(change *routing.Change) (total int64, err error) {
	picked, err := (&picker{writeRun: r, change: change}).pickAndLock()
	if err != nil {
		return 0, err
	}
	for _, action := range change.Actions {
		count, err := r.act(change, picked, action)
		if err != nil {
			return 0, err
		}
		total += count
	}
	return total, nil
}

func checkMatches(change *routing.Change, picked *routing.Picked, rows int) error {
	switch {
	case change.Merges && picked.Matches > rows:
		return pgerr.New(pgerr.CardinalityViolation, "MERGE command cannot affect row a second time",
			"Ensure that not more than one source row matches any one target row.")
	case change.SplitsTwins && rows > picked.Len():
		return pgerr.Refuse("equal rows of "+change.Target.Table.Name.Name+" cannot be told apart across nodes",
			"Give the table a primary key, or keep ctid and volatile functions out of the statement.")
	}
	return nil
}

func (r *writeRun) act(change *routing.Change, picked *routing.Picked, action *routing.Action) (int64, error) {
	if action.Command.SQL == "" {
		return r.insert(action.Insert, picked.Unmatched(action))
	}
	d := picked.Delivery(action, len(r.x.args.Types))
	if action.Insert != nil {
		return r.move(d, action)
	}
	count, err := r.deliver(d, r.toClient())
	if err == nil && !picked.MayLock && count < int64(d.Rows) && !change.Target.Table.RowSecurity {
		return 0, errRowsKeepChanging
	}
	return count, err
}

// move deletes rows and inserts them under their new keys.
func (r *writeRun) move(d *routing.Delivery, action *routing.Action) (int64, error) {
	// With every node as a writer the commit passes the gate, which tells a
	// write that was running meanwhile that it may have missed the rows.
	branches, err := r.joinTarget(d.Target, d.Target.Table.Placement.Nodes)
	if err != nil {
		return 0, err
	}
	if err := branches[0].exec(action.Probe); err != nil {
		return 0, err
	}
	rows := &routing.Rows{Columns: action.Moved()}
	if _, err := r.deliver(d, r.toRows(&rows.Values, len(rows.Columns))); err != nil {
		return 0, err
	}
	return r.insert(action.Insert, rows)
}
