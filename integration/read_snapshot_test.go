package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
)

// TestReadsSeeWholeTransactions reads while money moves between two tables, on one node and across nodes.
func TestReadsSeeWholeTransactions(t *testing.T) {
	c := harness.New(t, "table wallets hash id\ntable safes hash id {\n partitions 5\n}")
	c.Setup(t, "CREATE TABLE wallets (id int PRIMARY KEY, money int)", "CREATE TABLE safes (id int PRIMARY KEY, money int)")
	c.Load(t, "INSERT INTO wallets SELECT generate_series(1, 6), 0; INSERT INTO safes SELECT generate_series(1, 600), 0")
	c.Setup(t, "ANALYZE")

	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for seed := range uint64(2) {
		conn, random := c.Connect(t), rand.New(rand.NewPCG(seed, 0))
		writers.Go(func() {
			for ctx.Err() == nil {
				if _, err := conn.Exec(t.Context(), fmt.Sprintf("UPDATE wallets SET money = money - 1 WHERE id = %d;"+
					"UPDATE safes SET money = money + 1 WHERE id = %d", 1+random.IntN(6), 1+random.IntN(6))); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}

	conn := c.Connect(t)
	for range 25 {
		for _, sql := range []string{
			"SELECT sum(money) FROM (TABLE wallets UNION ALL TABLE safes) s",
			"SELECT (SELECT sum(money) FROM wallets) + (SELECT sum(money) FROM safes)",
			"SELECT sum(w.money + s.money) FROM wallets w JOIN safes s USING (id)",
		} {
			var alone, inside int
			err := conn.QueryRow(t.Context(), sql).Scan(&alone)
			if err == nil {
				err = pgx.BeginFunc(t.Context(), conn, func(tx pgx.Tx) error { return tx.QueryRow(t.Context(), sql).Scan(&inside) })
			}
			if err != nil || alone != 0 || inside != 0 {
				t.Fatalf("%s: got %d alone and %d in a transaction, %v; want 0", sql, alone, inside, err)
			}
		}
	}
}

// TestConcurrentScatters keeps several clients busy, so that their reads share connections.
func TestConcurrentScatters(t *testing.T) {
	shop := harness.Shop(t)
	var clients sync.WaitGroup
	for client := range 8 {
		conn := shop.Connect(t)
		clients.Go(func() {
			for low := client; low < 280; low += 2 {
				var count, least int
				err := conn.QueryRow(t.Context(), "SELECT count(*), min(id) FROM accounts WHERE id BETWEEN $1 + 1 AND $1 + 9", low).Scan(&count, &least)
				var third int
				if err == nil {
					err = conn.QueryRow(t.Context(), "SELECT id FROM accounts WHERE id > $1 ORDER BY id OFFSET 2 LIMIT 1", low).Scan(&third)
				}
				if err != nil || count != 9 || least != low+1 || third != low+3 {
					t.Errorf("above %d: got %d rows from %d, and %d third; %v", low, count, least, third, err)
					return
				}
			}
		})
	}
	clients.Wait()
}

func TestGatherLocksOnlyJoinedRows(t *testing.T) {
	shop := harness.Shop(t)
	shop.Setup(t, "ANALYZE")
	for _, lock := range []string{"FOR UPDATE", "FOR UPDATE OF p"} {
		err := pgx.BeginFunc(t.Context(), shop.Connect(t), func(tx pgx.Tx) error {
			if _, err := tx.Exec(t.Context(), "SELECT FROM order_lines l JOIN products p ON p.id = l.product_id WHERE l.account_id = 1 "+lock); err != nil {
				return err
			}
			_, err := shop.Connect(t).Exec(t.Context(), "SELECT FROM products WHERE id > 55 FOR UPDATE NOWAIT")
			return err
		})
		if err != nil {
			t.Errorf("%s: %v", lock, err)
		}
	}
}
