package integration

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

const (
	copyLayout = `
		table hashed hash id
		table named hash name id
		table copied replicated
		table spread random
		table counted hash id
		table stamped replicated
		table timed hash at
		table tree hash tenant
		table away hash id {
			to n2
		}`
	copySchema = `
		CREATE TABLE hashed (id int PRIMARY KEY, name text, n int DEFAULT 5 CHECK (n < 100));
		CREATE TABLE named (id int, name text, n int DEFAULT 5 CHECK (n < 100));
		CREATE TABLE copied (LIKE hashed INCLUDING ALL);
		CREATE TABLE spread (LIKE named INCLUDING ALL);
		CREATE TABLE global (LIKE hashed INCLUDING ALL);
		CREATE TABLE away (LIKE hashed INCLUDING ALL);
		CREATE TABLE counted (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text, n bigserial, twice int GENERATED ALWAYS AS (id * 2) STORED);
		CREATE TABLE stamped (id serial, name text, at timestamptz DEFAULT clock_timestamp(), r float8 DEFAULT random());
		CREATE TABLE timed (at timestamptz(0), name text);
		CREATE TABLE tree (tenant int, id serial, parent int, PRIMARY KEY (tenant, id), FOREIGN KEY (tenant, parent) REFERENCES tree)`
)

// copyPair runs each COPY on the oracle and through the proxy.
type copyPair struct {
	*harness.Cluster
	oracle, proxy *pgx.Conn
	notices       map[*pgconn.PgConn][]string
}

func newCopyPair(t *testing.T, c *harness.Cluster) *copyPair {
	p := &copyPair{Cluster: c, notices: map[*pgconn.PgConn][]string{}}
	connect := func(url string) *pgx.Conn {
		config, err := pgx.ParseConfig(url)
		if err != nil {
			t.Fatal(err)
		}
		config.OnNotice = func(conn *pgconn.PgConn, n *pgconn.Notice) { p.notices[conn] = append(p.notices[conn], n.Message) }
		conn, err := pgx.ConnectConfig(t.Context(), config)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close(t.Context()) })
		return conn
	}
	p.oracle, p.proxy = connect(c.Oracle.URL(c.Database)), connect(c.URL())
	return p
}

func startCopyPair(t *testing.T) *copyPair {
	c := harness.New(t, copyLayout)
	c.Setup(t, copySchema)
	return newCopyPair(t, c)
}

func (p *copyPair) exec(t *testing.T, sql string) {
	t.Helper()
	pgtest.Exec(t, p.oracle, sql)
	pgtest.Exec(t, p.proxy, sql)
}

// outcome words what a client learns from a COPY.
func (p *copyPair) outcome(conn *pgx.Conn, tag pgconn.CommandTag, err error) string {
	notices := p.notices[conn.PgConn()]
	delete(p.notices, conn.PgConn())
	slices.Sort(notices)
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		where, _, _ := strings.Cut(failure.Where, ":")
		return fmt.Sprintf("%s %s (%s) %c", failure.Code, failure.Message, where, conn.PgConn().TxStatus())
	}
	return fmt.Sprintf("%s %v %q %c", tag, err, notices, conn.PgConn().TxStatus())
}

// load sends data, in single bytes if it is short, and compares the outcomes and the table.
func (p *copyPair) load(t *testing.T, table, rest, data string) {
	t.Helper()
	sql := "COPY " + table + " " + rest
	run := func(conn *pgx.Conn) []string {
		reader := io.Reader(strings.NewReader(data))
		if len(data) < 100 {
			reader = iotest.OneByteReader(reader)
		}
		tag, err := conn.PgConn().CopyFrom(t.Context(), reader, sql)
		got := []string{p.outcome(conn, tag, err)}
		rows := conn.PgConn().ExecParams(t.Context(), "SELECT * FROM "+table, nil, nil, nil, nil).Read()
		if rows.Err != nil && conn.PgConn().TxStatus() != 'E' {
			t.Fatal(rows.Err)
		}
		for _, row := range rows.Rows {
			got = append(got, fmt.Sprintf("%q %v", row, slices.IndexFunc(row, func(v []byte) bool { return v == nil })))
		}
		slices.Sort(got[1:])
		return got
	}
	want, got := run(p.oracle), run(p.proxy)
	if !slices.Equal(want, got) {
		t.Errorf("%s with %.200q (-oracle +proxy):\n%.2000s", sql, data, cmp.Diff(want, got))
	}
	if p.oracle.PgConn().TxStatus() == 'I' && len(want)+len(got) > 2 {
		p.exec(t, "DELETE FROM "+table)
	}
}

