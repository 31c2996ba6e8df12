package move

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const indexPrefix = "pgshard_move_"

// IsIndex reports whether an index of this name was made by Index.
func IsIndex(name string) bool { return strings.HasPrefix(name, indexPrefix) }

// Index makes sure that a node can find the rows of one partition of a hash
// table without reading all of it. It blocks no writes, and waits for older transactions.
func Index(ctx context.Context, node *pgxpool.Pool, table *catalog.Relation) error {
	expression := partitionSQL(&table.Placement)
	sum := sha256.Sum256(fmt.Append(nil, table.OID, expression))
	index := catalog.Name{Schema: table.Name.Schema, Name: fmt.Sprintf("%s%x", indexPrefix, sum[:6])}

	var valid bool
	err := node.QueryRow(ctx, "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass($1)", index.SQL()).Scan(&valid)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
	case err != nil || valid:
		return err
	default:
		if err := DropIndex(ctx, node, index); err != nil {
			return err
		}
	}
	_, err = node.Exec(ctx, fmt.Sprintf("CREATE INDEX CONCURRENTLY %s ON %s (%s)", sqltext.Ident(index.Name), table.Name.SQL(), expression))
	return err
}

// DropIndex drops what Index made.
func DropIndex(ctx context.Context, node *pgxpool.Pool, index catalog.Name) error {
	_, err := node.Exec(ctx, "DROP INDEX CONCURRENTLY IF EXISTS "+index.SQL())
	return err
}
