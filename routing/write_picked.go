package routing

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Picked is the answer to Change.Pick.
type Picked struct {
	change *Change
	rows   *Rows
	// existing has the target's rows that some action applies to, each once,
	// and Matches counts them as often as they were found.
	existing []pickedRow
	Matches  int
	// MayLock is false if the role may delete the rows but not lock them.
	MayLock bool
}

type pickedRow struct {
	values [][]byte
	// nodes may hold the row.
	nodes catalog.NodeSet
}

// Picked takes the rows that Pick gave.
func (c *Change) Picked(rows *Rows) *Picked {
	p := &Picked{change: c, rows: rows, MayLock: true}
	placement := &c.Target.Table.Placement
	seen := map[string]bool{}
	var identity []byte
	for _, values := range rows.Values {
		if values[pickAction] == nil {
			continue
		}
		p.Matches++
		identity = appendValues(identity[:0], values, c.identity)
		if seen[string(identity)] {
			continue
		}
		seen[string(identity)] = true
		row := pickedRow{values, placement.Nodes}
		if hash, err := strconv.ParseInt(string(values[pickHash]), 10, 64); err == nil {
			row.nodes = placement.Map.Owner(uint64(hash)).Set()
		}
		p.existing, p.MayLock = append(p.existing, row), string(values[pickMayLock]) == "t"
	}
	return p
}

// Len counts the target's rows that were picked. Equal rows without a key count as one.
func (p *Picked) Len() int { return len(p.existing) }

// SameRows reports whether both have the same versions of the same rows.
func (p *Picked) SameRows(other *Picked) bool {
	return p.Len() == other.Len() && p.within(other, p.change.matchColumns())
}

// Within reports whether other has all of p's rows, in any version.
func (p *Picked) Within(other *Picked) bool { return p.within(other, p.change.identity) }

func (p *Picked) within(other *Picked, columns []int) bool {
	known := map[string]bool{}
	for _, row := range other.existing {
		known[string(appendValues(nil, row.values, columns))] = true
	}
	return all(p.existing, func(row pickedRow) bool { return known[string(appendValues(nil, row.values, columns))] })
}

func appendValues(key []byte, row [][]byte, columns []int) []byte {
	for _, column := range columns {
		key = append(binary.AppendUvarint(key, uint64(len(row[column]))), row[column]...)
	}
	return key
}

// Nodes returns the nodes that hold them.
func (p *Picked) Nodes() (nodes catalog.NodeSet) {
	for _, row := range p.existing {
		nodes |= row.nodes
	}
	return nodes
}

// Lock returns the command that locks a node's rows. It answers with one row for
// each that it locks: an index into places, from 1, or NULL if the row has
// changed. places has each row's number among all that were picked.
func (p *Picked) Lock(node catalog.NodeID, params int) (_ Command, places []int) {
	share := &Rows{Columns: p.rows.Columns}
	for i, row := range p.existing {
		if row.nodes.Has(node) {
			share.Values, places = append(share.Values, row.values), append(places, i)
		}
	}
	return Command{SQL: p.change.lock}.With(share, p.change.matchColumns(), params), places
}

// Delivery divides the rows of an action that has a command among their nodes.
func (p *Picked) Delivery(action *Action, params int) *Delivery {
	number := strconv.Itoa(action.number)
	rows := slices.DeleteFunc(slices.Clone(p.existing), func(row pickedRow) bool { return string(row.values[pickAction]) != number })
	d := &Delivery{Target: p.change.Target, Rows: len(rows), Locks: true, Deletes: action.deletes}
	for _, row := range rows {
		d.Nodes |= row.nodes
	}
	d.includeOne()
	d.Command = func(node catalog.NodeID) Command {
		share := &Rows{Columns: p.rows.Columns}
		for _, row := range rows {
			if row.nodes.Has(node) {
				share.Values = append(share.Values, row.values)
			}
		}
		return action.Command.With(share, action.columns, params)
	}
	return d
}

// Unmatched returns the rows that MERGE's INSERT action adds.
func (p *Picked) Unmatched(action *Action) *Rows {
	number := strconv.Itoa(action.number)
	rows := &Rows{}
	for _, column := range action.columns {
		rows.Columns = append(rows.Columns, p.rows.Columns[column])
	}
	for _, values := range p.rows.Values {
		if string(values[action.selector]) != number {
			continue
		}
		row := make([][]byte, len(action.columns))
		for i, column := range action.columns {
			row[i] = values[column]
		}
		rows.Values = append(rows.Values, row)
	}
	return rows
}

// Moved describes the rows that the command of an action with an Insert returns.
func (action *Action) Moved() (columns []RowsColumn) {
	for _, given := range action.Insert.given {
		columns = append(columns, given.asText())
	}
	return columns
}
