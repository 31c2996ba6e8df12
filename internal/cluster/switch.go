package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/internal/move"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const (
	// leastDrain is how long a switch first waits for the transactions on its tables.
	leastDrain = 40 * time.Millisecond
	// readerDrain is its wait for reads after a long copy, which is too dear to give up soon.
	readerDrain = time.Second
	// lockWait bounds its wait for locks that were not taken through a proxy's gate.
	lockWait = 50 * time.Millisecond
	// copyTarget is how long one batch of partitions should take to copy.
	copyTarget = 30 * time.Millisecond
	// noTable is listed as moving by a switch that moves no rows.
	noTable = 0
	// longestRest is the most that the mover pauses between two switches.
	longestRest = 200 * time.Millisecond
	// silenceLimit ends a switch whose proxy hangs. A second is added for each megabyte.
	silenceLimit = 10 * time.Second
)

// errBusy makes a step back off and try again, as a lock timeout does.
var errBusy = pgerr.New(pgerr.LockNotAvailable, "the tables are in use or have changed", "")

// moveRow is the argument of pgshard.set_move.
type moveRow struct {
	Tables []uint32 `json:"tables"`
	// XID starts a switch, which lasts as long as that transaction of the home node.
	XID      string `json:"xid,omitempty"`
	Readable bool   `json:"readable"`
}

// setMove returns once every proxy has shut or opened its gate as row says.
func (c *Cluster) setMove(ctx context.Context, row moveRow) error {
	if err := do(ctx, &c.nodes, c.view.Load().homeMember(), opSetMove, row); err != nil {
		return err
	}
	v, err := c.refresh(ctx)
	if err != nil {
		return err
	}
	return c.txn.AwaitEpoch(ctx, v.epoch)
}

// step is one switch of a move.
type step struct {
	// planned is the view that it was worked out from.
	planned *view
	// tables are held, and records are what they have afterwards.
	tables  []*relationRow
	records map[uint32]*record
	// bulk is the size of the tables if they are copied whole, and else 0.
	bulk int64
}

// switchOver takes a step as one transaction on all nodes: it deletes rows
// where they were, inserts them where they go, and changes the fences and the
// records. So no node ever shows a row that it does not own, and a crash at any
// point is an ordinary matter for recovery.
func (c *Cluster) switchOver(ctx context.Context, s *step) error {
	limits := move.Limits{Lock: lockWait, Idle: silenceLimit + time.Duration(s.bulk>>20)*time.Second}
	return c.behindGate(ctx, s.planned, oidsOf(s.tables), s.planned.snapshot.Members, limits, func(tx *move.Tx, row moveRow) error {
		// Readers can spoil a long copy at its very end, so a second try shuts them out.
		row.Readable = s.bulk > smallMove && !c.mover.pace.spoiled
		d, err := c.copyStep(ctx, tx, s, row)
		if err != nil {
			return err
		}
		if row.Readable {
			row.Readable, c.mover.pace.spoiled = false, true
			if _, err := c.seize(ctx, tx, s, row, readerDrain); err != nil {
				return err
			}
		}
		c.mover.pace.spoiled = false
		return d.write(ctx)
	})
}

// dismiss removes a member while no transaction is open that could be using it.
func (c *Cluster) dismiss(ctx context.Context, v *view, name string) error {
	limits := move.Limits{Lock: lockWait, Idle: silenceLimit}
	return c.behindGate(ctx, v, []uint32{noTable}, v.snapshot.Home.Set(), limits, func(tx *move.Tx, row moveRow) error {
		if err := c.shutOut(ctx, row, c.mover.pace.drain()); err != nil {
			return err
		}
		return do(ctx, txCaller{tx}, v.homeMember(), opDropMember, name)
	})
}

// behindGate runs work in one transaction on nodes, which include the home node.
// work shuts the gates with the row that it is given; they open when it has ended.
func (c *Cluster) behindGate(ctx context.Context, v *view, moving []uint32, nodes catalog.NodeSet, limits move.Limits,
	work func(*move.Tx, moveRow) error,
) error {
	if err := c.announceMove(ctx, v, moving); err != nil {
		return err
	}
	tx, err := move.Begin(ctx, nodes, c.Service, limits)
	if err != nil {
		return err
	}
	began, row := time.Now(), moveRow{Tables: moving}
	if err = tx.Conn(v.snapshot.Home).QueryRow(ctx, "SELECT pg_current_xact_id()::text").Scan(&row.XID); err == nil {
		err = work(tx, row)
	}
	if err == nil {
		err = do(ctx, txCaller{tx}, v.homeMember(), opLogSwitch, nil)
	}
	if err == nil {
		err = tx.Commit(ctx, c.txn)
	}
	tx.Close()
	if err != nil {
		_ = c.setMove(ctx, moveRow{Tables: moving}) // wakes the other proxies, which else find out by polling
		return err
	}
	_, err = c.refresh(ctx)
	held := time.Since(began)
	c.mover.pace.switched(held)
	c.log.Debug("switched", zap.Duration("held", held), zap.Duration("copying", c.mover.pace.copying))
	sleep(ctx, min(held/4, longestRest)) // for the statements that were held
	return err
}

