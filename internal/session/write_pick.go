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

const (
	// maxPicks bounds how often a statement starts again because its rows have
	// changed. It mostly keeps their locks, so the second time nearly always does.
	maxPicks = 40
	// After orderlyPicks it gives up no lock, and risks a deadlock rather than starve.
	orderlyPicks = 8
)

var errRowsKeepChanging = pgerr.New(pgerr.SerializationFailure,
	"could not serialize access due to concurrent update", "Run the transaction again.")

// picker finds and locks the rows of a Change.
type picker struct {
	*writeRun
	change *routing.Change
	// holding are the branches with a savepoint from before the locks.
	holding []*branch
	// holdsAll is true once every row of the table is locked.
	holdsAll bool
}

// rowLocks is what came of locking the picked rows.
type rowLocks struct {
	// unchanged counts the rows that were as the query saw them, in one copy.
	unchanged int
	// current is true if all were; found if all were at least still there to lock.
	current, found bool
	copiesAgree    bool
}

// pickAndLock returns rows that are locked, and still as the query saw them.
// Picking again gives the answer of the same statement started a moment later.
func (p *picker) pickAndLock() (*routing.Picked, error) {
	var previous *routing.Picked
	var locks rowLocks
	for attempt := range maxPicks {
		picked, err := p.pick(attempt)
		if err != nil || !picked.MayLock {
			return picked, err
		}
		// Taking more locks on top of some would break the order that writers keep.
		if previous != nil && !p.holdsAll && attempt < orderlyPicks && (!locks.found || !picked.Within(previous)) {
			if err := p.unlock(); err != nil {
				return nil, err
			}
		}
		if locks, err = p.lock(picked); err != nil {
			return nil, err
		}
		// Row-level security may show the role rows that it can never lock.
		hidden := p.change.Target.Table.RowSecurity && previous != nil && picked.SameRows(previous)
		if locks.copiesAgree && (locks.current || hidden) {
			queueHidden(p.holding, "RELEASE pgshard_lock")
			return picked, checkMatches(p.change, picked, locks.unchanged)
		}
		if previous = picked; p.change.LockAll != "" && !p.holdsAll {
			if err := p.lockAll(); err != nil {
				return nil, err
			}
		}
	}
	return nil, errRowsKeepChanging
}

// pick pauses before later attempts, since a commit may have reached only some copies.
func (p *picker) pick(attempt int) (*routing.Picked, error) {
	if attempt > 1 {
		select {
		case <-p.s.ctx.Done():
			return nil, context.Cause(p.s.ctx)
		case <-time.After(time.Duration(attempt) * time.Millisecond):
		}
	}
	p.budget.Release()
	rows, err := p.Query(p.change.Pick)
	if err != nil {
		return nil, err
	}
	return p.change.Picked(rows), nil
}

func (p *picker) unlock() error {
	return p.s.execAll(p.holding, "ROLLBACK TO pgshard_lock")
}

func (p *picker) lock(picked *routing.Picked) (rowLocks, error) {
	branches, err := p.joinTarget(p.change.Target, picked.Nodes())
	if err != nil {
		return rowLocks{}, err
	}
	for _, b := range branches {
		if !slices.Contains(p.holding, b) {
			b.conn.Hidden("SAVEPOINT pgshard_lock")
			p.holding = append(p.holding, b)
		}
	}
	if err := p.lockBy(p.change.LockFirst, branches); err != nil {
		return rowLocks{}, err
	}
	return p.lockPicked(picked, branches)
}

func (p *picker) lockPicked(picked *routing.Picked, branches []*branch) (rowLocks, error) {
	locks := rowLocks{found: true}
	current, counts := make([]bool, picked.Len()), make([]int, len(branches))
	for i, b := range branches {
		command, places := picked.Lock(b.node, len(p.x.args.Types))
		locked, err := p.runParts([]*part{{branch: b, command: command, to: receiver{row: func(frame pgwire.Frame) error {
			values, err := pgwire.DecodeDataRow(nil, frame)
			if err != nil || values[0] == nil {
				return err
			}
			ordinal, err := strconv.Atoi(string(values[0]))
			if err == nil {
				current[places[ordinal-1]] = true
				counts[i]++
			}
			return err
		}}}}, true)
		if err != nil {
			return locks, err
		}
		locks.found = locks.found && locked >= int64(len(places))
		if target := p.change.Target; !locks.found && target.Copied() && !target.Table.RowSecurity {
			// A row must not be locked in a later copy only.
			return locks, nil
		}
	}
	locks.current, locks.copiesAgree = !slices.Contains(current, false), true
	if p.change.Target.Copied() {
		counts = slices.Compact(counts)
		locks.copiesAgree = len(counts) <= 1
	}
	for _, count := range counts {
		locks.unchanged += count
	}
	return locks, nil
}

// lockAll is for a table in which changed rows cannot be found again by a key.
func (p *picker) lockAll() error {
	if err := p.unlock(); err != nil {
		return err
	}
	branches, err := p.joinTarget(p.change.Target, p.change.Target.Table.Placement.Nodes)
	if err != nil {
		return err
	}
	p.holdsAll = true
	return p.lockBy(p.change.LockAll, branches)
}

// lockBy runs a query that locks rows, unless it is empty, on one node after another.
func (p *picker) lockBy(sql string, branches []*branch) error {
	if sql == "" {
		return nil
	}
	_, err := p.runParts(sameParts(branches, sql, func(pgwire.Frame) error { return nil }), true)
	return err
}
