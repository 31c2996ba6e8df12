package routing

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Insert says how new rows reach their nodes, wherever the rows come from.
type Insert struct {
	Target *Target
	scope  *Scope
	// given has a column for each value of a row, and drawn those that the proxy adds.
	given []givenColumn
	drawn []*targetColumn
	// conflict is the ON CONFLICT clause after a space, and returning the RETURNING list.
	conflict, returning string
	// upserts is true with ON CONFLICT, and skips if a row may then be left out of RETURNING.
	upserts, skips bool
	// updates is true with DO UPDATE.
	updates bool
	// turn counts the rows dealt to the nodes of a round-robin table.
	turn atomic.Uint64
}

// givenColumn is a column that the statement gives values for.
type givenColumn struct {
	*targetColumn
	// sql is the column as the list has it; part is true if that is an element or a field.
	sql  string
	part bool
	// ignored is true for an identity column under OVERRIDING USER VALUE.
	ignored bool
}

// A node projects RETURNING for one row before it reads the next, so a setting
// can carry a row's ordinal from the source to there.
const (
	setOrdinal  = "pg_catalog.set_config('pgshard.row', CAST(%v AS pg_catalog.text), true)"
	readOrdinal = "pg_catalog.current_setting('pgshard.row')"
)

// newInsert plans the insert of rows with width values. columns is the statement's list, if it has one.
func (s *Scope) newInsert(t *Target, columns []*pg.Node, width int, override pg.OverridingKind) (*Insert, error) {
	in := &Insert{Target: t, scope: s, skips: t.beforeTrigger}
	in.turn.Store(rand.Uint64N(1 << 32)) //nolint:gosec // any start will do
	var c clauses
	for _, item := range t.columnList(columns, width) {
		written := item.GetResTarget()
		column := t.column(written.Name)
		if column == nil {
			return nil, errUnknownColumn(t, written.Name)
		}
		given := givenColumn{column, sqltext.Ident(column.Name), len(written.Indirection) > 0,
			column.Identity != 0 && override == pg.OverridingKind_OVERRIDING_USER_VALUE}
		if given.part {
			given.sql = c.column(written)
		}
		in.given = append(in.given, given)
	}
	for i := range t.Table.Columns {
		stored := &t.Table.Columns[i]
		column := t.storedAs(stored.Name)
		switch {
		case column == nil && s.mustDraw(t.Table, stored, stored.Name):
			return nil, pgerr.Refuse(fmt.Sprintf("view %s hides column %q, which the proxy has to fill in", t.named.Name, stored.Name),
				"Add the column to the view, or insert into its table.")
		case column != nil && in.position(stored.Name) < 0 && s.mustDraw(t.Table, &column.Column, stored.Name):
			in.drawn = append(in.drawn, column)
		}
	}
	return in, c.err
}

func errUnknownColumn(t *Target, name string) error {
	return pgerr.Refuse(fmt.Sprintf("column %q of %s is not known to the proxy", name, t.named.Name),
		"Change the schema through the proxy.")
}

// columnList returns the written list, or else the first width columns.
func (t *Target) columnList(written []*pg.Node, width int) []*pg.Node {
	if len(written) > 0 {
		return written
	}
	var list []*pg.Node
	for _, column := range t.columns[:min(width, len(t.columns))] {
		list = append(list, pg.MakeResTargetNodeWithName(column.Name, -1))
	}
	return list
}

// withoutDefaults leaves out the columns for which a single row says DEFAULT.
func (t *Target) withoutDefaults(written, row []*pg.Node) (columns, values []*pg.Node) {
	if slices.ContainsFunc(row, isStar) {
		return written, row
	}
	list := t.columnList(written, len(row))
	for i, value := range row[:min(len(row), len(list))] {
		if value.GetSetToDefault() == nil {
			columns, values = append(columns, list[i]), append(values, value)
		}
	}
	return columns, values
}

// position returns where a column of the table is among the given and then the drawn ones, or -1.
func (in *Insert) position(stored string) int {
	if i := slices.IndexFunc(in.given, func(c givenColumn) bool { return c.stored == stored && !c.ignored }); i >= 0 {
		return i
	}
	if i := slices.IndexFunc(in.drawn, func(c *targetColumn) bool { return c.stored == stored }); i >= 0 {
		return len(in.given) + i
	}
	return -1
}

