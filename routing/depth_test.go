package routing

import (
	"sort"
	"strings"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// Each chain is refused when it is long, and at the longest that is accepted
// its real tree is within twice the bound and survives the C code.
func TestDeepStatementsAreRefused(t *testing.T) {
	for _, chain := range [][4]string{
		{"SELECT 1", "+1", "", ""},
		{"SELECT a", "+t.and", "", ""},
		{"SELECT a", "::int", "", ""},
		{"SELECT a", " IS NULL", "", ""},
		{"SELECT a", " BETWEEN 1 AND 2 ISNULL", "", ""},
		{"SELECT a", ` COLLATE "C"`, "", ""},
		{"SELECT a", " || CASE WHEN a AND b THEN 1 END", "", ""},
		{"SELECT 1, 2", " UNION SELECT 1, 2 WHERE a AND b", "", ""},
		{"SELECT FROM t", " JOIN t ON a AND b", "", ""},
		{"SELECT ", "NOT ", "a", ""},
		{"SELECT ", "a = NOT ", "a", ""},
		{"SELECT ", "- ", "a", ""},
		{"SELECT ", "f(1, ", "1", ")"},
		{"SELECT ", "(SELECT 1, ", "1", ")"},
		{"SELECT ", "ARRAY[1, ", "1", "]"},
		{"SELECT ", "CASE WHEN a AND b THEN ", "1", " END"},
		{"SELECT ", "a AND (b OR ", "c", ")"},
		{"SELECT ", "(", "a", strings.Repeat("+a", 50) + ")"},
		{"", "WITH a AS (", "SELECT 1", ") SELECT 1"},
	} {
		build := func(n int) string {
			return chain[0] + strings.Repeat(chain[1], n) + chain[2] + strings.Repeat(chain[3], n)
		}
		if _, err := parse(build(5000)); !pgerr.Is(err, pgerr.LimitExceeded) {
			t.Fatalf("%q: got %v, want the limit", chain, err)
		}
		longest := sort.Search(5000, func(n int) bool { return checkSize([]byte(build(n))) != nil }) - 1
		stmt, err := parse(build(longest))
		if err != nil || treeDepth(stmt) > 2*maxDepth {
			t.Fatalf("%q at %d: %v", chain, longest, err)
		}
		if _, err := deparse(stmt); err != nil && !pgerr.Is(err, pgerr.LimitExceeded) {
			t.Errorf("%q at %d: %v", chain, longest, err)
		}
	}
}

func TestWideStatementsParse(t *testing.T) {
	for _, list := range [][3]string{
		{"SELECT FROM t WHERE a = 1", " OR a BETWEEN 1 AND 2 AND NOT b", ""},
		{"SELECT a IN (1", ", -1", ")"},
		{"VALUES (1)", ", (1::int)", ""},
		{"SELECT CASE a", " WHEN 1 THEN 2 + 2", " END"},
	} {
		stmt, err := parse(list[0] + strings.Repeat(list[1], 10_000) + list[2])
		if err == nil {
			_, err = deparse(stmt)
		}
		if err != nil {
			t.Errorf("%q: %v", list, err)
		}
	}
}
