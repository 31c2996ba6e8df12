package cluster

import (
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// pace adapts the steps of a move to the cluster's load.
type pace struct {
	// partitions is the size of the next batch, less one.
	partitions int
	// setbacks rises with each switch that gave up waiting, and falls with each that did not.
	setbacks int
	// copying is how long the last switch took to copy.
	copying time.Duration
	// spoiled is true if readers made the last switch give up after it had copied.
	spoiled bool
}

func (p *pace) stride() int { return p.partitions + 1 }

// drain doubles with every second setback, so that slow transactions cannot stop a move for good.
func (p *pace) drain() time.Duration { return leastDrain << min(p.setbacks/2, 5) }

// switched sizes the next batch. Where a switch itself is slow, so may the copying be.
func (p *pace) switched(held time.Duration) {
	fitting := int(float64(p.stride()) * float64(max(copyTarget, held-p.copying)) / float64(max(p.copying, 1)))
	p.partitions, p.setbacks = max(min(fitting, 2*p.stride(), catalog.MaxPartitions), 1)-1, max(p.setbacks-1, 0)
}
