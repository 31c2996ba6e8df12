package session

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// copyDealer says which nodes get each row of a COPY FROM. It does no I/O.
//
// A row that has no valid key goes to a fixed node, which says what is wrong
// with it in Postgres's words, or drops it under WHERE or ON_ERROR.
type copyDealer struct {
	plan   *routing.CopyInPlan
	format *pgwire.CopyFormat
	env    pghash.Env
	fields *pgwire.CopyFields
	// force is by column. needed is the number of fields that must be read.
	force  []pgwire.CopyForce
	needed int

	// asked holds, for each key column, the values that Postgres has to hash.
	asked []askedKeys
	// turns are the nodes of a random table, of which turn is the last that got a row.
	turns []catalog.NodeID
	turn  int
}

// askedKeys are the values of one key column that Go cannot hash with certainty.
type askedKeys struct {
	answers map[string]keyAnswer
	// open lists those with no answer yet, in the order of their first rows.
	open []string
}

type keyAnswer struct {
	hash         uint64
	given, valid bool
	// rejection is Postgres's error, if it would not take the value.
	rejection error
}

func newCopyDealer(plan *routing.CopyInPlan, format *pgwire.CopyFormat, env pghash.Env) *copyDealer {
	d := &copyDealer{
		plan: plan, format: format, env: env, fields: pgwire.NewCopyFields(format),
		needed: slices.Max(slices.Concat(plan.Key, plan.Timed, []int{-1})) + 1,
		turns:  slices.Collect(plan.Table.Placement.Nodes.All()),
	}
	d.turn = rand.IntN(len(d.turns)) //nolint:gosec // only spreads short files
	for _, column := range plan.Columns {
		d.force = append(d.force, pgwire.CopyForce{
			Null: plan.Options.Names("force_null", column.Name), NotNull: plan.Options.Names("force_not_null", column.Name),
		})
	}
	for range plan.Key {
		d.asked = append(d.asked, askedKeys{answers: map[string]keyAnswer{}})
	}
	return d
}

// deal returns the nodes of a row that has all its columns. It returns none if
// Postgres must first answer what is open in asked. Nodes that come with an
// error get the row all the same, since they may find an earlier fault in it.
func (d *copyDealer) deal(row *pgwire.CopyRow) (catalog.NodeSet, error) {
	placement := &d.plan.Table.Placement
	switch {
	case row.Header:
		return placement.Nodes, nil
	case placement.Policy == catalog.Random:
		d.turn = (d.turn + 1) % len(d.turns)
		return d.turns[d.turn].Set(), nil
	case !d.fields.Split(row.Content(), d.needed):
		return placement.Nodes.First().Set(), nil
	case len(d.plan.Key) > 0:
		return d.owner(placement)
	}
	for _, i := range d.plan.Timed {
		if routing.ReadsClock(d.fields.Field(i, d.force[i]).Data) {
			return 0, errCopyClock()
		}
	}
	return placement.Nodes, nil
}

func (d *copyDealer) owner(placement *catalog.Placement) (catalog.NodeSet, error) {
	key := keyAnswer{given: true, valid: true}
	for k, i := range d.plan.Key {
		field := d.fields.Field(i, d.force[i])
		if field.Data == nil && !d.plan.Filtered && !d.plan.SkipsErrors {
			return placement.Nodes.First().Set(), errNullKey(d.plan.Table, placement.Key[k].Name)
		}
		column, err := d.hash(k, placement.Key[k].Type, field)
		if err != nil {
			return 0, err
		}
		if column.rejection != nil {
			return placement.Nodes.First().Set(), column.rejection
		}
		key = keyAnswer{hash: pghash.Combine(key.hash, column.hash), given: key.given && column.given, valid: key.valid && column.valid}
	}
	switch {
	case !key.given:
		return 0, nil
	case !key.valid:
		return placement.Nodes.First().Set(), nil
	default:
		return placement.Map.Owner(key.hash).Set(), nil
	}
}

// hash returns what is known of the field of key column k.
func (d *copyDealer) hash(k int, keyType pghash.Type, field pgwire.CopyField) (keyAnswer, error) {
	if field.Data == nil {
		return keyAnswer{given: true}, nil
	}
	value := pghash.Value{Data: field.Data}
	if d.format.Kind == pgwire.CopyBinary {
		value.Form = pghash.BinaryForm
	}
	if hash, certain := keyType.Hash(value, pghash.Assign, d.env); certain {
		return keyAnswer{hash: hash, given: true, valid: true}, nil
	}

	textual := keyType.Family() == pghash.Text || keyType.Kind == pghash.Char
	switch {
	case value.Form == pghash.BinaryForm && !textual:
		return keyAnswer{given: true}, nil
	case field.RawBytes && !d.env.SameEncoding:
		return keyAnswer{}, pgerr.Refuse("a key holds an escaped byte, and the data is not in the database's encoding",
			"Write the character itself.")
	case !textual && keyType.Kind != pghash.Bytea && routing.ReadsClock(field.Data):
		return keyAnswer{}, errCopyClock()
	}
	asked := &d.asked[k]
	answer, seen := asked.answers[string(field.Data)]
	if !seen {
		text := string(field.Data)
		asked.answers[text], asked.open = answer, append(asked.open, text)
	}
	return answer, nil
}

// forgetAnswers keeps the memory for answers bounded.
func (d *copyDealer) forgetAnswers() {
	for _, asked := range d.asked {
		size := 0
		for value := range asked.answers {
			size += len(value)
		}
		if len(asked.answers) > maxBatchRows || size > maxBatchBytes {
			clear(asked.answers)
		}
	}
}

func errNullKey(table *catalog.Relation, column string) error {
	e := pgerr.New(pgerr.NotNullViolation,
		fmt.Sprintf(`null value in column "%s" of relation "%s" violates not-null constraint`, column, table.Name.Name),
		"The column is part of the distribution key. Give it a value.")
	e.SchemaName, e.TableName, e.ColumnName = table.Name.Schema, table.Name.Name, column
	return e
}

func errCopyClock() error {
	return pgerr.Refuse(`each node would read a value such as "now" by its own clock`, "Write the date and time in full.")
}
