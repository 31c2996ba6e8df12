//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
)

// pgbench runs one of the scripts.
type pgbench struct {
	script, protocol string
	clients          int
}

var (
	pgbenchRate      = regexp.MustCompile(`tps = ([\d.]+)`)
	pgbenchProcessed = regexp.MustCompile(`actually processed: (\d+)`)
	pgbenchFailed    = regexp.MustCompile(`failed transactions: (\d+)`)
)

func (p pgbench) prepare(t *testing.T, url string) { p.runUntil(t, url, "--transactions=200") }

func (p pgbench) run(t *testing.T, url string) sample {
	return p.runUntil(t, url, fmt.Sprint("--time=", int(duration.Seconds())))
}

func (p pgbench) runUntil(t *testing.T, url, limit string) sample {
	script := "integration/bench/scripts/" + p.script + ".sql"
	logs := t.TempDir()
	report := harness.Run(t, "pgbench", "--no-vacuum", "--file="+harness.Path(script), "--protocol="+p.protocol,
		fmt.Sprint("--scale=", *scale), limit,
		fmt.Sprint("--client=", p.clients), fmt.Sprint("--jobs=", min(p.clients, runtime.NumCPU())),
		"--max-tries=10", // two transfers can deadlock
		"--log", "--sampling-rate=0.1", "--log-prefix="+filepath.Join(logs, "log"), url)
	if number(t, pgbenchFailed, report) > 0 {
		t.Fatalf("transactions failed:\n%s", report)
	}
	processed := int(number(t, pgbenchProcessed, report))
	if processed == 0 {
		t.Fatal("logging in took the whole run: raise -duration")
	}
	return sample{
		perSecond:  number(t, pgbenchRate, report),
		p99:        p99(t, logs),
		statements: processed * strings.Count(harness.ReadFile(t, script), ";"),
	}
}

// number is what the pattern's group matches in a report.
func number(t *testing.T, pattern *regexp.Regexp, report string) float64 {
	match := pattern.FindStringSubmatch(report)
	if match == nil {
		t.Fatalf("found no %s in:\n%s", pattern, report)
	}
	n, err := strconv.ParseFloat(match[1], 64)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// p99 reads pgbench's transaction logs, whose third field is microseconds.
func p99(t *testing.T, dir string) time.Duration {
	paths, _ := filepath.Glob(filepath.Join(dir, "*"))
	var latencies []time.Duration
	for _, path := range paths {
		log, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(log)) {
			if micros, err := strconv.Atoi(strings.Fields(line)[2]); err == nil {
				latencies = append(latencies, time.Duration(micros)*time.Microsecond)
			}
		}
	}
	if len(latencies) == 0 {
		return 0
	}
	slices.Sort(latencies)
	return latencies[len(latencies)*99/100]
}
