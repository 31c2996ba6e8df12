package txn

import (
	"context"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// forgetBatch is the most decisions of one node that one round deletes.
const forgetBatch = 50_000

const (
	listDecisions = `SELECT array(SELECT id FROM pgshard.decision WHERE writers & ~$1::bigint = 0 LIMIT $2)`
	// Another proxy may be deleting the same rows.
	deleteDecisions = `
DELETE FROM pgshard.decision WHERE ctid = ANY (array(
    SELECT ctid FROM pgshard.decision WHERE id = ANY ($1) AND id <> ALL ($2) FOR UPDATE SKIP LOCKED))`
)

// keepForgetting deletes the decisions that no prepared transaction needs any more.
func (c *Coordinator) keepForgetting(ctx context.Context) {
	for more := false; more || sleep(ctx, c.setup.Load().RecoveryInterval, nil); {
		var err error
		if more, err = c.forget(ctx); err != nil {
			c.log.Debug("cannot clean up decisions", zap.Error(err))
		}
	}
}

// forget lists decisions first and prepared transactions second. A decision is
// visible only after all of its parts were prepared, so a part that the second
// list lacks has ended. Decisions with a writer that cannot be asked are kept.
func (c *Coordinator) forget(ctx context.Context) (more bool, err error) {
	s := c.setup.Load()
	up := s.reachable()
	var decisions [catalog.MaxNodes][][]byte
	err = s.each(up, func(n *node) error {
		rows, err := query(ctx, n, pgx.RowTo[[][]byte], listDecisions, int64(up), forgetBatch) //nolint:gosec // The bits are what is stored.
		if err == nil {
			decisions[n.ID] = rows[0]
		}
		return err
	})
	var deciders catalog.NodeSet
	for id := range up.All() {
		if len(decisions[id]) > 0 {
			deciders |= id.Set()
		}
		more = more || len(decisions[id]) == forgetBatch
	}
	if err != nil || deciders == 0 {
		return false, err
	}

	needed := [][]byte{}
	for id := range up.All() {
		found, err := c.listPrepared(ctx, s.nodes[id])
		if err != nil {
			return false, err
		}
		for _, l := range found {
			needed = append(needed, l.id[:])
		}
	}
	err = s.each(deciders, func(n *node) error { return n.exec(ctx, deleteDecisions, decisions[n.ID], needed) })
	return more && err == nil, err
}
