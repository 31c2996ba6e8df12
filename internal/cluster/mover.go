package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/caddy-pgshard/caddy-pgshard/internal/move"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const (
	// smallMove is the size up to which tables move in one step, and need no index.
	smallMove = 1 << 20
	// chunk is the most tables that one transaction records or fences.
	chunk = 200
	// quickWait is how long a start or a reload waits for the steps that move no rows.
	quickWait = 2 * time.Second
)

// mover is what the moving loop keeps from one run to the next.
type mover struct {
	// idle is the view in which there was nothing to do but report problems.
	idle     *view
	problems error
	// recheck, if set, is when to try that view again: the rows may have been put right.
	recheck time.Time
	pace    pace

	mu sync.Mutex
	// totals holds the most bytes that each moving table was seen to have left.
	totals map[string]int64
}

// awaitQuickMoves gives the moving loop one run, in which empty tables come first.
func (c *Cluster) awaitQuickMoves(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, quickWait)
	defer cancel()
	_ = c.moving.await(ctx) // the loop logs its failures and tries again
}

// move is the task of the moving loop. It keeps nothing that matters between
// runs: each works out the next step from the catalog, on any one proxy.
func (c *Cluster) move(ctx context.Context) error {
	v := c.view.Load()
	if v == nil || c.admitting.Load() {
		return nil
	}
	if m := &c.mover; m.idle != nil && m.idle.sameAs(v) && (m.recheck.IsZero() || time.Now().Before(m.recheck)) {
		return c.mover.problems
	}
	a := newAgenda(ctx, &c.nodes, v)
	problems := errors.Join(a.problems...)
	if a.done() {
		if !unreachable(problems) {
			c.mover.idle, c.mover.problems, c.mover.recheck = v, problems, time.Time{}
		}
		return problems
	}
	for _, m := range v.roster().Members {
		if err := c.Health(m.Name); err != nil && !slices.Contains(v.dismissable(), m.Name) {
			return err
		}
	}
	began := time.Now()
	err := c.alone(ctx, v, func() error { return c.work(ctx, a) })
	problems = errors.Join(problems, err)
	// A step that is bound to fail must not keep holding the clients.
	if err != nil && !unreachable(err) {
		c.mover.idle, c.mover.problems, c.mover.recheck = v, problems, time.Now().Add(max(quickWait, 10*time.Since(began)))
	}
	return problems
}

// alone runs work unless another proxy is moving. It only spares effort: each step is safe by itself.
func (c *Cluster) alone(ctx context.Context, v *view, work func() error) error {
	const lock = "(hashtext('pgshard'), hashtext('mover'))"
	return c.Service(v.snapshot.Home).AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		var got bool
		if err := conn.QueryRow(ctx, "SELECT pg_try_advisory_lock"+lock).Scan(&got); err != nil || !got {
			return err
		}
		defer func() {
			if _, err := conn.Exec(ctx, "SELECT pg_advisory_unlock"+lock); err != nil {
				_ = conn.Conn().Close(ctx)
			}
		}()
		return work()
	})
}

// work does the chores, all small units, and one step of a large one.
func (c *Cluster) work(ctx context.Context, a *agenda) error {
	defer func() {
		if v, err := c.refresh(ctx); err == nil && !v.sameAs(a.view) {
			c.moving.wake()
		}
	}()
	if names := a.dismissable(); names != nil {
		return nonLockError(c.dismiss(ctx, a.view, names[0]))
	}
	if err := a.checkLeavers(ctx, &c.nodes); err != nil {
		return err
	}
	faults := []error{c.doChores(ctx, a)}
	var due []*unit
	for _, u := range a.units {
		ready, err := c.isDue(ctx, a, u)
		if faults = append(faults, err); ready {
			due = append(due, u)
		}
	}
	if len(due) == 0 {
		return errors.Join(append(faults, c.tidy(ctx, a))...)
	}
	return errors.Join(append(faults, nonLockError(c.advance(ctx, a, due)))...)
}

// doChores writes the notes and repairs the fences.
func (c *Cluster) doChores(ctx context.Context, a *agenda) error {
	for changes := range slices.Chunk(a.home().recordChanges(a.notes), chunk) {
		if err := do(ctx, &c.nodes, a.homeMember(), opSetRecords, changes); err != nil {
			return nonLockError(err)
		}
	}
	for tables := range slices.Chunk(a.unfenced, chunk) {
		if err := nonLockError(c.repairFences(ctx, a.view, tables)); err != nil {
			return err
		}
	}
	return nil
}

// isDue vets a unit, and reports whether it may move now.
func (c *Cluster) isDue(ctx context.Context, a *agenda, u *unit) (bool, error) {
	d, err := a.vet(ctx, &c.nodes, u)
	if err != nil {
		return false, nonLockError(err)
	}
	filled, _ := u.filled()
	if len(filled) == 0 || a.hasBegun(u) {
		return true, nil
	}
	if err := d.checkMovable(ctx, filled); err != nil || !a.waitsForApproval() {
		return err == nil, nonLockError(err)
	}
	misplaced, err := d.misplaced(ctx, false)
	return err == nil && len(misplaced) == 0, nonLockError(err)
}

func (a *agenda) hasBegun(u *unit) bool {
	return slices.ContainsFunc(u.roots, func(root *relationRow) bool { return a.placer.current(root).Goal != nil })
}

func (v *view) waitsForApproval() bool {
	return v.roster().Layout.Rebalance == catalog.RebalanceManual && !v.roster().Approved
}

// advance finishes the small units, or if there are none takes a step of the first large one.
func (c *Cluster) advance(ctx context.Context, a *agenda, due []*unit) error {
	s, budget := &step{planned: a.view, records: map[uint32]*record{}}, int64(smallMove)
	for _, u := range due {
		if _, bytes := u.filled(); bytes <= budget && len(s.tables) < chunk {
			maps.Copy(s.records, a.final(u))
			s.tables, budget = append(s.tables, u.tables...), budget-bytes
		}
	}
	if s.tables == nil {
		u := due[0]
		s.tables, s.records = u.tables, a.nextStep(&c.nodes, u, c.mover.pace.stride())
		s.bulk = a.bulk(u, s.records)
		if err := c.index(ctx, a, u, s.records); err != nil {
			return err
		}
	}
	return c.switchOver(ctx, s)
}

// index lets the nodes that give up partitions in a step find their rows quickly.
func (c *Cluster) index(ctx context.Context, a *agenda, u *unit, step map[uint32]*record) error {
	for i, table := range u.tables {
		root := a.home().root(table)
		current, next := a.placer.current(root), step[root.OID]
		if next == nil || !partitionwise(current, next) {
			continue
		}
		for node := range current.losers(next).All() {
			if sizes := u.bytes[node]; sizes != nil && sizes[i] > smallMove {
				if err := move.Index(ctx, c.Service(node), a.relations[table.OID]); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// tidy removes what moves leave behind.
func (c *Cluster) tidy(ctx context.Context, a *agenda) error {
	if a.roster().Moving != nil {
		if err := c.setMove(ctx, moveRow{}); err != nil {
			return nonLockError(err)
		}
	}
	for node, indexes := range a.leftoverIndexes() {
		for _, index := range indexes {
			if err := move.DropIndex(ctx, c.Service(node), index); err != nil {
				return err
			}
		}
	}
	return nil
}
