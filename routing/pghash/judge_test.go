package pghash_test

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

var server *localpg.Server

func TestMain(m *testing.M) {
	var err error
	if server, err = localpg.Start(context.Background(), localpg.Options{}); err != nil {
		log.Fatal(err)
	}
	m.Run()
	if err := server.Close(); err != nil {
		log.Fatal(err)
	}
}

var utc = pghash.Env{SameEncoding: true, TimeZone: "UTC", DateStyle: "ISO, MDY"}

// judge asks Postgres what becomes of values in a key column of one type.
type judge struct {
	conn *pgconn.PgConn
	key  pghash.Type
	env  pghash.Env
}

func newJudge(t testing.TB, keyType string, env pghash.Env) *judge {
	conn := pgtest.Connect(t, server.URL("postgres"))
	pgtest.Exec(t, conn, fmt.Sprintf("CREATE TEMP TABLE keys (k %s); SET TimeZone = '%s'; SET DateStyle = '%s'",
		keyType, env.TimeZone, env.DateStyle))
	const column = " FROM pg_attribute WHERE attrelid = 'keys'::regclass AND attname = 'k'"
	key, ok := pghash.TypeOf(pgtest.Value[uint32](t, conn, "SELECT atttypid"+column), pgtest.Value[int32](t, conn, "SELECT atttypmod"+column))
	if !ok {
		t.Fatalf("%s is not a key type", keyType)
	}
	// Type.SQL must name the very same type.
	pgtest.Exec(t, conn, "ALTER TABLE keys ALTER k TYPE "+key.SQL())
	if typmod := pgtest.Value[int32](t, conn, "SELECT atttypmod"+column); typmod != key.Typmod {
		t.Fatalf("%s has typmod %d, want %d", key.SQL(), typmod, key.Typmod)
	}
	return &judge{conn: conn.PgConn(), key: key, env: env}
}

// hashes runs sql with v in place of %s. It returns nothing if Postgres rejects v.
func (j *judge) hashes(sql string, v pghash.Value) (hashes []uint64) {
	var result *pgconn.Result
	if v.Form == pghash.NumberForm {
		literal := string(v.Data)
		if v.OID != 0 {
			literal = fmt.Sprintf("(%s)::%s", literal, typeNames[v.OID])
		}
		result = j.conn.ExecParams(context.Background(), fmt.Sprintf(sql, literal), nil, nil, nil, nil).Read()
	} else {
		params := [][]byte{append([]byte{}, v.Data...)}
		result = j.conn.ExecParams(context.Background(), fmt.Sprintf(sql, "$1"), params, []uint32{v.OID}, []int16{int16(v.Form)}, nil).Read()
	}
	for _, row := range result.Rows {
		hash, _ := strconv.ParseInt(string(row[0]), 10, 64)
		hashes = append(hashes, uint64(hash))
	}
	return hashes
}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// check stores v, looks it up among all that was stored so far, and fails if
// Hash is certain of anything else than what Postgres did.
func (j *judge) check(t failer, v pghash.Value) (accepted, certain bool) {
	t.Helper()
	stored := j.hashes("INSERT INTO keys VALUES (%s) RETURNING hash_record_extended(ROW(k), 0)", v)
	found := j.hashes("SELECT DISTINCT hash_record_extended(ROW(k), 0) FROM keys WHERE k = %s", v)
	for use, wanted := range map[pghash.Use][]uint64{pghash.Assign: stored, pghash.Compare: found} {
		hash, sure := j.key.Hash(v, use, j.env)
		for _, want := range wanted {
			if sure && hash != want {
				t.Fatalf("%s, use %d: %q (form %d, type %d) has hash %x, want %x", j.key.SQL(), use, v.Data, v.Form, v.OID, hash, want)
			}
		}
	}
	_, certain = j.key.Hash(v, pghash.Assign, j.env)
	return len(stored) > 0, certain
}

// binary returns the binary form of a value of the given type, or nil.
func (j *judge) binary(text string, oid uint32) []byte {
	result := j.conn.ExecParams(context.Background(), "SELECT $1", [][]byte{[]byte(text)}, []uint32{oid}, nil, []int16{1}).Read()
	if len(result.Rows) == 0 {
		return nil
	}
	return result.Rows[0][0]
}
