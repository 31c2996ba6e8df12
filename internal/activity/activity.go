// Package activity counts a cluster's statements, for metrics and for status.
// It keeps no literal and no parameter.
package activity

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

// meters is how many sets of counters the clients are spread over, so that
// cores seldom write to the same ones.
const meters = 64

// Strategies lists what statements are counted by.
var Strategies = [...]routing.Strategy{routing.Single, routing.Scatter, routing.Gather}

// Bounds are the upper ends of the latency buckets.
var Bounds = [...]time.Duration{
	250 * time.Microsecond, time.Millisecond, 4 * time.Millisecond, 16 * time.Millisecond,
	64 * time.Millisecond, 250 * time.Millisecond, time.Second, 4 * time.Second, 16 * time.Second,
}

// Counters is one cluster's activity since the proxy began to serve it. The zero
// value is ready, and safe for concurrent use.
type Counters struct {
	// Refusals counts the statements that were refused with 0A000.
	Refusals atomic.Int64
	// Crossing has the statements that needed several nodes.
	Crossing Shapes

	meters [meters]Meter
	next   atomic.Uint32
}

// Meter counts the statements of some of the clients.
type Meter [len(Strategies)]struct {
	// buckets ends with the one for what exceeds every bound.
	buckets [len(Bounds) + 1]atomic.Uint64
	total   atomic.Int64
}

// Meter returns the meter for a new client.
func (c *Counters) Meter() *Meter { return &c.meters[c.next.Add(1)%meters] }

// Observe counts one statement. It takes no lock and does not allocate.
func (m *Meter) Observe(strategy routing.Strategy, took time.Duration) {
	counts := &m[slices.Index(Strategies[:], strategy)]
	bucket, _ := slices.BinarySearch(Bounds[:], took)
	counts.buckets[bucket].Add(1)
	counts.total.Add(int64(took))
}

// Latency is a histogram of one strategy's statements.
type Latency struct {
	Count uint64
	Total time.Duration
	// Within counts the statements that took at most each of Bounds.
	Within [len(Bounds)]uint64
}

// Latency sums the meters.
func (c *Counters) Latency(strategy routing.Strategy) (sum Latency) {
	index := slices.Index(Strategies[:], strategy)
	for bucket := range len(Bounds) + 1 {
		for i := range c.meters {
			sum.Count += c.meters[i][index].buckets[bucket].Load()
		}
		if bucket < len(Bounds) {
			sum.Within[bucket] = sum.Count
		}
	}
	for i := range c.meters {
		sum.Total += time.Duration(c.meters[i][index].total.Load())
	}
	return sum
}
