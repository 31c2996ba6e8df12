package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// LeaseSequences sees to it that code on node can draw from the sequences. Waits
// for locks are short, as the caller's own transaction may hold them: a sequence
// that cannot be leased now is left to its old block, or to fail.
func (c *Cluster) LeaseSequences(ctx context.Context, snapshot *catalog.Snapshot, node catalog.NodeID, sequences []catalog.Name) error {
	if node == snapshot.Home || len(sequences) == 0 {
		return nil
	}
	names := make([]string, len(sequences))
	for i, name := range sequences {
		names[i] = name.SQL()
	}
	rows, _ := c.Service(node).Query(ctx,
		"SELECT name FROM unnest($1::text[]) AS name WHERE pgshard.needs_block(to_regclass(name))", names)
	low, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, name := range low {
		err = errors.Join(err, c.leaseBlock(ctx, snapshot.Home, node, name))
	}
	if err != nil && !pgerr.Is(err, pgerr.LockNotAvailable) {
		return fmt.Errorf("leasing sequence values to node %s: %w", snapshot.Nodes[node].Name, err)
	}
	return nil
}

// leaseBlock locks the node's sequence first, so that no values are drawn in
// vain and two proxies do not both renew the block.
func (c *Cluster) leaseBlock(ctx context.Context, home, node catalog.NodeID, name string) error {
	return pgx.BeginFunc(ctx, c.Service(node), func(tx pgx.Tx) error {
		var low bool
		if err := tx.QueryRow(ctx, "SELECT pgshard.lock_for_block($1::text::regclass)", name).Scan(&low); err != nil || !low {
			return err
		}
		var first, last, step int64
		err := c.Service(home).QueryRow(ctx, "SELECT * FROM pgshard.reserve_block($1::text::regclass)", name).Scan(&first, &last, &step)
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, "SELECT pgshard.grant_block($1::text::regclass, $2, $3, $4)", name, first, last, step)
		return err
	})
}

// EndLeases takes back every block, since a sequence on the home node may have
// been set to give the same values again.
func (c *Cluster) EndLeases(ctx context.Context, snapshot *catalog.Snapshot) error {
	for node := range (snapshot.Members &^ snapshot.Home.Set()).All() {
		if _, err := c.Service(node).Exec(ctx, "SELECT pgshard.end_leases()"); err != nil {
			return fmt.Errorf("ending the sequence leases of node %s: %w", snapshot.Nodes[node].Name, err)
		}
	}
	return nil
}

// PermitReplicationRole lets one backend of node call pgshard.set_replication_role while run runs.
func (c *Cluster) PermitReplicationRole(ctx context.Context, node catalog.NodeID, pid uint32, run func() error) error {
	return pgx.BeginFunc(ctx, c.Service(node), func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock_shared('pgshard'::regnamespace::oid::int4, $1)", int32(pid))
		if err != nil {
			return err
		}
		return run()
	})
}
