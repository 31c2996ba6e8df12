package cluster

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// undefinedColumn is the SQLSTATE for a key that names no column.
const undefinedColumn = "42703"

// placer turns what is asked of tables into records.
type placer struct {
	via    caller
	node   member
	home   *mirror
	roster *roster
	lines  map[catalog.Name]catalog.TableSpec
	// leader gives the record that the tables close to a table follow.
	leader func(context.Context, *relationRow) (*record, error)

	// peers holds the map of each kind of hash table that was placed, so that they are colocated.
	peers map[mapKind][]catalog.Run
}

func newPlacer(via caller, m *material) *placer {
	p := &placer{
		via: via, node: m.homeMember(), home: m.home(), roster: m.roster(),
		lines: map[catalog.Name]catalog.TableSpec{}, peers: map[mapKind][]catalog.Run{},
	}
	for _, line := range p.roster.Layout.Tables {
		name, _ := catalog.ParseName(line.Name) // the layout was validated
		p.lines[name] = line
	}
	p.leader = func(_ context.Context, table *relationRow) (*record, error) { return p.current(table), nil }
	return p
}

// current returns where a root table's rows are.
func (p *placer) current(table *relationRow) *record {
	if r := p.home.records[table.OID]; r != nil {
		return r
	}
	return &record{Policy: catalog.Global, Targets: p.node.ID.Set()}
}

// wish returns what is asked of a root table: its line, or else what its record
// remembers, or else the default policy.
func (p *placer) wish(table *relationRow) catalog.TableSpec {
	r := p.home.records[table.OID]
	if line, declared := p.lines[table.name()]; declared {
		if _, err := keyNumbers(table, line.Key); err != nil && r != nil && r.Line == line.Name && r.Policy == catalog.Hash {
			line.Key = quoteAll(table.columnNames(r.Key)) // the key was renamed
		}
		return line
	}
	if r != nil {
		return p.remembered(table, cmp.Or(r.Goal, r))
	}
	if key := defaultKey(table); p.roster.Layout.DefaultPolicy == catalog.Hash && key != nil {
		return catalog.TableSpec{Policy: catalog.Hash, Key: key}
	}
	return catalog.TableSpec{Policy: catalog.Global}
}

// staleLine returns the line that placed a table since renamed, for as long as
// the line is declared and names no other. Status reports it.
func (p *placer) staleLine(table *relationRow) string {
	line := p.current(table).Line
	name, _ := catalog.ParseName(line) // no line is no name
	if _, declared := p.lines[name]; declared && p.home.named(name) == nil {
		return line
	}
	return ""
}

// remembered returns the wish behind a record, less the nodes that are leaving.
// A table whose line is gone keeps the nodes that it has.
func (p *placer) remembered(table *relationRow, r *record) catalog.TableSpec {
	spec := catalog.TableSpec{Policy: r.Policy, Key: quoteAll(table.columnNames(r.Key))}
	if leader := p.home.relations[r.Leader]; leader != nil && leader.isRoot() && p.current(leader).Policy == catalog.Hash {
		spec.CloseTo = leader.name().SQL()
		return spec
	}
	spec.Partitions, spec.To = r.partitions(), r.To
	if _, err := p.targets(spec.To); r.Line != "" || r.Leader != 0 || err != nil {
		spec.To = p.roster.names(r.Targets & p.roster.open())
	}
	for _, pinned := range r.Pins {
		if p.roster.open().Has(pinned.Node) {
			spec.Pins = append(spec.Pins, catalog.PinSpec{Key: pinned.Key, Node: p.roster.names(pinned.Node.Set())[0]})
		}
	}
	return spec
}

