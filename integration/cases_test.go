package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/integration/oracle"
)

// TestCases runs every case file, on a new shop for each protocol.
// One case runs with -run TestCases/one-node/simple/by-key.
func TestCases(t *testing.T) {
	paths, err := filepath.Glob("testdata/cases/*.sql")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no case files: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".sql"), func(t *testing.T) {
			cases := readCases(t, path)
			for _, protocol := range oracle.Protocols {
				t.Run(string(protocol), func(t *testing.T) { runCases(t, protocol, cases) })
			}
		})
	}
}

func readCases(t *testing.T, path string) []oracle.Case {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	cases, err := oracle.ParseCases(string(text))
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return cases
}

func runCases(t *testing.T, protocol oracle.Protocol, cases []oracle.Case) {
	shop := harness.Shop(t)
	for _, c := range cases {
		passed := t.Run(c.Name, func(t *testing.T) {
			if err := shop.Pair().Check(t.Context(), protocol, c); err != nil {
				t.Fatal(err)
			}
			if !c.OnlySelects() {
				shop.CompareTables(t)
			}
		})
		// What one failure left behind must not fail the cases after it.
		if !passed && shop.Pair().CheckTables(t.Context()) != nil {
			shop = harness.Shop(t)
		}
	}
	shop.CompareTables(t)
}
