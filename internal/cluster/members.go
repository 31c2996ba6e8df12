package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/internal/move"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

var errSchemaChanged = errors.New("the schema changed while the node was joining")

// admitNodes makes members of the declared nodes.
func (c *Cluster) admitNodes(ctx context.Context) error {
	var faults []error
	for _, spec := range c.config.Load().Layout.Nodes {
		if r := c.view.Load().roster(); r.member(spec.Name).Installed || !r.declares(spec.Name) {
			continue
		}
		err := c.admit(ctx, spec)
		_, loadErr := c.refresh(ctx)
		faults = append(faults, err, loadErr)
	}
	return errors.Join(faults...)
}

// admit gives a node the home node's roles and schema, and records it. One
// that is down may join only while there is no schema for it to miss.
func (c *Cluster) admit(ctx context.Context, spec catalog.NodeSpec) error {
	v := c.view.Load()
	home, err := c.nodes.usable(v.homeName)
	if err != nil {
		return err
	}
	joiner, fault := c.nodes.usable(spec.Name)
	if fault != nil && (!unreachable(fault) || !v.home().blank() || v.roster().isMember(spec.Name)) {
		return fault
	}
	return home.visit(ctx, func(from *pgx.Conn) error {
		j := joining{home: home.endpoint, from: from, member: member{Name: spec.Name, Spec: spec, Installed: fault == nil}}
		if err := j.start(ctx); err != nil {
			return err
		}
		if fault != nil {
			return j.finish(ctx, func() error { return nil })
		}
		c.log.Info("a node joins", zap.String("node", spec.Name))
		return joiner.visit(ctx, func(to *pgx.Conn) error { return j.furnish(ctx, to) })
	})
}

// joining is one attempt of a node to join. DDL goes on meanwhile, and spoils the attempt.
type joining struct {
	home   endpoint
	from   *pgx.Conn
	member member
	// epoch is the home node's when the attempt began.
	epoch int64
}

func (j *joining) start(ctx context.Context) error {
	if _, err := j.from.Exec(ctx, "SELECT pgshard.advance()"); err != nil {
		return err
	}
	return j.from.QueryRow(ctx, "SELECT epoch FROM pgshard.epoch").Scan(&j.epoch)
}

func (j *joining) furnish(ctx context.Context, to *pgx.Conn) error {
	// Another proxy may be at it too. The lock ends with the connection.
	if _, err := to.Exec(ctx, "SELECT pg_advisory_lock(hashtext('pgshard'), hashtext('join'))"); err != nil {
		return err
	}
	var joined bool
	err := j.from.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pgshard.member WHERE name = $1 AND installed)", j.member.Name).Scan(&joined)
	if err != nil || joined {
		return err
	}
	needsSchema, err := checkJoiner(ctx, j.from, to)
	if err != nil {
		return err
	}
	if err := move.CopyRoles(ctx, j.from, to); err != nil {
		return err
	}
	schema := ""
	if needsSchema {
		if schema, err = move.DumpSchema(ctx, j.home.target.ConnString(), j.home.user, j.home.password); err != nil {
			return &unfitError{err.Error(), "install the version that the nodes run beside the proxy"}
		}
	}
	if _, err := to.Exec(ctx, "BEGIN;"+schema); err != nil {
		return err
	}
	// If the proxy dies after this commit, the next attempt finds the schema in place.
	return j.finish(ctx, func() error {
		_, err := to.Exec(ctx, "COMMIT")
		return err
	})
}

// finish records the member if no DDL has committed since start. The lock waits
// for DDL that is under way, and later DDL sees the new member.
func (j *joining) finish(ctx context.Context, commitSchema func() error) error {
	return pgx.BeginFunc(ctx, j.from, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SET LOCAL lock_timeout = '200ms'; LOCK pgshard.change IN SHARE ROW EXCLUSIVE MODE"); err != nil {
			return errors.Join(errSchemaChanged, nonLockError(err))
		}
		var changed bool
		if err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pgshard.change
			WHERE (epoch IS NULL OR epoch > $1) AND NOT upkeep)`, j.epoch).Scan(&changed); err != nil {
			return err
		}
		if changed {
			return errSchemaChanged
		}
		if err := commitSchema(); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "SELECT pgshard.set_member($1)", j.member)
		return err
	})
}

func nonLockError(err error) error {
	if isLockTimeout(err) {
		return nil
	}
	return err
}

// checkJoiner accepts a database that is empty, or has the home node's schema and no rows.
func checkJoiner(ctx context.Context, home, joiner *pgx.Conn) (needsSchema bool, err error) {
	const remedy = "give a new node an empty database"
	want, err := move.TakeInventory(ctx, home)
	if err != nil {
		return false, err
	}
	got, err := move.TakeInventory(ctx, joiner)
	if err != nil || len(got) == 0 {
		return len(want) > 0, err
	}
	if extra := got.Missing(want); extra != "" {
		return false, &unfitError{"it already holds other data: " + extra, remedy}
	}
	if missing := want.Missing(got); missing != "" {
		return false, &unfitError{"it has only a part of the schema, without " + missing, remedy}
	}
	table, err := move.FilledTable(ctx, joiner)
	if table != "" {
		err = &unfitError{"it already holds other data: rows in " + table, remedy}
	}
	return false, err
}

// checkLeavers refuses to lose a member that has no line but still has rows.
func (v *view) checkLeavers(ctx context.Context, via caller) error {
	var leavers catalog.NodeSet
	for _, m := range v.roster().Members {
		if !v.roster().declares(m.Name) {
			leavers |= m.ID.Set()
		}
	}
	for node := range leavers.All() {
		d := &draft{via: via, after: v, tables: v.home().tables()}
		filled, err := d.findRows(ctx, false, func(table *relationRow, at catalog.NodeID) string {
			if at == node && v.relations[table.OID].Placement.Nodes.Has(node) {
				return everyRow
			}
			return ""
		})
		if err != nil {
			return err
		}
		if len(filled) > 0 {
			return &unfitError{fmt.Sprintf("node %s has no line, but holds rows of %s", v.snapshot.Nodes[node].Name, filled[0].name()),
				"put the line back with `drain`, wait for the move, and then delete it"}
		}
	}
	return nil
}

// dismissable returns the members that have no line and on which no table is placed.
func (v *view) dismissable() (names []string) {
	used := v.snapshot.Home.Set()
	for _, r := range v.home().records {
		used |= r.nodes()
	}
	for _, m := range v.roster().Members {
		if !used.Has(m.ID) && !v.roster().declares(m.Name) {
			names = append(names, m.Name)
		}
	}
	return names
}