func (p *copyPair) version(t *testing.T) int {
	return pgtest.Value[int](t, p.oracle, "SELECT current_setting('server_version_num')::int / 10000")
}

// numbered repeats a line with the numbers from 1 to n.
func numbered(n int, line string) string {
	var data strings.Builder
	for i := range n {
		fmt.Fprintf(&data, line, i+1)
	}
	return data.String()
}

func binaryRows(rows ...[][]byte) string {
	data := pgwire.CopyBinaryHeader
	for _, row := range rows {
		data += string(pgwire.Frame(pgwire.AppendDataRow(nil, row)).Body())
	}
	return data + pgwire.CopyBinaryTrailer
}

type copyCase struct{ rest, data string }

func TestCopyFromFormats(t *testing.T) {
	p := startCopyPair(t)
	binary := binaryRows([][]byte{{0, 0, 0, 1}, []byte("a"), nil}, [][]byte{{0, 0, 0, 2}, {}, nil}, [][]byte{{0, 0, 0, 3}, []byte("é"), {0, 0, 0, 4}})
	cases := []copyCase{
		{"FROM STDIN", ""},
		{"FROM STDIN", "1\ta\\tb\t\\N\n 2 \t\\\\.\t1\n\\063\tx\\\ny\t2"},
		{"FROM STDIN", "1\ta\t1\r\n2\tb\t2\r\n3\tc\t3\r\n\\.\r\n"},
		{"FROM STDIN", "1\ta\t1\r2\tb\t2\r3\tc\t3\r"},
		{"FROM STDIN", "1\ta\t1\n2\tb\t2\n\\.\n3\tignored\t3\n"},
		{"(name, id) FROM STDIN (DELIMITER '|', HEADER match)", "name|id\na\\|b|1\nc|2\nd|3\n"},
		{"FROM STDIN (FORMAT csv, HEADER)", "id,name,n\r\n\"1\",\"a\r\nb\",\r\n2,\"\"\"\",2\r\n3,\"\",3\r\n"},
		{`FROM STDIN (FORMAT csv, QUOTE '''', ESCAPE '\', NULL 'nil', DELIMITER ';')`, "1;'a\\';\n';nil\n2;'nil';2\n3;\";3\n"},
		{"FROM STDIN (FORMAT csv, FORCE_NOT_NULL (name), FORCE_NULL (n))", "1,,\"\"\n2,,2\n3,\"\",\n"},
		{"FROM STDIN CSV", "1,a,1\n\\.\n2,b,2\n"},
		{"FROM STDIN WITH DELIMITER AS ';' NULL AS '-' CSV HEADER FORCE NOT NULL name", "x\n1;-;-\n2;b;2\n"},
		{"FROM STDIN USING DELIMITERS ','", "1,a,1\n2,b,2\n"},
		{"FROM STDIN (NULL -07)", "1\ta\t-7\n2\tb\t2\n"},
		{"FROM STDIN (ENCODING 'latin-1')", numbered(9, "%[1]d\tcaf\xe9 %[1]d\t1\n")},
		{"FROM STDIN (ENCODING 'shift_jis', DELIMITER '|')", numbered(9, "%[1]d|%[1]d\x83\x7c\x95\x5c|1\n")},
		{"FROM STDIN WHERE id % 2 = 0", numbered(9, "%d\ta\t1\n") + "\\N\ta\t1\n"},
		{"FROM STDIN (FORMAT binary)", binary},
		{"FROM STDIN BINARY", binary[:len(binary)-2]},

		{"FROM STDIN", numbered(20, "%d\ta\t1\n") + "x\ta\t1\n"},
		{"FROM STDIN", numbered(20, "%d\ta\t1\n") + "21\ta\t100\n22\ta\tx\n23\ta\n"},
		{"FROM STDIN", numbered(20, "%d\ta\t1\n") + "\n"},
		{"FROM STDIN", numbered(20, "%d\ta\t1\n") + "21\ta\t1\t1\n"},
		{"FROM STDIN", numbered(20, "%d\ta\t1\n") + "21\ta\t1\r\n"},
		{"FROM STDIN", numbered(20, "%d\ta\t1\n") + "21\t\xff\t1\n"},
		{"FROM STDIN", numbered(20, "%d\ta\t1\n") + "\\.x\n"},
		{"FROM STDIN", numbered(20, "%d\ta\t1\n") + "21\ta\t1\\.\n"},
		{"FROM STDIN", numbered(20, "%d\ta\t1\n") + "7\ta\t1\n"},
		{"FROM STDIN CSV", numbered(20, "%d,\"a\nb\",1\n") + "21,\"a\n\",x\n"},
		{"FROM STDIN CSV", numbered(20, "%d,a,1\n") + "21,\"a,1\n22,b,2\n"},
		{"FROM STDIN (FORMAT csv, HEADER match)", "id,nom,n\n1,a,1\n"},
		{"FROM STDIN (FORMAT binary)", ""},
		{"FROM STDIN (FORMAT binary)", numbered(9, "%d\ta\t1\n")},
		{"FROM STDIN (FORMAT binary)", binary[:len(binary)-4]},
		{"FROM STDIN (FORMAT binary)", binary + "x"},
		{"FROM STDIN (FORMAT binary)", binaryRows([][]byte{{1}, []byte("a"), nil})},
		{"FROM STDIN (FORMAT binary)", binaryRows([][]byte{{0, 0, 0, 1}})},
		{"FROM STDIN (FORMAT xml)", ""},
		{"FROM STDIN (FREEZE)", "1\ta\t1\n"},
		{"(id, nothing) FROM STDIN", ""},
		{"(id, id) FROM STDIN", ""},
		{"FROM STDIN WITH (", ""},

		// Postgres 15 rejects these options.
		{"FROM STDIN (DEFAULT 'D')", "1\ta\tD\n2\tb\t2\n"},
		{"FROM STDIN (FORMAT csv, FORCE_NOT_NULL *)", "1,,1\n2,,2\n"},
		{"FROM STDIN (ON_ERROR ignore, LOG_VERBOSITY verbose)", numbered(9, "%d\ta\t1\n") + "x\ta\t1\n" + numbered(9, "1%d\ta\tx\n")},
		{"FROM STDIN (ON_ERROR ignore, REJECT_LIMIT 9)", numbered(9, "%d\ta\tx\n")},
	}
	for _, table := range []string{"hashed", "named", "copied", "spread", "global", "away"} {
		t.Run(table, func(t *testing.T) {
			for _, c := range cases {
				p.load(t, table, c.rest, c.data)
			}
		})
	}
}

