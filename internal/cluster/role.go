package cluster

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// Role is what a login depends on. The zero value is a role that does not exist.
type Role struct {
	Exists bool
	// Verifier is pg_authid.rolpassword; empty if there is no password.
	Verifier string
	// Expired is true once the password's VALID UNTIL has passed.
	Expired bool
	// CanLogin is the LOGIN attribute, and CanConnect the right on the database.
	CanLogin, CanConnect bool
	Superuser            bool
	// ConnectionLimit is -1 for none.
	ConnectionLimit int
	// Defaults changes when ALTER ROLE or ALTER DATABASE changes the role's settings.
	Defaults string
}

const roleQuery = `
SELECT true, coalesce(rolpassword, ''), coalesce(rolvaliduntil < now(), false),
       rolcanlogin, has_database_privilege(r.oid, current_database(), 'CONNECT'), rolsuper, rolconnlimit,
       ARRAY(SELECT setconfig::text FROM pg_db_role_setting
             WHERE setrole IN (0, r.oid) AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
             ORDER BY setrole = 0, setdatabase = 0)::text
FROM pg_authid r WHERE rolname = $1::name`

// Role reads a role afresh, with one prepared query. Every node has the same
// roles, so another answers while the home node is down.
func (c *Cluster) Role(ctx context.Context, name string) (Role, error) {
	state, err := c.Ready(ctx)
	if err != nil {
		return Role{}, err
	}
	s := state.Snapshot
	for _, member := range append(s.NodeNames(s.Home.Set()), s.NodeNames(s.Members)...) {
		n := c.nodes.all()[member]
		if n == nil || n.hangs() {
			continue
		}
		var role Role
		if role, err = n.role(ctx, name); err == nil {
			return role, nil
		}
	}
	return Role{}, pgerr.New(pgerr.CannotConnectNow, "no node can be asked about the role", explain(err))
}

func (n *node) role(ctx context.Context, name string) (Role, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*connectTimeout)
	defer cancel()
	rows, _ := n.service.Query(ctx, roleQuery, name)
	role, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[Role])
	// Class 22 is a name that the database's encoding cannot hold.
	if e, ok := errors.AsType[*pgerr.Error](err); errors.Is(err, pgx.ErrNoRows) || ok && e.Code[:2] == "22" {
		return Role{}, nil
	}
	return role, n.blame(err)
}
