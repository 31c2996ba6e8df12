package module

import (
	"strings"
	"testing"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
)

func TestProgressMeterKeepsFinishedTables(t *testing.T) {
	var out strings.Builder
	meter, now := progressMeter{out: &out}, time.Unix(1000, 0)
	for _, moves := range [][]cluster.Move{
		{{Table: "a", Bytes: 1024}, {Table: "b", Bytes: 3072}},
		{{Table: "a", Bytes: 1024}, {Table: "b", Bytes: 3072}},
		{{Table: "b", Bytes: 3072, Done: 1024}},
	} {
		meter.show(map[string]cluster.Progress{"shop": {Moves: moves}}, now)
		now = now.Add(5 * time.Second)
	}
	want := "░░░░░░░░░░░░░░░░░░░░   0%  0 B of 4.0 KiB\n██████████░░░░░░░░░░  50%  2.0 KiB of 4.0 KiB, about 10s left\n"
	if out.String() != want {
		t.Fatalf("got\n%swant\n%s", &out, want)
	}
}
