package routing

import (
	"fmt"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// KeyNode returns the node that pgshard.key names. set is false if the setting
// is empty or names no key; CheckKey says why.
func (s *Scope) KeyNode() (node catalog.NodeID, set bool) {
	return s.keyNode, s.keyIsSet
}

// CheckKey returns the error in a value of pgshard.key, if it has one.
func (s *Scope) CheckKey(value string) error {
	if value == "" {
		return nil
	}
	_, err := s.nodeOfKey(value)
	return err
}

// nodeOfKey reads table:value, with commas between the values of a composite key.
func (s *Scope) nodeOfKey(setting string) (catalog.NodeID, error) {
	invalid := func(why string) error {
		return pgerr.New(pgerr.InvalidParameter, "invalid value for pgshard.key: "+why,
			"Name a hash table and one of its keys, as in 'accounts:42'. Separate a composite key's values with commas.")
	}
	name, key, found := strings.Cut(setting, ":")
	if !found {
		return 0, invalid("it has no colon")
	}
	table := s.relationNamed(name)
	if table == nil || table.Placement.Map == nil {
		return 0, invalid(fmt.Sprintf("%q is not a hash table", name))
	}
	columns := table.Placement.Key
	values := strings.SplitN(key, ",", len(columns))
	if len(values) != len(columns) {
		return 0, invalid(fmt.Sprintf("the key of %s has %d columns", table.Name, len(columns)))
	}
	var hash uint64
	env := pghash.Env{SameEncoding: s.Snapshot.Encoding == "UTF8"}
	for i, column := range columns {
		part, certain := column.Type.Hash(pghash.Value{Data: []byte(values[i])}, pghash.Assign, env)
		if !certain {
			return 0, invalid(fmt.Sprintf("the value for %q is not in its type's plain form", column.Name))
		}
		hash = pghash.Combine(hash, part)
	}
	return table.Placement.Map.Owner(hash), nil
}
