package catalog

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// directHashes give the same hash as hash_record_extended does for a key of one
// column, without building a record. The other families have no such function
// in every supported version.
var directHashes = map[pghash.Kind]string{
	pghash.Int8:      "hashint8extended",
	pghash.Text:      "hashtextextended",
	pghash.Char:      "hashbpcharextended",
	pghash.UUID:      "uuid_hash_extended",
	pghash.Numeric:   "hash_numeric_extended",
	pghash.Timestamp: "timestamp_hash_extended",
}

// KeySQL returns a reference to each key column. The qualifier is SQL, such as
// NEW or a quoted alias, and may be empty.
func (p *Placement) KeySQL(qualifier string) []string {
	if qualifier != "" {
		qualifier += "."
	}
	columns := make([]string, len(p.Key))
	for i, column := range p.Key {
		columns[i] = qualifier + sqltext.Ident(column.Name)
	}
	return columns
}

// HashSQL returns a bigint expression with the bits of a key's hash. key holds
// an expression of each key column's type; none may be NULL.
func (p *Placement) HashSQL(key []string) string {
	if function, ok := directHashes[p.Key[0].Type.Family()]; ok && len(key) == 1 {
		return fmt.Sprintf("pg_catalog.%s(%s, 0)", function, key[0])
	}
	return fmt.Sprintf("pg_catalog.hash_record_extended(ROW(%s), 0)", strings.Join(key, ", "))
}

// OwnsSQL returns a condition that holds when node owns the key, given as for
// HashSQL. It is immutable and uses only built-in functions, so it also serves
// as a CHECK or a publication's row filter.
func (p *Placement) OwnsSQL(node NodeID, key []string) string {
	return p.Map.OwnsSQL(node, p.HashSQL(key))
}

// OwnsSQL is Owner(hash) == node in SQL, for the bigint expression hash.
func (m *PartitionMap) OwnsSQL(node NodeID, hash string) string {
	owned := make([]byte, (len(m.Owners)+7)/8)
	for partition, owner := range m.Owners {
		if owner == node {
			owned[partition/8] |= 1 << (partition % 8)
		}
	}
	// The planner takes `> 0` for a third of the rows, and `= 1` for almost none.
	condition := fmt.Sprintf("(pg_catalog.get_bit(%s::pg_catalog.bytea, %s) OPERATOR(pg_catalog.>) 0)",
		sqltext.Literal(fmt.Sprintf(`\x%x`, owned)), m.PartitionSQL(hash))

	var here, elsewhere []string
	for pinned, owner := range m.Pins {
		if digits := strconv.FormatInt(int64(pinned), 10); owner == node {
			here = append(here, digits)
		} else {
			elsewhere = append(elsewhere, digits)
		}
	}
	if len(elsewhere) > 0 {
		condition = fmt.Sprintf("(%s AND NOT %s)", condition, isAnySQL(hash, elsewhere))
	}
	if len(here) > 0 {
		condition = fmt.Sprintf("(%s OR %s)", condition, isAnySQL(hash, here))
	}
	return condition
}

// PartitionSQL is Partition in SQL, for the bigint expression hash.
func (m *PartitionMap) PartitionSQL(hash string) string {
	// Operators that are spelled this way all bind alike, from left to right.
	return fmt.Sprintf("(%s OPERATOR(pg_catalog.>>) 32 OPERATOR(pg_catalog.&) 4294967295"+
		" OPERATOR(pg_catalog.*) %d OPERATOR(pg_catalog.>>) 32)", hash, len(m.Owners))
}

// isAnySQL sorts the hashes so that equal maps give equal SQL.
func isAnySQL(hash string, hashes []string) string {
	slices.Sort(hashes)
	return fmt.Sprintf("(%s OPERATOR(pg_catalog.=) ANY ('{%s}'::pg_catalog.int8[]))", hash, strings.Join(hashes, ","))
}
