package routing

import "testing"

func TestRedacted(t *testing.T) {
	for sql, want := range map[string]string{
		"SELECT a.b, f(1,2.5) /* secret */\n FROM t WHERE c = $1::int":           "SELECT a.b, f (?, ?) FROM t WHERE c = $1::int",
		"ALTER ROLE a PASSWORD E'se\\'cret'":                                     "ALTER ROLE a PASSWORD ?",
		"DO $x$ secret $x$":                                                      "DO ?",
		"SELECT 2147483648, x'ff', 'secret":                                      "SELECT ?, ?,",
		"SELECT $x$ secret":                                                      "SELECT",
		"SELECT long_name, longer_name, longest_name, and_another, one_too_many": "SELECT long_name, longer_name, longest_name, and_another, on …",
	} {
		if got := scanText(sql).Redacted(64); got != want {
			t.Errorf("%s: got %q, want %q", sql, got, want)
		}
	}
}
