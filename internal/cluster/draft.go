package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// draft is a change of schema or placement on its way into the catalog.
type draft struct {
	via           caller
	before, after *view
	records       []recordChange
	// tables are those whose schema or placement may have changed.
	tables []*relationRow
	// rewritten are the tables whose keys may have new values.
	rewritten []uint32
}

// recordChange is the argument of pgshard.set_records for one table. Either record may be nil.
type recordChange struct {
	Relation uint32  `json:"relation"`
	Was      *record `json:"was"`
	Now      *record `json:"now"`
}

func (m *mirror) recordChanges(records map[uint32]*record) (changes []recordChange) {
	for _, oid := range slices.Sorted(maps.Keys(records)) {
		if !records[oid].equal(m.records[oid]) {
			changes = append(changes, recordChange{oid, m.records[oid], records[oid]})
		}
	}
	return changes
}

// newDraft builds the view that results from giving m the records.
func newDraft(via caller, before *view, m material, records map[uint32]*record, touched []*relationRow) *draft {
	home := m.home()
	changes := home.recordChanges(records)
	if changes != nil {
		m = m.withMirror(m.homeName, home.withRecords(records))
	}
	d := &draft{via: via, before: before, after: buildView(m, before), records: changes}

	tables := map[uint32]*relationRow{}
	for _, row := range touched {
		if row.placeable() {
			tables[row.OID] = row
		}
	}
	// The descendants of a touched table are touched too.
	if slices.ContainsFunc(slices.Collect(maps.Keys(records)), func(oid uint32) bool { return tables[oid] == nil }) {
		for oid, row := range home.relations {
			if row.placeable() && records[home.root(row).OID] != nil {
				tables[oid] = row
			}
		}
	}
	for _, oid := range slices.Sorted(maps.Keys(tables)) {
		d.tables = append(d.tables, tables[oid])
	}
	return d
}

// checkRules refuses keys and constraints that the nodes could not enforce.
func (d *draft) checkRules() error {
	for _, table := range d.tables {
		if err := d.after.checkTable(table); err != nil {
			return err
		}
	}
	for oid, row := range d.after.home().relations {
		if d.after.isRepeated(row) && !d.before.isRepeated(d.before.home().relations[oid]) {
			return pgerr.Refuse(fmt.Sprintf("foreign table %s cannot be part of a table that is on several nodes", row.name()),
				"Each node would show its rows. Keep its parent global.")
		}
	}
	return nil
}

// isRepeated reports whether row is a foreign table that several nodes would each read for its parent.
func (v *view) isRepeated(row *relationRow) bool {
	return row != nil && row.kind() == catalog.ForeignTable && v.relations[v.home().root(row).OID].Placement.Nodes.Len() > 1
}

func (v *view) checkTable(table *relationRow) error {
	relation := v.relations[table.OID]
	if r := v.home().records[table.OID]; r != nil && table.isRoot() {
		if _, err := keyColumns(table, r.Key); err != nil {
			return err
		}
	}
	for _, oid := range table.Parents {
		if parent := v.relations[oid]; parent != nil && !samePlacement(&parent.Placement, &relation.Placement) {
			return pgerr.Refuse(fmt.Sprintf("%s cannot inherit from tables that are placed differently", relation.Name),
				"Give its parents the same placement.")
		}
	}
	for _, unique := range table.Detail.Uniques {
		if err := relation.CheckUnique(unique.Name, unique.Columns); err != nil {
			return err
		}
	}
	for _, key := range slices.Concat(relation.ForeignKeys, relation.ReferencedBy) {
		if err := v.snapshot.CheckForeignKey(key); err != nil {
			return err
		}
	}
	return nil
}

func samePlacement(a, b *catalog.Placement) bool {
	return a.Policy == b.Policy && a.Nodes == b.Nodes && a.Map == b.Map && slices.Equal(a.KeyNames(), b.KeyNames())
}

// probe is the argument of pgshard.find_rows for one table.
type probe struct {
	Relation  string `json:"relation"`
	Condition string `json:"condition"`
}