// defaultKey returns the primary key, else the first column that can be a key, else nil.
func defaultKey(table *relationRow) []string {
	unfit := func(c columnRow) bool { _, flaw := c.keyType(); return flaw != "" }
	candidates := table.Detail.Columns
	if uniques := table.Detail.Uniques; len(uniques) > 0 && uniques[0].Primary {
		fit := slices.DeleteFunc(slices.Clone(uniques[0].Columns), func(name string) bool { return unfit(*table.columnNamed(name)) })
		if len(fit) > 0 {
			return quoteAll(fit)
		}
	}
	if i := slices.IndexFunc(candidates, func(c columnRow) bool { return !unfit(c) }); i >= 0 {
		return quoteAll([]string{candidates[i].Name})
	}
	return nil
}

func quoteAll(names []string) (quoted []string) {
	for _, name := range names {
		quoted = append(quoted, sqltext.Ident(name))
	}
	return quoted
}

// place returns the record that gives a root table what spec asks. A spec with a name is a line.
func (p *placer) place(ctx context.Context, table *relationRow, spec catalog.TableSpec) (*record, error) {
	r := &record{Policy: spec.Policy, Line: spec.Name, To: spec.To, Staged: p.current(table).Staged}
	var err error
	switch spec.Policy {
	case catalog.Global:
		r.Targets, r.To = p.node.ID.Set(), nil
	case catalog.Hash:
		err = p.placeByHash(ctx, table, spec, r)
	default:
		r.Targets, err = p.targets(spec.To)
	}
	return r, err
}

// targets resolves a list of nodes and groups.
func (p *placer) targets(to []string) (catalog.NodeSet, error) {
	nodes := p.roster.open()
	if len(to) > 0 {
		var names []string
		for _, name := range to {
			group := p.roster.group(name)
			if group == nil && !p.roster.declares(name) {
				return 0, pgerr.New(pgerr.UndefinedObject, fmt.Sprintf("there is no node or node group %q", name),
					"SELECT * FROM pgshard.nodes lists the nodes.")
			}
			names = append(append(names, name), group...)
		}
		nodes &= p.roster.set(names...)
	}
	if nodes == 0 {
		return 0, pgerr.New(pgerr.NotReady, fmt.Sprintf("none of the nodes %v can take rows", to),
			"Name a node that has joined the cluster and is not draining.")
	}
	return nodes, nil
}

func keyNumbers(table *relationRow, key []string) (numbers []int16, err error) {
	for _, sql := range key {
		name, _ := catalog.ParseIdent(sql) // a malformed name is no column's
		column := table.columnNamed(name)
		if column == nil {
			return nil, pgerr.New(undefinedColumn, fmt.Sprintf("column %q, named as the distribution key of %s, does not exist", name, table.name()),
				"Add the column, or correct the key in the statement or in the table's line of the Caddyfile.")
		}
		if slices.Contains(numbers, column.Number) {
			return nil, pgerr.New(pgerr.InvalidParameter, fmt.Sprintf("the distribution key holds %q twice", name), "Name each column once.")
		}
		numbers = append(numbers, column.Number)
	}
	return numbers, nil
}

func (p *placer) placeByHash(ctx context.Context, table *relationRow, spec catalog.TableSpec, r *record) (err error) {
	if len(spec.Key) == 0 {
		if spec.Key = defaultKey(table); spec.Key == nil {
			return pgerr.Refuse(fmt.Sprintf("no column of %s can be a distribution key", table.name()), "Use DISTRIBUTE BY ROUNDROBIN or REPLICATION.")
		}
	}
	if r.Key, err = keyNumbers(table, spec.Key); err != nil {
		return err
	}
	key, err := keyColumns(table, r.Key)
	if err != nil {
		return err
	}
	for spec.CloseTo != "" {
		name, _ := catalog.ParseName(spec.CloseTo)
		if leader := p.home.named(name); leader != nil {
			return p.follow(ctx, table, key, p.home.root(leader), r)
		}
		spec = p.lines[name] // it will find this table's map when it is created
	}

	if r.Targets, err = p.targets(spec.To); err != nil {
		return err
	}
	if r.Pins, err = p.pins(ctx, table, r.Key, spec.Pins); err != nil {
		return err
	}
	r.Runs = p.runs(table, key, r, cmp.Or(spec.Partitions, catalog.DefaultPartitions))
	return nil
}

