package routing

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	pg "github.com/pganalyze/pg_query_go/v5"
	"pgregory.net/rapid"
)

func splitAll(sql string, backslashQuotes bool) (statements []string) {
	var text Text
	for rest := []byte(sql); len(rest) > 0; {
		rest = text.Scan(rest, backslashQuotes)
		statements = append(statements, string(text.SQL))
	}
	return statements
}

func TestScanSplitsStatements(t *testing.T) {
	const atomic = "CREATE OR REPLACE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN a THEN 1 END; SELECT 2 end; END"
	const rule = "CREATE RULE r AS ON INSERT TO t DO (DELETE FROM a; DELETE FROM b)"
	for sql, want := range map[string][]string{
		" ;; -- nothing":                         {""},
		";SELECT 1 -- one\r;;SELECT 2; /* x */;": {"SELECT 1", "SELECT 2"},
		`SELECT ';', ";", $a$;$$;$a$; END`:       {`SELECT ';', ";", $a$;$$;$a$`, "END"},
		`SELECT E'\';', '\'; END`:                {`SELECT E'\';', '\'`, "END"},
		"SELECT /* /* ; */ ; */ 1; END":          {"SELECT /* /* ; */ ; */ 1", "END"},
		"SELECT 1; /* open":                      {"SELECT 1", "/* open"},
		"SELECT a$b$; SELECT c$b$":               {"SELECT a$b$", "SELECT c$b$"},
		"SELECT begin atomic; END":               {"SELECT begin atomic", "END"},
		atomic + "; END":                         {atomic, "END"},
		rule + "; END":                           {rule, "END"},
	} {
		if got := splitAll(sql, false); !slices.Equal(got, want) {
			t.Errorf("%q splits into %q, want %q", sql, got, want)
		}
	}
	if got := splitAll(`SELECT '\'; END'`, true); len(got) != 1 {
		t.Errorf("a backslash quote ended the string: %q", got)
	}
}

func TestShape(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"SELECT 1, 'a'", "SELECT/**/0x7f ,\n$$b$$", true},
		{"SELECT 2147483647", "SELECT 2147483649", false},
		{"SELECT -2147483648", "SELECT -2147483649", false},
		{"SELECT 9223372036854775807", "SELECT 99999999999999999999", false},
		{"SELECT 1", "SELECT 1.0", false},
		{"SELECT 1e3", "SELECT 1.0", true},
		{"SELECT 'a'", "SELECT b'1'", false},
		{"SELECT 'a' 'b'", "SELECT 'a'\n'b'", false},
		{"SELECT n'a'", "SELECT n 'a'", false},
		{"SELECT 1 a", "SELECT 1a", false},
		{"SELECT a < = b", "SELECT a <= b", false},
		{"SELECT $1", "SELECT $2", false},
	} {
		if same := slices.Equal(scanText(c.a).Shape, scanText(c.b).Shape); same != c.same {
			t.Errorf("%q and %q have the same shape: %v", c.a, c.b, same)
		}
	}
}

func TestMomentary(t *testing.T) {
	for literal, want := range map[string]bool{
		"'now'": true, "' Today 10:00 pm'": true, `E'no\167'`: true, "'{yesterday}'": true,
		"'snow'": false, "'call me today'": false, "1": false,
	} {
		if got := scanText("SELECT " + literal).Momentary(); got != want {
			t.Errorf("%s is momentary: %v", literal, got)
		}
	}
}

// agreesWithParser checks our tokens against pg_query.Scan, and the values of
// our strings against the parser's.
func agreesWithParser(t interface{ Fatalf(string, ...any) }, sql string) {
	var text Text
	for _, backslashQuotes := range []bool{true, false} {
		text.Scan([]byte(sql), backslashQuotes)
		text.standardSQL()
		text.Momentary()
	}
	readBody("plpgsql", sql)
	theirs, err := pg.Scan(sql)
	// Since pg_query's release, Postgres has made \v white space and fixed 1_0..2.
	fixedSince := strings.Contains(sql, "\v") || strings.Contains(sql, "_") && strings.Contains(sql, "..")
	if err != nil || !utf8.ValidString(sql) || strings.Contains(sql, "\x00") || fixedSince {
		return
	}
	l := lexer{src: []byte(sql)}
	for _, want := range theirs.Tokens {
		if want.Token == pg.Token_SQL_COMMENT || want.Token == pg.Token_C_COMMENT || int(want.Start) < l.pos {
			continue
		}
		got := l.next()
		isString := want.Token == pg.Token_SCONST || want.Token == pg.Token_USCONST
		if got.kind == badToken && byteClass[l.src[got.start]] != operatorByte && l.src[got.start] != '\'' {
			return // junk after a number, which pg_query reads as two tokens and Postgres rejects
		}
		// pg_query reports no reliable end for quoted tokens, so the next token's start checks it.
		quoted := isString || got.kind == quotedToken || got.kind == bitsToken
		if got.start != int(want.Start) || (got.kind == stringToken) != isString || !quoted && got.end != int(want.End) {
			t.Fatalf("%q: token %+v, want %v", sql, got, want)
		}
		if value, ok := l.stringValue(got); ok {
			if stmt, err := parse("SELECT " + string(l.text(got))); err == nil && find[*pg.A_Const](stmt)[0].GetSval().GetSval() != value {
				t.Fatalf("%q: value %q, want %v", sql, value, stmt)
			}
		}
	}
	if extra := l.next(); extra.kind != endToken {
		t.Fatalf("%q: extra token %+v", sql, extra)
	}
}

var lexemes = []string{
	"'", "''", `\`, `"`, "e", "E'", "u&", "b", "x", "n", " ", "\n", "\r", "--", "/*", "*/", "$", "$$", "$a$", "1", "0", "_", ".", "..",
	"+", "-", "*", "/", "<", "=", "@", ":", ";", "(", ")", "é", "0x", `\u00e9`, `\00e9`, `\x41`, `\101`, `\ud83d\ude00`, " uescape ", "'!'",
}

func TestScannerAgreesWithParser(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for _, parts := range rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(lexemes), 1, 10), 200, 200).Draw(t, "inputs") {
			agreesWithParser(t, strings.Join(parts, ""))
		}
	})
}

func FuzzScanner(f *testing.F) {
	for _, seed := range []string{
		"SELECT 1_000, 0b1, 1.e-3, .5, 1..2, a=-1, a@-1, $1::int", "SELECT 'a' -- c\n 'b', E'a\\'\n'\\x41', b'1'\n'0'",
		`SELECT U&'d!0061t!+000061' UESCAPE '!', U&"a""b", $x$ $ $x$ /* /* */ */`,
		"DECLARE a int := 1; BEGIN FOR r IN EXECUTE 'select 1' LOOP TRUNCATE a, b; END LOOP; END",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, sql string) { agreesWithParser(t, sql) })
}

func TestBackslashQuotesKeepOffsets(t *testing.T) {
	var text Text
	text.Scan([]byte(`SELECT 'it\'s \\ \x41', -(7)`), true)
	stmt, err := text.parse()
	if err != nil {
		t.Fatal(err)
	}
	constants := find[*pg.A_Const](stmt)
	if got := constants[0].GetSval().GetSval(); got != `it's \ A` {
		t.Errorf("the string reads %q", got)
	}
	if i, negated, ok := text.literalAt(constants[1].Location); i != 1 || !negated || !ok {
		t.Errorf("the number is literal %d, negated %v, found %v", i, negated, ok)
	}
}
