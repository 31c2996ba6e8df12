package session

import (
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// maxRepeatedRows is the largest write that is done again, unless it only adds rows:
// any other takes memory for each.
const maxRepeatedRows = 100_000

// each has every node run the client's text on its own share.
//
// A write gives no sign when it has its snapshot, so it stays in the gate to its
// end. If a commit across nodes had to be let past, the nodes may have seen half
// of that. The write is then undone, and done again by a plan that reads first.
func (r *writeRun) each(plan *routing.WritePlan) (int64, error) {
	d, client := plan.Each, r.toClient()
	if d.Nodes.Len() == 1 || r.s.isolation() == routing.RepeatableRead {
		return r.deliver(d, client)
	}
	branches, err := r.joinTarget(d.Target, d.Nodes)
	if err != nil {
		return 0, err
	}
	onAll := func(sql string) {
		for _, b := range branches {
			b.conn.Hidden(sql)
		}
	}
	ticket, err := r.s.cluster.Txn().BeginRead(r.s.ctx, d.Nodes, txn.BriefAttempt)
	if err != nil {
		return 0, err
	}
	var returned spool
	defer returned.close()
	onAll("SAVEPOINT pgshard_write")
	count, err := r.deliver(d, receiver{client.formats, client.fields, returned.add})
	undisturbed := ticket.End()
	if err != nil {
		return 0, err
	}
	if !undisturbed {
		if again := plan.Again(); again != nil && (!d.Locks || count <= maxRepeatedRows) {
			// Waiting frees the row locks on every node before any is taken again.
			if err := r.s.execAll(branches, "ROLLBACK TO pgshard_write; RELEASE pgshard_write"); err != nil {
				return 0, err
			}
			return r.run(again)
		}
	}
	onAll("RELEASE pgshard_write")
	return count, returned.each(client.row)
}
