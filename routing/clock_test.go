package routing

import "testing"

func TestAtClock(t *testing.T) {
	scope := NewPlanner().Scope(shopSpec())
	for _, c := range [][2]string{
		{"SELECT now(), -1 ORDER BY 1", `SELECT 'T'::pg_catalog.timestamptz AS now, (-1) ORDER BY 1`},
		{"SELECT now(), -7 ORDER BY 1", `SELECT 'T'::pg_catalog.timestamptz AS now, (-7) ORDER BY 1`},
		{"SELECT (now() IS NULL) = true AS a", `SELECT (('T'::pg_catalog.timestamptz) IS NULL) = true AS a`},
		{"SELECT * FROM statement_timestamp()", `SELECT * FROM COALESCE('S'::pg_catalog.timestamptz) statement_timestamp`},
		{"select 1", "select 1"},
	} {
		text := scanText(c[0])
		plan, err := scope.Plan(text)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := plan.AtClock(text, Clock{"T", "S"}); got != c[1] {
			t.Errorf("%s: got %s, %v", c[0], got, err)
		}
	}
}
