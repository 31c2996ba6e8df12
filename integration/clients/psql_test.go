package clients

import (
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
)

func TestPsql(t *testing.T) {
	check(t, func(t *testing.T, url string) string {
		return harness.Run(t, "psql", "--no-psqlrc", "--echo-all", "--set=ON_ERROR_STOP=1", "--file=testdata/psql.sql", url)
	})
}
