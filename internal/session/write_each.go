package session

import (
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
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
	ticket, err := r.s.cluster.Txn().BeginRead(r.s.ctx, d.Nodes, txn.BriefAttempt)
	if err != nil {
		return 0, err
	}
	var returned spool
	defer returned.close()
	queueHidden(branches, "SAVEPOINT pgshard_write")
	count, err := r.deliver(d, receiver{client.formats, client.fields, returned.add})
	undisturbed := ticket.End()
	if err != nil {
		return 0, err
	}
	if !undisturbed {
		again, err := r.planAgain(plan, branches, count)
		if err != nil {
			return 0, err
		}
		if again != nil {
			// Waiting frees the row locks on every node before any is taken again.
			if err := r.s.execAll(branches, "ROLLBACK TO pgshard_write; RELEASE pgshard_write"); err != nil {
				return 0, err
			}
			return r.run(again)
		}
	}
	queueHidden(branches, "RELEASE pgshard_write")
	return count, returned.each(client.row)
}

// planAgain returns nil if the write that has written count rows is to stand.
func (r *writeRun) planAgain(plan *routing.WritePlan, branches []*branch, count int64) (*routing.WritePlan, error) {
	again, missedSQL := plan.Again()
	if missedSQL != "" {
		if missed, err := r.missedRows(missedSQL, plan.Each.Nodes, branches); err != nil || !missed {
			return nil, err
		}
	}
	if again == nil || plan.Each.Locks && count > maxRepeatedRows {
		return nil, pgerr.New(pgerr.SerializationFailure,
			"could not serialize access: the write may have seen a concurrent commit on only some of its nodes",
			"Run it again, in smaller batches or under REPEATABLE READ.")
	}
	return again, nil
}

// missedRows is for a write that reads only its target. That has the newest
// version of each row that it wrote, so it stands unless it has missed one.
// Merely waiting for another writer thus costs no second run.
func (r *writeRun) missedRows(sql string, nodes catalog.NodeSet, branches []*branch) (missed bool, err error) {
	// Passing the gate shows that each commit which the write saw is on all its nodes.
	ticket, err := r.s.cluster.Txn().BeginRead(r.s.ctx, nodes, txn.BriefAttempt)
	if err != nil {
		return false, err
	}
	ticket.End()
	_, err = r.runParts(sameParts(branches, sql, func(pgwire.Frame) error {
		missed = true
		return nil
	}), false)
	return missed, err
}

func queueHidden(branches []*branch, sql string) {
	for _, b := range branches {
		b.conn.Hidden(sql)
	}
}
