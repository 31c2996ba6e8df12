package cluster

import (
	"fmt"
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// everyRow is the condition that every row meets.
const everyRow = "true"

// fence is the argument of pgshard.set_fences for one table.
type fence struct {
	Relation string `json:"relation"`
	// Condition holds for the rows that the node refuses. Empty means no fence.
	Condition string `json:"condition"`
	// Columns, if set, are the only ones whose UPDATE is checked.
	Columns []string `json:"columns"`
	// Arguments are the fence's digest, then the key columns.
	Arguments []string `json:"arguments"`
}

// strayCondition is true of a row, called new, that does not belong on node.
// It is empty if any row may be there.
func strayCondition(p *catalog.Placement, node catalog.NodeID) string {
	switch {
	case p.Policy == catalog.Hash:
		key := p.KeySQL("new")
		return strings.Join(key, " IS NULL OR ") + " IS NULL OR NOT " + p.OwnsSQL(node, key)
	case !p.Nodes.Has(node):
		return everyRow
	}
	return ""
}

// fenceFor returns the fence that a table needs on a node.
func fenceFor(table *catalog.Relation, node catalog.NodeID) fence {
	p := &table.Placement
	f := fence{Relation: table.Name.SQL(), Condition: strayCondition(p, node)}
	if f.Condition == "" {
		return f
	}
	// The stored condition is bound to the declared types of its columns.
	identity := f.Condition
	for _, column := range table.Columns {
		for _, key := range p.Key {
			if key.Name == column.Name {
				identity += fmt.Sprint(column.TypeSQL, column.Collation)
			}
		}
	}
	// A node parses the condition for each statement that it applies to.
	if p.Policy == catalog.Hash && table.Parent == nil && !slices.ContainsFunc(table.Triggers, mayChangeKey) {
		f.Columns, identity = p.KeyNames(), identity+" of the key"
	}
	f.Arguments = append([]string{digest(identity)}, p.KeyNames()...)
	return f
}

func mayChangeKey(t catalog.Trigger) bool {
	return t.Before && t.ForEachRow && t.Events&catalog.OnUpdate != 0
}

func (f *fence) digest() string {
	if f.Condition == "" {
		return ""
	}
	return f.Arguments[0]
}

// missingFences returns the fences of tables that a node lacks or has in another form.
func (v *view) missingFences(tables []*relationRow, node catalog.NodeID) (fences []fence) {
	for _, table := range tables {
		if there := v.onNode(table, node); table.holdsRows() && there != nil {
			if f := fenceFor(v.relations[table.OID], node); f.digest() != there.Fence {
				fences = append(fences, f)
			}
		}
	}
	return fences
}
