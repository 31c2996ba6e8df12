//go:build bench

package bench

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

func printSetup(t *testing.T, r *rig) {
	version := pgtest.Value[string](t, pgtest.Connect(t, r.plainURL()), "SHOW server_version")
	fmt.Printf("%d cores, %s/%s, Postgres %s, two nodes, scale %d, medians of %d rounds of %s.\n",
		runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, version, *scale, *rounds, *duration)
}

func printComparisons(comparisons []comparison) {
	others := []string{pgBouncer}
	for _, peer := range peers {
		others = append(others, peer.name)
	}
	others = append(others, pgshard)

	header := append(append([]string{"Workload", postgres}, others...),
		"Result", "Target", "Met", "p99, Postgres", "p99, pgshard", "Proxy CPU a statement")
	var rows [][]string
	for _, c := range comparisons {
		row := []string{c.name, rate(c.typical(postgres, func(s sample) float64 { return s.perSecond }))}
		for _, server := range others {
			row = append(row, times(c.ratio(server, postgres), ""))
		}
		result := c.ratio(pgshard, c.target.baseline)
		p99 := func(s sample) float64 { return s.p99.Seconds() }
		rows = append(rows, append(row,
			times(result, c.target.baseline), times(c.target.ratio, c.target.baseline),
			verdict(result > 0 && c.target.ratio > 0, result >= c.target.ratio),
			seconds(c.typical(postgres, p99)), seconds(c.typical(pgshard, p99)),
			seconds(c.typical(pgshard, func(s sample) float64 { return s.proxyCPU.Seconds() / float64(s.statements) }))))
	}
	printTable(header, rows)
}

func printFigures(figures []figure) {
	var rows [][]string
	for _, f := range figures {
		rows = append(rows, []string{f.name, f.value, f.target, verdict(f.target != "", f.met)})
	}
	printTable([]string{"Measure", "Result", "Target", "Met"}, rows)
}

// printTable prints aligned Markdown, for a terminal and for the docs.
func printTable(header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 1, ' ', 0)
	fmt.Fprintf(w, "\n| %s\t|\n%s|\n", strings.Join(header, "\t| "), strings.Repeat("| ---\t", len(header)))
	for _, row := range rows {
		fmt.Fprintf(w, "| %s\t|\n", strings.Join(row, "\t| "))
	}
	fmt.Fprintln(w)
	_ = w.Flush()
}

func verdict(judged, met bool) string {
	switch {
	case !judged:
		return ""
	case met:
		return "yes"
	default:
		return "no"
	}
}

func times(ratio float64, baseline string) string {
	if ratio == 0 {
		return ""
	}
	return strings.TrimSpace(fmt.Sprintf("%.2f× %s", ratio, baseline))
}

// rate shows a bulk statement by its time and anything else by its throughput.
func rate(perSecond float64) string {
	if perSecond < 100 {
		return seconds(1 / perSecond)
	}
	return fmt.Sprintf("%.0f/s", perSecond)
}

func seconds(s float64) string {
	switch d := time.Duration(s * float64(time.Second)); {
	case d == 0:
		return ""
	case d < time.Millisecond:
		return fmt.Sprintf("%.1f µs", s*1e6)
	case d < time.Second:
		return fmt.Sprintf("%.1f ms", s*1e3)
	default:
		return fmt.Sprintf("%.2f s", s)
	}
}

func count(rows int) string { return fmt.Sprintf("%gM", float64(rows)/1e6) }