// announceMove has the proxies watch the tables, and waits a little for the
// transactions that are known to be in the way. Nobody is held meanwhile, so a
// long transaction costs the others one wait at most.
func (c *Cluster) announceMove(ctx context.Context, v *view, moving []uint32) error {
	if !slices.Equal(v.roster().Moving, moving) {
		c.mover.pace = pace{}
		if err := c.setMove(ctx, moveRow{Tables: moving}); err != nil {
			return err
		}
	}
	for deadline := time.Now().Add(longestRest); time.Now().Before(deadline); sleep(ctx, 5*time.Millisecond) {
		var free bool
		err := c.Service(v.snapshot.Home).QueryRow(ctx, "SELECT pg_try_advisory_xact_lock"+busyLock).Scan(&free)
		if err != nil || free && !c.gate.unaware() {
			return err
		}
	}
	return errBusy
}

// copyStep brings the rows to their new nodes, and returns the draft that is left to write.
func (c *Cluster) copyStep(ctx context.Context, tx *move.Tx, s *step, row moveRow) (*draft, error) {
	v, err := c.seize(ctx, tx, s, row, c.mover.pace.drain())
	if err != nil {
		return nil, err
	}
	d := newDraft(txCaller{tx}, v, v.material, s.records, nil)
	if slices.ContainsFunc(d.tables, func(t *relationRow) bool { return !slices.Contains(row.Tables, t.OID) }) {
		return nil, errBusy // a partition was added
	}
	if err := d.checkRules(); err != nil {
		return nil, err
	}
	began := time.Now()
	err = d.moveRows(ctx, tx)
	c.mover.pace.copying = time.Since(began)
	return d, err
}

// seize keeps clients off a step's tables: first at the gates, so that none
// waits on a node with a plan that is about to go stale, and then by locks.
func (c *Cluster) seize(ctx context.Context, tx *move.Tx, s *step, row moveRow, drain time.Duration) (*view, error) {
	if err := c.shutOut(ctx, row, drain); err != nil {
		return nil, err
	}
	if row.Readable {
		return c.lock(ctx, tx, s.planned, s.tables, move.AgainstWriters)
	}
	return c.lock(ctx, tx, s.planned, s.tables, move.AgainstAll)
}

// shutOut shuts every proxy's gate, and waits for the transactions inside.
func (c *Cluster) shutOut(ctx context.Context, row moveRow, drain time.Duration) error {
	if err := c.setMove(ctx, row); err != nil {
		return err
	}
	_, err := c.Service(c.view.Load().snapshot.Home).Exec(ctx,
		fmt.Sprintf("SET LOCAL lock_timeout = %d; SELECT pg_advisory_xact_lock%s", drain.Milliseconds(), busyLock))
	if isLockTimeout(err) {
		c.mover.pace.setbacks++
		c.moving.wake()
	}
	return err
}

// lock locks tables on every node and returns a view that is current for them.
// It backs off if the members, or the tables' names or records, are not as planned.
func (c *Cluster) lock(ctx context.Context, tx *move.Tx, planned *view, tables []*relationRow, mode move.LockMode) (*view, error) {
	names := make([]catalog.Name, len(tables))
	for i, table := range tables {
		names[i] = table.name()
	}
	if err := tx.Lock(ctx, names, mode); pgerr.Is(err, pgerr.UndefinedTable) || pgerr.Is(err, pgerr.Deadlock) {
		return nil, errBusy
	} else if err != nil {
		return nil, err
	}
	v, err := c.refresh(ctx)
	if err != nil {
		return nil, err
	}
	changed := func(table *relationRow) bool {
		now := v.home().relations[table.OID]
		return now == nil || now.name() != table.name() || !slices.Equal(now.Parents, table.Parents) ||
			!v.home().records[table.OID].equal(planned.home().records[table.OID])
	}
	if v.snapshot.Members != planned.snapshot.Members || slices.ContainsFunc(tables, changed) {
		return nil, errBusy
	}
	return v, nil
}

// moveRows brings the rows of the draft's locked tables to their new placements.
func (d *draft) moveRows(ctx context.Context, tx *move.Tx) error {
	u := &unit{tables: d.tables}
	if err := d.before.measure(ctx, d.via, u); err != nil {
		return err
	}
	filled, _ := u.filled()
	if filled == nil {
		return nil
	}
	if err := d.checkMovable(ctx, filled); err != nil {
		return err
	}
	for _, table := range filled {
		if _, err := tx.Rows(ctx, d.after.relations[table.OID], d.formerPlacement(table)); err != nil {
			return err
		}
	}
	return nil
}

// repairFences sets the fences of tables that were made or altered directly on
// the nodes, or that a new node has just received.
func (c *Cluster) repairFences(ctx context.Context, planned *view, tables []*relationRow) error {
	tx, err := move.Begin(ctx, planned.snapshot.Members, c.Service, move.Limits{Lock: lockWait, Idle: silenceLimit})
	if err != nil {
		return err
	}
	defer tx.Close()
	v, err := c.lock(ctx, tx, planned, tables, move.AgainstWriters)
	if err != nil {
		return err
	}
	d := &draft{via: txCaller{tx}, after: v, tables: tables}
	if err := d.write(ctx); err != nil {
		return err
	}
	return tx.Commit(ctx, c.txn)
}
