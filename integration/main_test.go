// Package integration tests the real binary against real Postgres.
// Package harness starts both, and package oracle judges the answers.
package integration

import (
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
