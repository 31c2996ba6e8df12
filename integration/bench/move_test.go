//go:build bench

package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

// move takes a table from one node to the other while a client updates it.
func move(t *testing.T, r *rig) []figure {
	n := 10 * tableRows()
	placeOn := func(node string) {
		r.cluster.Config.Catalog = layout + "\ntable bench_move hash aid {\nto " + node + "\n}"
		r.cluster.Reload(t)
		if _, err := r.cluster.Caddy(t, "pgshard", "wait"); err != nil {
			t.Fatal(err)
		}
	}
	fill := func(conn *pgx.Conn) sample {
		pgtest.Exec(t, conn, "CREATE TABLE bench_move "+accountColumns)
		return timeOnce(func() { copyRows(t, conn, "bench_move", accounts(n), n) })
	}
	placeOn("n1")
	conn := r.cluster.Connect(t)
	fill(conn)
	plainCopy := fill(pgtest.Connect(t, r.plainURL()))
	r.settle(t, false)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var client errgroup.Group
	var pause time.Duration
	client.Go(func() (err error) {
		pause, err = longestUpdate(ctx, conn, n)
		return err
	})
	moved := timeOnce(func() { placeOn("n2") })
	stop()
	if err := client.Wait(); err != nil {
		t.Fatal(err)
	}
	if arrived := pgtest.Value[int](t, r.cluster.ConnectNode(t, 1), "SELECT count(*) FROM bench_move"); arrived != n {
		t.Fatalf("%d of %d rows arrived", arrived, n)
	}

	ratio := moved.perSecond / plainCopy.perSecond
	return []figure{
		{
			fmt.Sprintf("Move of %s rows", count(n)),
			fmt.Sprintf("%.0f rows/s, %.2f× a plain COPY", moved.perSecond*float64(n), ratio), "0.5×", ratio >= 0.5,
		},
		{name: "Longest pause of a client in that move", value: pause.Round(time.Millisecond).String()},
	}
}

// longestUpdate updates random rows, a hundred a second, until ctx ends.
func longestUpdate(ctx context.Context, conn *pgx.Conn, rows int) (longest time.Duration, err error) {
	for ctx.Err() == nil && err == nil {
		start := time.Now()
		_, err = conn.Exec(context.WithoutCancel(ctx), "UPDATE bench_move SET abalance = abalance + 1 WHERE aid = $1", rand.N(rows)+1)
		longest = max(longest, time.Since(start))
		time.Sleep(10 * time.Millisecond)
	}
	return longest, err
}
