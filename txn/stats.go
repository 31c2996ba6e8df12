package txn

import "sync/atomic"

// Stats counts what this proxy has done since it started.
type Stats struct {
	// Commits are those that wrote to several nodes.
	Commits uint64
	// Unknown are the commits that ended in SQLSTATE 08007.
	Unknown uint64
	// Recovered are the prepared transactions that recovery ended.
	Recovered uint64
	// Deadlocks are the transactions that were failed to break one.
	Deadlocks uint64
}

type counters struct {
	commits, unknown, recovered, deadlocks atomic.Uint64
}

// Stats returns the current counts.
func (c *Coordinator) Stats() Stats {
	s := &c.stats
	return Stats{s.commits.Load(), s.unknown.Load(), s.recovered.Load(), s.deadlocks.Load()}
}
