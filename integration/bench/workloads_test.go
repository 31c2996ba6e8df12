//go:build bench

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// workload is one row of the comparison.
type workload struct {
	name       string
	driver     driver
	target     target
	tls, fsync bool
}

// target is the least ratio of the proxy's throughput to a baseline's.
// With no ratio, the row is only reported.
type target struct {
	ratio    float64
	baseline string
}

// driver puts load on a server.
type driver interface {
	// prepare makes the tables that run needs, and warms the server up.
	prepare(t *testing.T, url string)
	run(t *testing.T, url string) sample
}

// sample is one run on one server.
type sample struct {
	perSecond  float64 // transactions
	p99        time.Duration
	statements int
	proxyCPU   time.Duration
}

func workloads() []workload {
	pointRead := pgbench{"point-read", "simple", 64}
	transfer := pgbench{"transfer", "prepared", 16}
	rows := count(tableRows())
	return []workload{
		{name: "Point read, simple, 64 clients", driver: pointRead, target: target{2, pgBouncer}},
		{name: "Point read, simple, 64 clients, TLS", driver: pointRead, target: target{baseline: pgBouncer}, tls: true},
		{name: "Point read, prepared, 64 clients", driver: pgbench{"point-read", "prepared", 64}, target: target{1.3, postgres}},
		{name: "Point read, simple, 1 client", driver: pgbench{"point-read", "simple", 1}, target: target{0.9, pgBouncer}},
		{name: "One-key transaction, 16 clients", driver: pgbench{"one-key", "prepared", 16}, target: target{0.55, postgres}},
		{name: "Transfer, 16 clients", driver: transfer, target: target{0.40, postgres}},
		{name: "Transfer, 16 clients, fsync on", driver: transfer, target: target{baseline: postgres}, fsync: true},
		{name: "Sum over 100 keys, 16 clients", driver: pgbench{"range-sum", "prepared", 16}, target: target{0.30, postgres}},
		{name: "Next 10 keys in order, 16 clients", driver: pgbench{"next-ten", "prepared", 16}, target: target{0.25, postgres}},
		{name: fmt.Sprintf("Read %s rows in key order", rows), driver: orderedRead{}, target: target{0.95, postgres}},
		{name: fmt.Sprintf("COPY %s rows in", rows), driver: &copyIn{}, target: target{1.5, postgres}},
		{name: fmt.Sprintf("Join %[1]s × %[1]s rows, not colocated", rows), driver: join{}, target: target{0.5, postgres}},
		{name: "An ORM's point read, 64 clients", driver: pgbench{"orm-read", "simple", 64}, target: target{0.9, pgBouncer}},
		{name: "10,000 distinct statements, 64 clients", driver: pgbench{"many-shapes", "simple", 64}, target: target{0.9, pgBouncer}},
	}
}

// comparison holds a workload's samples by server, one for each round.
type comparison struct {
	workload
	samples map[string][]sample
}

// compare interleaves the servers, so that a change in the machine's load reaches all alike.
func (r *rig) compare(t *testing.T, w workload) comparison {
	r.load(t)
	endpoints := r.endpoints(w)
	for _, e := range endpoints {
		w.driver.prepare(t, e.url)
	}
	r.settle(t, w.fsync)

	c := comparison{w, map[string][]sample{}}
	for range *rounds {
		for _, e := range endpoints {
			before := cpuTime(r.cluster.Proxy)
			s := w.driver.run(t, e.url)
			s.proxyCPU = cpuTime(r.cluster.Proxy) - before
			c.samples[e.name] = append(c.samples[e.name], s)
		}
		slices.Reverse(endpoints)
	}
	return c
}

// ratio is the median over the rounds of one server's throughput to another's.
// It is 0 if either did not run.
func (c comparison) ratio(server, baseline string) float64 {
	var ratios []float64
	for i := range min(len(c.samples[server]), len(c.samples[baseline])) {
		ratios = append(ratios, c.samples[server][i].perSecond/c.samples[baseline][i].perSecond)
	}
	return median(ratios)
}

// typical is the median over the rounds of one of a server's measures.
func (c comparison) typical(server string, measure func(sample) float64) float64 {
	var values []float64
	for _, s := range c.samples[server] {
		values = append(values, measure(s))
	}
	return median(values)
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
