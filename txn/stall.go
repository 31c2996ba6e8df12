package txn

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"
)

// stallAge is how long a commit waits for a reply before the node is asked why.
const stallAge = 2 * time.Second

// endIdleBackend tells whether a backend is at work. One that has long been
// waiting for the proxy, while the proxy waits for it, is ended to free its locks.
const endIdleBackend = `
SELECT CASE WHEN wait_event_type = 'Client' AND coalesce(state_change < now() - interval '1 second', true)
            THEN NOT pg_terminate_backend(pid) ELSE true END
FROM pg_stat_get_activity($1)`

// awaited is the reply that a commit is waiting for.
type awaited struct {
	mu     sync.Mutex
	branch Branch
	since  time.Time
}

func (a *awaited) set(b Branch, since time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.branch, a.since = b, since
}

// keepEndingStalls abandons the connections that hang in mid-commit. A timeout
// would not do: a deferred constraint may rightly take any time.
func (c *Coordinator) keepEndingStalls(ctx context.Context) {
	for sleep(ctx, stallAge/4, nil) {
		var checks sync.WaitGroup
		for _, t := range c.commits.list() {
			a := &t.awaited
			a.mu.Lock()
			if a.branch != nil && time.Since(a.since) >= stallAge {
				n, pid, since := c.setup.Load().nodes[a.branch.Node()], a.branch.PID(), a.since
				checks.Go(func() {
					if n == nil || !n.atWork(ctx, pid) {
						c.abandon(a, since)
					}
				})
			}
			a.mu.Unlock()
		}
		checks.Wait()
	}
}

func (n *node) atWork(ctx context.Context, pid uint32) bool {
	if l := n.lease.Load(); l.standing == absent {
		return false
	}
	working, err := query(ctx, n, pgx.RowTo[bool], endIdleBackend, pid)
	// A node that renews its lease is only busy.
	return err != nil || len(working) == 1 && working[0]
}

// abandon ends the wait that began at since, if it still goes on.
func (c *Coordinator) abandon(a *awaited, since time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.since.Equal(since) {
		c.log.Warn("closing a connection that hangs in mid-commit", zap.String("node", c.nameOf(a.branch.Node())))
		a.branch.Abandon()
	}
}
