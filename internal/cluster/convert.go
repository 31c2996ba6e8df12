package cluster

import "github.com/caddy-pgshard/caddy-pgshard/routing/catalog"

// The bits of pg_trigger.tgtype that are not events.
const (
	triggerForEachRow = 1 << 0
	triggerBefore     = 1 << 1
	triggerInstead    = 1 << 6
)

// builtins is the part of the catalog that comes with Postgres, read once.
type builtins struct {
	encoding  string
	relations []*relationRow
	functions map[catalog.Name][]*catalog.Function
	byOID     map[uint32]*catalog.Function
}

func newBuiltins(d *description) *builtins {
	b := &builtins{
		encoding: d.Encoding, relations: d.Relations,
		functions: map[catalog.Name][]*catalog.Function{}, byOID: map[uint32]*catalog.Function{},
	}
	for _, row := range d.Functions {
		function := row.function()
		b.functions[function.Name], b.byOID[row.OID] = append(b.functions[function.Name], function), function
	}
	return b
}

func (f *functionRow) function() *catalog.Function {
	return &catalog.Function{
		Name: f.name(), Kind: byte(f.Kind), Volatility: byte(f.Volatility),
		Builtin: f.Source == nil, ReturnsSet: f.ReturnsSet, Args: f.Args,
	}
}

// relation converts what does not depend on placement, foreign keys or reach.
// others holds the relations that the row may name by OID.
func (r *relationRow) relation(others map[uint32]*relationRow) (*catalog.Relation, *catalog.RelationSource) {
	nameOf := func(oid uint32) *catalog.Name {
		if other := others[oid]; other != nil {
			return new(other.name())
		}
		return nil
	}
	d := &r.Detail
	relation := &catalog.Relation{
		OID: r.OID, Name: r.name(), Kind: r.kind(), Owner: r.Owner, Rows: r.Rows,
		Definition: d.Definition, SecurityInvoker: d.SecurityInvoker, SecurityBarrier: d.SecurityBarrier,
		RowSecurity: d.RowSecurity, ForceRowSecurity: d.ForceRowSecurity, HasRules: len(d.Rules) > 0,
	}
	if len(r.Parents) > 0 {
		relation.Parent = nameOf(r.Parents[0])
	}
	for _, c := range d.Columns {
		relation.Columns = append(relation.Columns, catalog.Column{
			Name: c.Name, Type: c.Type, Typmod: c.Typmod, TypeSQL: c.TypeSQL, Collation: c.Collation, NotNull: c.NotNull,
			Default: c.Default, Sequence: nameOf(c.Sequence), Identity: byte(c.Identity), Generated: c.Generated,
		})
	}
	for _, unique := range d.Uniques {
		if unique.Plain && len(unique.Columns) > 0 {
			relation.Uniques = append(relation.Uniques, unique.Columns)
			relation.HasPrimaryKey = relation.HasPrimaryKey || unique.Primary
		}
	}
	source := &catalog.RelationSource{Policies: d.Policies, Checks: d.Checks, Rules: d.Rules}
	for _, t := range d.Triggers {
		source.Triggers = append(source.Triggers, t.TriggerSource)
		relation.Triggers = append(relation.Triggers, catalog.Trigger{
			Name:   t.Name,
			Events: catalog.Events(t.Type &^ (triggerForEachRow | triggerBefore | triggerInstead)),
			Before: t.Type&(triggerBefore|triggerInstead) != 0, ForEachRow: t.Type&triggerForEachRow != 0,
		})
	}
	return relation, source
}

func (k *foreignKeyRow) foreignKey(from, to *relationRow) *catalog.ForeignKey {
	return &catalog.ForeignKey{
		From: from.name(), To: to.name(),
		FromColumns: from.columnNames(k.FromColumns), ToColumns: to.columnNames(k.ToColumns),
		OnUpdate: byte(k.OnUpdate), OnDelete: byte(k.OnDelete),
	}
}
