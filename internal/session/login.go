package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime/debug"

	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// Directory finds the cluster that a dbname stands for, or nil.
type Directory func(dbname string) *cluster.Cluster

// Serve takes one client from its first byte until it leaves, and closes conn.
func (srv *Server) Serve(conn net.Conn, door pgwire.Door, clusters Directory, log *zap.Logger) {
	peer := zap.Stringer("remote", conn.RemoteAddr())
	startup := door.Open(conn)
	defer startup.Close()
	defer func() {
		if cause := recover(); cause != nil {
			log.Error("a panic ended one client", peer, zap.Any("cause", cause), zap.ByteString("stack", debug.Stack()))
		}
	}()

	hello, cancel, err := startup.Negotiate()
	if cancel != nil {
		srv.cancel(cancel.PID, cancel.Secret)
		return
	}
	var admitted client
	if err == nil {
		ctx, stop := context.WithTimeout(context.Background(), door.LoginTimeout)
		admitted, err = logIn(ctx, startup, hello, clusters(hello.Database))
		stop()
	}
	refusal, refused := errors.AsType[*pgerr.Error](err)
	switch {
	case refused:
		log.Info("refused a login", peer, zap.Error(err))
		startup.Refuse(refusal)
	case errors.Is(err, io.EOF):
		// A health check, or psql leaving to ask for the password.
	case err != nil:
		log.Info("a client did not complete its login", peer, zap.Error(err))
	default:
		if err := srv.run(admitted); err != nil {
			log.Debug("ended a session", peer, zap.Error(err))
		}
	}
}

// logIn checks what Postgres checks, in its order: until the password is
// proven, a client learns nothing about the role.
func logIn(ctx context.Context, startup *pgwire.Startup, hello *pgwire.Hello, c *cluster.Cluster) (client, error) {
	if c == nil {
		return client{}, pgerr.New(pgerr.UndefinedDatabase, fmt.Sprintf(`database "%s" does not exist`, hello.Database),
			"Give the name of a cluster in the proxy's config as the dbname.")
	}
	role, err := c.Role(ctx, hello.User)
	if err != nil {
		return client{}, notReady(err)
	}
	verifier, flaw := verifierOf(role)
	if flaw != "" {
		verifier = pgwire.MockVerifier(c.DecoySecret(), hello.User)
	}
	key, err := startup.Authenticate(verifier)
	switch {
	case errors.Is(err, pgwire.ErrWrongPassword):
		return client{}, wrongPassword(hello.User, flaw)
	case err != nil:
		return client{}, err
	case role.Expired:
		return client{}, wrongPassword(hello.User, "the password has expired")
	case !role.CanLogin:
		return client{}, pgerr.New(pgerr.InvalidAuthorization, fmt.Sprintf(`role "%s" is not permitted to log in`, hello.User),
			"Give it the LOGIN attribute with ALTER ROLE.")
	case !role.CanConnect:
		return client{}, pgerr.New(pgerr.InsufficientPrivilege, fmt.Sprintf(`permission denied for database "%s"`, hello.Database),
			"Grant the role CONNECT on the database.")
	}
	if role.Superuser {
		role.ConnectionLimit = -1
	}
	conn, err := startup.Admit()
	return client{
		conn: conn, cluster: c, user: hello.User, key: key, limit: role.ConnectionLimit,
		defaults: role.Defaults, settings: hello.Settings, secretSize: hello.SecretSize,
	}, err
}

// verifierOf returns the role's verifier, or why it has none.
func verifierOf(role cluster.Role) (verifier pgwire.Verifier, flaw string) {
	verifier, ok := pgwire.ParseVerifier(role.Verifier)
	switch {
	case !role.Exists:
		flaw = "the role does not exist"
	case role.Verifier == "":
		flaw = "the role has no password"
	case !ok:
		flaw = "the password is not stored for SCRAM; set it again with password_encryption = scram-sha-256"
	}
	return verifier, flaw
}

// wrongPassword shows the client one error for every cause. The flaw reaches only the log.
func wrongPassword(user, flaw string) error {
	err := pgerr.New(pgerr.InvalidPassword, fmt.Sprintf(`password authentication failed for user "%s"`, user),
		"Check the user name and the password. The proxy's log has the cause.")
	if flaw == "" {
		return err
	}
	return fmt.Errorf("%w: %s", err, flaw)
}

func notReady(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return pgerr.New(pgerr.CannotConnectNow, "the cluster did not answer in time", "See `caddy pgshard status`, and try again.")
	}
	return err
}
