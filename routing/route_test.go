package routing

import (
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
)

func shopArgs(sql string) *Args {
	return &Args{
		Text:   scanText(sql),
		Params: [][]byte{[]byte("2"), []byte("{2,5,NULL}")},
		Types:  []uint32{pgtype.Int8OID, pgtype.Int8ArrayOID},
	}
}

func TestOneNode(t *testing.T) {
	data, err := os.ReadFile("testdata/routes.txt")
	if err != nil {
		t.Fatal(err)
	}
	scope := NewPlanner().Scope(shopSpec())
	for line := range strings.Lines(string(data)) {
		want, sql, found := strings.Cut(strings.TrimSpace(line), " ")
		if !found || want == "#" {
			continue
		}
		args := shopArgs(sql)
		plan, err := scope.Plan(args.Text)
		if err != nil {
			t.Errorf("%s: %v", sql, err)
			continue
		}
		got := "many"
		if node, ok := plan.OneNode(args, 0); ok {
			got = scope.Snapshot.Nodes[node].Name
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", sql, got, want)
		}
		if allocations := testing.AllocsPerRun(2, func() { plan.OneNode(args, 0) }); allocations > 0 {
			t.Errorf("%s: OneNode allocates %v times", sql, allocations)
		}
	}
}

func TestKeySettingPlacesCode(t *testing.T) {
	spec := shopSpec()
	spec.Key = "accounts:3"
	scope := newScope(spec)
	for sql, want := range map[string]bool{
		"SELECT spent(3)":                             true,
		"DELETE FROM audited WHERE id = 3":            true,
		"DELETE FROM audited WHERE id = 2":            false,
		"SELECT spent(id) FROM accounts":              false,
		"SELECT spent(3), value FROM public.settings": false,
	} {
		args := shopArgs(sql)
		plan, err := scope.Plan(args.Text)
		if err != nil {
			t.Fatal(err)
		}
		if node, ok := plan.OneNode(args, 0); ok != want || ok && node != 2 {
			t.Errorf("%s: got node %d, %v", sql, node, ok)
		}
	}
}
