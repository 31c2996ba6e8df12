//go:build clients

package clients

import (
	"os/exec"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
)

// python is Debian's, which sees Debian's packages.
const python = "/usr/bin/python3"

func TestPsycopg(t *testing.T) { check(t, external(python, "with_psycopg.py")) }

func TestAsyncpg(t *testing.T) { check(t, external(python, "with_asyncpg.py")) }

func TestDjango(t *testing.T) { check(t, external(python, "django/main.py")) }

func TestJDBC(t *testing.T) {
	check(t, external("java", "--class-path", "/usr/share/java/postgresql.jar", "WithJdbc.java"))
}

func TestNodePostgres(t *testing.T) { check(t, external("node", "node/node-postgres.mjs")) }

func TestPostgresJS(t *testing.T) { check(t, external("node", "node/postgres-js.mjs")) }

// external is a program in testdata that reads DATABASE_URL.
func external(name string, args ...string) program {
	return func(t *testing.T, url string) string {
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir = "testdata"
		cmd.Env = append(localpg.Environ(), "DATABASE_URL="+url, "PYTHONDONTWRITEBYTECODE=1")
		return harness.MustOutput(t, cmd)
	}
}