// follow gives r the map of the table that it is close to.
func (p *placer) follow(ctx context.Context, table *relationRow, key []catalog.KeyColumn, leader *relationRow, r *record) error {
	refuse := func(reason, hint string) error {
		return pgerr.Refuse(fmt.Sprintf("%s cannot be close to %s: %s", table.name(), leader.name(), reason), hint)
	}
	for next, steps := leader.OID, 0; next != 0 && steps <= len(p.home.records); steps++ {
		if next == table.OID && r.Line == "" {
			return refuse("that leads in a circle", "Give one of the tables nodes or partitions of its own.")
		}
		next = cmp.Or(p.home.records[next], new(record)).Leader
	}
	led, err := p.leader(ctx, leader)
	if err != nil {
		return err
	}
	if led.Policy != catalog.Hash {
		return refuse("it is not distributed by hash", "Distribute it first.")
	}
	if theirs, err := keyColumns(leader, led.Key); err != nil || families(theirs) != families(key) {
		return refuse("their keys have different types", "Give both keys the same types, in the same order.")
	}
	r.Leader, r.Targets, r.Runs, r.Pins = leader.OID, led.Targets, led.Runs, led.Pins
	return nil
}

// pins has Postgres hash the pinned values, as the key's types read them.
func (p *placer) pins(ctx context.Context, table *relationRow, key []int16, specs []catalog.PinSpec) ([]pin, error) {
	if len(specs) == 0 {
		return nil, nil
	}
	var request struct {
		Types []string   `json:"types"`
		Keys  [][]string `json:"keys"`
	}
	for _, number := range key {
		request.Types = append(request.Types, table.columnNumbered(number).baseSQL())
	}
	for _, spec := range specs {
		request.Keys = append(request.Keys, spec.Key)
	}
	hashes, err := call[[]int64](ctx, p.via, p.node, opHashKeys, request)
	if err != nil {
		return nil, fmt.Errorf("a pin of %s: %w", table.name(), err)
	}
	pins := make([]pin, len(specs))
	for i, spec := range specs {
		node, err := p.targets([]string{spec.Node})
		if err != nil {
			return nil, err
		}
		pins[i] = pin{Key: spec.Key, Hash: hashes[i], Node: node.First()}
	}
	slices.SortStableFunc(pins, func(a, b pin) int { return cmp.Compare(a.Hash, b.Hash) })
	return pins, nil
}

// runs picks the owners of r's partitions: those that the table has if they
// still fit, else those of a table like it, else the nearest to its own.
func (p *placer) runs(table *relationRow, key []catalog.KeyColumn, r *record, partitions int) []catalog.Run {
	current := p.current(table)
	if current.partitions() == partitions && current.Targets == r.Targets {
		return current.Runs
	}
	kind := mapKind{families(key), r.pinsKey(), r.Targets, partitions}
	if p.peers[kind] == nil {
		p.peers[kind] = p.recordedRuns(kind)
	}
	if p.peers[kind] == nil {
		owners := catalog.Spread(partitions, r.Targets)
		if current.partitions() == partitions {
			owners = catalog.Respread(catalog.Owners(current.Runs), r.Targets)
		}
		p.peers[kind] = catalog.Runs(owners)
	}
	return p.peers[kind]
}

// mapKind is equal for the hash tables that are colocated without asking.
type mapKind struct {
	families, pins string
	targets        catalog.NodeSet
	partitions     int
}

// recordedRuns returns the map that the oldest table of a kind has or is going to have.
func (p *placer) recordedRuns(kind mapKind) (runs []catalog.Run) {
	oldest := uint32(math.MaxUint32)
	for oid, r := range p.home.records {
		if oid > oldest {
			continue
		}
		table, r := p.home.relations[oid], cmp.Or(r.Goal, r)
		if table != nil && r.Runs != nil && kind == (mapKind{keyFamilies(table, r), r.pinsKey(), r.Targets, r.partitions()}) {
			oldest, runs = oid, r.Runs
		}
	}
	return runs
}
