package merge

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// Ranking is an order that only Postgres knows.
type Ranking struct {
	// First is the column at which each row's keys start, and Keys how they travel.
	First int
	Keys  []Carrier
	// Rank is given the keys of some rows and then their numbers. It returns the numbers in order, as a binary int4[].
	Rank   func(keys *Rows) ([]byte, error)
	Budget *Budget
}

// Each source has up to this much in a batch that is ranked.
const batchRows, batchBytes = 4096, 1 << 20

// Ranked merges sources that are each in the order of ranking, a batch at a time.
func Ranked(sources []Source, ranking Ranking) Stream {
	r := &ranked{Ranking: ranking}
	r.Keys = append(slices.Clone(r.Keys), Carrier{pgtype.Int4OID, pgtype.Int4ArrayOID})
	for _, source := range sources {
		r.queues = append(r.queues, &queue{source: source})
	}
	return r
}

type ranked struct {
	Ranking
	queues []*queue
	// turns says whose first row comes next, for as far as that is certain.
	turns []*queue
}

// queue is the rows that were read from a source and not yet given out.
type queue struct {
	source Source
	rows   []pgwire.Frame
	bytes  int
	ended  bool
}

func (r *ranked) Next() (pgwire.Frame, error) {
	if len(r.turns) == 0 {
		if err := r.rankBatch(); err != nil || len(r.turns) == 0 {
			return nil, err
		}
	}
	q := r.turns[0]
	row := q.rows[0]
	r.turns, q.rows, q.bytes = r.turns[1:], q.rows[1:], q.bytes-len(row)
	// Any of the rows that its source has yet to give could come next.
	if len(q.rows) == 0 && !q.ended {
		r.turns = nil
	}
	return row, nil
}

func (r *ranked) rankBatch() error {
	keys := NewRows(r.Keys, r.Budget)
	defer keys.Drop()
	var owners []*queue
	var values [][]byte
	for _, q := range r.queues {
		if err := q.fill(); err != nil {
			return err
		}
		for _, row := range q.rows {
			var err error
			if values, err = pgwire.DecodeDataRow(values[:0], row); err != nil {
				return err
			}
			var number [4]byte
			if err := keys.Append(append(values[r.First:], binary.BigEndian.AppendUint32(number[:0], uint32(len(owners))))); err != nil {
				return err
			}
			owners = append(owners, q)
		}
	}
	if len(owners) == 0 {
		return nil
	}
	array, err := r.Rank(keys)
	if err != nil {
		return err
	}
	for rest := array[arrayHeader:]; len(rest) > 0; {
		var number []byte
		number, rest = cutValue(rest)
		r.turns = append(r.turns, owners[binary.BigEndian.Uint32(number)])
	}
	return nil
}

func (q *queue) fill() error {
	for !q.ended && len(q.rows) < batchRows && q.bytes < batchBytes {
		row, err := q.source.Next()
		if q.ended = row == nil; q.ended {
			return err
		}
		q.rows, q.bytes = append(q.rows, bytes.Clone(row)), q.bytes+len(row)
	}
	return nil
}
