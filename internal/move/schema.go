package move

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"
)

var (
	//go:embed inventory.sql
	inventoryQuery string
	//go:embed roles.sql
	rolesQuery string

	// The lines that pg_dump writes for psql alone.
	psqlGuard = regexp.MustCompile(`(?m)^\\restrict (\w+)$`)
)

// filledQuery lists the tables that may hold rows, other than an extension's own.
const filledQuery = `
SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind = 'r' AND nspname !~ '^pg_' AND nspname NOT IN ('information_schema', 'pgshard')
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
  AND pg_relation_size(c.oid) > 0`

// Inventory lists, in order, what users have made in a database.
type Inventory []string

// TakeInventory reads a node's inventory.
func TakeInventory(ctx context.Context, conn *pgx.Conn) (Inventory, error) {
	rows, _ := conn.Query(ctx, inventoryQuery)
	lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
	slices.Sort(lines)
	return lines, err
}

// Missing returns the first line that other lacks, or nothing.
func (i Inventory) Missing(other Inventory) string {
	for _, line := range i {
		if _, found := slices.BinarySearch(other, line); !found {
			return line
		}
	}
	return ""
}

// FilledTable names a table of the database that has rows, or nothing.
// If there is one, conn is closed.
func FilledTable(ctx context.Context, conn *pgx.Conn) (table string, err error) {
	rows, _ := conn.Query(ctx, filledQuery)
	candidates, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, table := range candidates {
		// COPY, unlike a query, evaluates none of the table's expressions.
		if _, err := conn.PgConn().CopyTo(ctx, firstRow{}, "COPY "+table+" TO STDOUT"); errors.Is(err, errRow) {
			return table, nil
		} else if err != nil {
			return "", err
		}
	}
	return "", err
}

var errRow = errors.New("there is a row")

// firstRow ends a COPY, and its connection, at the first row.
type firstRow struct{}

func (firstRow) Write([]byte) (int, error) { return 0, errRow }

// CopyRoles gives a node the roles of the home node, with the same verifiers,
// and its database the same owner, rights and settings.
func CopyRoles(ctx context.Context, home, node *pgx.Conn) error {
	var statements string
	if err := home.QueryRow(ctx, rolesQuery).Scan(&statements); err != nil {
		return err
	}
	_, err := node.Exec(ctx, statements)
	return err
}

// DumpSchema returns the SQL that makes a database's schema in an empty one.
// connString is in libpq's form.
func DumpSchema(ctx context.Context, connString, user, password string) (string, error) {
	program := "pg_dump"
	if dir := os.Getenv("PG_BIN"); dir != "" {
		program = filepath.Join(dir, program)
	}
	dump := exec.CommandContext(ctx, program, "--schema-only", "--no-publications", "--no-subscriptions", "--no-password",
		"--encoding=UTF8", "--lock-wait-timeout=5s", "--dbname", connString, "--username", user)
	dump.Env = append(os.Environ(), "PGPASSWORD="+password)
	var complaint bytes.Buffer
	dump.Stderr = &complaint
	sql, err := dump.Output()
	if err != nil {
		return "", fmt.Errorf("a new node's schema needs pg_dump, from $PG_BIN or $PATH: %s",
			cmp.Or(string(bytes.TrimSpace(complaint.Bytes())), err.Error()))
	}
	if guard := psqlGuard.FindSubmatch(sql); guard != nil {
		sql = regexp.MustCompile(`(?m)^\\(un)?restrict `+string(guard[1])+`$`).ReplaceAll(sql, nil)
	}
	return string(sql), nil
}
