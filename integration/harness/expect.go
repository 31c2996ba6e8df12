package harness

import (
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// patience is long because it only bounds a test that is failing anyway.
const patience = time.Minute

// Eventually polls until done is true. what completes "waiting for".
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for !done() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// WantError fails the test unless err has this SQLSTATE, and returns its fields.
func WantError(t testing.TB, err error, sqlState string) *pgconn.PgError {
	t.Helper()
	failure, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || failure.Code != sqlState {
		t.Fatalf("got %v, want SQLSTATE %s", err, sqlState)
	}
	return failure
}
