package cluster

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// record is a row of pgshard.placement: where a table's rows are, and what was
// asked for. A table without one is global. It is immutable.
type record struct {
	Policy catalog.Policy `json:"policy"`
	// Targets are the nodes that the rows are spread over, pins aside.
	Targets catalog.NodeSet `json:"targets"`
	// Key holds column numbers, so that it follows a rename.
	Key  []int16       `json:"key,omitempty"`
	Runs []catalog.Run `json:"runs,omitempty"`
	Pins []pin         `json:"pins,omitempty"`

	// To names the nodes and groups that were asked for; none means all.
	To []string `json:"to,omitempty"`
	// Leader is the table that this one is close to.
	Leader uint32 `json:"leader,omitempty"`
	// Line is the name under which the Caddyfile placed the table, if it did.
	Line string `json:"line,omitempty"`
	// Goal is where the rows are going, once that was asked in SQL or has begun.
	Goal *record `json:"goal,omitempty"`
	// Staged is what the next DEPLOY TABLE applies.
	Staged *catalog.TableSpec `json:"staged,omitempty"`
}

// pin keeps one key value on one node.
type pin struct {
	Key  []string       `json:"key"`
	Hash int64          `json:"hash"`
	Node catalog.NodeID `json:"node"`
}

func (r *record) partitions() (count int) {
	for _, run := range r.Runs {
		count += run.Count
	}
	return count
}

// nodes returns the nodes that may hold rows.
func (r *record) nodes() catalog.NodeSet {
	if r.Policy != catalog.Hash {
		return r.Targets
	}
	var nodes catalog.NodeSet
	for _, run := range r.Runs {
		nodes |= run.Node.Set()
	}
	for _, p := range r.Pins {
		nodes |= p.Node.Set()
	}
	return nodes
}

// samePlace reports whether every row belongs on the same nodes under both records.
func (r *record) samePlace(other *record) bool {
	return r.Policy == other.Policy && r.nodes() == other.nodes() && slices.Equal(r.Key, other.Key) &&
		slices.Equal(r.Runs, other.Runs) && r.pinsKey() == other.pinsKey()
}

// losers returns the nodes that give up partitions or pins on the way to next.
func (r *record) losers(next *record) (nodes catalog.NodeSet) {
	was, now := r.partitionMap(), next.partitionMap()
	for partition, owner := range was.Owners {
		if now.Owners[partition] != owner {
			nodes |= owner.Set()
		}
	}
	for _, p := range slices.Concat(r.Pins, next.Pins) {
		if owner := was.Owner(uint64(p.Hash)); now.Owner(uint64(p.Hash)) != owner {
			nodes |= owner.Set()
		}
	}
	return nodes
}

// equal compares records as they are stored. Either may be nil.
func (r *record) equal(other *record) bool {
	stored := func(r *record) string {
		text, _ := json.Marshal(r) // plain values cannot fail
		return string(text)
	}
	return r == other || stored(r) == stored(other)
}

// pinsKey is equal for equal pins, which are kept in the order of their hashes.
func (r *record) pinsKey() string {
	var key []byte
	for _, p := range r.Pins {
		key = append(binary.AppendVarint(key, p.Hash), byte(p.Node))
	}
	return string(key)
}

// mapKey is equal for equal partition maps.
func (r *record) mapKey() string {
	key := binary.AppendVarint(make([]byte, 0, 32), int64(len(r.Runs)))
	for _, run := range r.Runs {
		key = append(binary.AppendVarint(key, int64(run.Count)), byte(run.Node))
	}
	return string(key) + r.pinsKey()
}

func (r *record) partitionMap() *catalog.PartitionMap {
	m := &catalog.PartitionMap{Owners: catalog.Owners(r.Runs)}
	if len(r.Pins) > 0 {
		m.Pins = make(map[uint64]catalog.NodeID, len(r.Pins))
	}
	for _, p := range r.Pins {
		m.Pins[uint64(p.Hash)] = p.Node
	}
	return m
}

// keyColumns returns a table's key, or why those columns cannot be one.
func keyColumns(table *relationRow, numbers []int16) ([]catalog.KeyColumn, error) {
	key := make([]catalog.KeyColumn, len(numbers))
	for i, number := range numbers {
		column := table.columnNumbered(number)
		if column == nil {
			return nil, pgerr.Refuse(fmt.Sprintf("a column of the distribution key of %s cannot be dropped", table.name()),
				"Give the table another key first.")
		}
		keyType, flaw := column.keyType()
		if flaw != "" {
			return nil, pgerr.Refuse(fmt.Sprintf("column %q of %s cannot be in a distribution key: %s", column.Name, table.name(), flaw),
				"Use a column of an integer, text, uuid, bytea, numeric, date, timestamp or boolean type.")
		}
		key[i] = catalog.KeyColumn{Name: column.Name, Type: keyType}
	}
	return key, nil
}

// keyType returns the column's type as a key, or its flaw.
func (c *columnRow) keyType() (keyType pghash.Type, flaw string) {
	keyType, ok := pghash.TypeOf(c.Type, c.Typmod)
	switch {
	case !ok:
		flaw = "its type is " + c.TypeSQL
	case c.Nondeterministic:
		flaw = "its collation is nondeterministic"
	case c.Generated:
		flaw = "it is generated"
	}
	return keyType, flaw
}

// families is equal for keys whose equal values hash alike.
func families(key []catalog.KeyColumn) string {
	kinds := make([]byte, len(key))
	for i, column := range key {
		kinds[i] = 'a' + byte(column.Type.Family())
	}
	return string(kinds) + " "
}
