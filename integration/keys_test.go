package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/integration/oracle"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

// keySpellings has, for each type, spellings that must name one node, and
// others that need only give the right answer.
var keySpellings = []struct {
	keyType       string
	single, other []string
}{
	{"bigint", []string{"7", "7.0", "'7'", "' 7 '", "007", "7::int2", "- -7", "-7", "7e0", "5000000000"},
		[]string{"0x7", "'0x7'", "7.5", "6.5::float8", "7.5::int", "3 + 4", "'7.0'", "'7'::text::int"}},
	{"smallint", []string{"7", "7::bigint"}, []string{"70000"}},
	{"text", []string{"'ab'", `E'a\x62'`, `U&'a\0062'`, "$$ab$$", "'é'", "''", "'ab '"}, []string{"'ab '::char(4)", "'abc'::varchar(2)", "007", "'a' || 'b'"}},
	{"varchar(3)", []string{"'ab'", "'ab '"}, []string{"'ab    '", "'é     '", "'ab'::char(3)", "'abcd'"}},
	{"char(4)", []string{"'ab'", "'ab  '", "'ab'::text"}, []string{"'ab      '", "'abc'::char"}},
	{"uuid", []string{"'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "'{A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11}'"}, []string{"'nonsense'"}},
	{"bytea", []string{`'\x6162'`, "'ab'", `'a\142'`}, nil},
	{"numeric(6,2)", []string{"1.01", "1.005", "'1.010'", "1", "'NaN'"}, []string{"1.005::float8", "1.005::numeric(3,1)"}},
	{"date", []string{"'2024-02-01'", "date '2024-02-01'"}, []string{"'Feb 1 2024'", "'02/01/2024'", "timestamptz '2024-02-02 01:00+00'"}},
	{"timestamp(0)", []string{"'2024-02-01 10:00:00.5'", "'2024-02-01T10:00:01+05'"}, []string{"date '2024-02-01'", "timestamptz '2024-02-01 10:00Z'"}},
	{"timestamptz", []string{"'2024-02-01 13:30Z'", "'2024-02-01 10:00-03:30'"}, []string{"'2024-02-01 10:00'", "timestamp '2024-02-01 10:00'"}},
	{"boolean", []string{"'t'", "'no'"}, []string{"true", "false"}},
	{"cents", []string{"1.005", "1.01"}, []string{"1.005::cents"}},
}

func TestKeySpellings(t *testing.T) {
	var layout strings.Builder
	schema := "CREATE DOMAIN cents AS numeric(8,2);"
	for i, spellings := range keySpellings {
		fmt.Fprintf(&layout, "table t%d hash k\n", i)
		schema += fmt.Sprintf("CREATE TABLE t%d (k %s);", i, spellings.keyType)
	}
	c := harness.New(t, layout.String())
	c.Setup(t, schema)
	s := c.Session(t)
	s.Compare(t, "", "SET TimeZone = 'America/St_Johns'")
	for _, s.Protocol = range oracle.Protocols {
		for i, spellings := range keySpellings {
			for flags, values := range map[string][]string{"single": spellings.single, "": spellings.other} {
				for _, value := range values {
					s.Compare(t, "", fmt.Sprintf("INSERT INTO t%d VALUES (%s)", i, value))
					s.Compare(t, flags, fmt.Sprintf("SELECT * FROM t%d WHERE k = %s", i, value))
				}
			}
		}
	}
	s.Compare(t, "", `INSERT INTO t12 VALUES ($1) \bind 1.005`)
	c.CompareTables(t)
}

func TestKeyParameters(t *testing.T) {
	c := harness.New(t, "table numbers hash k\ntable words hash k")
	c.Setup(t, "CREATE TABLE numbers (k bigint); CREATE TABLE words (k text)")
	conn := c.Connect(t)
	rows := func(sql string, value []byte, oid uint32, format int16) int64 {
		result := conn.PgConn().ExecParams(t.Context(), sql, [][]byte{value}, []uint32{oid}, []int16{format}, nil).Read()
		if result.Err != nil {
			t.Fatalf("%s with %q: %v", sql, value, result.Err)
		}
		return result.CommandTag.RowsAffected()
	}
	types := pgtype.NewMap()
	for key := range 10 {
		var stored int64
		for _, oid := range []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.NumericOID, pgtype.Float8OID} {
			for format := range int16(2) {
				value, err := types.Encode(oid, format, key, nil)
				if err != nil {
					t.Fatal(err)
				}
				stored += rows("INSERT INTO numbers VALUES ($1)", value, oid, format)
				if found := rows("SELECT FROM numbers WHERE k = $1", value, oid, format); found != stored {
					t.Errorf("key %d as type %d in format %d finds %d rows, want %d", key, oid, format, found, stored)
				}
			}
		}
	}

	for key := range 10 {
		pgtest.Exec(t, conn, fmt.Sprintf("INSERT INTO words VALUES ('é%d')", key))
	}
	pgtest.Exec(t, conn, "SET client_encoding = 'LATIN1'")
	for key := range 10 {
		word := fmt.Sprintf("\xe9%d", key)
		rows("INSERT INTO words VALUES ($1)", []byte(word), 0, 1)
		if found := rows("SELECT FROM words WHERE k = $1", []byte(word), 0, 0); found != 2 {
			t.Errorf("a LATIN1 parameter finds %d rows, want 2", found)
		}
		if found := rows("SELECT $1::text FROM words WHERE k = '"+word+"'", nil, 0, 0); found != 2 {
			t.Errorf("a LATIN1 literal finds %d rows, want 2", found)
		}
	}

	_, err := conn.Exec(t.Context(), "INSERT INTO numbers VALUES (NULL)")
	harness.WantError(t, err, "23502")
}
