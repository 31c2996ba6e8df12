package transactions

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

const (
	bankAccounts = 30
	// bankPause keeps the bank's clients from taking the whole machine.
	bankPause = 10 * time.Millisecond
)

// bank is what its clients have been told.
type bank struct {
	t                       *testing.T
	serial, audits, unknown atomic.Int64

	mu sync.Mutex
	// entries holds how many each transfer with a known outcome must have left.
	entries map[int64]int
}

// TestBank moves money through two proxies while proxies and nodes are killed at
// random. $PGSHARD_BANK sets for how long, such as 10m.
func TestBank(t *testing.T) {
	t.Parallel()
	length := 12 * time.Second
	if text := os.Getenv("PGSHARD_BANK"); text != "" {
		var err error
		if length, err = time.ParseDuration(text); err != nil {
			t.Fatal(err)
		}
	}
	config := harness.Config{Catalog: layout}
	c := harness.On(t, pgtest.StartMany(t, 3, localpg.Options{Settings: map[string]string{"fsync": "on"}}), config)
	openAccounts(t, c, bankAccounts)
	proxies := []*harness.Proxy{c.Proxy, c.StartProxy(t, config)}

	b := &bank{t: t, entries: map[int64]int{}}
	ctx, stop := context.WithTimeout(t.Context(), length)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for _, proxy := range proxies {
		url := proxy.URL()
		for _, work := range []func(*pgx.Conn) error{b.transfer, b.transfer, b.audit} {
			clients.Go(func() { keepWorking(ctx, url, work) })
		}
	}
	faults := wreakHavoc(ctx, t, c, proxies)
	clients.Wait()

	awaitOnNodes(t, c, 0, countPrepared)
	acknowledged := b.checkBooks(c.Connect(t))
	t.Logf("%d faults, %d transfers acknowledged, %d unknown, %d audits", faults, acknowledged, b.unknown.Load(), b.audits.Load())
	if acknowledged == 0 || b.audits.Load() == 0 {
		t.Error("the bank did no business")
	}
}

// keepWorking connects again after any error.
func keepWorking(ctx context.Context, url string, work func(*pgx.Conn) error) {
	for ; ctx.Err() == nil; time.Sleep(5 * bankPause) {
		conn, err := pgx.Connect(ctx, url)
		if err != nil {
			continue
		}
		for ctx.Err() == nil && work(conn) == nil {
			time.Sleep(bankPause)
		}
		_ = conn.Close(context.WithoutCancel(ctx))
	}
}

// wreakHavoc takes turns at the kinds of fault. Their victims and lengths are random.
func wreakHavoc(ctx context.Context, t *testing.T, c *harness.Cluster, proxies []*harness.Proxy) (faults int) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // The run should be repeatable.
	pause := func(longest time.Duration) bool {
		select {
		case <-time.After(time.Duration(random.Int64N(int64(longest)))):
		case <-ctx.Done():
		}
		return ctx.Err() == nil
	}
	for ; pause(3 * time.Second); faults++ {
		proxy, node := proxies[random.IntN(len(proxies))], c.Nodes[random.IntN(len(c.Nodes))]
		switch faults % 6 {
		case 0, 2:
			node.Kill()
			pause(time.Second)
			if err := node.Restart(t.Context()); err != nil {
				t.Fatal(err)
			}
		case 1, 3:
			// The longer outages leave the other proxy alone, with its gate in memory.
			proxy.Kill()
			pause(4 * time.Second)
			proxy.Restart(t)
		case 4:
			proxy.Signal(syscall.SIGSTOP)
			pause(8 * time.Second)
			proxy.Signal(syscall.SIGCONT)
		case 5:
			node.Freeze()
			pause(5 * time.Second)
			node.Thaw()
		}
	}
	return faults
}

// transfer takes 1 from each of one or two accounts and gives it to another.
func (b *bank) transfer(conn *pgx.Conn) error {
	id := b.serial.Add(1)
	accounts := rand.Perm(bankAccounts)[:2+id%2]
	statements := []string{"BEGIN"}
	for i, account := range accounts {
		amount := -1
		if i == 0 {
			amount = len(accounts) - 1
		}
		statements = append(statements, add(account+1, amount),
			fmt.Sprintf(`INSERT INTO entries VALUES (%d, %d, %d)`, account+1, id, amount))
	}
	err := run(conn, statements...)
	if err == nil {
		if err = run(conn, "COMMIT"); err != nil && (conn.IsClosed() || pgerr.Is(err, pgerr.OutcomeUnknown)) {
			b.unknown.Add(1)
			return b.failed(err)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.entries[id] = 0; err == nil {
		b.entries[id] = len(accounts)
	}
	return b.failed(err)
}

// failed lets a client have any error, but not a hang or an internal one.
func (b *bank) failed(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || pgerr.Is(err, pgerr.Internal) {
		b.t.Error(err)
	}
	return err
}

// audits each give 0 in all: a scatter read, a gather, and a REPEATABLE READ transaction.
var audits = []struct {
	begin   []string
	queries []string
}{
	{queries: []string{`SELECT sum(balance) FROM accounts`}},
	{queries: []string{`SELECT sum(a.balance + b.balance) FROM accounts a JOIN accounts b ON b.id = 31 - a.id`}},
	{[]string{"BEGIN ISOLATION LEVEL REPEATABLE READ"}, []string{
		`SELECT balance FROM accounts WHERE id = 3`,
		`SELECT sum(balance) FROM accounts WHERE id <> 3`,
	}},
}

func (b *bank) audit(conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for _, audit := range audits {
		if err := run(conn, audit.begin...); err != nil {
			return b.failed(err)
		}
		total := 0
		for _, sql := range audit.queries {
			var part int
			if err := conn.QueryRow(ctx, sql).Scan(&part); err != nil {
				return b.failed(err)
			}
			total += part
		}
		if b.audits.Add(1); total != 0 {
			b.t.Errorf("a torn sum of %d from %q", total, audit.queries)
		}
	}
	return run(conn, "COMMIT")
}

// checkBooks compares the entries with what the clients were told, and with the balances.
func (b *bank) checkBooks(conn *pgx.Conn) (acknowledged int) {
	harness.Eventually(b.t, "all nodes to serve", func() bool { return run(conn, `SELECT count(*) FROM accounts`) == nil })
	entries, byTransfer, byAccount := map[int64]int{}, map[int64]int{}, map[int]int{}
	var transfer int64
	var account, amount int
	rows, _ := conn.Query(b.t.Context(), `SELECT account, transfer, amount FROM entries UNION ALL SELECT id, 0, -balance FROM accounts`)
	if _, err := pgx.ForEachRow(rows, []any{&account, &transfer, &amount}, func() error {
		entries[transfer]++
		byTransfer[transfer] += amount
		byAccount[account] += amount
		return nil
	}); err != nil {
		b.t.Fatal(err)
	}
	for id, want := range b.entries {
		if acknowledged += min(want, 1); entries[id] != want {
			b.t.Errorf("transfer %d has %d entries, want %d", id, entries[id], want)
		}
	}
	for id, sum := range byTransfer {
		if sum != 0 {
			b.t.Errorf("transfer %d is torn", id)
		}
	}
	for id, gap := range byAccount {
		if gap != 0 {
			b.t.Errorf("account %d differs from its entries by %d", id, gap)
		}
	}
	return acknowledged
}
