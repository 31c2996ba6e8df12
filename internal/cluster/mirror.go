package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// mirror is one node's schema, by that node's OIDs. It is immutable: a change
// makes a new mirror that shares what stayed the same.
type mirror struct {
	relations map[uint32]*relationRow
	types     map[uint32]*typeRow
	directory directory

	// The rest is kept only for the home node.
	catalogTypes map[uint32]*catalog.Type
	functions    map[uint32]*functionRow
	records      map[uint32]*record
	operators    []operatorRow
	schemas      map[string]*catalog.Schema
	roster       *roster
}

// changeLog is a stretch of a node's pgshard.change.
type changeLog struct {
	// Position is where the next stretch starts.
	Position int64 `json:"position"`
	// Held is true while some proxy commits a schema change.
	Held bool `json:"held"`
	// Switch is the serial of the switch of a move that is under way, or 0.
	Switch int32 `json:"switch"`
	// Readable is true while that switch lets plain reads go on.
	Readable bool `json:"readable"`
	Changes  []struct {
		Kind   string `json:"kind"`
		Object uint32 `json:"object"`
	} `json:"changes"`
}

// inquiry is the argument of pgshard.describe.
type inquiry struct {
	Detail     bool     `json:"detail"`
	Everything bool     `json:"everything"`
	Schemas    bool     `json:"schemas"`
	Roster     bool     `json:"roster"`
	Relations  []uint32 `json:"relations"`
	Functions  []uint32 `json:"functions"`
	Types      []uint32 `json:"types"`
	Renamed    []uint32 `json:"renamed"`
	// rewritten are the tables whose column values were computed anew.
	rewritten      []uint32
	droppedIndexes []uint32
}

func (log *changeLog) inquiry(home bool) inquiry {
	q := inquiry{Detail: home}
	for _, change := range log.Changes {
		switch change.Kind {
		case "everything":
			q.Everything = true
		case "schemas":
			q.Schemas = home
		case "roster":
			q.Roster = home
		case "relation":
			q.Relations = append(q.Relations, change.Object)
		case "rewrite":
			q.Relations, q.rewritten = append(q.Relations, change.Object), append(q.rewritten, change.Object)
		case "index":
			q.Relations, q.droppedIndexes = append(q.Relations, change.Object), append(q.droppedIndexes, change.Object)
		case "type":
			q.Types = append(q.Types, change.Object)
		case "function":
			if home {
				q.Functions = append(q.Functions, change.Object)
			}
		}
	}
	return q
}

func (q *inquiry) empty() bool {
	return !q.Everything && !q.Schemas && !q.Roster && len(q.Relations)+len(q.Functions)+len(q.Types) == 0
}

// update returns the mirror with the objects of q read again, and the relations
// that were read. A nil mirror reads everything.
func (m *mirror) update(ctx context.Context, via caller, node member, q inquiry) (*mirror, []*relationRow, error) {
	// REINDEX CONCURRENTLY gives an index a new OID unseen, and then its table is not known.
	if m == nil || q.Everything || slices.ContainsFunc(q.droppedIndexes, func(oid uint32) bool { return m.relations[oid] == nil }) {
		m, q = emptyMirror(), inquiry{Detail: q.Detail, Everything: true}
	}
	if q.empty() {
		return m, nil, nil
	}
	q.Relations = m.withFormerKin(q.Relations)
	d, err := call[description](ctx, via, node, opDescribe, q)
	if err != nil {
		return nil, nil, err
	}
	if m.renamedCode(&d) {
		return m.update(ctx, via, node, inquiry{Detail: q.Detail, Everything: true})
	}
	if renamed := m.renamedRelations(&d); q.Detail && q.Renamed == nil && renamed != nil {
		q.Renamed = renamed
		return m.update(ctx, via, node, q)
	}
	return m.with(q, &d), d.Relations, nil
}

func emptyMirror() *mirror {
	return &mirror{
		relations: map[uint32]*relationRow{}, types: map[uint32]*typeRow{},
		functions: map[uint32]*functionRow{}, records: map[uint32]*record{},
	}
}

// withFormerKin adds the relations whose tie to the given ones the node may no
// longer know of: a detached partition, a rebuilt index, a dropped index's table.
func (m *mirror) withFormerKin(oids []uint32) []uint32 {
	asked := map[uint32]bool{}
	for _, oid := range oids {
		asked[oid] = true
		if row := m.relations[oid]; row != nil && row.isIndex() {
			asked[row.Parents[0]] = true
		}
	}
	kin := slices.Collect(maps.Keys(asked))
	if !slices.ContainsFunc(oids, func(oid uint32) bool { return m.relations[oid] != nil }) {
		return kin
	}
	for oid, row := range m.relations {
		if slices.ContainsFunc(row.Parents, func(parent uint32) bool { return asked[parent] }) {
			kin = append(kin, oid)
		}
	}
	return kin
}

