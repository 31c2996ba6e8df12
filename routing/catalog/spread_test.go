package catalog

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestRespreadIsEvenAndMovesLittle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		partitions := rapid.IntRange(1, 300).Draw(t, "partitions")
		from, to := NodeSet(rapid.IntRange(1, 255).Draw(t, "from")), NodeSet(rapid.IntRange(1, 255).Draw(t, "to"))
		was := Spread(partitions, from)
		now := Respread(was, to)

		var held [MaxNodes]int
		var gave, took NodeSet
		for i, owner := range now {
			if held[owner]++; owner != was[i] {
				gave, took = gave|was[i].Set(), took|owner.Set()
			}
		}
		placed := 0
		for node := range to.All() {
			if extra := held[node] - partitions/to.Len(); extra < 0 || extra > 1 {
				t.Fatalf("node %d has %d partitions", node, held[node])
			}
			placed += held[node]
		}
		if placed != partitions || gave&took != 0 {
			t.Fatalf("%d partitions are placed; nodes %b gave and %b took", placed, gave, took)
		}
		if !slices.Equal(Owners(Runs(now)), now) || !slices.Equal(Respread(now, to), now) {
			t.Fatal("the result does not survive being stored, or is not final")
		}
	})
}
