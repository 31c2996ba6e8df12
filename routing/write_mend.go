package routing

import (
	"fmt"
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
)

// Mend gives the other copies of a replicated table the rows that a write left
// in the first, after triggers or volatile functions made each copy its own.
type Mend struct {
	// Row is an output for the write's RETURNING on the first copy: a whole new row.
	Row string
	// SQL overwrites the rows in $1, a text[] of those. It must fire no triggers.
	SQL string
}

func newMend(t *Target) *Mend {
	key := t.Table.Uniques[0]
	var set, same []string
	for _, column := range t.Table.Columns {
		name := sqltext.Ident(column.Name)
		if !column.Generated && column.Identity != 'a' {
			set = append(set, fmt.Sprintf("%s = (pgshard_row).%[1]s", name))
		}
		if slices.Contains(key, column.Name) {
			same = append(same, fmt.Sprintf("pgshard_copy.%s = (pgshard_row).%[1]s", name))
		}
	}
	return &Mend{
		Row: ExactSQL(fmt.Sprintf("CAST(%s.* AS %s)", sqltext.Ident(t.alias), t.Table.Name.SQL())),
		SQL: fmt.Sprintf("UPDATE %s AS pgshard_copy SET %s FROM (SELECT CAST(pg_catalog.unnest($1::pg_catalog.text[]) AS %[1]s)) "+
			"AS pgshard_rows (pgshard_row) WHERE %[3]s", t.Table.Name.SQL(), strings.Join(set, ", "), strings.Join(same, " AND ")),
	}
}
