//go:build bench

// Package bench measures the proxy beside its baselines, for `make bench`.
// It is a test binary only so that it can use the harness: a missed target fails nothing.
package bench

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
)

var (
	duration = flag.Duration("duration", 5*time.Second, "how long one pgbench run lasts, in whole seconds")
	rounds   = flag.Int("rounds", 3, "how often each workload runs on each server")
	scale    = flag.Int("scale", 10, "pgbench's scale: 100,000 rows for each unit")
	chart    = flag.String("chart", "", "also draw the ratios into this SVG `file`")
	filter   = regexp.MustCompile("")
	peers    []endpoint
)

func TestMain(m *testing.M) {
	flag.Func("filter", "run only the rows whose name matches this `regexp`", func(pattern string) (err error) {
		filter, err = regexp.Compile("(?i)" + pattern)
		return err
	})
	flag.Func("peer", "also measure `name=url`; may be repeated", func(peer string) error {
		name, url, ok := strings.Cut(peer, "=")
		if !ok || strings.Contains(name, "://") {
			return errors.New("want name=url")
		}
		peers = append(peers, endpoint{name: name, url: url})
		return nil
	})
	harness.Main(m)
}

// tableRows is the size of pgbench_accounts and of the bulk workloads.
func tableRows() int { return *scale * 100_000 }

func TestBench(t *testing.T) {
	if *duration < time.Second || *rounds < 1 || *scale < 1 {
		t.Fatal("-duration must be at least 1s, and -rounds and -scale at least 1")
	}
	r := startRig(t)
	printSetup(t, r)

	var comparisons []comparison
	for _, w := range workloads() {
		run(t, w.name, func(t *testing.T) { comparisons = append(comparisons, r.compare(t, w)) })
	}
	printComparisons(comparisons)
	if *chart != "" {
		drawChart(t, *chart, comparisons)
	}

	var figures []figure
	for _, p := range probes {
		run(t, p.name, func(t *testing.T) { figures = append(figures, p.measure(t, r)...) })
	}
	printFigures(figures)
}

// run runs a row that the filter admits. A row that fails leaves the others their turn.
func run(t *testing.T, name string, row func(t *testing.T)) {
	if filter.MatchString(name) {
		fmt.Fprintln(os.Stderr, "Running:", name)
		t.Run(name, row)
	}
}
