package routing

import (
	"fmt"
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// planMigration plans code that may run DDL. Each node runs it, which is right
// only if all take the same path through it: it may read no table but the catalogs.
func (s *Scope) planMigration(text *Text, what string, reach catalog.Reach) (*Plan, error) {
	text.pinAll()
	refuse := func(reason string) (*Plan, error) {
		return nil, pgerr.Refuse(fmt.Sprintf("%s changes the schema, so every node must run it, but it also %s", what, reason),
			"Send the DDL in statements of its own.")
	}
	const uneven = catalog.Opaque | catalog.NextValue | catalog.Notifies | catalog.SessionState | catalog.UsesTemporary
	tables := slices.DeleteFunc(slices.Concat(reach.Reads, reach.Writes), isCatalog)
	switch several := s.Snapshot.Members.Len() > 1; {
	case reach.Effects.Any(catalog.Commits):
		return refuse("commits")
	case several && len(tables) > 0:
		return refuse("reaches the rows of " + tables[0].String())
	case several && reach.Effects.Any(uneven):
		return refuse("runs dynamic SQL, draws from a sequence, notifies or keeps state in its session")
	}
	plan := s.everywhere(text)
	plan.Effects |= reach.Effects
	plan.Settings, plan.DDL.NoRetry = namedSettings(reach), true
	return plan, nil
}

func isCatalog(name catalog.Name) bool {
	return name.Schema == systemSchema || name.Schema == "information_schema"
}

// dataConditions are the errors that a node may or may not raise, by the rows it holds.
var dataConditions = []string{
	"others", "sqlstate", "lock_not_available", "data_exception", "integrity_constraint_violation", "unique_violation", "check_violation",
	"not_null_violation", "foreign_key_violation", "exclusion_violation", "invalid_text_representation",
}

func (s *Scope) planMigratingBlock(text *Text, block *body, reach catalog.Reach) (*Plan, error) {
	plan, err := s.planMigration(text, "the DO block", reach)
	if err != nil || s.Snapshot.Members.Len() == 1 {
		return plan, err
	}
	catchesData := slices.ContainsFunc(block.conditions, func(word string) bool { return slices.Contains(dataConditions, word) })
	plan.DDL.NoRetry = catchesData || reach.Effects.Any(catalog.UserCode)
	for _, l := range block.ddl {
		target, _ := ddlTarget(l)
		table := s.relation(target.Schema, target.Name)
		if table == nil || table.Placement.Nodes&^s.Snapshot.Home.Set() == 0 && !catchesData {
			continue
		}
		if catchesData && validatesRows(l) {
			return nil, pgerr.Refuse(
				fmt.Sprintf("the DO block could change %s on some nodes and swallow the error of others", table.Name),
				"Catch only duplicate_object and the like, or send the DDL as a statement of its own.")
		}
		plan.DDL.MustBeEmpty = append(plan.DDL.MustBeEmpty, s.unseenValues(table, l)...)
	}
	plan.DDL.Passwords, err = block.passwords(text)
	return plan, err
}

// validatesRows reports whether a statement could fail on a table's rows.
func validatesRows(l lexer) bool {
	words := strings.Join(l.keywords(), " ") + " "
	return slices.ContainsFunc([]string{" unique ", " primary key ", " check ", " references ", " not null ", " type ", " validate ", " exclude "},
		func(phrase string) bool { return strings.Contains(words, phrase) })
}
