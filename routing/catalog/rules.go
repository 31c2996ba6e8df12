package catalog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
)

// KeyNames returns the names of the key columns.
func (p *Placement) KeyNames() []string {
	names := make([]string, len(p.Key))
	for i, column := range p.Key {
		names[i] = column.Name
	}
	return names
}

// NodeNames returns the names of nodes, in the order of their slots.
func (s *Snapshot) NodeNames(nodes NodeSet) []string {
	var names []string
	for node := range nodes.All() {
		names = append(names, s.Nodes[node].Name)
	}
	return names
}

// CheckUnique refuses a primary key, unique or exclusion constraint that no
// node could enforce alone. Columns are those that it compares for equality.
func (r *Relation) CheckUnique(constraint string, columns []string) error {
	if r.Placement.Policy == Random {
		return pgerr.Refuse(
			fmt.Sprintf("constraint %q cannot be enforced, because the rows of %s are spread at random", constraint, r.Name),
			fmt.Sprintf("Drop the constraint, or distribute the table by hash (%s).", strings.Join(columns, ", ")))
	}
	missing := slices.DeleteFunc(r.Placement.KeyNames(), func(key string) bool { return slices.Contains(columns, key) })
	if len(missing) == 0 {
		return nil
	}
	return pgerr.Refuse(
		fmt.Sprintf("constraint %q of %s must hold every column of the distribution key, but lacks %s",
			constraint, r.Name, strings.Join(missing, ", ")),
		fmt.Sprintf("Define it on (%s), or choose a key that it holds.", strings.Join(append(missing, columns...), ", ")))
}

// CheckForeignKey refuses a foreign key whose two ends could be on different
// nodes. Tables that the snapshot lacks are left for Postgres to report.
func (s *Snapshot) CheckForeignKey(key *ForeignKey) error {
	from, to := s.Relations[key.From], s.Relations[key.To]
	if from == nil || to == nil {
		return nil
	}
	refuse := func(reason, hint string) error {
		return pgerr.Refuse(fmt.Sprintf("a foreign key from %s to %s cannot be enforced: %s", key.From, key.To, reason), hint)
	}
	here, there := &from.Placement, &to.Placement
	switch {
	case !there.Split() && there.Nodes.Covers(here.Nodes):
		return nil
	case !there.Split():
		return refuse(fmt.Sprintf("%s is not on %s", key.To, strings.Join(s.NodeNames(here.Nodes&^there.Nodes), ", ")),
			fmt.Sprintf("Replicate %s to %s, or drop the foreign key.", key.To, strings.Join(s.NodeNames(here.Nodes|there.Nodes), ", ")))
	case !here.Colocated(there):
		return refuse("the tables are not colocated",
			fmt.Sprintf("Distribute %s by hash (%s) close to %s, replicate %s, or drop the foreign key.",
				key.From, strings.Join(key.referring(there.KeyNames()), ", "), key.To, key.To))
	case !slices.Equal(key.referring(there.KeyNames()), here.KeyNames()):
		return refuse("it does not match one distribution key to the other", key.corrected(here, there))
	}
	return nil
}

// referring returns the columns that point at the given ones.
func (key *ForeignKey) referring(referenced []string) []string {
	var columns []string
	for _, name := range referenced {
		if i := slices.Index(key.ToColumns, name); i >= 0 && i < len(key.FromColumns) {
			columns = append(columns, key.FromColumns[i])
		}
	}
	return columns
}

// corrected spells the foreign key with both distribution keys in front.
func (key *ForeignKey) corrected(here, there *Placement) string {
	from, to := here.KeyNames(), there.KeyNames()
	for i, name := range key.ToColumns {
		if !slices.Contains(to, name) && i < len(key.FromColumns) {
			from, to = append(from, key.FromColumns[i]), append(to, name)
		}
	}
	return fmt.Sprintf("Write FOREIGN KEY (%s) REFERENCES %s (%s), or distribute %s by the referring columns.",
		strings.Join(from, ", "), key.To, strings.Join(to, ", "), key.From)
}
