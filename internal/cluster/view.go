package cluster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// material is everything that a snapshot is made of.
type material struct {
	builtins *builtins
	homeName string
	// mirrors lacks the nodes that have never answered. It may hold nodes that are not members.
	mirrors map[string]*mirror
	routes  []catalog.FunctionSpec
	epoch   int64
	// private is set for one transaction's view of its own changes.
	private *privateState
}

func (m *material) home() *mirror      { return m.mirrors[m.homeName] }
func (m *material) roster() *roster    { return m.home().roster }
func (m *material) homeMember() member { return m.roster().member(m.homeName) }

// withMirror returns the material with one node's mirror replaced.
func (m material) withMirror(name string, next *mirror) material {
	m.mirrors = maps.Clone(m.mirrors)
	m.mirrors[name] = next
	return m
}

// view is a snapshot with what it was made of. It is immutable.
type view struct {
	material
	snapshot *catalog.Snapshot
	// relations and functions are the snapshot's, by OID.
	relations map[uint32]*catalog.Relation
	functions map[uint32]*catalog.Function
	// lasting holds the relations that a later view can keep while their rows are the same.
	lasting map[*relationRow]*catalog.Relation
	// partitionMaps interns the maps, since sharing one is what colocates tables.
	partitionMaps map[string]*catalog.PartitionMap
}

// Snapshot implements catalog.Origin.
func (v *view) Snapshot() *catalog.Snapshot { return v.snapshot }

// builder makes a view, with whatever it can keep of an earlier one.
type builder struct {
	*view
	earlier *view
	sources catalog.Sources
	// referring are the tables that have foreign keys.
	referring []*relationRow
}

// buildView makes the view of some material. earlier may be nil.
func buildView(m material, earlier *view) *view {
	home := m.home()
	v := &view{
		material:      m,
		relations:     make(map[uint32]*catalog.Relation, len(home.relations)),
		lasting:       make(map[*relationRow]*catalog.Relation, len(home.relations)),
		partitionMaps: map[string]*catalog.PartitionMap{},
	}
	v.snapshot = &catalog.Snapshot{
		Epoch: m.epoch, Private: m.private != nil, Encoding: m.builtins.encoding,
		Home: m.homeMember().ID, Members: m.roster().all(), Schemas: home.schemas, Types: home.catalogTypes, Origin: v,
	}
	b := &builder{view: v, earlier: cmp.Or(earlier, new(view))}
	b.sources.Relations = map[*catalog.Relation]*catalog.RelationSource{}
	b.addNodes()
	b.addFunctions()
	b.addRelations()
	b.addForeignKeys()
	b.addMoving()
	v.functions = b.sources.ByOID
	routing.ResolveReach(v.snapshot, &b.sources)
	for relation, source := range b.sources.Relations {
		if standsAlone(relation, source) {
			v.lasting[home.relations[relation.OID]] = relation
		}
	}
	return v
}

// at returns the same view under a later epoch.
func (v *view) at(epoch int64) *view {
	next, snapshot := *v, *v.snapshot
	next.epoch, snapshot.Epoch = epoch, epoch
	next.snapshot, snapshot.Origin = &snapshot, &next
	return &next
}

func (b *builder) addNodes() {
	s, r := b.snapshot, b.roster()
	s.Nodes = make([]catalog.Node, r.Members[len(r.Members)-1].ID+1)
	for _, m := range r.Members {
		s.Nodes[m.ID].Name = m.Name
	}
	for id := range (s.Members &^ s.Home.Set()).All() {
		b.translate(id)
	}
	s.Groups = map[string]catalog.NodeSet{}
	for _, groups := range []map[string][]string{r.Groups, r.Layout.Groups} {
		for name, nodes := range groups {
			s.Groups[name] = r.set(nodes...)
		}
	}
}

func (b *builder) addFunctions() {
	s, home := b.snapshot, b.home()
	s.Functions, b.sources.ByOID = maps.Clone(b.builtins.functions), maps.Clone(b.builtins.byOID)
	b.sources.Functions = make(map[*catalog.Function]*catalog.FunctionSource, len(home.functions))
	for _, oid := range slices.Sorted(maps.Keys(home.functions)) {
		row := home.functions[oid]
		function := row.function()
		s.Functions[function.Name] = append(slices.Clip(s.Functions[function.Name]), function)
		b.sources.ByOID[oid], b.sources.Functions[function] = function, row.Source
	}
	s.Operators = map[catalog.Name][]*catalog.Function{}
	for _, operator := range home.operators {
		if function := b.sources.ByOID[operator.Function]; function != nil {
			s.Operators[operator.name()] = append(s.Operators[operator.name()], function)
		}
	}
	for _, spec := range b.routes {
		// The layout was validated.
		name, _ := catalog.ParseName(spec.Name)
		table, _ := catalog.ParseName(spec.Table)
		argument, _ := catalog.ParseIdent(spec.Argument)
		for _, function := range s.Functions[name] {
			if i := slices.Index(function.Args, argument); i >= 0 && !function.Builtin {
				function.Route = &catalog.FunctionRoute{Argument: i, Table: table}
			}
		}
	}
}

