package routing

import (
	"fmt"
	"strconv"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// keyHasher hashes one key column of new rows. It leaves to Postgres the values
// of which Go is not certain.
type keyHasher struct {
	insert *Insert
	key    catalog.KeyColumn
	// position is the column's place in a row.
	position int
	hashes   []uint64
	// unsure lists rows, and values their text, which is of the type source.
	unsure []int
	values [][]byte
	source RowsColumn
}

// hashKeys returns the hash of each row's key, or nil if the table needs none.
// feed gives one column's values to its hasher.
func (in *Insert) hashKeys(count int, feed func(*keyHasher) error, ev Evaluator) ([]uint64, error) {
	placement := &in.Target.Table.Placement
	if !placement.Split() || placement.Map == nil {
		return nil, nil
	}
	hashes := make([]uint64, count)
	for _, key := range placement.Key {
		h := &keyHasher{insert: in, key: key, position: in.position(key.Name), hashes: hashes}
		if err := feed(h); err != nil {
			return nil, err
		}
		if err := h.askPostgres(ev); err != nil {
			return nil, err
		}
	}
	return hashes, nil
}

func (h *keyHasher) add(row int, hash uint64) { h.hashes[row] = pghash.Combine(h.hashes[row], hash) }

// addText takes a value of Rows. Go reads only its ASCII with certainty.
func (h *keyHasher) addText(row int, text []byte, source RowsColumn) error {
	if text == nil {
		return errNullKey(h.insert.Target.Table, h.key.Name)
	}
	if hash, certain := h.key.Type.Hash(pghash.Value{Data: text, OID: source.OID}, pghash.Assign, pghash.Env{}); certain {
		h.add(row, hash)
		return nil
	}
	h.unsure, h.values, h.source = append(h.unsure, row), append(h.values, text), source
	return nil
}

func (h *keyHasher) askPostgres(ev Evaluator) error {
	if len(h.unsure) == 0 {
		return nil
	}
	value := fmt.Sprintf("CAST(CAST(value AS %s) AS %s)", h.source.Type, h.insert.columnAt(h.position).TypeSQL)
	single := catalog.Placement{Key: []catalog.KeyColumn{h.key}}
	answers, err := ev.Ask("SELECT "+single.HashSQL([]string{value})+" FROM pg_catalog.unnest($1::pg_catalog.text[]) AS value", h.values)
	for i, answer := range answers {
		hash, err := strconv.ParseInt(string(answer[0]), 10, 64)
		if err != nil {
			return err
		}
		h.add(h.unsure[i], uint64(hash))
	}
	return err
}

func errNullKey(table *catalog.Relation, column string) error {
	err := pgerr.New(pgerr.NotNullViolation,
		fmt.Sprintf("null value in column %q of relation %q violates not-null constraint", column, table.Name.Name),
		"The column is part of the table's distribution key, which cannot be NULL.")
	err.SchemaName, err.TableName, err.ColumnName = table.Name.Schema, table.Name.Name, column
	return err
}
