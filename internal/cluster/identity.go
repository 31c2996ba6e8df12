package cluster

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

const (
	// format is the version of the stored catalog.
	format = 1
	// identityQuery may be run by any role. Its answer is identity.answer.
	identityQuery = "SELECT pgshard.whoami()"
)

//go:embed sql/*.sql
var sqlFiles embed.FS

// scripts returns the SQL that makes schema pgshard, in order, and its digest.
// The first script makes the tables and the last hides what all have made.
var scripts = sync.OnceValues(func() ([]string, string) {
	paths, _ := fs.Glob(sqlFiles, "sql/*.sql") // embedded files cannot fail
	var texts []string
	for _, path := range paths {
		text, _ := sqlFiles.ReadFile(path)
		texts = append(texts, string(text))
	}
	texts = slices.Insert(texts, len(texts)-1, txn.Schema)
	return texts, digest(strings.Join(texts, "\n"))
})

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}

// identity is the row of pgshard.identity.
type identity struct {
	Cluster, Node, Home string
	Secret              []byte
	Format              int
	Installed           string
}

func newIdentity(home string) *identity {
	return &identity{Cluster: strings.ToLower(rand.Text()[:16]), Node: home, Home: home, Secret: []byte(rand.Text() + rand.Text()), Format: format}
}

// answer is what identityQuery gives on the named node of this cluster.
func (id *identity) answer(node string) string {
	return id.Cluster + "/" + hex.EncodeToString([]byte(node))
}

// readIdentity returns nil for a database that has none.
func readIdentity(ctx context.Context, conn *pgx.Conn) (*identity, error) {
	var present bool
	if err := conn.QueryRow(ctx, "SELECT to_regclass('pgshard.identity') IS NOT NULL").Scan(&present); err != nil || !present {
		return nil, err
	}
	rows, _ := conn.Query(ctx, "SELECT cluster, node, home, secret, format, installed FROM pgshard.identity")
	return pgx.CollectExactlyOneRow(rows, pgx.RowToAddrOfStructByPos[identity])
}

// is refuses an identity other than the named node's. An empty cluster matches any.
func (id *identity) is(cluster, node string) error {
	switch {
	case id.Format != format:
		return &unfitError{fmt.Sprintf("its catalog has format %d, and this proxy reads format %d", id.Format, format), "use the proxy that wrote it"}
	case cluster != "" && id.Cluster != cluster:
		return &unfitError{"its database belongs to another cluster", "correct the address, or use an empty database"}
	case id.Node != node:
		return &unfitError{fmt.Sprintf("that server is node %s", id.Node), "correct the address; a node cannot be renamed"}
	}
	return nil
}

// install makes or updates schema pgshard. A database with no identity becomes
// the named node of id's cluster; install returns the identity that it has then.
func install(ctx context.Context, conn *pgx.Conn, id *identity, node string) (found *identity, err error) {
	texts, version := scripts()
	err = pgx.BeginFunc(ctx, conn, func(pgx.Tx) error {
		if _, err := conn.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('pgshard'), hashtext('install'));
			SET LOCAL pgshard.installing = on; SET LOCAL check_function_bodies = off; SET LOCAL lock_timeout = '5s'`); err != nil {
			return err
		}
		// Another proxy may have been first.
		if found, err = readIdentity(ctx, conn); err != nil || found != nil && found.Installed == version {
			return err
		}
		if _, err := conn.Exec(ctx, texts[0]); err != nil {
			return err
		}
		if _, err := conn.Exec(ctx, `INSERT INTO pgshard.identity (cluster, node, home, secret, format, installed)
			VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (singleton) DO UPDATE SET installed = excluded.installed`,
			id.Cluster, node, id.Home, id.Secret, format, version); err != nil {
			return err
		}
		if _, err := conn.Exec(ctx, strings.Join(texts[1:], ";\n")); err != nil {
			return err
		}
		found, err = readIdentity(ctx, conn)
		return err
	})
	return found, err
}
