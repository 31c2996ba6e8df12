package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// The SQLSTATEs of placement statements.
const (
	dependentObjects = "2BP01"
	duplicateObject  = "42710"
	wrongObjectType  = "42809"
)

// placeNamed carries out what a statement says about one table's placement.
func (s *statement) placeNamed(ctx context.Context, p *placer, placing *routing.Placing) error {
	table := s.home().named(placing.Table)
	switch {
	case table == nil:
		return pgerr.New(pgerr.UndefinedTable, fmt.Sprintf("relation %q does not exist", placing.Table.Name), "Check the name and the search path.")
	case !table.placeable():
		return pgerr.New(wrongObjectType, fmt.Sprintf("%s is not a table that can be placed", table.name()), "Name an ordinary or a partitioned table.")
	case !table.isRoot():
		return pgerr.Refuse(fmt.Sprintf("%s is placed as its parent is", table.name()), fmt.Sprintf("Place %s instead.", s.home().root(table).name()))
	}
	if err := s.requireOwner(ctx, table.OID, "table "+table.Name); err != nil {
		return err
	}

	current, given := p.current(table), placing.Spec
	staged := *cmp.Or(current.Staged, new(catalog.TableSpec))
	switch placing.Action {
	case routing.Stage:
		return s.stage(p, table, overlay(staged, given))
	case routing.Deploy:
		given = overlay(staged, given)
		given.Policy = catalog.Hash
	}
	wish := p.wish(table)
	r, err := p.place(ctx, table, overlay(wish, given))
	if err != nil {
		return err
	}
	if wish.Name != "" {
		// The line stays in charge, so the statement may only repeat it.
		declared, err := p.place(ctx, table, wish)
		if err != nil || !r.samePlace(declared) {
			return pgerr.Refuse(fmt.Sprintf("that contradicts the line `table %s` of the Caddyfile", wish.Name),
				"Edit the Caddyfile and reload, or remove the line.")
		}
		r = declared
	}
	r.Staged = nil
	s.records[table.OID] = r
	return s.placeFollowers(ctx, p, table)
}

// overlay returns base with the parts that given has.
func overlay(base, given catalog.TableSpec) catalog.TableSpec {
	if given.Policy == "" && base.Policy == catalog.Global {
		given.Policy = catalog.Hash
	}
	if given.Policy != "" && given.Policy != catalog.Hash {
		base = catalog.TableSpec{To: base.To}
	}
	if given.Key != nil && len(given.Key) != len(base.Key) {
		base.Pins, base.CloseTo = nil, ""
	}
	if given.To != nil || given.Partitions != 0 {
		base.CloseTo = ""
	}
	base.Name = ""
	base.Policy, base.Partitions = cmp.Or(given.Policy, base.Policy), cmp.Or(given.Partitions, base.Partitions)
	base.CloseTo = cmp.Or(given.CloseTo, base.CloseTo)
	if given.Key != nil {
		base.Key = given.Key
	}
	if given.To != nil {
		base.To = given.To
	}
	return base
}

// stage keeps a key or a node group for the next DEPLOY TABLE.
func (s *statement) stage(p *placer, table *relationRow, spec catalog.TableSpec) error {
	numbers, err := keyNumbers(table, spec.Key)
	if err != nil {
		return err
	}
	if _, err := keyColumns(table, numbers); err != nil {
		return err
	}
	r := *p.current(table)
	r.Staged = &spec
	s.records[table.OID] = &r
	_, err = p.targets(spec.To)
	return err
}

// placeFollowers keeps the tables that are close to leader with it.
func (s *statement) placeFollowers(ctx context.Context, p *placer, leader *relationRow) (err error) {
	for oid, r := range s.home().records {
		table := s.home().relations[oid]
		if r.Leader != leader.OID || table == nil || s.records[oid] != nil {
			continue
		}
		if s.records[oid], err = p.place(ctx, table, p.wish(table)); err != nil {
			return err
		}
		if err := s.placeFollowers(ctx, p, table); err != nil {
			return err
		}
	}
	return nil
}

// requireOwner checks the client's rights on a table, or on the database if oid is 0.
func (s *statement) requireOwner(ctx context.Context, oid uint32, what string) error {
	owns, err := call[bool](ctx, s.via, s.homeMember(), opOwns, oid)
	if err == nil && !owns {
		err = pgerr.New(pgerr.InsufficientPrivilege, "must be owner of "+what, "Ask its owner to do this.")
	}
	return err
}

func (s *statement) changeGroup(ctx context.Context, placing *routing.Placing) error {
	if err := s.requireOwner(ctx, 0, "the database"); err != nil {
		return err
	}
	group := struct {
		Name  string   `json:"name"`
		Nodes []string `json:"nodes,omitempty"`
	}{placing.Group, placing.Spec.To}
	check := s.checkDropGroup
	if placing.Action == routing.CreateGroup {
		check = s.checkCreateGroup
	}
	if err := check(placing); err != nil {
		return err
	}
	return do(ctx, s.via, s.homeMember(), opSetGroup, group)
}

func (s *statement) checkCreateGroup(placing *routing.Placing) error {
	r := s.roster()
	if r.group(placing.Group) != nil || r.declares(placing.Group) {
		return pgerr.New(duplicateObject, fmt.Sprintf("a node or node group %q already exists", placing.Group), "Choose another name.")
	}
	for _, name := range placing.Spec.To {
		if !r.declares(name) {
			return pgerr.New(pgerr.UndefinedObject, fmt.Sprintf("there is no node %q", name), "SELECT * FROM pgshard.nodes lists the nodes.")
		}
	}
	return nil
}

func (s *statement) checkDropGroup(placing *routing.Placing) error {
	r, name := s.roster(), placing.Group
	switch {
	case r.Layout.Groups[name] != nil:
		return pgerr.Refuse(fmt.Sprintf("node group %q is declared in the Caddyfile", name), "Remove its line there and reload.")
	case r.Groups[name] == nil:
		return pgerr.New(pgerr.UndefinedObject, fmt.Sprintf("node group %q does not exist", name), "Check its name.")
	}
	for oid, placed := range s.home().records {
		if table := s.home().relations[oid]; table != nil && slices.Contains(placed.To, name) {
			return pgerr.New(dependentObjects, fmt.Sprintf("cannot drop node group %q, because %s is placed on it", name, table.name()),
				"Place the table elsewhere or drop it first.")
		}
	}
	return nil
}
