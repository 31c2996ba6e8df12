package module

import (
	"context"
	"errors"

	"github.com/caddyserver/caddy/v2"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddy-pgshard/caddy-pgshard/internal/activity"
	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
)

// The metrics. Each has the label `cluster` ahead of those listed.
var (
	clientsMetric     = describe("clients", "Connected clients.")
	statementsMetric  = describe("statements_total", "Statements, by how far their work was spread.", "strategy")
	durationMetric    = describe("statement_duration_seconds", "Time from planning a statement to its last row.", "strategy")
	refusalsMetric    = describe("refusals_total", "Statements refused with SQLSTATE 0A000.")
	nodeUpMetric      = describe("node_up", "Whether the node answers and is fit to serve.", "node")
	connectionsMetric = describe("pool_connections", "Connections to a node, in use or idle.", "node", "role", "state")
	waitingMetric     = describe("pool_waiting", "Clients that wait for a connection.", "node", "role")
	waitsMetric       = describe("pool_waits_total", "Times that a client had to wait for a connection.", "node", "role")
	waitedMetric      = describe("pool_wait_seconds_total", "Time that clients have waited for connections.", "node", "role")
	movingMetric      = describe("move_remaining_bytes", "Bytes that moves have yet to send.")
	settledMetric     = describe("layout_settled", "Whether the data is where the layout says.")
	stuckMetric       = describe("move_stuck", "Whether a move needs an operator.")
	inDoubtMetric     = describe("transactions_in_doubt", "Prepared transactions that recovery has yet to finish.")
	twoPhaseMetric    = describe("two_phase_commits_total", "Commits that wrote to several nodes.")
	unknownMetric     = describe("unknown_commits_total", "Commits across nodes that ended in SQLSTATE 08007.")
	recoveredMetric   = describe("recovered_transactions_total", "Prepared transactions that recovery ended.")
	deadlocksMetric   = describe("deadlocks_total", "Deadlocks across nodes that were broken.")
)

var descriptions []*prometheus.Desc

func describe(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc(prometheus.BuildFQName("caddy", appID, name), help, append([]string{"cluster"}, labels...), nil)
	descriptions = append(descriptions, desc)
	return desc
}

// collector reads the clusters in force at each scrape. They hold the counts, so
// those survive a reload although each config has a registry of its own.
type collector struct{}

func registerMetrics(ctx caddy.Context) error {
	err := ctx.GetMetricsRegistry().Register(collector{})
	if _, twice := errors.AsType[prometheus.AlreadyRegisteredError](err); twice {
		return nil
	}
	return err
}

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range descriptions {
		out <- desc
	}
}

func (collector) Collect(out chan<- prometheus.Metric) {
	for name, c := range activeClusters() {
		s := scrape{out: out, cluster: name}
		s.statements(c)
		s.nodes(c)
		s.transactions(c)
		s.moves(c)
	}
}

// scrape is one cluster's part of a scrape.
type scrape struct {
	out     chan<- prometheus.Metric
	cluster string
}

func (s scrape) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s.send(desc, prometheus.GaugeValue, value, labels)
}

func (s scrape) counter(desc *prometheus.Desc, value float64, labels ...string) {
	s.send(desc, prometheus.CounterValue, value, labels)
}

// send skips a series that Prometheus cannot name, such as a role that is not UTF-8.
func (s scrape) send(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels []string) {
	if metric, err := prometheus.NewConstMetric(desc, kind, value, append([]string{s.cluster}, labels...)...); err == nil {
		s.out <- metric
	}
}

func (s scrape) statements(c *cluster.Cluster) {
	s.gauge(clientsMetric, float64(sessions.Clients(c)))
	s.counter(refusalsMetric, float64(c.Activity.Refusals.Load()))
	for _, strategy := range activity.Strategies {
		latency, buckets := c.Activity.Latency(strategy), map[float64]uint64{}
		for i, bound := range activity.Bounds {
			buckets[bound.Seconds()] = latency.Within[i]
		}
		s.counter(statementsMetric, float64(latency.Count), string(strategy))
		s.out <- prometheus.MustNewConstHistogram(durationMetric, latency.Count, latency.Total.Seconds(), buckets, s.cluster, string(strategy))
	}
}

func (s scrape) nodes(c *cluster.Cluster) {
	for _, node := range c.Nodes() {
		s.gauge(nodeUpMetric, truth(node.Healthy), node.Name)
	}
	for _, pool := range c.Pools().Stats() {
		s.gauge(connectionsMetric, float64(pool.Lent), pool.Node, pool.Role, "in_use")
		s.gauge(connectionsMetric, float64(pool.Idle), pool.Node, pool.Role, "idle")
		s.gauge(waitingMetric, float64(pool.Waiting), pool.Node, pool.Role)
		s.counter(waitsMetric, float64(pool.Waits), pool.Node, pool.Role)
		s.counter(waitedMetric, pool.Waited.Seconds(), pool.Node, pool.Role)
	}
}

func (s scrape) transactions(c *cluster.Cluster) {
	s.gauge(inDoubtMetric, float64(len(c.Txn().InDoubt())))
	stats := c.Txn().Stats()
	s.counter(twoPhaseMetric, float64(stats.Commits))
	s.counter(unknownMetric, float64(stats.Unknown))
	s.counter(recoveredMetric, float64(stats.Recovered))
	s.counter(deadlocksMetric, float64(stats.Deadlocks))
}

func (s scrape) moves(c *cluster.Cluster) {
	p, _ := progress(context.Background(), c) // it reports its faults as Stuck
	var left int64
	for _, move := range p.Moves {
		left += move.Bytes - move.Done
	}
	s.gauge(movingMetric, float64(left))
	s.gauge(settledMetric, truth(p.Settled))
	s.gauge(stuckMetric, truth(p.Stuck != ""))
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
