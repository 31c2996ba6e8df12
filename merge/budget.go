package merge

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

const (
	// processShares is how many statements may be at their limit at once.
	processShares = 4
	// grain is the unit in which a statement claims the process's memory.
	grain = 64 << 10

	memoryHint = "Colocate the tables with close_to and join them on their key, replicate the smaller one, " +
		"filter more, or raise merge { memory_limit }."
)

// claimed is what all statements of the process hold beyond their first grain.
var claimed atomic.Int64

// Budget counts the bytes of rows that one statement holds.
type Budget struct {
	limit, used, claimed int64
}

// NewBudget returns an unused budget, which must be released.
func (c Config) NewBudget() Budget {
	return Budget{limit: cmp.Or(c.MemoryLimit, DefaultMemoryLimit)}
}

// Limit returns the most bytes that may be taken.
func (b *Budget) Limit() int64 { return b.limit }

// Take counts bytes, and fails past the limit.
func (b *Budget) Take(bytes int) error {
	if b.used += int64(bytes); b.used > b.limit {
		return pgerr.New(pgerr.OutOfMemory,
			fmt.Sprintf("the statement must bring more than %d bytes of rows together from several nodes", b.limit), memoryHint)
	}
	if more := b.used/grain*grain - b.claimed; more > 0 {
		b.claimed += more
		if total := processShares * b.limit; claimed.Add(more) > total {
			return pgerr.New(pgerr.OutOfMemory,
				fmt.Sprintf("the statements now running must together hold more than %d bytes of rows from several nodes", total),
				"Run it again later. "+memoryHint)
		}
	}
	return nil
}

// Release gives back all that was taken.
func (b *Budget) Release() {
	if b.claimed > 0 {
		claimed.Add(-b.claimed)
	}
	b.used, b.claimed = 0, 0
}
