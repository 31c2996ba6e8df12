package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const (
	connectTimeout = 3 * time.Second
	// serviceConnections is the most that the service role opens to one node.
	serviceConnections = 16
)

// serviceSettings override whatever the database or the service role would set.
var serviceSettings = map[string]string{
	"application_name":                    "pgshard",
	"client_encoding":                     "UTF8",
	"search_path":                         "pg_catalog, pg_temp",
	"default_transaction_isolation":       "read committed",
	"default_transaction_read_only":       "off",
	"standard_conforming_strings":         "on",
	"statement_timeout":                   "0",
	"lock_timeout":                        "0",
	"idle_in_transaction_session_timeout": "0",
	"idle_session_timeout":                "0",
}

// endpoint is how the service role reaches a node. It is comparable.
type endpoint struct {
	name           string
	target         pgwire.Target
	user, password string
	// reign is set for the primary of a node that has replicas.
	reign *reign
}

func (config *Config) endpoint(spec catalog.NodeSpec) endpoint {
	return endpoint{
		name:   spec.Name,
		target: pgwire.Target{Address: spec.Address, Database: config.Database, SSLMode: spec.SSLMode, SSLRootCert: spec.SSLRootCert},
		user:   config.ServiceUser, password: config.ServicePassword,
	}
}

func (e endpoint) poolConfig() (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(e.target.ConnString())
	if err != nil {
		return nil, e.blame(err)
	}
	config.MaxConns, config.MaxConnIdleTime = serviceConnections, time.Minute
	conn := config.ConnConfig
	conn.User, conn.Password, conn.ConnectTimeout = e.user, e.password, connectTimeout
	conn.RuntimeParams = serviceSettings
	if e.reign != nil {
		conn.DialFunc = e.reign.tie(conn.DialFunc)
		config.BeforeConnect = func(context.Context, *pgx.ConnConfig) error { return e.reign.err() }
	}
	return config, nil
}

func (e endpoint) connect(ctx context.Context) (*pgx.Conn, error) {
	config, err := e.poolConfig()
	if err := cmp.Or(err, e.reign.err()); err != nil {
		return nil, err
	}
	return pgx.ConnectConfig(ctx, config.ConnConfig)
}

// visit runs work on a connection of its own, whose identity is not checked.
func (e endpoint) visit(ctx context.Context, work func(*pgx.Conn) error) error {
	conn, err := e.connect(ctx)
	if err != nil {
		return e.blame(err)
	}
	defer conn.Close(ctx)
	return e.blame(work(conn))
}

// nodeError is an error that names its node.
type nodeError struct {
	name, address string
	cause         error
}

func (e *nodeError) Error() string {
	return fmt.Sprintf("node %s (%s): %v", e.name, e.address, e.cause)
}
func (e *nodeError) Unwrap() error { return e.cause }

// blame names the node in an error that names none yet.
func (e endpoint) blame(err error) error {
	if _, named := errors.AsType[*nodeError](err); named || err == nil {
		return err
	}
	return &nodeError{e.name, e.target.Address, err}
}

// unreachable tells a node that may answer later from one that has refused.
func unreachable(err error) bool {
	if _, refused := errors.AsType[*unfitError](err); refused || err == nil {
		return false
	}
	answer, answered := errors.AsType[*pgconn.PgError](err)
	// A broken connection, a lost race, a lack of resources, a server that starts or stops.
	return !answered || slices.Contains([]string{"08", "40", "53", "57"}, answer.Code[:2])
}
