package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

// messages keeps each CopyData apart.
type messages []string

func (m *messages) Write(data []byte) (int, error) {
	*m = append(*m, string(data))
	return len(data), nil
}

// unload compares a COPY TO, message for message. Without ORDER BY the rows may
// come in any order.
func (p *copyPair) unload(t *testing.T, sql string) {
	t.Helper()
	run := func(conn *pgx.Conn) messages {
		var got messages
		tag, err := conn.PgConn().CopyTo(t.Context(), &got, sql)
		if rows := got; !strings.Contains(sql, "ORDER BY") && len(rows) > 0 {
			if strings.Contains(sql, "HEADER") {
				rows = rows[1:]
			}
			slices.Sort(rows)
		}
		return append(got, p.outcome(conn, tag, err))
	}
	if diff := cmp.Diff(run(p.oracle), run(p.proxy)); diff != "" {
		t.Errorf("%s (-oracle +proxy):\n%.2000s", sql, diff)
	}
}

func TestCopyTo(t *testing.T) {
	p := startCopyPair(t)
	for _, table := range []string{"hashed", "copied", "spread", "global", "away"} {
		p.exec(t, "INSERT INTO "+table+` VALUES (1, 'plain', 1), (2, NULL, NULL), (3, '', 3), (4, E'a\tb\nc\rd\b\f\013\\', 4),
			(5, 'a,"b";''c''|', 5), (6, '\.', 6), (7, '\N', 7), (8, 'nil', 8), (9, '表ポ', 9)`)
	}
	p.exec(t, `INSERT INTO counted (name) VALUES ('é'), ('b'), ('c')`)
	options := []string{
		"", "(HEADER, DELIMITER '|', NULL 'nil')", "CSV HEADER", "(FORMAT csv, FORCE_QUOTE *)", "CSV FORCE QUOTE name",
		`(FORMAT csv, QUOTE '''', ESCAPE '\', DELIMITER ';', NULL 'nil')`, "(ENCODING 'SJIS', DELIMITER '|')", "(ENCODING 'utf-8')",
		"(FORCE_NULL (name))", "(FORMAT xml)",
	}
	for _, source := range []string{
		"hashed", "hashed (name)", "copied", "spread (n, name)", "global", "away",
		"(SELECT name, id FROM hashed ORDER BY name DESC LIMIT 8)", "(SELECT name FROM hashed WHERE id = 4)",
		"(SELECT h.name, count(*) AS \"a,b\" FROM hashed h JOIN spread s USING (n) GROUP BY 1)", "(SELECT name FROM hashed WHERE n < 0)",
	} {
		for _, option := range options {
			p.unload(t, "COPY "+source+" TO STDOUT "+option)
		}
	}
	for _, sql := range []string{
		"COPY counted TO STDOUT (ENCODING 'LATIN1')",
		"COPY counted (twice) TO STDOUT",
		"COPY hashed (nothing) TO STDOUT",
		"COPY nothing TO STDOUT",
		"COPY (TABLE hashed) TO STDOUT (FORMAT csv, FORCE_QUOTE (nothing))",
		"COPY (SELECT FROM hashed) TO STDOUT",
		"COPY (SELECT nothing FROM hashed) TO STDOUT",
		"COPY (SELECT 1 / (n - n) FROM hashed WHERE n > 0) TO STDOUT",
		"COPY (SELECT * FROM hashed ORDER BY id) TO STDOUT (FORMAT binary)",
		"COPY (SELECT * FROM hashed WHERE n < 0) TO STDOUT (FORMAT binary)",
		"COPY BINARY named TO STDOUT",
		"COPY BINARY pg_am TO STDOUT",
		"COPY (UPDATE hashed SET n = n + 1 RETURNING id, n) TO STDOUT",
		"COPY (UPDATE copied SET n = n + 1 RETURNING id, n) TO STDOUT",
		"COPY (DELETE FROM hashed) TO STDOUT",
	} {
		p.unload(t, sql)
	}
	p.exec(t, "SET client_encoding = 'SJIS'")
	p.unload(t, "COPY hashed TO STDOUT")
	p.CompareTables(t)

	p.Compare(t, "refused", "COPY hashed TO '/dev/null'")
	p.Compare(t, "", "COPY global TO '/dev/null'")
}

func TestBinaryValuesHoldTheHomeNodesOIDs(t *testing.T) {
	c := harness.New(t, "table things hash id")
	// Use up some OIDs, so that the nodes number their types differently.
	pgtest.Exec(t, c.ConnectNode(t, 1), "CREATE TEMP TABLE burn (a text)")
	c.Setup(t, `
		CREATE TYPE mood AS ENUM ('sad', 'glad');
		CREATE DOMAIN moods AS mood[];
		CREATE TYPE pair AS (m mood, ms moods);
		CREATE TYPE pairs AS RANGE (subtype = pair);
		CREATE TABLE things (id int, ms mood[], p pair, ps pair[], d moods, r pairs, mr pairs_multirange)`)
	const moodOID = "SELECT 'mood'::regtype::oid"
	if pgtest.Value[uint32](t, c.ConnectNode(t, 0), moodOID) == pgtest.Value[uint32](t, c.ConnectNode(t, 1), moodOID) {
		t.Fatal("the nodes gave the type the same OID, so nothing would be tested")
	}
	conn := c.Connect(t).PgConn()
	exec := func(sql string, formats []int16, params ...[]byte) [][][]byte {
		result := conn.ExecParams(t.Context(), sql, params, nil, formats, []int16{1}).Read()
		if result.Err != nil {
			t.Fatalf("%s: %v", sql, result.Err)
		}
		return result.Rows
	}
	const values = `'{sad,NULL}'::mood[], p, ARRAY[p, NULL], '{glad}'::moods, pairs(p, NULL), pairs_multirange(pairs(p, p, '[]'))`
	want := exec("SELECT "+values+", ROW(p, 1) FROM (SELECT ROW('sad', '{glad}')::pair AS p) v", nil)[0]
	for id := range byte(12) {
		exec("INSERT INTO things VALUES ($1, $2, $3, $4, $5, $6, $7)", []int16{1}, append([][]byte{{0, 0, 0, id}}, want[:6]...)...)
	}

	var dump strings.Builder
	if _, err := conn.CopyTo(t.Context(), &dump, "COPY things TO STDOUT BINARY"); err != nil {
		t.Fatal(err)
	}
	if n := strings.Count(dump.String(), string(want[2])); n != 12 {
		t.Errorf("%d of 12 rows of a binary COPY have the home node's OIDs", n)
	}
	if _, err := conn.CopyFrom(t.Context(), strings.NewReader(dump.String()), "COPY things FROM STDIN BINARY"); err != nil {
		t.Fatal(err)
	}

	const columns = "SELECT ms, p, ps, d, r, mr, ROW(p, 1) FROM things"
	rows := slices.Concat(exec(columns, nil), exec(columns+" ORDER BY id", nil))
	for id := range byte(12) {
		rows = append(rows, exec(columns+" WHERE id = $1", []int16{1}, []byte{0, 0, 0, id})...)
	}
	for _, where := range []string{"", " WHERE id = 1", " WHERE id = 2", " WHERE id = 3"} {
		results, err := conn.Exec(t.Context(), "DECLARE c BINARY CURSOR FOR "+columns+where+"; FETCH ALL c").ReadAll()
		if err != nil {
			t.Fatal(err)
		}
		rows = append(rows, results[1].Rows...)
	}
	if diff := cmp.Diff(slices.Repeat([][][]byte{want}, 4*24+6), rows); diff != "" {
		t.Errorf("(-home +got):\n%.2000s", diff)
	}
}
