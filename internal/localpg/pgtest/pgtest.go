// Package pgtest hands local Postgres servers to tests, and cleans up after them.
//
// Starting a server takes about a second and creating a database a twentieth
// of that. So a package with many tests starts its servers in TestMain, with
// localpg.StartMany, and each test takes a Database.
package pgtest

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
)

// Start starts a server that ends with the test.
func Start(t testing.TB, opts localpg.Options) *localpg.Server {
	t.Helper()
	return StartMany(t, 1, opts)[0]
}

// StartMany starts n servers that end with the test.
func StartMany(t testing.TB, n int, opts localpg.Options) localpg.Servers {
	t.Helper()
	servers, err := localpg.StartMany(t.Context(), n, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := servers.Close(); err != nil {
			t.Error(err)
		}
	})
	return servers
}

var databases atomic.Int64

// Database creates an empty database under one new name on all the servers.
func Database(t testing.TB, servers ...*localpg.Server) string {
	t.Helper()
	name := fmt.Sprintf("db%d", databases.Add(1))
	for _, s := range servers {
		if err := s.CreateDatabase(t.Context(), name); err != nil {
			t.Fatal(err)
		}
	}
	return name
}

// Connect opens a connection that is closed with the test.
func Connect(t testing.TB, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Exec runs a statement, or several if there are no args, and fails the test on an error.
func Exec(t testing.TB, conn *pgx.Conn, sql string, args ...any) {
	t.Helper()
	if _, err := conn.Exec(t.Context(), sql, args...); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
}

// Value is the only column of a query's first row.
func Value[T any](t testing.TB, conn *pgx.Conn, sql string, args ...any) T {
	t.Helper()
	var value T
	if err := conn.QueryRow(t.Context(), sql, args...).Scan(&value); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return value
}
