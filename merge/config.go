// Package merge makes one answer of the rows of several nodes: it streams them
// in the right order, or holds them for a node to finish the query. It evaluates
// no SQL, and compares or adds only what it provably treats as Postgres does.
package merge

// DefaultMemoryLimit is the MemoryLimit of a Config that has none.
const DefaultMemoryLimit = 256 << 20

// Config is the Caddyfile's merge block.
type Config struct {
	// MemoryLimit is the most bytes that one statement may hold. Default: 256 MiB.
	MemoryLimit int64
}
