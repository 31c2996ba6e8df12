package txn

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// backend is a process on a node.
type backend struct {
	node catalog.NodeID
	pid  uint32
}

// label names a transaction across nodes to every proxy. The zero label names none.
type label struct {
	// started is in nanoseconds. It only chooses victims, so clocks need not agree.
	started int64
	proxy   int64
}

func (l label) compare(other label) int {
	return cmp.Or(cmp.Compare(l.started, other.started), cmp.Compare(l.proxy, other.proxy))
}

// Watch is a transaction that is checked for deadlocks. A victim's waiting
// statement is cancelled on its node. Cause and End accept a nil Watch.
type Watch struct {
	c     *Coordinator
	began time.Time
	label label

	// mu is held while a cancellation is on its way, so that none can follow End.
	mu       sync.Mutex
	backends []backend
	ended    bool
	// verdict is the error of a victim, until Cause has handed it out.
	verdict *pgerr.Error
}

// Track starts watching a transaction that has come to span nodes.
func (c *Coordinator) Track() *Watch {
	w := &Watch{c: c, began: time.Now(), backends: make([]backend, 0, 2)}
	for w.label.started == 0 {
		last := c.lastTracked.Load()
		if next := max(w.began.UnixNano(), last+1); c.lastTracked.CompareAndSwap(last, next) {
			w.label = label{next, c.proxy}
		}
	}
	c.watches.add(w.label, w)
	return w
}

// Add names a backend of the transaction; its first one must be named too.
// The backend must serve no other client until End.
func (w *Watch) Add(node catalog.NodeID, pid uint32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.backends = append(w.backends, backend{node, pid})
}

// Cause turns the cancellation of a deadlock's victim into 40P01, and returns any other error unchanged.
func (w *Watch) Cause(err error) error {
	if w == nil || !pgerr.Is(err, pgerr.QueryCanceled) {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.verdict == nil {
		return err
	}
	verdict := w.verdict
	w.verdict = nil
	verdict.Where = pgerr.From(err).Where
	return verdict
}

// End stops watching. Call it after Commit and before the connections go back to their pools.
func (w *Watch) End() {
	if w == nil {
		return
	}
	w.c.watches.remove(w.label)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = true
}

// members returns the transaction's backends, or none once it has ended.
func (w *Watch) members() []backend {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return nil
	}
	return slices.Clone(w.backends)
}
