package session

import (
	"cmp"
	"sync"

	"github.com/caddy-pgshard/caddy-pgshard/merge"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// sharedPart is one node's share of a read. Its buffer and channel are worth reusing.
type sharedPart struct {
	pool.Job
	rows merge.Buffer
}

var sharedParts = sync.Pool{New: func() any { return new(sharedPart) }}

func recycle(parts []*sharedPart) {
	for _, part := range parts {
		sharedParts.Put(part)
	}
}

// answerShared tries to answer a quick read of one step from shared connections.
// If any node declines, the whole read starts again on connections of its own.
func (r *readRun) answerShared() (answered bool, err error) {
	s, m := r.s, r.plan.Merge
	if m == nil || m.Rank != "" || len(r.plan.Parts) > 0 || r.readsClock() ||
		!s.mayShare(r.x) || !s.pools.Busy(s.wantOn(r.final().First())) {
		return false, nil
	}
	for node := range r.final().All() {
		if s.carriesOIDs(r.x, node) {
			return false, nil
		}
	}
	step := r.requests(r.plan.Final, r.final(), r.x.binding.ResultFormats)
	q, err := step.on(step.nodes.First())
	if err != nil {
		return false, err
	}
	q.binding.ResultFormats = step.formats
	if err := s.pass.Admit(s.ctx, s.snapshot, step.nodes); err != nil {
		return false, err
	}
	ticket, err := s.cluster.Txn().BeginRead(s.ctx, step.nodes, 0)
	if err != nil {
		return false, err
	}
	jobs := r.submit(step.nodes, &q)
	defer recycle(jobs)
	sources := make([]merge.Source, len(jobs))
	answered = true
	for i, job := range jobs {
		ok, failure := job.Wait(s.ctx)
		job.rows.Frames, sources[i] = job.Reply, &job.rows
		answered, err = answered && ok, cmp.Or(err, failure)
	}
	if !ticket.End() || !answered {
		return false, err
	}
	return true, r.send(sources, func() error { return nil })
}

func (r *readRun) submit(nodes catalog.NodeSet, q *request) []*sharedPart {
	s := r.s
	statement := pool.Statement{SQL: s.encode(q.sql)}
	if q.keep {
		statement.ID = pool.Identify(s.meaning, q.sql, q.types)
	}
	jobs := make([]*sharedPart, 0, nodes.Len())
	for node := range nodes.All() {
		statement.Types = s.typesFor(node, q.types)
		job := sharedParts.Get().(*sharedPart)
		job.Statement, job.Binding = statement, &q.binding
		s.pools.Submit(s.wantOn(node), &job.Job)
		jobs = append(jobs, job)
	}
	return jobs
}
