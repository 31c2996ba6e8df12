// Package pool lends connections to nodes, each logged in as a client's role.
// It knows nothing of SQL plans or of transactions across nodes.
package pool

import (
	"cmp"
	"time"
)

// Mode says how long a client keeps a node connection.
type Mode string

// The pooling modes.
const (
	// Transaction lends a connection for one transaction.
	Transaction Mode = "transaction"
	// Session lends it until the client leaves.
	Session Mode = "session"
)

// Config is the Caddyfile's pool block. A zero field takes its default.
type Config struct {
	// Mode defaults to Transaction.
	Mode Mode
	// Size is the most connections for each node and role. Default: 20.
	Size int
	// WaitTimeout bounds a client's wait for a connection. Default: 30s.
	WaitTimeout time.Duration
	// MaxClients is the most clients of the cluster. Default: 10000.
	MaxClients int
	// IdleTimeout closes a connection that nobody has used. Default: 5m.
	IdleTimeout time.Duration
	// NodeLimit is the most connections to one node, over all roles.
	// Default: 80, or twice Size if that is greater.
	NodeLimit int
}

// WithDefaults fills in the fields that are zero.
func (c Config) WithDefaults() Config {
	c.Mode = cmp.Or(c.Mode, Transaction)
	c.Size = cmp.Or(c.Size, 20)
	c.WaitTimeout = cmp.Or(c.WaitTimeout, 30*time.Second)
	c.MaxClients = cmp.Or(c.MaxClients, 10000)
	c.IdleTimeout = cmp.Or(c.IdleTimeout, 5*time.Minute)
	c.NodeLimit = cmp.Or(c.NodeLimit, max(80, 2*c.Size))
	return c
}
