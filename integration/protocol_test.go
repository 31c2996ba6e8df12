package integration

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
)

// wire is a connection that is driven message by message.
type wire struct {
	net.Conn
	*pgproto3.Frontend
}

func hijack(t *testing.T, conn *pgx.Conn) wire {
	t.Helper()
	taken, err := conn.PgConn().Hijack()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = taken.Conn.Close() })
	return wire{taken.Conn, pgproto3.NewFrontend(taken.Conn, taken.Conn)}
}

// exchange is messages sent in one write, and how many replies to await: so many
// ReadyForQuery, or else so many messages of any kind.
type exchange struct {
	send          []pgproto3.FrontendMessage
	ready, others int
}

func batch(messages ...pgproto3.FrontendMessage) exchange {
	e := exchange{send: messages}
	for _, m := range messages {
		switch m.(type) {
		case *pgproto3.Sync, *pgproto3.Query, *pgproto3.FunctionCall:
			e.ready++
		}
	}
	return e
}

func awaiting(replies int, messages ...pgproto3.FrontendMessage) exchange {
	return exchange{send: messages, others: replies}
}

func (w wire) transcript(t *testing.T, script []exchange) (lines []string) {
	t.Helper()
	_ = w.SetDeadline(time.Now().Add(30 * time.Second))
	for _, e := range script {
		for _, m := range e.send {
			w.Send(m)
		}
		if err := w.Flush(); err != nil {
			t.Fatal(err)
		}
		for e.ready > 0 || e.others > 0 {
			m, err := w.Receive()
			if err != nil {
				return append(lines, err.Error())
			}
			if _, ready := m.(*pgproto3.ReadyForQuery); ready {
				e.ready--
			}
			e.others--
			lines = append(lines, describeMessage(m))
		}
	}
	return lines
}

// describeMessage leaves out what differs between any two servers.
func describeMessage(m pgproto3.BackendMessage) string {
	switch m := m.(type) {
	case *pgproto3.ErrorResponse:
		return fmt.Sprintf("Error %s %s at %d", m.Code, m.Message, m.Position)
	case *pgproto3.NoticeResponse:
		return fmt.Sprintf("Notice %s %s", m.Code, m.Message)
	case *pgproto3.NotificationResponse:
		return fmt.Sprintf("Notification %s %s", m.Channel, m.Payload)
	case *pgproto3.DataRow:
		return fmt.Sprintf("Row %q", m.Values)
	case *pgproto3.CommandComplete:
		return "Complete " + string(m.CommandTag)
	case *pgproto3.RowDescription:
		line := "Fields"
		for _, f := range m.Fields {
			line += fmt.Sprintf(" %s:%d:%d", f.Name, f.DataTypeOID, f.Format)
		}
		return line
	}
	return fmt.Sprintf("%T%+v", m, m)
}

func TestProtocol(t *testing.T) {
	c := harness.Start(t, harness.Config{Catalog: "table t hash id", Cluster: "pool {\nsize 2\n}"})
	c.Setup(t, "CREATE TABLE t (id int PRIMARY KEY, v text)", "CREATE TABLE g (id int PRIMARY KEY)")
	for id := range 12 {
		c.Setup(t, fmt.Sprintf("INSERT INTO t VALUES (%d, 'v%[1]d')", id))
	}
	for name, script := range protocolScripts() {
		t.Run(name, func(t *testing.T) {
			want := hijack(t, c.ConnectOracle(t)).transcript(t, script)
			if diff := cmp.Diff(want, hijack(t, c.Connect(t)).transcript(t, script)); diff != "" {
				t.Errorf("-Postgres +proxy:\n%s", diff)
			}
		})
	}
	c.CompareTables(t)
}