func TestCopyFromDrawsDefaults(t *testing.T) {
	p := startCopyPair(t)
	for _, c := range []copyCase{
		{"(name) FROM STDIN", "a\n\\N\n\nb"},
		{"(name) FROM STDIN (NULL '2')", "a\nb\nc\n"},
		{"(name) FROM STDIN (FORMAT csv, HEADER match)", "name\r\na\r\n\"b\r\n\"\r\n"},
		{"(name) FROM STDIN (FORMAT binary)", binaryRows([][]byte{[]byte("a")}, [][]byte{nil}, [][]byte{[]byte("c")})},
		{"(name) FROM STDIN", "a\nb\nc\td\n"},
		{"(id, name) FROM STDIN", "7\ta\n8\tb\n9\n"},
		{"FROM STDIN (DEFAULT 'D')", "D\ta\tD\n20\tb\tD\nD\tc\t9\n"},
		{"(name) FROM STDIN", numbered(40_000, "%d\n")},
		{"(name) FROM STDIN (HEADER)", numbered(40_000, "%d\n") + "a\tb\n"},
	} {
		p.load(t, "counted", c.rest, c.data)
		p.exec(t, "TRUNCATE counted RESTART IDENTITY")
	}
	// The first row refers to the last, which a node would miss if its COPY were divided.
	p.exec(t, "CREATE INDEX ON tree (tenant, parent)")
	p.load(t, "tree", "(tenant, parent) FROM STDIN", "1\t33000\n"+strings.Repeat("1\t\\N\n", 32_999))
	p.exec(t, "TRUNCATE tree RESTART IDENTITY")
	for tenant := range 5 {
		p.load(t, "tree", "(tenant, parent) FROM STDIN", fmt.Sprintf("%[1]d\t%[2]d\n%[1]d\t%[2]d\n", tenant, 2*tenant+2))
	}

	if _, err := p.proxy.PgConn().CopyFrom(t.Context(), strings.NewReader("a\nb\n"), "COPY stamped (name) FROM STDIN"); err != nil {
		t.Fatal(err)
	}
	const rows = "SELECT string_agg(s::text, ' ' ORDER BY id) FROM stamped s"
	for node := 1; node < 3; node++ {
		if home, got := pgtest.Value[string](t, p.ConnectNode(t, 0), rows), pgtest.Value[string](t, p.ConnectNode(t, node), rows); got != home {
			t.Errorf("the copies differ: %s and %s", home, got)
		}
	}
	if got := pgtest.Value[int](t, p.proxy, "SELECT currval('stamped_id_seq')"); got != 2 {
		t.Errorf("currval is %d, want 2", got)
	}
}

