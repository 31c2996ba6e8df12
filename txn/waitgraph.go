package txn

import (
	"maps"
	"slices"
	"time"
)

// party is a backend in one of its transactions.
type party struct {
	backend
	since time.Time
	label label
}

// wait is one backend's wait for a lock that another holds, or is ahead in the queue for.
type wait struct {
	waiter, blocker party
	// statement is when the waiting statement began.
	statement time.Time
}

// unchanged returns the waits that both readings hold.
func unchanged(first, second []wait) []wait {
	before := make(map[wait]bool, len(first))
	for _, w := range first {
		before[w] = true
	}
	return slices.DeleteFunc(second, func(w wait) bool { return !before[w] })
}

// waitGraph leads from a backend to those that must move before it lets go of its locks.
type waitGraph struct {
	waitsOf map[backend][]wait
	// waitersOf holds the waiting backends of the transactions admitted so far.
	waitersOf map[label][]backend
}

// victims chooses the transactions to fail, each with the wait to cancel. They
// are admitted to the graph from the oldest on, and one that would close a cycle
// is a victim: so it is the youngest in its cycle, and no cycle costs two.
//
// A cycle among the backends of one node is left to Postgres, which may be able
// to undo it by reordering a queue.
func victims(waits []wait) map[label]wait {
	g := waitGraph{waitsOf: map[backend][]wait{}, waitersOf: map[label][]backend{}}
	waiters := map[label][]backend{}
	for _, w := range waits {
		if l := w.waiter.label; l != (label{}) && g.waitsOf[w.waiter.backend] == nil {
			waiters[l] = append(waiters[l], w.waiter.backend)
		}
		g.waitsOf[w.waiter.backend] = append(g.waitsOf[w.waiter.backend], w)
	}

	chosen := map[label]wait{}
	for _, l := range slices.SortedFunc(maps.Keys(waiters), label.compare) {
		if w, ok := g.closesCycle(waiters[l]); ok {
			chosen[l] = w
			delete(g.waitsOf, w.waiter.backend)
		} else {
			g.waitersOf[l] = waiters[l]
		}
	}
	return chosen
}

// closesCycle returns a wait of these backends that leads to another backend of their transaction.
func (g *waitGraph) closesCycle(waiters []backend) (wait, bool) {
	for _, b := range waiters {
		seen := map[backend]bool{b: true}
		for _, w := range g.waitsOf[b] {
			if g.leadsTo(w.waiter.label, w.blocker, seen) {
				return w, true
			}
		}
	}
	return wait{}, false
}

// leadsTo reports whether from depends on an unseen backend of the target transaction.
func (g *waitGraph) leadsTo(target label, from party, seen map[backend]bool) bool {
	if seen[from.backend] {
		return false
	}
	seen[from.backend] = true
	if from.label == target {
		return true
	}
	for _, w := range g.waitsOf[from.backend] {
		if g.leadsTo(target, w.blocker, seen) {
			return true
		}
	}
	for _, sibling := range g.waitersOf[from.label] {
		if g.leadsTo(target, party{backend: sibling}, seen) {
			return true
		}
	}
	return false
}
