// Package clients runs real drivers and ORMs, with their default settings.
// Each runs one program against plain Postgres and through the proxy, and
// must print the same. The tag "clients" adds those that are not written in Go.
package clients

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

func TestMain(m *testing.M) { harness.Main(m) }

const layout = `
	table accounts hash id
	table orders hash account_id {
		close_to accounts
	}
	table purchases hash id`

// schemaPath is the drivers' migration. The ORMs make their own.
const schemaPath = "integration/clients/testdata/schema.sql"

// program uses the database at url and returns what it saw.
type program func(t *testing.T, url string) string

func check(t *testing.T, run program) {
	c := harness.New(t, layout)
	var want string
	if !t.Run("postgres", func(t *testing.T) { want = run(t, c.Oracle.URL(c.Database)) }) {
		return
	}
	t.Run("proxy", func(t *testing.T) {
		if diff := cmp.Diff(want, run(t, c.URL())); diff != "" {
			t.Errorf("(-postgres +proxy):\n%s", diff)
		}
		for i := range c.Nodes {
			if pgtest.Value[int](t, c.ConnectNode(t, i), "SELECT count(*) FROM accounts") == 0 {
				t.Errorf("node %d has no accounts, so the client did not use a distributed table", i+1)
			}
		}
	})
}

// transcript collects what a program in Go saw.
type transcript struct {
	t *testing.T
	strings.Builder
}

func (tr *transcript) print(label string, values ...any) { fmt.Fprintln(tr, label, values) }

// must ends the test if a step failed.
func (tr *transcript) must(err error) {
	tr.t.Helper()
	if err != nil {
		tr.t.Fatalf("%v, after:\n%s", err, tr)
	}
}