func (in *Insert) columnAt(position int) *targetColumn {
	if position < len(in.given) {
		return in.given[position].targetColumn
	}
	return in.drawn[position-len(in.given)]
}

// positions lists the columns that the nodes are sent.
func (in *Insert) positions() []int {
	return slices.DeleteFunc(upTo(len(in.given)+len(in.drawn)), func(i int) bool { return i < len(in.given) && in.given[i].ignored })
}

// columnsSQL returns the column list for the nodes. Postgres has already
// checked that the client gives no value to a column that is GENERATED ALWAYS.
func (in *Insert) columnsSQL(given ...string) string {
	for _, column := range in.drawn {
		given = append(given, sqltext.Ident(column.Name))
	}
	if len(given) == 0 {
		return ""
	}
	return " (" + strings.Join(given, ", ") + ") OVERRIDING SYSTEM VALUE"
}

// addTail checks ON CONFLICT and RETURNING, which each node evaluates for its own rows.
func (in *Insert) addTail(stmt *pg.InsertStmt, assignsKey bool) {
	s, t, conflict := in.scope, in.Target, stmt.OnConflictClause
	in.upserts, in.updates = conflict != nil, conflict.GetAction() == pg.OnConflictAction_ONCONFLICT_UPDATE
	in.skips = in.skips || conflict.GetAction() == pg.OnConflictAction_ONCONFLICT_NOTHING || conflict.GetWhereClause() != nil
	if assignsKey && t.Table.Placement.Split() {
		t.refuse("ON CONFLICT DO UPDATE cannot change the key of "+t.Table.Name.Name, "Change the key with an UPDATE.")
	}
	tail := &pg.InsertStmt{OnConflictClause: conflict, ReturningList: stmt.ReturningList}
	for _, mention := range find[*pg.RangeVar](tail) {
		if slices.Contains(cteNames(stmt.WithClause), mention.Relname) {
			t.refuse("ON CONFLICT and RETURNING cannot use a WITH query across nodes", "Use EXCLUDED, or a separate statement.")
		}
	}
	reach := s.reachOf(nil, conflict)
	for _, item := range conflict.GetTargetList() {
		if column := t.column(item.GetResTarget().Name); column != nil && len(find[*pg.SetToDefault](item)) > 0 {
			reach = union(reach, column.DefaultReach)
		}
	}
	if !reach.Effects.Any(catalog.UserCode) {
		reach.Effects &^= catalog.Clock // pinned to one value
	}
	if t.Copied() && (reach.Effects.Any(unstableEffects) || len(reach.Reads) > 0) {
		s.markUnstable(t)
	}
	s.addClause(t, "ON CONFLICT or RETURNING", union(reach, s.reachOf(nil, &pg.List{Items: stmt.ReturningList})))
}

// newDelivery starts the delivery of count rows. hashes is nil unless the table has a key.
func (in *Insert) newDelivery(count int, hashes []uint64, returns bool) *Delivery {
	placement := &in.Target.Table.Placement
	d := &Delivery{Target: in.Target, Locks: in.upserts || in.Target.Copied()}
	if !placement.Split() {
		d.Nodes = placement.Nodes
		return d
	}
	d.Owners = make([]catalog.NodeID, count)
	if hashes == nil {
		in.deal(d.Owners)
	}
	for i, hash := range hashes {
		d.Owners[i] = placement.Map.Owner(hash)
	}
	for _, owner := range d.Owners {
		d.Nodes |= owner.Set()
	}
	d.includeOne()
	if returns && in.skips && hashes != nil && d.Nodes.Len() > 1 {
		d.Ordinal = readOrdinal
	}
	return d
}

// deal gives each node in turn an unbroken run of rows, so that what the nodes
// return is in order even if they skip some.
func (in *Insert) deal(owners []catalog.NodeID) {
	nodes := slices.Collect(in.Target.Table.Placement.Nodes.All())
	first := int((in.turn.Add(uint64(len(owners))) - uint64(len(owners))) % uint64(len(nodes)))
	for i := range owners {
		owners[i] = nodes[(first+i*min(len(nodes), len(owners))/len(owners))%len(nodes)]
	}
}
