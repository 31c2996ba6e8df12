package pghash_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
	"pgregory.net/rapid"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

var typeNames = map[uint32]string{
	pgtype.Int2OID: "int2", pgtype.Int4OID: "int4", pgtype.Int8OID: "int8", pgtype.NumericOID: "numeric",
	pgtype.Float4OID: "float4", pgtype.Float8OID: "float8", pgtype.TextOID: "text",
}

var (
	numberTypes = []uint32{0, pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.NumericOID, pgtype.Float4OID, pgtype.Float8OID}
	textTypes   = []uint32{0, pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.NameOID, pgtype.Int4OID}
	momentTypes = []uint32{0, pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID}
	isNumber    = regexp.MustCompile(`^-?[0-9.][0-9a-fA-Fxob_.]*([eE][-+]\d+)?$`)
)

// families lists, for types that share their spellings, a pattern of valid and
// nearly valid values, and the usual ones, which must be certain.
var families = []struct {
	keys     []string
	declared []uint32
	pattern  string
	usual    []string
}{{
	[]string{"int2", "int4", "int8"}, numberTypes,
	`[ \t]?[-+]?(\d{1,3}|\d{1,20}|922337203685477580[6-9]|0[xX][0-9a-fA-F_]{1,17}|0o[0-8]{1,4}|0b[01_]{1,9}|\d(_?\d){0,4}|\d{0,2}\.[0459]{0,3}([eE][-+]?\d)?)[ \n]?`,
	[]string{"7", " 7 ", "007", "+7", "-7", "0", "-32768"},
}, {
	[]string{"numeric", "numeric(12,2)", "numeric(9,0)", "numeric(9,-2)", "numeric(20,5)"}, numberTypes,
	` ?[-+]?([04599]{0,6}\.?[04599]{0,8}([eE][-+]?\d)?|\d{1,80}\.\d{1,80}|0x[0-9a-f]{1,9}|\d(_?\d){0,4}\.\d_\d|NaN|[iI]nf(inity)?) ?`,
	[]string{"0", "0.000", "0.001", "-0.005", "1e-3", ".009995", "NaN"},
}, {
	[]string{"text", "varchar", "varchar(3)", "char(3)", "char"}, textTypes,
	`[ab]{0,3} {0,3}|[aé日 ]{0,4}|[ -~]{0,70}| ?-?0?\d{1,2}`,
	[]string{"", "a", "é", "a      ", " "},
}, {
	[]string{"uuid"}, []uint32{0, pgtype.UUIDOID, pgtype.TextOID},
	`([0-9a-fA-F]{4}-?){7}[0-9a-f]{4}|\{([0-9a-fA-F]{4}-?){8}\}|[{ ]?([0-9a-g]{2}-?){16}`,
	[]string{"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "{A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11}", "a0eebc999c0b4ef8bb6d6bb9bd380a11"},
}, {
	[]string{"bytea"}, []uint32{0, pgtype.ByteaOID},
	`\\x([0-9a-fA-F]{2}[ \n]?){0,150}|\\[xX][0-9a-g ]{0,4}|([a-zé]|\\\\|\\[0-4][0-8][0-7]){0,30}`,
	[]string{`\x`, `\x00ff`, `abc`, `a\000\\`},
}, {
	[]string{"bool"}, []uint32{0, pgtype.BoolOID},
	` ?(?i:t|tr|true|y|yes|o|on|of|off|f|fal|false|n|no|0|1|2|01|truer) ?`,
	[]string{"t", "f", "true", "FALSE", "1", "0", "on", "no"},
}, {
	[]string{"date", "timestamp", "timestamp(0)", "timestamptz", "timestamptz(3)"}, momentTypes,
	`(0001|0044|1582|1999|2000|2024|\d{4}|\d\d)-(0?[1-9]|1[0-2])-(0?[1-9]|[12]\d|3[01])` +
		`([ Tt]((0?\d|1\d|2[0-4]):[0-5]\d(:([0-5]\d|60)(\.[04599]{1,10})?)?)?)?` +
		`( ?(Z|UTC|[-+](0\d|1[0-6]|\d)(:?[0-5]\d){0,2}))?( ?BC)?|[-+]?infinity|epoch`,
	[]string{
		"2024-02-29", "2024-02-29 +01", "2024-02-29 13:14:15", "2024-02-29 13:14:15.123456+05:30", "2024-02-29T13:14:15.000Z",
		"1999-12-31 23:59:59.999999999-08:00:00", "0044-03-15 12:00:00+00 BC", "2024-02-29 13:14:15 UTC",
		"2024-02-29 13:14:15 -0800", "infinity", "-infinity",
	},
}}

func TestUsualSpellingsAreCertainAndQuick(t *testing.T) {
	for _, family := range families {
		for _, keyType := range family.keys {
			j := newJudge(t, keyType, utc)
			for _, text := range family.usual {
				for _, v := range []pghash.Value{{Data: []byte(text)}, {Data: j.binary(text, j.key.OID()), Form: pghash.BinaryForm}} {
					if accepted, certain := j.check(t, v); !certain || !accepted {
						t.Errorf("%s %q: accepted %v, certain %v", keyType, v.Data, accepted, certain)
					}
					if n := testing.AllocsPerRun(3, func() { j.key.Hash(v, pghash.Assign, utc) }); n > 0 {
						t.Errorf("%s %q: %v allocations", keyType, v.Data, n)
					}
				}
			}
		}
	}
}

func TestHashAgreesWithPostgres(t *testing.T) {
	elsewhere := pghash.Env{SameEncoding: true, TimeZone: "America/St_Johns", DateStyle: "SQL, DMY"}
	for _, family := range families {
		for _, keyType := range family.keys {
			t.Run(keyType, func(t *testing.T) {
				judges := []*judge{newJudge(t, keyType, utc), newJudge(t, keyType, elsewhere)}
				values := rapid.Custom(func(t *rapid.T) pghash.Value {
					text := rapid.StringMatching(family.pattern).Draw(t, "text")
					return pghash.Value{
						Data: []byte(text),
						Form: rapid.SampledFrom([]pghash.Form{pghash.TextForm, pghash.BinaryForm, pghash.NumberForm}).Draw(t, "form"),
						OID:  rapid.SampledFrom(family.declared).Draw(t, "type"),
					}
				})
				decided := 0
				for seed := range 600 {
					j := judges[seed%2]
					if accepted, certain := j.check(t, j.inForm(values.Example(seed))); accepted && certain {
						decided++
					}
				}
				if decided < 30 {
					t.Errorf("only %d values were both valid and certain", decided)
				}
			})
		}
	}
}

// Postgres reads the parts of a moment by what surrounds them, so every combination is tried.
func TestEveryShapeOfMoment(t *testing.T) {
	for _, keyType := range []string{"date", "timestamptz"} {
		j := newJudge(t, keyType, utc)
		for _, clock := range []string{"", " ", "T", " 1:02", "T01:02", " 01:02:03", "t01:02:03.4", " 01:02:03.4 "} {
			for _, zone := range []string{"", "Z", "utc", "+05", "-05", "-0530", "-05:30", "+05:30", "-05:30:15"} {
				for _, era := range []string{"", "BC", " BC"} {
					j.check(t, pghash.Value{Data: []byte("2000-12-17" + clock + zone + era)})
				}
			}
		}
	}
}

// inForm turns v's text into its form, or leaves it as text if it has none.
func (j *judge) inForm(v pghash.Value) pghash.Value {
	if v.Form == pghash.BinaryForm {
		oid := v.OID
		if oid == 0 {
			oid = j.key.OID()
		}
		if data := j.binary(string(v.Data), oid); data != nil {
			v.Data = data
			return v
		}
	}
	if v.Form == pghash.BinaryForm || !isNumber.Match(v.Data) || v.OID != 0 && typeNames[v.OID] == "" {
		v.Form = pghash.TextForm
	}
	return v
}

func TestBinaryNumericDropsHiddenDigits(t *testing.T) {
	// 1.2345 with a scale of 2, and with a leading zero digit.
	v := pghash.Value{Form: pghash.BinaryForm, Data: []byte{0, 3, 0, 1, 0, 0, 0, 2, 0, 0, 0, 1, 0x09, 0x29}}
	if accepted, certain := newJudge(t, "numeric", utc).check(t, v); !accepted || !certain {
		t.Errorf("accepted %v, certain %v", accepted, certain)
	}
}

func TestUncertain(t *testing.T) {
	latin := pghash.Env{TimeZone: "Europe/Paris"}
	for _, c := range []struct {
		kind pghash.Kind
		v    pghash.Value
	}{
		{pghash.Text, pghash.Value{Data: []byte("caf\xe9")}},
		{pghash.Bytea, pghash.Value{Data: []byte("caf\xe9")}},
		{pghash.Timestamptz, pghash.Value{Data: []byte("2024-01-01 00:00")}},
		{pghash.Date, pghash.Value{Data: []byte("today")}},
		{pghash.Date, pghash.Value{Data: []byte("01/02/2024")}},
		{pghash.Varchar, pghash.Value{Data: []byte("a"), OID: pgtype.BPCharOID}},
		{pghash.Int8, pghash.Value{Data: []byte("9007199254740993"), OID: pgtype.Float8OID}},
		{pghash.Int4, pghash.Value{Data: []byte("7"), OID: catalog.FirstUserOID}},
	} {
		if _, certain := (pghash.Type{Kind: c.kind, Typmod: -1}).Hash(c.v, pghash.Compare, latin); certain {
			t.Errorf("%q of type %d is certain", c.v.Data, c.v.OID)
		}
	}
}

// Go and SQL must give each key the same owner, whatever its types.
func TestOwnershipSQL(t *testing.T) {
	conn := pgtest.Connect(t, server.URL("postgres"))
	for _, family := range families {
		for _, width := range []int{1, 2} {
			j := newJudge(t, family.keys[0], utc)
			for _, text := range family.usual {
				p := catalog.Placement{Map: &catalog.PartitionMap{Owners: []catalog.NodeID{0, 1, 2, 2, 1, 0, 1, 0, 2, 1, 0}}}
				var key []string
				var hash uint64
				for range width {
					column, _ := j.key.Hash(pghash.Value{Data: []byte(text)}, pghash.Assign, utc)
					hash = pghash.Combine(hash, column)
					p.Key = append(p.Key, catalog.KeyColumn{Type: j.key})
					key = append(key, fmt.Sprintf("'%s'::%s", text, j.key.SQL()))
				}
				if got := pgtest.Value[int64](t, conn, "SELECT "+p.HashSQL(key)); uint64(got) != hash {
					t.Fatalf("%s is %x, want %x", p.HashSQL(key), got, hash)
				}
				for _, p.Map.Pins = range []map[uint64]catalog.NodeID{nil, {hash: (p.Map.Owner(hash) + 1) % 3, 1: 0}} {
					owns := []string{p.OwnsSQL(0, key), p.OwnsSQL(1, key), p.OwnsSQL(2, key)}
					got := pgtest.Value[[]int](t, conn, "SELECT array_positions(ARRAY["+strings.Join(owns, ", ")+"], true)")
					if want := int(p.Map.Owner(hash)) + 1; len(got) != 1 || got[0] != want {
						t.Fatalf("%v is owned by %v, want %d", key, got, want)
					}
				}
			}
		}
	}
}

func FuzzHash(f *testing.F) {
	var judges []*judge
	for _, family := range families {
		for _, text := range family.usual {
			f.Add([]byte(text), uint8(len(judges)), false)
		}
		f.Add([]byte{0, 1, 0, 0, 0, 0, 0, 0, 0, 7}, uint8(len(judges)), true)
		for _, keyType := range family.keys {
			judges = append(judges, newJudge(f, keyType, utc))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, keyType uint8, binary bool) {
		j, v := judges[int(keyType)%len(judges)], pghash.Value{Data: data}
		if binary {
			v.Form = pghash.BinaryForm
		}
		if _, certain := j.key.Hash(v, pghash.Assign, utc); certain {
			j.check(t, v)
		}
	})
}
