package session

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

// maxPicks bounds how often a statement starts again because its rows have
// changed. It keeps the locks that it has, so the second time nearly always does.
const maxPicks = 40

var errRowsKeepChanging = pgerr.New(pgerr.SerializationFailure,
	"could not serialize access due to concurrent update", "Run the transaction again.")

// change runs an UPDATE, DELETE or MERGE whose rows a query picks.
func (r *writeRun) change(change *routing.Change) (total int64, err error) {
	picked, err := r.pickAndLock(change)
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

// pickAndLock returns rows that are locked, and still as the query saw them.
// Picking again gives the answer of the same statement started a moment later.
func (r *writeRun) pickAndLock(change *routing.Change) (*routing.Picked, error) {
	var previous *routing.Picked
	for attempt := range maxPicks {
		r.budget.Release()
		rows, err := r.Query(change.Pick)
		if err != nil {
			return nil, err
		}
		picked := change.Picked(rows)
		if !picked.MayLock {
			return picked, nil
		}
		locks, err := r.lock(change, picked)
		if err != nil {
			return nil, err
		}
		// Row-level security may show the role rows that it can never lock.
		hidden := change.Target.Table.RowSecurity && previous != nil && picked.SameRows(previous)
		if locks.copiesAgree && (locks.complete || hidden) {
			return picked, checkMatches(change, picked, locks.rows)
		}
		if err := r.prepareToPickAgain(change, attempt); err != nil {
			return nil, err
		}
		previous = picked
	}
	return nil, errRowsKeepChanging
}

// rowLocks is what came of locking the picked rows.
type rowLocks struct {
	// rows counts those that were unchanged, in one copy.
	rows                  int
	complete, copiesAgree bool
}

func (r *writeRun) lock(change *routing.Change, picked *routing.Picked) (locks rowLocks, err error) {
	branches, err := r.joinTarget(change.Target, picked.Nodes())
	if err != nil {
		return locks, err
	}
	found, counts := make([]bool, picked.Len()), make([]int, len(branches))
	parts := make([]*part, len(branches))
	for i, b := range branches {
		command, places := picked.Lock(b.node, len(r.x.args.Types))
		parts[i] = &part{branch: b, command: command, to: receiver{row: func(frame pgwire.Frame) error {
			values, err := pgwire.DecodeDataRow(nil, frame)
			if err != nil || values[0] == nil {
				return err
			}
			ordinal, err := strconv.Atoi(string(values[0]))
			if err == nil {
				found[places[ordinal-1]] = true
				counts[i]++
			}
			return err
		}}}
	}
	_, err = r.runParts(parts, true)
	locks = rowLocks{complete: !slices.Contains(found, false), copiesAgree: true}
	if change.Target.Copied() {
		counts = slices.Compact(counts)
		locks.copiesAgree = len(counts) <= 1
	}
	for _, count := range counts {
		locks.rows += count
	}
	return locks, err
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

// prepareToPickAgain locks the whole table if changed rows cannot be found by a
// key, and gives a commit that has reached only some copies time to finish.
func (r *writeRun) prepareToPickAgain(change *routing.Change, attempt int) error {
	if change.LockAll != "" && attempt == 1 {
		branches, err := r.joinTarget(change.Target, change.Target.Table.Placement.Nodes)
		for _, b := range branches {
			if err == nil {
				err = b.exec(change.LockAll)
			}
		}
		return err
	}
	select {
	case <-r.s.ctx.Done():
		return context.Cause(r.s.ctx)
	case <-time.After(time.Duration(attempt) * time.Millisecond):
		return nil
	}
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