// renamedCode reports a new name of a function or of a type other than a
// relation's. Any deparsed SQL may have spelled the old one.
func (m *mirror) renamedCode(d *description) bool {
	return slices.ContainsFunc(d.Functions, func(f *functionRow) bool {
		old := m.functions[f.OID]
		return old != nil && old.name() != f.name()
	}) || slices.ContainsFunc(d.Types, func(t *typeRow) bool {
		old, kind := m.types[t.OID], catalog.TypeKind(t.Kind)
		return old != nil && old.name() != t.name() && kind != catalog.ArrayType && kind != catalog.CompositeType
	})
}

func (m *mirror) renamedRelations(d *description) (oids []uint32) {
	for _, row := range d.Relations {
		if old := m.relations[row.OID]; old != nil && row.renamedFrom(old) {
			oids = append(oids, row.OID)
		}
	}
	return oids
}

// with applies a description. What was asked for and not described has been dropped.
func (m *mirror) with(q inquiry, d *description) *mirror {
	next := *m
	next.relations = replace(m.relations, q.Relations, d.Relations, func(r *relationRow) uint32 { return r.OID })
	next.types = replace(m.types, q.Types, d.Types, func(t *typeRow) uint32 { return t.OID })
	next.functions = replace(m.functions, q.Functions, d.Functions, func(f *functionRow) uint32 { return f.OID })
	next.directory = m.revisedDirectory(q, d)
	if q.Detail && len(q.Types)+len(d.Types) > 0 {
		next.catalogTypes = cloneOrMake(m.catalogTypes)
		for _, oid := range q.Types {
			delete(next.catalogTypes, oid)
		}
		for _, t := range d.Types {
			next.catalogTypes[t.OID] = &catalog.Type{Name: t.name(), Kind: catalog.TypeKind(t.Kind), Inner: t.Inner}
		}
	}
	next.records = maps.Clone(m.records)
	for _, oid := range q.Relations {
		delete(next.records, oid)
	}
	maps.Copy(next.records, d.Records)
	if q.Everything {
		next.operators = d.Operators
	}
	if d.Schemas != nil {
		next.schemas = d.Schemas
	}
	if d.Roster != nil {
		next.roster = d.Roster
	}
	return &next
}

func (m *mirror) revisedDirectory(q inquiry, d *description) directory {
	gone, added := map[label]uint32{}, map[label]uint32{}
	relations, types := slices.Clone(q.Relations), slices.Clone(q.Types)
	for _, row := range d.Relations {
		added[row.label()], relations = row.OID, append(relations, row.OID)
	}
	for _, row := range d.Types {
		added[row.label()], types = row.OID, append(types, row.OID)
	}
	for _, oid := range relations {
		if old := m.relations[oid]; old != nil && m.directory.oids[old.label()] == oid {
			gone[old.label()] = oid
		}
	}
	for _, oid := range types {
		if old := m.types[oid]; old != nil && m.directory.oids[old.label()] == oid {
			gone[old.label()] = oid
		}
	}
	return m.directory.revised(gone, added)
}

func replace[Row any](rows map[uint32]Row, asked []uint32, found []Row, oid func(Row) uint32) map[uint32]Row {
	if len(asked)+len(found) == 0 {
		return rows
	}
	rows = maps.Clone(rows)
	for _, gone := range asked {
		delete(rows, gone)
	}
	for _, row := range found {
		rows[oid(row)] = row
	}
	return rows
}

// withRecords returns the mirror with some records replaced; a nil one is removed.
func (m *mirror) withRecords(records map[uint32]*record) *mirror {
	next := *m
	next.records = maps.Clone(m.records)
	for oid, r := range records {
		if next.records[oid] = r; r == nil {
			delete(next.records, oid)
		}
	}
	return &next
}

// root returns the table whose placement a table has.
func (m *mirror) root(row *relationRow) *relationRow {
	// A mirror that was read during an ATTACH and a DETACH can hold a circle.
	for range len(m.relations) {
		if len(row.Parents) == 0 || m.relations[row.Parents[0]] == nil {
			break
		}
		row = m.relations[row.Parents[0]]
	}
	return row
}

// tables returns the tables that the cluster places, oldest first.
func (m *mirror) tables() (tables []*relationRow) {
	for _, row := range m.relations {
		if row.placeable() {
			tables = append(tables, row)
		}
	}
	slices.SortFunc(tables, byOID)
	return tables
}

func byOID(a, b *relationRow) int { return cmp.Compare(a.OID, b.OID) }

// named returns nil if there is no such relation.
func (m *mirror) named(name catalog.Name) *relationRow {
	return m.relations[m.directory.oids[label{relation: name}]]
}

// blank reports whether the node has no table, view, sequence, type or function.
func (m *mirror) blank() bool { return len(m.relations)+len(m.types)+len(m.functions) == 0 }

// withEstimates takes over the row counts that have doubled or halved. Smaller
// changes are not worth a new snapshot, which empties the plan cache.
func (m *mirror) withEstimates(rows map[uint32]float64) *mirror {
	const negligible = 100
	var changed []*relationRow
	for oid, count := range rows {
		if old := m.relations[oid]; old != nil && max(count, old.Rows) > 2*min(count, old.Rows)+negligible {
			row := *old
			row.Rows = count
			changed = append(changed, &row)
		}
	}
	if changed == nil {
		return m
	}
	return m.with(inquiry{}, &description{Relations: changed})
}
