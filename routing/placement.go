package routing

import (
	"fmt"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Placing is what a statement says about placement.
type Placing struct {
	Action PlacingAction
	Table  catalog.Name
	// Spec holds only what the statement gives.
	Spec catalog.TableSpec
	// Group names a node group, whose nodes are Spec.To.
	Group string
	// Tag answers a statement that the nodes do not run.
	Tag string
}

// PlacingAction is what to do with a Placing.
type PlacingAction uint8

// The actions.
const (
	// PlaceNew places the table that the statement creates.
	PlaceNew PlacingAction = iota + 1
	// Replace changes the given parts of a table's placement.
	Replace
	// Stage records a key or a node group for the next Deploy.
	Stage
	// Deploy applies what was staged, with a partition count or a table to be close to.
	Deploy
	CreateGroup
	DropGroup
)

// planPlacement returns nil unless the statement has syntax of pgshard's own.
func (s *Scope) planPlacement(text *Text) (*Plan, error) {
	own, err := parsePlacement(text)
	if own == nil || err != nil {
		return nil, err
	}
	text.pinAll()
	placing := &own.Placing
	switch {
	case own.direct:
		return s.planDirect(own.node, own.query)
	case placing.Action == PlaceNew:
		return s.planPlacedTable(text, own)
	case own.ifExists && s.relation(placing.Table.Schema, placing.Table.Name) == nil:
		*placing = Placing{Tag: placing.Tag}
	case placing.Group == "":
		placing.Table, err = s.placeable(placing.Table)
	}
	if err == nil && own.closeTo.Name != "" {
		own.closeTo, err = s.placeable(own.closeTo)
		placing.Spec.CloseTo = own.closeTo.SQL()
	}
	plan := s.everywhere(text)
	plan.DDL.SQL, plan.DDL.Placing = "", placing
	return plan, err
}

// planPlacedTable plans CREATE TABLE without its placement clauses.
func (s *Scope) planPlacedTable(text *Text, own *placementSyntax) (*Plan, error) {
	var plain Text
	plain.Scan(own.appendBlanked(nil, text.SQL), text.backslashQuotes)
	plan, err := s.planStandard(&plain)
	if err != nil {
		return nil, err
	}
	table := &own.Table
	if table.Schema = s.creationSchema(table.Schema); plan.DDL == nil || plan.DDL.Fill != nil && plan.DDL.Fill.Temporary {
		return nil, errPlacedTemporary()
	}
	if s.relationIn(table.Schema, table.Name) == nil {
		plan.DDL.Placing = &own.Placing
	}
	return plan, nil
}

// placeable resolves the name of a table that is to be placed.
func (s *Scope) placeable(name catalog.Name) (catalog.Name, error) {
	table := s.relation(name.Schema, name.Name)
	switch {
	case table == nil:
		return name, pgerr.New(pgerr.UndefinedTable, fmt.Sprintf("relation %q does not exist", strings.TrimPrefix(name.String(), ".")),
			"Check the name and the search path.")
	case table.Temporary:
		return name, errPlacedTemporary()
	}
	return table.Name, nil
}

func errPlacedTemporary() error {
	return pgerr.Refuse("a temporary table lives on the home node", "Place only tables that are not temporary.")
}
