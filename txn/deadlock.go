package txn

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

//go:embed waits.sql
var listWaits string

// GivesWay is the application_name of a backend that waits only briefly, and then
// lets go of its locks. Its waits are no deadlock, and nobody is failed for them.
const GivesWay = "pgshard: gives way"

const (
	insertLabel = `
WITH exited AS (DELETE FROM pgshard.backend_label WHERE pid <> $1 AND pid NOT IN (SELECT pid FROM pg_stat_get_activity(NULL)))
INSERT INTO pgshard.backend_label VALUES ($1, $2, $3, $4)
ON CONFLICT (pid) DO UPDATE SET since = $2, proxy = $3, started = $4`
	cancelWaiter = `
SELECT pg_cancel_backend(pid) FROM pg_stat_get_activity($1)
WHERE coalesce(query_start, xact_start, state_change, backend_start) = $2`
)

// keepBreakingDeadlocks looks for cycles of lock waits that no single node can see.
//
// Each proxy labels its own backends on their nodes, so all proxies read the same
// graph and agree on the victims. Each then fails the victims that are its own.
func (c *Coordinator) keepBreakingDeadlocks(ctx context.Context) {
	for sleep(ctx, c.setup.Load().DeadlockCheck/2, nil) {
		s := c.setup.Load()
		watches := c.watches.list()
		if slices.ContainsFunc(watches, func(w *Watch) bool { return time.Since(w.began) >= s.DeadlockCheck }) {
			c.breakDeadlocks(ctx, s, watches)
		}
	}
}

func (c *Coordinator) breakDeadlocks(ctx context.Context, s *setup, watches []*Watch) {
	owners := map[backend]*Watch{}
	for _, w := range watches {
		for _, b := range w.members() {
			owners[b] = w
		}
	}
	first := c.readWaits(ctx, s)
	c.publishLabels(ctx, s, first, owners)
	if len(victims(first)) == 0 {
		return
	}
	// The nodes were not read at one instant. The waits that a second reading
	// finds unchanged all held between the two.
	for victim, waiting := range victims(unchanged(first, c.readWaits(ctx, s))) {
		if w := owners[waiting.waiter.backend]; w != nil && w.label == victim {
			c.fail(ctx, s.nodes[waiting.waiter.node], w, waiting)
		}
	}
}

// readWaits leaves out a node that does not answer, which can only hide a cycle.
func (c *Coordinator) readWaits(ctx context.Context, s *setup) []wait {
	var byNode [catalog.MaxNodes][]wait
	err := s.each(s.reachable(), func(n *node) (err error) {
		byNode[n.ID], err = query(ctx, n, func(row pgx.CollectableRow) (wait, error) {
			var w wait
			w.waiter.node, w.blocker.node = n.ID, n.ID
			err := row.Scan(
				&w.waiter.pid, &w.waiter.since, &w.waiter.label.started, &w.waiter.label.proxy, &w.statement,
				&w.blocker.pid, &w.blocker.since, &w.blocker.label.started, &w.blocker.label.proxy)
			return w, err
		}, listWaits, GivesWay)
		return err
	})
	if err != nil {
		c.log.Debug("cannot read lock waits", zap.Error(err))
	}
	return slices.Concat(byNode[:]...)
}

// publishLabels labels this proxy's backends, in waits and on their nodes. A label
// is true if its transaction had the backend both before and after the reading.
func (c *Coordinator) publishLabels(ctx context.Context, s *setup, waits []wait, owners map[backend]*Watch) {
	published := map[backend]bool{}
	for i := range waits {
		for _, p := range []*party{&waits[i].waiter, &waits[i].blocker} {
			w := owners[p.backend]
			if w == nil || p.label == w.label || w.members() == nil {
				continue
			}
			p.label = w.label
			if published[p.backend] {
				continue
			}
			published[p.backend] = true
			if err := s.nodes[p.node].exec(ctx, insertLabel, p.pid, p.since, w.label.proxy, w.label.started); err != nil {
				c.log.Debug("cannot label a backend", zap.Error(err))
			}
		}
	}
}

// fail cancels the victim's statement, if it is still the one that waited.
func (c *Coordinator) fail(ctx context.Context, n *node, victim *Watch, waiting wait) {
	victim.mu.Lock()
	defer victim.mu.Unlock()
	if victim.ended {
		return
	}
	cancelled, err := query(ctx, n, pgx.RowTo[bool], cancelWaiter, waiting.waiter.pid, waiting.statement)
	if err == nil && len(cancelled) == 0 {
		return
	}
	victim.verdict = pgerr.New(pgerr.Deadlock, "deadlock detected", "Run the transaction again.")
	victim.verdict.Detail = fmt.Sprintf(
		"Process %d on node %q waits for process %d, in a cycle of lock waits that spans nodes.",
		waiting.waiter.pid, n.Name, waiting.blocker.pid)
	c.stats.deadlocks.Add(1)
	c.log.Info("broke a deadlock across nodes", zap.String("node", n.Name), zap.Uint32("pid", waiting.waiter.pid))
}