func protocolScripts() map[string][]exchange {
	type messages = []pgproto3.FrontendMessage
	sync, flush, describe := &pgproto3.Sync{}, &pgproto3.Flush{}, &pgproto3.Describe{ObjectType: 'P'}
	query := func(sql string) exchange { return batch(&pgproto3.Query{String: sql}) }
	parse := func(name, sql string) *pgproto3.Parse { return &pgproto3.Parse{Name: name, Query: sql} }
	bind := func(portal, statement string, params ...string) *pgproto3.Bind {
		m := &pgproto3.Bind{DestinationPortal: portal, PreparedStatement: statement}
		for _, p := range params {
			m.Parameters = append(m.Parameters, []byte(p))
		}
		return m
	}
	execute := func(portal string, limit uint32) *pgproto3.Execute {
		return &pgproto3.Execute{Portal: portal, MaxRows: limit}
	}
	run := func(statements ...string) exchange {
		var all messages
		for _, sql := range statements {
			all = append(all, parse("", sql), bind("", ""), describe, execute("", 0))
		}
		return batch(append(all, sync)...)
	}
	inserts := func(from int) (sql []string) {
		for id := from; id < from+8; id++ {
			sql = append(sql, fmt.Sprintf("INSERT INTO t VALUES (%d)", id))
		}
		return sql
	}
	long := messages{parse("long", "SELECT repeat(v, 2000), $2::text FROM t WHERE id = $1")}
	for range 60 {
		long = append(long, bind("", "long", "1", strings.Repeat("x", 900)), execute("", 0))
	}
	const duplicate, fiveRows = "INSERT INTO t VALUES (1)", "SELECT v, n FROM t, generate_series(1, 5) n WHERE id = 3"
	const acrossNodes = "SELECT id FROM t WHERE id < 6 ORDER BY id"
	fetches := func(sql string) []exchange {
		return []exchange{
			awaiting(5, parse("", sql), bind("", ""), execute("", 2), flush), awaiting(3, execute("", 2), flush),
			batch(execute("", 9), execute("", 1), sync), batch(execute("", 1), sync),
			query("BEGIN"), batch(parse("s", sql), bind("p", "s"), sync), query("SELECT 1"), batch(execute("p", 3), sync),
			batch(&pgproto3.Describe{ObjectType: 'P', Name: "p"}, sync), query("SAVEPOINT a"), batch(execute("p", 1), sync),
			batch(&pgproto3.Close{ObjectType: 'P', Name: "p"}, bind("p", "s"), execute("p", 1), sync),
			query("ROLLBACK TO a"), batch(execute("p", 1), sync), query("ROLLBACK"),
			batch(bind("", "s"), execute("", 1), sync),
		}
	}
	return map[string][]exchange{
		"script across nodes":         {query(strings.Join(inserts(100), ";"))},
		"script that fails":           {query(strings.Join(append(inserts(110), duplicate, "SELECT 1"), ";"))},
		"script with a syntax error":  {query("INSERT INTO t VALUES (120); COMMIT; SELEC 1")},
		"script with an error inside": {query("SELECT 'é'; /* é */ SELECT nothing FROM t WHERE id = 1")},
		"script with its own blocks":  {query("INSERT INTO t VALUES (130); BEGIN; INSERT INTO t VALUES (131); COMMIT; INSERT INTO t VALUES (132); SELECT 1/0"), query("SELECT 1; BEGIN"), query("ROLLBACK; SAVEPOINT a")},
		"empty":                       {query(""), query(" ; -- nothing"), run(""), batch(sync)},
		"batch across nodes":          {run(inserts(140)...)},
		"batch that fails":            {run(append(inserts(150), duplicate, "SELECT 1")...), run("SELECT 2")},
		"batch with a bad parse":      {run("INSERT INTO t VALUES (160)", "SELECT FROM nowhere", "SELECT 1")},
		"batch with its own block":    {run("BEGIN", "INSERT INTO t VALUES (161)", "COMMIT", "INSERT INTO t VALUES (162)", duplicate)},
		"long pipeline":               {batch(append(long, sync)...)},
		"several syncs in a write":    {batch(append(append(run(duplicate).send, run("SELECT 1").send...), sync)...)},
		"row limits on one node":      fetches(fiveRows),
		"row limits across nodes":     fetches(acrossNodes),
		"bind much later": {
			batch(parse("", "SELECT v FROM t WHERE id = $1"), &pgproto3.Describe{ObjectType: 'S'}, sync),
			batch(bind("", "", "4"), execute("", 0), sync), batch(bind("", "", "5"), execute("", 0), sync),
			query("SELECT 1"), batch(bind("", "", "5"), execute("", 0), sync),
		},
		"bound before a write": {
			query("BEGIN"), batch(parse("", "SELECT v FROM t WHERE id = 7"), bind("p", ""), sync),
			query("UPDATE t SET v = 'new' WHERE id = 7"), batch(execute("p", 0), sync), query("ROLLBACK"),
		},
		"bad binds": {
			batch(parse("s", "SELECT v FROM t WHERE id = $1"), sync), batch(parse("s", "SELECT 1"), sync),
			batch(bind("", "s"), execute("", 0), sync), batch(bind("", "s", "x"), execute("", 0), sync),
			batch(bind("", "nope"), sync), batch(execute("nope", 0), sync), batch(parse("", "SELECT 1; SELECT 2"), sync),
			batch(&pgproto3.Close{ObjectType: 'S', Name: "s"}, &pgproto3.Close{ObjectType: 'S', Name: "s"}, bind("", "s", "1"), sync),
		},
		"binary": {batch(
			parse("", "SELECT id, v FROM t WHERE id = $1"),
			&pgproto3.Bind{ParameterFormatCodes: []int16{1}, Parameters: [][]byte{{0, 0, 0, 9}}, ResultFormatCodes: []int16{1, 0}},
			describe, execute("", 0), sync,
		)},
		"failed transaction": {
			batch(parse("s", "SELECT 1"), sync), query("BEGIN"), query(duplicate), batch(bind("", "s"), execute("", 0), sync),
			batch(parse("", "SELECT 1"), sync), query("SET x.y = 1"), run("COMMIT"), query("COMMIT"), query("BEGIN; BEGIN; END"),
		},
		"after DEALLOCATE and DISCARD": {
			batch(parse("a", "SELECT 1"), parse("b", "SELECT $1::int + 1"), sync), query("EXECUTE b(2)"), query("DEALLOCATE a"),
			batch(bind("", "a"), sync), query("DISCARD ALL"), batch(bind("", "b", "1"), sync), run("PREPARE b AS SELECT 3", "EXECUTE b"),
		},
		"reports of settings": {
			query("SET timezone = 'Asia/Tokyo'"), query("BEGIN; SET LOCAL datestyle = 'German'"), query("COMMIT"),
			query("SELECT set_config('application_name', 'x', false)"), query("BEGIN; SET timezone = 'Europe/Rome'"),
			query("SELECT 1/0"), query("ROLLBACK"), query("RESET timezone"), query("SET LOCAL timezone = 'Asia/Tokyo'"),
		},
		"notices":       {query("DO $$ BEGIN RAISE NOTICE 'hello'; END $$"), query("DROP TABLE IF EXISTS absent")},
		"notifications": {query("LISTEN a"), query("NOTIFY a, 'x'"), query("BEGIN; NOTIFY a; LISTEN b; NOTIFY b"), query("COMMIT"), query("UNLISTEN *; NOTIFY a")},
		"encodings": {
			query("SET client_encoding = 'LATIN1'"), query("SELECT '\xe9', length('\xe9'); SELECT v || '\xe9' FROM t WHERE id = 2"),
			query("SET client_encoding = 'SJIS'"), query("SELECT E'\x83\x5c', v FROM t WHERE id = 5"),
		},
		"copy to one node": {
			awaiting(1, &pgproto3.Query{String: "COPY g FROM STDIN"}),
			awaiting(2, &pgproto3.CopyData{Data: []byte("1\n2")}, &pgproto3.CopyData{Data: []byte("3\n")}, &pgproto3.CopyDone{}),
			awaiting(3, parse("", "COPY g FROM STDIN"), bind("", ""), execute("", 0), sync),
			batch(&pgproto3.CopyData{Data: []byte("x\n")}, &pgproto3.CopyDone{}, sync),
			awaiting(1, &pgproto3.Query{String: "COPY g FROM STDIN"}), awaiting(2, &pgproto3.CopyFail{Message: "no"}),
			query("SELECT * FROM g ORDER BY 1"),
		},
		"function call": {batch(&pgproto3.FunctionCall{Function: 177, Arguments: [][]byte{[]byte("1"), []byte("2")}})},
	}
}