func TestCopyFromAsksAboutKeys(t *testing.T) {
	p := startCopyPair(t)
	p.exec(t, "SET TimeZone = 'America/St_Johns'; SET DateStyle = 'SQL, DMY'")
	days := numbered(12, "%d/02/2024 10:00:00.5\ta\n") + numbered(12, "2024-%d-01\ta\n") + "Jan 8 1999 PST\ta\n2024-01-01 00:00+02\ta\n"
	p.load(t, "timed", "FROM STDIN", days)
	p.load(t, "timed", "FROM STDIN", days+"31/02/2024\ta\n"+days)
	p.load(t, "timed", "FROM STDIN (ON_ERROR ignore)", days+"31/02/2024\ta\n"+days)

	p.exec(t, "SET client_encoding = 'WIN1251'")
	p.load(t, "named", "FROM STDIN", numbered(20, "1\t\xe4\xe0 %d\t1\n"))
	p.load(t, "named", "FROM STDIN BINARY", binaryRows([][]byte{{0, 0, 0, 1}, {0xe4}, nil}, [][]byte{{0, 0, 0, 1}, {0xe0}, nil}))
	p.load(t, "named", "FROM STDIN", "1\ta\t1\n1\t\x98\t1\n")
}

func TestCopyFromLargeErrorsAndTransactions(t *testing.T) {
	p := startCopyPair(t)
	rows := numbered(60_000, "%d\tsome text to fill the row\t1\n")
	p.load(t, "hashed", "FROM STDIN", rows+"0\ta\tx\n"+rows)
	p.load(t, "hashed", "FROM STDIN", "0\ta\t100\n"+rows)
	p.load(t, "hashed", "FROM STDIN CSV", "1,\""+strings.Repeat("long\n", 400_000)+"\",1\n")

	p.exec(t, "BEGIN; TRUNCATE hashed")
	p.load(t, "hashed", "FROM STDIN (FREEZE on)", numbered(20, "%d\ta\t1\n"))
	p.exec(t, "SAVEPOINT s")
	p.load(t, "hashed", "FROM STDIN", numbered(20, "10%d\ta\t1\n")+"7\ta\t1\n")
	p.exec(t, "ROLLBACK TO s")
	p.exec(t, "COMMIT")
	p.load(t, "hashed", "FROM STDIN", "")

	gaveUp := io.MultiReader(strings.NewReader(rows), iotest.ErrReader(errors.New("disk unplugged")))
	_, err := p.proxy.PgConn().CopyFrom(t.Context(), gaveUp, "COPY hashed FROM STDIN")
	if failure := harness.WantError(t, err, "57014"); !strings.Contains(failure.Message, "disk unplugged") {
		t.Errorf("the error lacks the client's reason: %v", failure)
	}
	p.load(t, "hashed", "FROM STDIN", "")
}

func TestCopyFromRefusals(t *testing.T) {
	p := startCopyPair(t)
	refusals := []struct{ sql, data, code, where string }{
		{"COPY named FROM STDIN", "1\ta\t1\n2\t\\N\t1\n", "23502", "line 2"},
		{"COPY named (id) FROM STDIN", "1\n", "23502", "line 1"},
		{"COPY timed FROM STDIN", "2024-01-01\ta\nnow\ta\n", "0A000", "line 2"},
		{"COPY stamped (at) FROM STDIN", "today\n", "0A000", "line 1"},
		{"COPY copied FROM STDIN WHERE random() < 0.5", "1\ta\t1\n", "0A000", ""},
		{"COPY hashed FROM '/dev/null'", "", "0A000", ""},
		{"COPY copied FROM PROGRAM 'true'", "", "0A000", ""},
	}
	if p.version(t) >= 18 {
		refusals = append(refusals, struct{ sql, data, code, where string }{
			"COPY hashed FROM STDIN (ON_ERROR ignore, REJECT_LIMIT 8)", "0\ta\t1\n" + numbered(9, "%d\ta\tx\n"), "22P02", "",
		})
	}
	for _, c := range refusals {
		_, err := p.proxy.PgConn().CopyFrom(t.Context(), strings.NewReader(c.data), c.sql)
		if failure := harness.WantError(t, err, c.code); !strings.Contains(failure.Where, c.where) {
			t.Errorf("%s: the context %q lacks %q", c.sql, failure.Where, c.where)
		}
	}
	p.Compare(t, "", "COPY global FROM '/dev/null'")
	p.CompareTables(t)
}

