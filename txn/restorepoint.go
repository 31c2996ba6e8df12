package txn

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// restorePointAttempt asks the gate for more time than the queries may take. There can
// be no second attempt, since Postgres's recovery stops at the first point of a name.
const restorePointAttempt = 8

// RestorePoint creates one consistent recovery target, and returns its WAL location by node name.
// It does so as a reader, so every commit across nodes lies before all of the points or after them.
func (c *Coordinator) RestorePoint(ctx context.Context, name string) (map[string]string, error) {
	s := c.setup.Load()
	ticket, err := c.BeginRead(ctx, s.members, restorePointAttempt)
	if err != nil {
		return nil, err
	}
	var locations [catalog.MaxNodes]string
	err = s.each(s.members, func(n *node) error {
		rows, err := query(ctx, n, pgx.RowTo[string], `SELECT pg_create_restore_point($1)::text`, name)
		if err != nil {
			return fmt.Errorf("node %s: %w", n.Name, err)
		}
		locations[n.ID] = rows[0]
		return nil
	})
	if valid := ticket.End(); err == nil && !valid {
		err = fmt.Errorf("restore point %q may not be consistent: do not use it, and create one under another name", name)
	}
	if err != nil {
		return nil, err
	}
	byName := map[string]string{}
	for id := range s.members.All() {
		byName[s.nodes[id].Name] = locations[id]
	}
	return byName, nil
}
