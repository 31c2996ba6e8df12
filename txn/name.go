package txn

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Prefix starts the name of every transaction that a proxy prepares.
const Prefix = "pgshard:"

// decisionID is the primary key of a transaction's decision.
type decisionID [16]byte

// idOf derives an id as the procedure pgshard.decide does.
func idOf(secret string) decisionID {
	sum := sha256.Sum256([]byte(secret))
	return decisionID(sum[:16])
}

// name is what a prepared transaction is called. It holds all that recovery needs.
type name struct {
	cluster    string
	decider    catalog.NodeID
	deciderPID uint32
	writers    catalog.NodeSet
	id         decisionID
}

func (n name) String() string {
	return Prefix + n.cluster +
		":" + strconv.Itoa(int(n.decider)) +
		":" + strconv.FormatUint(uint64(n.deciderPID), 10) +
		":" + strconv.FormatUint(uint64(n.writers), 16) +
		":" + hex.EncodeToString(n.id[:])
}

// parseName reports false for a transaction that this cluster's proxies did not prepare.
func parseName(cluster, text string) (name, bool) {
	n := name{cluster: cluster}
	var id []byte
	fields := strings.TrimPrefix(text, Prefix+cluster+":")
	_, err := fmt.Sscanf(fields, "%d:%d:%x:%x", &n.decider, &n.deciderPID, &n.writers, &id)
	copy(n.id[:], id)
	return n, err == nil && n.decider < catalog.MaxNodes && n.String() == text
}
