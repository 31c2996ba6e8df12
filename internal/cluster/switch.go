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

// pace adapts the steps of a move to the cluster's load.
type pace struct {
	// partitions is the size of the next batch, less one.
	partitions int
	// setbacks rises with each switch that gave up waiting, and falls with each that did not.
	setbacks int
	// copying is how long the last switch took to copy.
	copying time.Duration
}

func (p *pace) stride() int { return p.partitions + 1 }

// drain doubles with every second setback, so that slow transactions cannot stop a move for good.
func (p *pace) drain() time.Duration { return leastDrain << min(p.setbacks/2, 5) }

// switched sizes the next batch. Where a switch itself is slow, so may the copying be.
func (p *pace) switched(held time.Duration) {
	fitting := int(float64(p.stride()) * float64(max(copyTarget, held-p.copying)) / float64(max(p.copying, 1)))
	p.partitions, p.setbacks = max(min(fitting, 2*p.stride(), catalog.MaxPartitions), 1)-1, max(p.setbacks-1, 0)
}

// setMove names the moving tables, and with an xid starts a switch. It returns
// once every proxy has shut or opened its gate accordingly.
func (c *Cluster) setMove(ctx context.Context, tables []uint32, xid string) error {
	request := struct {
		Tables []uint32 `json:"tables"`
		XID    string   `json:"xid,omitempty"`
	}{tables, xid}
	if err := do(ctx, &c.nodes, c.view.Load().homeMember(), opSetMove, request); err != nil {
		return err
	}
	v, err := c.refresh(ctx)
	if err != nil {
		return err
	}
	return c.txn.AwaitEpoch(ctx, v.epoch)
}

// switchOver takes one step of a move as one transaction on all nodes: it
// deletes rows where they were, inserts them where they go, and changes the
// fences and the records. So no node ever shows a row that it does not own,
// and a crash at any point is an ordinary matter for recovery.
func (c *Cluster) switchOver(ctx context.Context, planned *view, step map[uint32]*record, moving []uint32, bytes int64) error {
	limits := move.Limits{Lock: lockWait, Idle: silenceLimit + time.Duration(bytes>>20)*time.Second}
	return c.behindGate(ctx, planned, moving, planned.snapshot.Members, limits, func(tx *move.Tx) error {
		return c.takeStep(ctx, tx, planned, step, moving)
	})
}

// dismiss removes a member while no transaction is open that could be using it.
func (c *Cluster) dismiss(ctx context.Context, v *view, name string) error {
	limits := move.Limits{Lock: lockWait, Idle: silenceLimit}
	return c.behindGate(ctx, v, []uint32{noTable}, v.snapshot.Home.Set(), limits, func(tx *move.Tx) error {
		return do(ctx, txCaller{tx}, v.homeMember(), opDropMember, name)
	})
}

// behindGate runs work in one transaction on nodes, which include the home node,
// while every proxy holds the statements on the moving tables.
func (c *Cluster) behindGate(ctx context.Context, v *view, moving []uint32, nodes catalog.NodeSet, limits move.Limits, work func(*move.Tx) error) error {
	if err := c.announceMove(ctx, v, moving); err != nil {
		return err
	}
	tx, err := move.Begin(ctx, nodes, c.Service, limits)
	if err != nil {
		return err
	}
	began := time.Now()
	if err = c.shutOut(ctx, tx, v, moving); err == nil {
		err = work(tx)
	}
	if err == nil {
		err = tx.Commit(ctx, c.txn)
	}
	tx.Close()
	if err != nil {
		_ = c.setMove(ctx, moving, "") // wakes the other proxies, which else find out by polling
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
		if err := c.setMove(ctx, moving, ""); err != nil {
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

func (c *Cluster) takeStep(ctx context.Context, tx *move.Tx, planned *view, step map[uint32]*record, moving []uint32) error {
	var tables []*relationRow
	for _, oid := range moving {
		tables = append(tables, planned.home().relations[oid])
	}
	v, err := c.lock(ctx, tx, planned, tables, move.AgainstAll)
	if err != nil {
		return err
	}
	d := newDraft(txCaller{tx}, v, v.material, step, nil)
	if slices.ContainsFunc(d.tables, func(t *relationRow) bool { return !slices.Contains(moving, t.OID) }) {
		return errBusy // a partition was added
	}
	if err := d.checkRules(); err != nil {
		return err
	}
	began := time.Now()
	if err := d.moveRows(ctx, tx); err != nil {
		return err
	}
	c.mover.pace.copying = time.Since(began)
	return d.write(ctx)
}

// shutOut shuts every proxy's gate for as long as tx lasts on the home node,
// and waits for the transactions inside.
func (c *Cluster) shutOut(ctx context.Context, tx *move.Tx, v *view, moving []uint32) error {
	home := tx.Conn(v.snapshot.Home)
	var xid string
	if err := home.QueryRow(ctx, "SELECT pg_current_xact_id()::text").Scan(&xid); err != nil {
		return err
	}
	if err := c.setMove(ctx, moving, xid); err != nil {
		return err
	}
	_, err := home.Exec(ctx, fmt.Sprintf("SET LOCAL lock_timeout = %d; SELECT pg_advisory_xact_lock%s; SET LOCAL lock_timeout = %d; SELECT pgshard.log_switch(NULL)",
		c.mover.pace.drain().Milliseconds(), busyLock, lockWait.Milliseconds()))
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