func (b *builder) addRelations() {
	s, home := b.snapshot, b.home()
	s.Relations = make(map[catalog.Name]*catalog.Relation, len(b.builtins.relations)+len(home.relations))
	for _, row := range b.builtins.relations {
		relation, _ := row.relation(nil)
		relation.Placement = b.global()
		s.Relations[relation.Name] = relation
	}
	for oid, row := range home.relations {
		relation := b.earlier.lasting[row]
		switch {
		case relation == nil:
			var source *catalog.RelationSource
			relation, source = row.relation(home.relations)
			b.sources.Relations[relation], relation.Placement = source, b.global()
			b.place(row, relation)
		case row.placeable():
			relation = b.keep(row, relation)
		default:
			b.lasting[row] = relation
		}
		if row.placeable() && row.Detail.ForeignKeys != nil {
			b.referring = append(b.referring, row)
		}
		s.Relations[relation.Name], b.relations[oid] = relation, relation
	}
}

// keep copies an earlier view's table, whose placement and foreign keys may have changed.
func (b *builder) keep(row *relationRow, old *catalog.Relation) *catalog.Relation {
	table := *old
	table.ForeignKeys, table.ReferencedBy = nil, nil
	b.place(row, &table)
	b.lasting[row] = &table
	return &table
}

func (b *builder) place(row *relationRow, relation *catalog.Relation) {
	if row.placeable() {
		relation.Placement = b.placement(b.home().root(row))
		relation.Rows = b.rows(row, &relation.Placement)
	}
}

// standsAlone reports whether what a relation's code reaches cannot change with other objects.
func standsAlone(relation *catalog.Relation, code *catalog.RelationSource) bool {
	return len(code.Triggers)+len(code.Policies)+len(code.Checks)+len(code.Rules) == 0 &&
		!slices.ContainsFunc(relation.Columns, func(c catalog.Column) bool {
			return c.DefaultReach.Effects.Any(catalog.UserCode) || len(c.DefaultReach.Reads) > 0
		})
}

func (b *builder) global() catalog.Placement {
	return catalog.Placement{Policy: catalog.Global, Nodes: b.snapshot.Home.Set()}
}

func (b *builder) placement(root *relationRow) catalog.Placement {
	r := b.home().records[root.OID]
	if r == nil || r.Policy == catalog.Global {
		return b.global()
	}
	p := catalog.Placement{Policy: r.Policy, Nodes: r.nodes()}
	if r.Policy == catalog.Hash {
		if key, err := keyColumns(root, r.Key); err == nil {
			p.Key, p.Map = key, b.partitionMap(key, r)
		} else {
			// DDL on the nodes broke the key. The rows are still somewhere on them.
			p.Policy = catalog.Random
		}
	}
	return p
}

func (b *builder) partitionMap(key []catalog.KeyColumn, r *record) *catalog.PartitionMap {
	name := families(key) + r.mapKey()
	m := cmp.Or(b.partitionMaps[name], b.earlier.partitionMaps[name])
	if m == nil {
		m = r.partitionMap()
	}
	b.partitionMaps[name] = m
	return m
}

// rows adds up the nodes' estimates.
func (b *builder) rows(table *relationRow, p *catalog.Placement) (rows float64) {
	for id := range p.Nodes.All() {
		if row := b.onNode(table, id); row != nil {
			rows += row.Rows
		}
		if p.Policy == catalog.Replicated {
			break
		}
	}
	return rows
}

// onNode returns a node's own row for one of the home node's, or nil.
func (v *view) onNode(row *relationRow, id catalog.NodeID) *relationRow {
	if id == v.snapshot.Home {
		return row
	}
	if !v.snapshot.Members.Has(id) {
		return nil
	}
	node := &v.snapshot.Nodes[id]
	if m := v.mirrors[node.Name]; m != nil {
		return m.relations[node.FromHome[row.OID]]
	}
	return nil
}

func (b *builder) addForeignKeys() {
	rows := b.home().relations
	slices.SortFunc(b.referring, byOID)
	for _, from := range b.referring {
		for _, row := range from.Detail.ForeignKeys {
			to := rows[row.To]
			if to == nil {
				continue
			}
			key := row.foreignKey(from, to)
			b.relations[from.OID].ForeignKeys = append(b.relations[from.OID].ForeignKeys, key)
			if to.placeable() {
				b.relations[to.OID].ReferencedBy = append(b.relations[to.OID].ReferencedBy, key)
			}
		}
	}
}

func (b *builder) addMoving() {
	for _, oid := range b.roster().Moving {
		if table := b.relations[oid]; table != nil {
			b.snapshot.Moving = append(b.snapshot.Moving, table.Name)
		} else if oid == noTable {
			b.snapshot.Moving = append(b.snapshot.Moving, catalog.Name{})
		}
	}
}

// sameAs reports whether two views show the same schema and record.
func (v *view) sameAs(other *view) bool { return maps.Equal(v.mirrors, other.mirrors) }
