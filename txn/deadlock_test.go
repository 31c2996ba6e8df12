package txn

import (
	"maps"
	"slices"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

func TestVictims(t *testing.T) {
	// on makes a wait. Transactions are numbered by age; those from 10 up are on one node only.
	on := func(node catalog.NodeID, waiter, blocker uint32) wait {
		of := func(n uint32) party {
			p := party{backend: backend{node, n}}
			if n < 10 {
				p.label.started = int64(n)
			}
			return p
		}
		return wait{waiter: of(waiter), blocker: of(blocker)}
	}
	for name, c := range map[string]struct {
		waits []wait
		want  []int64
	}{
		"a chain":                    {[]wait{on(0, 1, 2), on(1, 2, 3)}, nil},
		"two nodes":                  {[]wait{on(0, 1, 2), on(1, 2, 1)}, []int64{2}},
		"three nodes":                {[]wait{on(0, 3, 2), on(1, 2, 1), on(2, 1, 3)}, []int64{3}},
		"one node is Postgres's":     {[]wait{on(0, 1, 2), on(0, 2, 1)}, nil},
		"through a one-node waiter":  {[]wait{on(0, 1, 10), on(0, 10, 2), on(1, 2, 1)}, []int64{2}},
		"a younger bystander":        {[]wait{on(0, 1, 2), on(1, 2, 1), on(0, 3, 2)}, []int64{2}},
		"a younger one in the queue": {[]wait{on(0, 1, 3), on(0, 3, 2), on(1, 2, 1)}, []int64{2}},
		"two cycles that share one":  {[]wait{on(0, 1, 2), on(1, 2, 1), on(1, 2, 3), on(2, 3, 2)}, []int64{2}},
		"two separate cycles":        {[]wait{on(0, 1, 2), on(1, 2, 1), on(0, 3, 4), on(1, 4, 3)}, []int64{2, 4}},
	} {
		var got []int64
		for _, l := range slices.SortedFunc(maps.Keys(victims(c.waits)), label.compare) {
			got = append(got, l.started)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestDeadlockFailsTheYounger(t *testing.T) {
	t.Parallel()
	forEachGate(t, func(r *rig, proxies []*Coordinator) {
		// start takes the row on one node, and returns what asks for it on the other.
		start := func(c *Coordinator, held int) func() error {
			all, w := r.begin(2, ""), c.Track()
			for _, b := range all {
				w.Add(b.node, b.PID())
			}
			r.check(all[held].run(credit))
			return func() error {
				defer w.End()
				if err := all[1-held].run(credit); err != nil {
					_ = all[held].run("ROLLBACK")
					return w.Cause(err)
				}
				return commitAll(c, all...)
			}
		}
		older, younger := start(proxies[0], 0), start(proxies[len(proxies)-1], 1)
		survivor := make(chan error)
		go func() { survivor <- older() }()
		if err := younger(); !pgerr.Is(err, pgerr.Deadlock) {
			r.Errorf("the younger got %v", err)
		}
		r.check(<-survivor)
	})
}
