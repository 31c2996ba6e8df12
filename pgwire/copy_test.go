package pgwire_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// copyDialect is a format of two columns, as Postgres and as the splitter are told it.
type copyDialect struct {
	options string
	format  pgwire.CopyFormat
	force   pgwire.CopyForce
	// pieces make up the fields.
	pieces []string
}

var (
	textPieces = []string{"a", "b", "N", `\N`, `\\`, `\t`, `\101`, `\x4a`, `\xg`, `\8`, "\\\n", "\\\t", `"`, ".", "é"}
	csvPieces  = []string{"a", "N", `""`, `"a"`, `"N"`, `","`, "\"\n\"", "\"\r\n\"", `"a""b"`, `"\""`, `"\\"`, `\`, `\.`, "é"}
	// In Shift JIS these end in a backslash and a bar, and then stand alone.
	sjisPieces = []string{"\x95\x5c", "\x83\x7c", "\xb1", "a", `\\`, "\\\x95\x5c", "N"}
	faults     = []string{"\n", "\r", "\r\n", `\.`, "\\.\n", "\\.\r\n", "\n\\.\n", "\r\n\\.\r\n", "\r\\.\r", `\`, `"`, ",", "\t", "\xff\xff"}

	copyDialects = []copyDialect{
		{options: "FORMAT text", format: pgwire.CopyFormat{Delimiter: '\t', Null: `\N`}, pieces: textPieces},
		{options: "NULL 'N', DELIMITER ',', HEADER", format: pgwire.CopyFormat{Delimiter: ',', Null: "N", Header: true}, pieces: textPieces},
		{options: "DELIMITER '|', ENCODING 'SJIS'", format: pgwire.CopyFormat{Delimiter: '|', Null: `\N`, Encoding: "SJIS"}, pieces: sjisPieces},
		{options: "FORMAT csv", format: pgwire.CopyFormat{Kind: pgwire.CopyCSV, Delimiter: ',', Quote: '"', Escape: '"'}, pieces: csvPieces},
		{
			options: `FORMAT csv, ESCAPE '\', NULL 'N', HEADER, FORCE_NULL (a, b)`, force: pgwire.CopyForce{Null: true}, pieces: csvPieces,
			format: pgwire.CopyFormat{Kind: pgwire.CopyCSV, Delimiter: ',', Quote: '"', Escape: '\\', Null: "N", Header: true},
		},
		{
			options: `FORMAT csv, FORCE_NOT_NULL (a, b)`, force: pgwire.CopyForce{NotNull: true}, pieces: csvPieces,
			format: pgwire.CopyFormat{Kind: pgwire.CopyCSV, Delimiter: ',', Quote: '"', Escape: '"'},
		},
		{options: "FORMAT binary", format: pgwire.CopyFormat{Kind: pgwire.CopyBinary}, pieces: textPieces},
	}
)

func (d *copyDialect) generate(r *rand.Rand) []byte {
	pick := func(from []string) string { return from[r.IntN(len(from))] }
	field := func() (text string) {
		for range r.IntN(3) {
			text += pick(d.pieces)
		}
		return text
	}
	var data []byte
	if d.format.Kind == pgwire.CopyBinary {
		data = []byte(pgwire.CopyBinaryHeader)
		for range r.IntN(5) {
			data = append(data, pgwire.Frame(pgwire.AppendDataRow(nil, [][]byte{[]byte(field()), nil})).Body()...)
		}
		data = append(data, pgwire.CopyBinaryTrailer...)
	} else {
		ending := pick([]string{"\n", "\r\n", "\r"})
		for range r.IntN(5) {
			data = append(data, field()+string(d.format.Delimiter)+field()+ending...)
		}
	}
	switch at := r.IntN(len(data) + 1); r.IntN(4) {
	case 0:
		return data[:at]
	case 1:
		return slices.Insert(data, at, []byte(pick(faults))...)
	default:
		return data
	}
}

// copyJudge loads data into Postgres.
type copyJudge struct {
	conn    *pgconn.PgConn
	version int
}

func newCopyJudge(t testing.TB) copyJudge {
	conn := pgtest.Connect(t, pgtest.Start(t, localpg.Options{}).URL("postgres"))
	pgtest.Exec(t, conn, "CREATE TEMP TABLE t (n serial, a text, b text)")
	return copyJudge{conn.PgConn(), pgtest.Value[int](t, conn, "SELECT current_setting('server_version_num')::int / 10000")}
}

// load returns the stored rows, in the data's encoding, or the error.
func (j copyJudge) load(d *copyDialect, data []byte) (rows []string, failure *pgconn.PgError) {
	ctx := context.Background()
	if _, err := j.conn.CopyFrom(ctx, bytes.NewReader(data), "COPY t (a, b) FROM STDIN ("+d.options+")"); errors.As(err, &failure) {
		return nil, failure
	}
	sql := "WITH d AS (DELETE FROM t RETURNING *) SELECT convert_to(a, $1), convert_to(b, $1) FROM d ORDER BY n"
	for _, row := range j.conn.ExecParams(ctx, sql, [][]byte{[]byte(cmp.Or(d.format.Encoding, "UTF8"))}, nil, nil, []int16{1}).Read().Rows {
		rows = append(rows, showFields(row[0], row[1]))
	}
	return rows, nil
}

func showFields(a, b []byte) string { return fmt.Sprintf("%q %v %q %v", a, a == nil, b, b == nil) }

// split feeds data in pieces of the given size.
func split(format *pgwire.CopyFormat, data []byte, size int) (rows []pgwire.CopyRow, err error) {
	splitter := pgwire.NewCopySplitter(format)
	for more := true; more && err == nil; data = data[min(size, len(data)):] {
		if splitter.Feed(data[:min(size, len(data))]); len(data) == 0 {
			splitter.End()
			more = false
		}
		for found := true; found; {
			var row pgwire.CopyRow
			if found, err = splitter.Next(&row); found {
				row.Data = bytes.Clone(row.Data)
				rows = append(rows, row)
			}
		}
	}
	return rows, err
}

var errorLine = regexp.MustCompile(`line (\d+)`)

// check compares the splitter's reading of data with Postgres's.
func (j copyJudge) check(t *testing.T, d *copyDialect, data []byte, size int) {
	format := d.format
	format.Columns, format.Version = 2, j.version
	want, failure := j.load(d, data)
	rows, err := split(&format, data, size)
	if err != nil {
		if failure == nil {
			t.Fatalf("%s, %q: %v, but Postgres loads it", d.options, data, err)
		}
		return
	}

	var passed []byte
	var got []string
	var lines []int64
	fields := pgwire.NewCopyFields(&format)
	for _, row := range rows {
		passed, lines = append(passed, row.Data...), append(lines, row.Line)
		if !row.Header && fields.Split(row.Content(), 2) {
			got = append(got, showFields(fields.Field(0, d.force).Data, fields.Field(1, d.force).Data))
		}
	}
	if failure == nil {
		if !slices.Equal(got, want) {
			t.Fatalf("%s, %q:\n got %v\nwant %v", d.options, data, got, want)
		}
		return
	}
	if _, again := j.load(d, passed); again == nil {
		t.Fatalf("%s, %q: the rows %q hide the error %v", d.options, data, passed, failure)
	}
	if line := errorLine.FindStringSubmatch(failure.Where); line != nil && failure.Code == "22P04" {
		if n, _ := strconv.ParseInt(line[1], 10, 64); !slices.Contains(lines, n) {
			t.Fatalf("%s, %q: rows end on lines %v, but the error is at %s", d.options, data, lines, failure.Where)
		}
	}
}

func TestCopySplitterAgreesWithPostgres(t *testing.T) {
	j := newCopyJudge(t)
	r := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // seeded on purpose
	for i := range 5000 {
		d := &copyDialects[i%len(copyDialects)]
		j.check(t, d, d.generate(r), []int{1, 3, 1000}[r.IntN(3)])
	}
}

func FuzzCopySplitter(f *testing.F) {
	j := newCopyJudge(f)
	r := rand.New(rand.NewPCG(3, 4)) //nolint:gosec // seeded on purpose
	for i := range copyDialects {
		f.Add(copyDialects[i].generate(r), uint8(i), uint8(2))
	}
	f.Fuzz(func(t *testing.T, data []byte, dialect, size uint8) {
		d := &copyDialects[int(dialect)%len(copyDialects)]
		// Escapes give bytes in the database's encoding, and SJIS does not convert back one to one.
		if d.format.Encoding == "" {
			j.check(t, d, data, int(size)+1)
		}
	})
}

func TestCopyFieldsThatAreAddedReadBack(t *testing.T) {
	j := newCopyJudge(t)
	for _, d := range copyDialects {
		format := d.format
		format.Columns = 1
		for _, piece := range append(d.pieces, "", "\r", `\.`) {
			value := []byte(piece)
			field, ok := format.AppendField([]byte{}, value, d.force)
			if !ok {
				if piece != format.Null {
					t.Errorf("%s cannot hold %q", d.options, piece)
				}
				continue
			}
			start, row, ending := "", "a", "\n"
			if format.Kind == pgwire.CopyBinary {
				start, row, ending = pgwire.CopyBinaryHeader, "\x00\x01\x00\x00\x00\x01a", ""
			} else if format.Header {
				start = "header\n"
			}
			fields := pgwire.NewCopyFields(&format)
			fields.Split([]byte(row), 1)
			data := append(fields.AppendRow([]byte(start), [][]byte{field}, [][]byte{field}), ending...)
			if got, err := j.load(&d, data); !slices.Equal(got, []string{showFields(value, value)}) {
				t.Errorf("%s: %q came back from %q as %v, %v", d.options, piece, data, got, err)
			}
		}
	}
}
