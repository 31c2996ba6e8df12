//go:build bench

package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

// accountColumns are those of pgbench_accounts.
const accountColumns = "(aid int PRIMARY KEY, bid int, abalance int, filler char(84))"

type orderedRead struct{}

func (o orderedRead) prepare(t *testing.T, url string) { o.run(t, url) }

func (orderedRead) run(t *testing.T, url string) sample {
	conn := pgtest.Connect(t, url)
	return timeOnce(func() { readInOrder(t, conn, "pgbench_accounts", tableRows()) })
}

type copyIn struct {
	rows bytes.Buffer // made beforehand, to keep the client's work out of the time
}

func (c *copyIn) prepare(t *testing.T, url string) {
	pgtest.Exec(t, pgtest.Connect(t, url), "CREATE TABLE IF NOT EXISTS bench_copy "+accountColumns)
	if c.rows.Len() == 0 {
		_, _ = c.rows.ReadFrom(accounts(tableRows())) // neither side can fail
	}
}

func (c *copyIn) run(t *testing.T, url string) sample {
	conn := pgtest.Connect(t, url)
	s := timeOnce(func() { copyRows(t, conn, "bench_copy", bytes.NewReader(c.rows.Bytes()), tableRows()) })
	pgtest.Exec(t, conn, "TRUNCATE bench_copy") // before autovacuum takes time from the next run
	return s
}

// join pairs each account with one payment, which is placed by another key.
type join struct{}

func (j join) prepare(t *testing.T, url string) {
	conn := pgtest.Connect(t, url)
	pgtest.Exec(t, conn, "CREATE TABLE IF NOT EXISTS bench_payments (id int PRIMARY KEY, aid int)")
	pgtest.Exec(t, conn, "TRUNCATE bench_payments")
	n := tableRows()
	copyRows(t, conn, "bench_payments", generate(n, func(w io.Writer, id int) {
		fmt.Fprintf(w, "%d\t%d\n", id, id*7919%n+1)
	}), n)
	pgtest.Exec(t, conn, "VACUUM ANALYZE bench_payments")
	j.run(t, url)
}

func (join) run(t *testing.T, url string) sample {
	conn := pgtest.Connect(t, url)
	return timeOnce(func() {
		if n := pgtest.Value[int](t, conn, "SELECT count(*) FROM pgbench_accounts JOIN bench_payments USING (aid)"); n != tableRows() {
			t.Fatalf("the join has %d rows, want %d", n, tableRows())
		}
	})
}

func timeOnce(statement func()) sample {
	start := time.Now()
	statement()
	return sample{perSecond: 1 / time.Since(start).Seconds(), statements: 1}
}

func readInOrder(t *testing.T, conn *pgx.Conn, table string, want int) {
	rows := conn.PgConn().ExecParams(t.Context(), "SELECT * FROM "+table+" ORDER BY aid", nil, nil, nil, nil)
	n := 0
	for rows.NextRow() {
		n++
	}
	if _, err := rows.Close(); err != nil || n != want {
		t.Fatalf("read %d of %d rows: %v", n, want, err)
	}
}

func copyRows(t *testing.T, conn *pgx.Conn, table string, rows io.Reader, want int) {
	tag, err := conn.PgConn().CopyFrom(t.Context(), rows, "COPY "+table+" FROM STDIN")
	if err != nil || tag.RowsAffected() != int64(want) {
		t.Fatalf("copied %d of %d rows: %v", tag.RowsAffected(), want, err)
	}
}

// accounts is COPY data like that of pgbench's own load.
func accounts(n int) io.Reader {
	return generate(n, func(w io.Writer, aid int) { fmt.Fprintf(w, "%d\t%d\t0\t\n", aid, (aid-1)/100_000+1) })
}

// generate streams rows 1 to n.
func generate(n int, row func(w io.Writer, i int)) io.Reader {
	reader, writer := io.Pipe()
	go func() {
		buffered := bufio.NewWriterSize(writer, 64<<10)
		for i := 1; i <= n; i++ {
			row(buffered, i)
		}
		writer.CloseWithError(buffered.Flush())
	}()
	return reader
}
