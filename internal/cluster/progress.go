package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/move"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Move is one table's way to its declared placement.
type Move struct {
	Table string `json:"table"`
	// Change says from what to what, and what clients will notice.
	Change string `json:"change"`
	// Bytes estimates what is sent in all, and Done what has been.
	Bytes int64 `json:"bytes"`
	Done  int64 `json:"done"`
}

// Progress is how far the cluster is from the layout in force.
type Progress struct {
	Settled bool `json:"settled"`
	// Manual is true if the moves wait for StartMoves.
	Manual bool `json:"manual"`
	// Stuck says what keeps the cluster from settling, if it needs an operator.
	Stuck string `json:"stuck,omitempty"`
	Moves []Move `json:"moves"`
}

// Progress reads the catalog afresh and reports what is left to do.
func (c *Cluster) Progress(ctx context.Context) Progress {
	p := Progress{Stuck: explain(errors.Join(c.converging.stuck(), c.moving.stuck()))}
	if c.State() == nil {
		return p
	}
	v, err := c.refresh(ctx)
	if err != nil {
		p.Stuck = cmp.Or(p.Stuck, explain(c.following.stuck()))
		return p
	}
	a := newAgenda(ctx, &c.nodes, v)
	joined := !slices.ContainsFunc(v.roster().Layout.Nodes, func(n catalog.NodeSpec) bool { return !v.roster().isMember(n.Name) })
	if p.Settled = joined && a.done() && a.problems == nil && c.declared.Load() == c.config.Load(); p.Settled {
		p.Stuck = ""
	}
	p.Manual = v.waitsForApproval() && len(a.units) > 0 && !slices.ContainsFunc(a.units, a.hasBegun)
	for _, u := range a.units {
		d := a.draft(&c.nodes, a.final(u))
		_ = v.measure(ctx, &c.nodes, u) // without sizes there is still a list
		p.Moves = append(p.Moves, a.moves(u, d)...)
	}
	c.mover.account(p.Moves)
	return p
}

// account turns the bytes that are left into a total and a part that is done.
func (m *mover) account(moves []Move) {
	m.mu.Lock()
	defer m.mu.Unlock()
	totals := map[string]int64{}
	for i := range moves {
		table, left := moves[i].Table, moves[i].Bytes
		totals[table] = max(m.totals[table], left)
		moves[i].Bytes, moves[i].Done = totals[table], totals[table]-left
	}
	m.totals = totals
}

// moves describes a measured unit, given its final draft.
func (a *agenda) moves(u *unit, d *draft) (moves []Move) {
	for _, root := range u.roots {
		was, now := d.formerPlacement(root), &d.after.relations[root.OID].Placement
		m := Move{Table: root.name().String(), Change: describe(d.after.snapshot, was) + " -> " + describe(d.after.snapshot, now)}
		for node, sizes := range u.bytes {
			share := move.Share(was, now, node)
			for i, size := range sizes {
				if a.home().root(u.tables[i]) == root {
					m.Bytes += int64(share * float64(size))
				}
			}
		}
		if inParts := now.Policy == catalog.Hash && was.Nodes.Len() == 1 || move.Partitionwise(was, now); !inParts && m.Bytes > smallMove {
			m.Change += "; writes to it wait while it is copied"
		}
		moves = append(moves, m)
	}
	return moves
}

func describe(s *catalog.Snapshot, p *catalog.Placement) string {
	text := string(p.Policy)
	if p.Policy == catalog.Hash {
		text += fmt.Sprintf(" (%s) in %d partitions", strings.Join(p.KeyNames(), ", "), len(p.Map.Owners))
		if len(p.Map.Pins) > 0 {
			text += fmt.Sprintf(" with %d pinned", len(p.Map.Pins))
		}
	}
	return text + " on " + strings.Join(s.NodeNames(p.Nodes), ", ")
}

// Plan returns what applying config would move, or why it cannot be applied. It changes nothing.
func (c *Cluster) Plan(ctx context.Context, config Config) (moves []Move, err error) {
	if _, err := c.Ready(ctx); err != nil {
		return nil, err
	}
	if err := c.checkNodes(ctx, &config); err != nil {
		return nil, err
	}
	return c.foresee(ctx, &config)
}

// foresee vets the moves that config would cause.
func (c *Cluster) foresee(ctx context.Context, config *Config) (moves []Move, err error) {
	v, err := c.refresh(ctx)
	if err != nil {
		return nil, err
	}
	v = v.under(config)
	if err := v.checkLeavers(ctx, &c.nodes); err != nil {
		return nil, err
	}
	a := newAgenda(ctx, &c.nodes, v)
	if a.problems != nil {
		return nil, a.problems[0]
	}
	for _, u := range a.units {
		d, err := a.vet(ctx, &c.nodes, u)
		if filled, _ := u.filled(); err == nil && filled != nil {
			err = d.checkMovable(ctx, filled)
		}
		if err != nil {
			return nil, err
		}
		moves = append(moves, a.moves(u, d)...)
	}
	return moves, nil
}

// under returns the view as it would be once config's layout is in force and its nodes have joined.
func (v *view) under(config *Config) *view {
	home, r := *v.home(), *v.roster()
	home.roster, r.Layout, r.Members = &r, declarationOf(config).Layout, slices.Clone(r.Members)
	m := v.withMirror(v.homeName, &home)
	for _, spec := range config.Layout.Nodes {
		if !r.isMember(spec.Name) && len(r.Members) < catalog.MaxNodes {
			r.Members = append(r.Members, member{ID: (^r.all()).First(), Name: spec.Name})
			delete(m.mirrors, spec.Name)
		}
	}
	slices.SortFunc(r.Members, func(a, b member) int { return cmp.Compare(a.ID, b.ID) })
	return buildView(m, v)
}

// StartMoves puts this proxy's layout in force and lets its moves begin.
func (c *Cluster) StartMoves(ctx context.Context) error {
	if _, err := c.Ready(ctx); err != nil {
		return err
	}
	d := declarationOf(c.config.Load())
	d.Insist, d.Approved = true, true
	if err := do(ctx, &c.nodes, c.view.Load().homeMember(), opDeclareLayout, d); err != nil {
		return err
	}
	_, err := c.refresh(ctx)
	c.moving.wake()
	return err
}

// AwaitMoves returns once the rows have moved that a committed transaction
// asked to move. private is its last snapshot; its Pass must have ended.
func (c *Cluster) AwaitMoves(ctx context.Context, private *catalog.Snapshot) error {
	asked := private.Origin.(*view).private
	if asked == nil || asked.goals == nil {
		return nil
	}
	c.moving.wake()
	var last []*record
	for advanced := time.Now(); sleep(ctx, 20*time.Millisecond); {
		pending := c.view.Load().home().pending(asked.goals)
		if pending == nil {
			return nil
		}
		if !slices.EqualFunc(pending, last, (*record).equal) {
			last, advanced = pending, time.Now()
		}
		// The loop also reports what is wrong with other tables.
		if err := c.moving.stuck(); err != nil && time.Since(advanced) > applyWait {
			return pgerr.New(pgerr.NotReady, "the new placement is committed, but the rows cannot be moved: "+explain(err),
				"The move goes on by itself once that is put right.")
		}
	}
	return context.Cause(ctx)
}

// pending returns the records of those tables that have not reached their goals.
func (m *mirror) pending(tables []uint32) (records []*record) {
	for _, oid := range tables {
		if r := m.records[oid]; r != nil && r.Goal != nil {
			records = append(records, r)
		}
	}
	return records
}
