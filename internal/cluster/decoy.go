package cluster

import (
	"crypto/sha256"
	"slices"
)

// DecoySecret salts the roles that do not exist. It is the same for every proxy
// and across restarts, as a real role's salt is. The cluster must be ready.
func (c *Cluster) DecoySecret() []byte {
	secret := sha256.Sum256(slices.Concat([]byte("decoy"), c.identity.Load().Secret))
	return secret[:]
}
