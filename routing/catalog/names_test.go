package catalog

import (
	"strings"
	"testing"
)

func TestParseName(t *testing.T) {
	for sql, want := range map[string]Name{
		`Orders`:                {"public", "orders"},
		`Stats.Pages_2$`:        {"stats", "pages_2$"},
		`"Stats"."a.""b"" c"`:   {"Stats", `a."b" c`},
		`ÉtÉ`:                   {"public", "ÉtÉ"},
		strings.Repeat("é", 40): {"public", strings.Repeat("é", 31)},
	} {
		if got, err := ParseName(sql); err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", sql, got, err, want)
		}
	}
	for _, sql := range []string{``, `""`, `"a`, `a.`, `.a`, `a.b.c`, `2a`, `a b`, `a"b"`, `"a"b`, "\"a\x00\"", "\xff"} {
		if got, err := ParseName(sql); err == nil {
			t.Errorf("%q: got %q, want an error", sql, got)
		}
	}
}
