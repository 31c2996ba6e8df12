package merge

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
	"pgregory.net/rapid"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// sourcesOf gives each list as rows of one integer, in text.
func sourcesOf(lists ...[]int64) (sources []Source) {
	for _, list := range lists {
		buffer := new(Buffer)
		for _, n := range list {
			buffer.Frames = pgwire.AppendDataRow(buffer.Frames, [][]byte{strconv.AppendInt(nil, n, 10)})
		}
		sources = append(sources, buffer)
	}
	return sources
}

func integersOf(t rapid.TB, rows Stream) (all []int64) {
	if err := Each(rows, func(values [][]byte) error {
		all = append(all, readInteger(values[0], true))
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return all
}

func TestOrderedWindowEqualsSorting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lists := rapid.SliceOf(rapid.SliceOf(rapid.Int64())).Draw(t, "lists")
		offset, count := rapid.IntRange(0, 9).Draw(t, "offset"), rapid.IntRange(0, 30).Draw(t, "count")
		descending := func(a, b int64) int { return cmp.Compare(b, a) }
		for _, list := range lists {
			slices.SortFunc(list, descending)
		}
		want := slices.SortedFunc(slices.Values(slices.Concat(lists...)), descending)
		want = want[min(offset, len(want)):min(offset+count, len(want))]
		rows := Ordered(sourcesOf(lists...), []Key{{Type: pgtype.Int8OID, Text: true, Descending: true}})
		if got := integersOf(t, Window(rows, int64(offset), int64(count))); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestRankedSpansBatches(t *testing.T) {
	lists := make([][]int64, 3)
	for n := range int64(5 * batchRows) {
		// The last source runs ahead of the others for a whole batch.
		source := min(n%5, 2)
		if n/batchRows == 2 {
			source = 2
		}
		lists[source] = append(lists[source], n)
	}
	budget := Config{MemoryLimit: 64 * batchRows}.NewBudget()
	defer budget.Release()
	rank := func(keys *Rows) ([]byte, error) {
		var rows [][][]byte
		for values := range keys.All() {
			rows = append(rows, slices.Clone(values))
		}
		slices.SortFunc(rows, func(a, b [][]byte) int { return cmp.Compare(readInteger(a[0], true), readInteger(b[0], true)) })
		order := make([]byte, arrayHeader)
		for _, row := range rows {
			order = appendValue(order, row[1])
		}
		return order, nil
	}
	got := integersOf(t, Ranked(sourcesOf(lists...), Ranking{Keys: []Carrier{{}}, Rank: rank, Budget: &budget}))
	if len(got) != 5*batchRows || !slices.IsSorted(got) {
		t.Errorf("got %d rows, sorted: %v", len(got), slices.IsSorted(got))
	}
}

func TestFloatsRankAsInPostgres(t *testing.T) {
	key := Key{Type: pgtype.Float8OID}
	rank := func(f float64) int64 { return key.read(binary.BigEndian.AppendUint64(nil, math.Float64bits(f))).number }
	rising := []float64{math.Inf(-1), -2, -math.SmallestNonzeroFloat64, 0, 1, math.Inf(1), math.NaN()}
	for i, f := range rising[1:] {
		if rank(rising[i]) >= rank(f) {
			t.Errorf("%v is not before %v", rising[i], f)
		}
	}
	if rank(math.Copysign(0, -1)) != rank(0) {
		t.Error("-0 differs from 0")
	}
}

func TestSumOverflows(t *testing.T) {
	_, err := Totals(Concat(sourcesOf([]int64{math.MaxInt64}, []int64{1})), []string{"sum"}, nil)
	if !pgerr.Is(err, "22003") {
		t.Errorf("got %v, want bigint out of range", err)
	}
}

func TestProcessHasABound(t *testing.T) {
	config := Config{MemoryLimit: 2 * grain}
	budgets := make([]Budget, processShares+1)
	for i := range budgets {
		budgets[i] = config.NewBudget()
		if err := budgets[i].Take(2 * grain); (err != nil) != (i == processShares) {
			t.Errorf("statement %d: %v", i, err)
		}
	}
	for i := range budgets {
		budgets[i].Release()
	}
	if left := claimed.Load(); left != 0 {
		t.Errorf("%d bytes are still claimed", left)
	}
}