// formerPlacement takes a new table for global, as CREATE TABLE AS would fill it.
func (d *draft) formerPlacement(table *relationRow) *catalog.Placement {
	if old := d.before.relations[table.OID]; old != nil {
		return &old.Placement
	}
	return &catalog.Placement{Policy: catalog.Global, Nodes: d.before.snapshot.Home.Set()}
}

// misplacedCondition is true of a node's rows that would be misplaced, missing
// elsewhere or counted twice after the change. It is empty if there can be none.
func (d *draft) misplacedCondition(table *relationRow, node catalog.NodeID) string {
	was, now := d.formerPlacement(table), &d.after.relations[table.OID].Placement
	copied := func(p *catalog.Placement) bool { return p.Policy == catalog.Replicated && p.Nodes.Len() > 1 }
	switch same := samePlacement(was, now); {
	case same && !slices.Contains(d.rewritten, table.OID):
		return ""
	case !same && (copied(was) || copied(now)), now.Policy == catalog.Random && now.Split() && !was.Split():
		return everyRow
	}
	return strayCondition(now, node)
}

// misplaced returns the tables whose rows would have to move. With lock, the
// answer holds until the transaction ends.
func (d *draft) misplaced(ctx context.Context, lock bool) ([]*relationRow, error) {
	return d.findRows(ctx, lock, d.misplacedCondition)
}

// checkMovable refuses to move tables that the service role must not write, or
// that have rows without a key.
func (d *draft) checkMovable(ctx context.Context, tables []*relationRow) error {
	obstacle, err := call[*struct{ Message, Hint string }](ctx, d.via, d.after.homeMember(), opObstacle, oidsOf(tables))
	if err != nil {
		return err
	}
	if obstacle != nil {
		return pgerr.Refuse(obstacle.Message, obstacle.Hint)
	}
	keyless, err := d.findRows(ctx, false, d.keylessCondition)
	if err == nil && len(keyless) > 0 {
		err = pgerr.New(pgerr.NotNullViolation, fmt.Sprintf("%s has rows with a null value in the distribution key", keyless[0].name()),
			"Give those rows a key, or choose another key.")
	}
	return err
}

// keylessCondition is true of rows with a NULL in a column that joins the key.
func (d *draft) keylessCondition(table *relationRow, _ catalog.NodeID) string {
	var tests []string
	for _, name := range d.after.relations[table.OID].Placement.KeyNames() {
		if !table.columnNamed(name).NotNull && !slices.Contains(d.formerPlacement(table).KeyNames(), name) {
			tests = append(tests, sqltext.Ident(name)+" IS NULL")
		}
	}
	return strings.Join(tests, " OR ")
}

func oidsOf(rows []*relationRow) (oids []uint32) {
	for _, row := range rows {
		oids = append(oids, row.OID)
	}
	return oids
}

// findRows returns the tables that have a row which meets its condition on some node.
func (d *draft) findRows(ctx context.Context, lock bool, conditionOf func(*relationRow, catalog.NodeID) string) ([]*relationRow, error) {
	found := map[string]bool{}
	for _, node := range d.after.roster().Members {
		request := struct {
			Lock   bool    `json:"lock"`
			Probes []probe `json:"probes"`
		}{Lock: lock}
		for _, table := range d.tables {
			if !table.holdsRows() || d.after.onNode(table, node.ID) == nil {
				continue
			}
			if condition := conditionOf(table, node.ID); condition != "" {
				request.Probes = append(request.Probes, probe{table.name().SQL(), condition})
			}
		}
		if request.Probes == nil {
			continue
		}
		names, err := call[[]string](ctx, d.via, node, opFindRows, request)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			found[name] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(d.tables), func(t *relationRow) bool { return !found[t.name().SQL()] }), nil
}

// write stores the records and sets the fences.
func (d *draft) write(ctx context.Context) error {
	if len(d.records) > 0 {
		if err := do(ctx, d.via, d.after.homeMember(), opSetRecords, d.records); err != nil {
			return err
		}
	}
	for _, node := range d.after.roster().Members {
		if fences := d.after.missingFences(d.tables, node.ID); fences != nil {
			if err := do(ctx, d.via, node, opSetFences, fences); err != nil {
				return err
			}
		}
	}
	return nil
}
