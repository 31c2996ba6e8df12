//go:build bench

package bench

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/procfs"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

// figure is a measurement that has a target of its own in place of a baseline.
type figure struct {
	name, value, target string
	met                 bool
}

var probes = []struct {
	name    string
	measure func(t *testing.T, r *rig) []figure
}{
	{"Memory for an idle client", idleClients},
	{"Memory for streams", streams},
	{"Memory for a 10 MB INSERT", hugeInsert},
	{"Planning", planning},
	{"Move", move},
}

const (
	kilobyte = 1000
	megabyte = 1000 * kilobyte
)

func idleClients(t *testing.T, r *rig) []figure {
	const few, many = 3_000, 10_000
	r.load(t)
	r.cluster.Restart(t)
	connect := func(clients int) uint64 {
		for i := range clients {
			pgtest.Value[int](t, r.cluster.Connect(t), "SELECT abalance FROM pgbench_accounts WHERE aid = $1", i+1)
		}
		return memory(t, r.cluster.Proxy).VmRSS
	}
	before := connect(few)
	each := (float64(connect(many-few)) - float64(before)) / (many - few) / kilobyte
	return []figure{{"Memory for an idle client, from 3,000 to 10,000", fmt.Sprintf("%.1f KB", each), "24 KB", each <= 24}}
}

func streams(t *testing.T, r *rig) []figure {
	sizes := [2]int{tableRows(), 10 * tableRows()}
	var copied, read [2]float64
	for i, n := range sizes {
		emptyCopyTable(t, r.cluster.Connect(t))
		copied[i] = r.peak(t, func(conn *pgx.Conn) { copyRows(t, conn, "bench_copy", accounts(n), n) })
		read[i] = r.peak(t, func(conn *pgx.Conn) { readInOrder(t, conn, "bench_copy", n) })
	}
	emptyCopyTable(t, r.cluster.Connect(t))

	constant := func(what string, peaks [2]float64) figure {
		return figure{
			fmt.Sprintf("Peak memory, %s of %s and %s rows", what, count(sizes[0]), count(sizes[1])),
			fmt.Sprintf("%.0f MB, %.0f MB", peaks[0], peaks[1]), "within a quarter", peaks[1] <= 1.25*peaks[0],
		}
	}
	return []figure{constant("COPY", copied), constant("ordered read", read)}
}

func hugeInsert(t *testing.T, r *rig) []figure {
	var sql strings.Builder
	sql.WriteString("INSERT INTO bench_copy VALUES (1, 1, 0, 'filler')")
	for aid := 2; sql.Len() < 10*megabyte; aid++ {
		fmt.Fprintf(&sql, ", (%d, 1, 0, 'filler')", aid)
	}
	emptyCopyTable(t, r.cluster.Connect(t))
	peak := r.peak(t, func(conn *pgx.Conn) { pgtest.Exec(t, conn, sql.String()) })
	return []figure{{"Peak memory, a 10 MB INSERT", fmt.Sprintf("%.0f MB", peak), "400 MB", peak < 400}}
}

var (
	benchmarkTime   = regexp.MustCompile(`([\d.]+) ns/op`)
	benchmarkAllocs = regexp.MustCompile(`(\d+) allocs/op`)
)

func planning(t *testing.T, _ *rig) []figure {
	cmd := exec.CommandContext(t.Context(), "go", "test", "-run=^$", "-bench=CacheHit$", "-benchmem", "./routing")
	cmd.Dir = harness.Path(".")
	report := harness.MustOutput(t, cmd)
	nanos, allocs := number(t, benchmarkTime, report), number(t, benchmarkAllocs, report)
	return []figure{{
		"Planning on a cache hit", fmt.Sprintf("%.0f ns, %.0f allocations", nanos, allocs),
		"1 µs, none", nanos < 1000 && allocs == 0,
	}}
}

func emptyCopyTable(t *testing.T, conn *pgx.Conn) {
	pgtest.Exec(t, conn, "CREATE TABLE IF NOT EXISTS bench_copy "+accountColumns)
	pgtest.Exec(t, conn, "TRUNCATE bench_copy")
}

// peak is the most megabytes that a new proxy holds during the work.
func (r *rig) peak(t *testing.T, work func(*pgx.Conn)) float64 {
	r.cluster.Restart(t)
	work(r.cluster.Connect(t))
	return float64(memory(t, r.cluster.Proxy).VmHWM) / megabyte
}

func memory(t *testing.T, proxy *harness.Proxy) procfs.ProcStatus {
	process, err := procfs.NewProc(proxy.PID())
	if err != nil {
		t.Skipf("memory is read from /proc: %v", err)
	}
	status, err := process.NewStatus()
	if err != nil {
		t.Fatal(err)
	}
	return status
}

// cpuTime is what the proxy has used so far, or 0 where there is no /proc.
func cpuTime(proxy *harness.Proxy) time.Duration {
	process, err := procfs.NewProc(proxy.PID())
	if err != nil {
		return 0
	}
	stat, _ := process.Stat()
	return time.Duration(stat.CPUTime() * float64(time.Second))
}
