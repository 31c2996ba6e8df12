package session

import (
	"strconv"

	"github.com/caddy-pgshard/caddy-pgshard/merge"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// nodePortals is a read's last step, held open on each of its nodes. Its rows
// are fetched in batches, between which the connections are free for other work.
type nodePortals []*nodePortal

// nodePortal is a merge.Source.
type nodePortal struct {
	b    *branch
	step *stepRequests
	merge.Buffer
	// room is what Frames reuses, and batch the number of rows to ask for next.
	room  []byte
	batch int
	ended bool
}

// A batch starts small, and then aims at portalBatchBytes.
const firstPortalRows, maxPortalRows, portalBatchBytes = 64, 8192, 512 << 10

func (r *readRun) openPortals(formats []int16) (nodePortals, error) {
	r.s.begin()
	step := r.requests(r.plan.Final, r.final(), formats)
	r.s.cursors.opened++
	step.portal = "pgshard_read_" + strconv.Itoa(r.s.cursors.opened)
	replies, err := r.start(step, r.plan.Final.ReadsTables)
	if err != nil {
		return nil, err
	}
	portals := make(nodePortals, len(replies))
	for i, reply := range replies {
		portals[i] = &nodePortal{b: reply.b, step: &step, batch: firstPortalRows}
	}
	return portals, replies.stop()
}

// start fetches the first batches all at once, since nodes may sort before they give a row.
func (all nodePortals) start() error {
	for _, p := range all {
		if err := p.ask(); err != nil {
			return err
		}
	}
	for _, p := range all {
		if err := p.collect(); err != nil {
			return err
		}
	}
	return nil
}

func (all nodePortals) sources() []merge.Source {
	sources := make([]merge.Source, len(all))
	for i, p := range all {
		sources[i] = p
	}
	return sources
}

func (all nodePortals) close() {
	for _, p := range all {
		if p.b.conn.Awaited() == 0 {
			p.b.conn.ClosePortal(p.step.portal)
		}
	}
}

func (p *nodePortal) ask() error {
	p.b.conn.Execute(p.step.portal, p.batch)
	p.b.conn.Sync()
	p.b.expectRows(p.step.fields, p.step.formats)
	return p.b.flush()
}

func (p *nodePortal) collect() error {
	rows := reply{b: p.b}
	for p.room = p.room[:0]; ; {
		row, err := rows.Next()
		if row == nil {
			p.Frames, p.ended = p.room, !rows.suspended
			p.batch = max(1, min(maxPortalRows, 4*p.batch, p.batch*portalBatchBytes/(len(p.room)+1)))
			return err
		}
		p.room = append(p.room, row...)
	}
}

func (p *nodePortal) Next() (pgwire.Frame, error) {
	if len(p.Frames) == 0 && !p.ended {
		if err := p.ask(); err != nil {
			return nil, err
		}
		if err := p.collect(); err != nil {
			return nil, err
		}
	}
	return p.Buffer.Next()
}
