package routing

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// ReplicaLag returns MaxReplicaLag, or its default.
func (c Config) ReplicaLag() time.Duration { return cmp.Or(c.MaxReplicaLag, time.Second) }

// readsOnlyUserTables reports whether a standby holds all that a statement reads.
// It has other statistics than its primary, and its sequences run ahead. A statement
// that reads no table is most likely asking about the server.
func (s *Scope) readsOnlyUserTables(reach *catalog.Reach) bool {
	return len(reach.Reads) > 0 && !slices.ContainsFunc(reach.Reads, func(name catalog.Name) bool {
		table := s.Snapshot.Relations[name]
		return table == nil || table.OID < catalog.FirstUserOID || table.Kind == catalog.Sequence || table.Kind == catalog.ForeignTable
	})
}
