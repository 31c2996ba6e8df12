// Package merge makes one answer of the answers of several nodes.
package merge

// Config is the Caddyfile's merge block.
type Config struct {
	// MemoryLimit is the most bytes that one statement may hold. Default: 256 MiB.
	MemoryLimit int64
}