func TestCopyFromAmongOtherStatements(t *testing.T) {
	p := startCopyPair(t)
	rows := numbered(5000, "%d\tsome text to overwrite the statements that follow\t1\n")
	p.load(t, "hashed", "FROM STDIN; UPDATE hashed SET n = 2 WHERE id = 7; SELECT 1", rows)
	p.load(t, "hashed", "FROM STDIN; SELECT 1 / 0", rows)

	// In the extended protocol, libpq sends a Sync before the data and another after it.
	wire := p.proxy.PgConn().Frontend()
	for _, message := range []pgproto3.FrontendMessage{
		&pgproto3.Parse{Query: "COPY hashed FROM STDIN"}, &pgproto3.Bind{}, &pgproto3.Execute{}, &pgproto3.Sync{},
		&pgproto3.CopyData{Data: []byte(numbered(9, "%d\ta\t1\n"))}, &pgproto3.CopyDone{}, &pgproto3.Sync{},
	} {
		wire.Send(message)
	}
	if err := wire.Flush(); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"ParseComplete", "BindComplete", "CopyInResponse", "CommandComplete", "ReadyForQuery"} {
		if got, err := wire.Receive(); fmt.Sprintf("%T", got) != "*pgproto3."+want {
			t.Fatalf("got %+v, %v; want %s", got, err, want)
		}
	}
	if got := pgtest.Value[int](t, p.proxy, "SELECT count(*) FROM hashed"); got != 9 {
		t.Errorf("%d rows are stored, want 9", got)
	}
}

// A node stalls unless its notices are read while it is being sent rows.
func TestCopyFromWithTriggers(t *testing.T) {
	p := startCopyPair(t)
	p.exec(t, `
		CREATE FUNCTION chat() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			RAISE NOTICE '%', new.name;
			RETURN CASE WHEN new.id % 2 = 0 THEN new END;
		END $$;
		CREATE TRIGGER chat BEFORE INSERT ON hashed FOR EACH ROW EXECUTE FUNCTION chat();
		CREATE TRIGGER chat BEFORE INSERT ON copied FOR EACH ROW EXECUTE FUNCTION chat()`)
	p.load(t, "hashed", "FROM STDIN", numbered(300, "%d\t"+strings.Repeat("x", 100_000)+"\t1\n"))
	p.load(t, "copied", "FROM STDIN", numbered(9, "%d\ta\t1\n"))
}

func TestCopyFromCanBeCanceled(t *testing.T) {
	p := startCopyPair(t)
	// The COPY waits on one node for this transaction's row, while more rows fill the connection.
	blocker := p.Connect(t)
	pgtest.Exec(t, blocker, "BEGIN; INSERT INTO hashed VALUES (1)")
	failure := make(chan error)
	go func() {
		_, err := p.proxy.PgConn().CopyFrom(t.Context(), strings.NewReader(numbered(300_000, "%d\t"+strings.Repeat("x", 100)+"\t1\n")), "COPY hashed FROM STDIN")
		failure <- err
	}()
	nodes := []*pgx.Conn{p.ConnectNode(t, 0), p.ConnectNode(t, 1), p.ConnectNode(t, 2)}
	harness.Eventually(t, "the COPY waits", func() bool {
		return slices.ContainsFunc(nodes, func(node *pgx.Conn) bool {
			return pgtest.Value[bool](t, node, "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid')")
		})
	})
	if err := p.proxy.PgConn().CancelRequest(t.Context()); err != nil {
		t.Fatal(err)
	}
	harness.WantError(t, <-failure, "57014")
	pgtest.Exec(t, blocker, "ROLLBACK")
	p.load(t, "hashed", "FROM STDIN", "1\ta\t1\n")
}
