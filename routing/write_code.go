package routing

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// unstableEffects may give each copy of a row a different value.
const unstableEffects = homeEffects | sequenceEffects | catalog.Volatile | catalog.Clock

// firing is a kind of write that reaches one table, directly or by a cascade.
type firing struct {
	table  *catalog.Relation
	events catalog.Events
	// cascaded is true unless table is the target or a partition of it.
	cascaded bool
}

// firings lists the tables on which writing table fires triggers.
func (s *Scope) firings(table *catalog.Relation, events catalog.Events) []firing {
	list := []firing{{table, events, false}}
	add := func(f firing) {
		if f.table != nil && f.events != 0 && !slices.Contains(list, f) {
			list = append(list, f)
		}
	}
	for i := 0; i < len(list); i++ {
		f := list[i]
		for _, child := range s.index().children[f.table.Name] {
			add(firing{child, f.events, f.cascaded})
		}
		for _, key := range f.table.ReferencedBy {
			add(firing{s.Snapshot.Relations[key.From], cascade(key, f.events), true})
		}
	}
	return list
}

func (f firing) triggers() []catalog.Trigger {
	return slices.DeleteFunc(slices.Clone(f.table.Triggers), func(t catalog.Trigger) bool { return t.Events&f.events == 0 })
}

// limit is a reason why a write cannot run on some nodes.
type limit struct {
	// nodes are those on which it can run; alone says that it can on only one at a time.
	nodes   catalog.NodeSet
	alone   bool
	refusal error
}

// Admits refuses a write on nodes where the code that it runs would not do what
// it does on one server.
func (t *Target) Admits(nodes catalog.NodeSet) error {
	if t.Mend != nil && t.triggerWrites {
		return pgerr.Refuse(fmt.Sprintf("a trigger on %s could pass on values that differ between its copies", t.Table.Name.Name),
			"Keep the clock and volatile functions out of the table's triggers, and pass those values in the statement.")
	}
	for _, l := range t.limits {
		if l.nodes == 0 || !l.nodes.Covers(nodes) || l.alone && nodes.Len() > 1 {
			return l.refusal
		}
	}
	return nil
}

// addCode notes what the triggers, checks and policies of the write need.
func (s *Scope) addCode(t *Target, events catalog.Events) {
	for _, f := range s.firings(t.Table, events) {
		if t.named != t.Table || !s.escapesPolicies(f.table) {
			s.addReach(t, f.table, "a policy of "+f.table.Name.Name, f.table.Policies)
		}
		s.addReach(t, f.table, "a check of "+f.table.Name.Name, f.table.Checks)
		for _, trigger := range f.triggers() {
			what := fmt.Sprintf("trigger %s on %s", trigger.Name, f.table.Name.Name)
			t.statementTrigger = t.statementTrigger || !trigger.ForEachRow
			t.beforeTrigger = t.beforeTrigger || trigger.ForEachRow && trigger.Before && !f.cascaded
			if hasCopies(f.table) {
				s.addCopiedTrigger(t, f, what, trigger)
				continue
			}
			if s.addReach(t, f.table, what, trigger.Reach); !trigger.ForEachRow && (f.table.Placement.Split() || f.cascaded) {
				t.limits = append(t.limits, limit{s.Snapshot.Members, true, pgerr.Refuse(
					what+" would fire once on each node, not once for the statement",
					"Make it FOR EACH ROW with no transition tables, or name one key so that the statement runs on one node.")})
			}
		}
	}
}

// addReach notes code that runs beside the rows of host. It draws from leased blocks.
func (s *Scope) addReach(t *Target, host *catalog.Relation, what string, reach catalog.Reach) {
	t.Sequences.add(reach)
	reach.Effects &^= sequenceEffects
	nodes := s.nodesFor(reach, false)
	if node, placed := s.KeyNode(); placed && s.seesOneShare(reach) {
		nodes = s.nodesFor(reach, true) & node.Set()
	}
	// Where host has no rows, its code does not run.
	if nodes |= s.Snapshot.Members &^ s.nodesOf(host); !nodes.Covers(s.Snapshot.Members) {
		t.limits = append(t.limits, limit{nodes: nodes, refusal: (&call{what: what, reach: reach}).refusal(s)})
	}
}

// addClause notes a part of the statement that the target's nodes evaluate.
// The client's last values are not there.
func (s *Scope) addClause(t *Target, what string, reach catalog.Reach) {
	if reach.Effects.Any(catalog.LastValue) {
		reach.Effects |= catalog.HomeOnly
	}
	s.addReach(t, t.Table, what, reach)
}

// addCopiedTrigger notes a trigger that fires on every copy of a row. It may
// write tables with the same copies, if it does the same on each.
func (s *Scope) addCopiedTrigger(t *Target, f firing, what string, trigger catalog.Trigger) {
	reach := trigger.Reach
	reach.Writes = nil
	s.addReach(t, f.table, what, reach)

	unstable := reach.Effects.Any(unstableEffects)
	elsewhere := func(table *catalog.Relation) bool {
		return !hasCopies(table) || table.Placement.Nodes != f.table.Placement.Nodes
	}
	written := s.tables(trigger.Reach.Writes)
	t.triggerWrites = t.triggerWrites || len(written) > 0
	switch {
	case reach.Effects.Any(catalog.Notifies), slices.ContainsFunc(written, elsewhere):
		t.refuse(what+" would act once for every copy of the replicated table",
			"Have it write only tables that are replicated to the same nodes, and send no notification.")
	case unstable && (len(written) > 0 || f.cascaded && trigger.Before):
		t.refuse(what+" could write different values on each copy",
			"Keep the clock, sequences and volatile functions out of what it writes to other tables.")
	case unstable && trigger.Before && trigger.ForEachRow && trigger.Events&f.events != catalog.OnDelete:
		s.markUnstable(t)
	}
}

func (t *Target) refuse(message, hint string) {
	t.limits = append(t.limits, limit{refusal: pgerr.Refuse(message, hint)})
}

// markUnstable notes that the other copies must be given the first copy's rows.
func (s *Scope) markUnstable(t *Target) {
	if t.named != t.Table || s.primaryKey(t) == nil {
		t.refuse(fmt.Sprintf("the copies of %s could come to differ, through the clock or a volatile function", t.Table.Name),
			"Give the table a primary key and write it directly, or pass the values in the statement.")
		return
	}
	t.Mend = newMend(t)
}

// evaluatesInPlace reports whether each node of the table can run code for its own rows.
func (s *Scope) evaluatesInPlace(table *catalog.Relation, reach catalog.Reach) bool {
	if hasCopies(table) && reach.Effects.Any(unstableEffects) {
		return false
	}
	nodes := s.nodesOf(table)
	return s.nodesFor(reach, false).Covers(nodes) && (nodes.Len() == 1 || !reach.Effects.Any(catalog.Notifies|catalog.ChangesSettings))
}

// isSelfContained reports whether an expression names no table and can be
// evaluated beside the rows of table.
func (s *Scope) isSelfContained(table *catalog.Relation, expr *pg.Node) bool {
	return len(find[*pg.RangeVar](expr)) == 0 && s.evaluatesInPlace(table, s.reachOf(nil, expr))
}
