package session

import (
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// A plan shares connections once it has been quick and small this many times in
// a row, or at once if it is a lookup. One that shared and then was large, or
// slower than a busy machine explains, must make up for it first.
const (
	quickRunsToShare, quickRunsAfterLapse = 3, 64
	lapseTime                             = 4 * pool.StallTime
)

func trusted(plan *routing.Plan) bool {
	runs := plan.QuickRuns.Load()
	return runs >= quickRunsToShare || runs >= 0 && plan.Lookup != nil
}

func recordPace(plan *routing.Plan, took time.Duration, bytes int) {
	small, runs := bytes < pool.MaxSharedReply/2, plan.QuickRuns.Load()
	switch {
	case small && took < pool.StallTime:
		if runs < quickRunsToShare {
			plan.QuickRuns.Add(1)
		}
	case trusted(plan) && (!small || took > lapseTime):
		plan.QuickRuns.Store(quickRunsToShare - quickRunsAfterLapse)
	case runs > 0:
		plan.QuickRuns.Store(0)
	}
}

// mayShare reports whether nobody could tell if the statement ran on a shared
// connection, or twice.
func (s *Session) mayShare(x *execution) bool {
	return x.plan.Repeatable && x.plan.Effects&^catalog.Clock == 0 && trusted(x.plan) &&
		s.tx.phase == idle && s.tx.nodes == 0 && len(s.kept) == 0 && x.limit == 0 && s.meaning != 0 &&
		s.settings.isolation != routing.Serializable && s.pools.Config().Mode == pool.Transaction &&
		x.size() <= pool.MaxSharedRequest
}

// relayShared tries to answer a statement from a shared connection.
func (s *Session) relayShared(x *execution, node catalog.NodeID) (answered bool, err error) {
	if !s.mayShare(x) || s.carriesOIDs(x, node) {
		return false, nil
	}
	want := s.wantOn(node)
	// With nobody to share with, only a prepared lookup is quicker this way.
	busy := s.pools.Busy(want)
	if !busy && x.plan.Lookup == nil {
		return false, nil
	}
	if err := s.pass.Admit(s.ctx, s.snapshot, node.Set()); err != nil {
		return false, err
	}
	job := &s.job
	s.fillJob(job, x, node)
	if busy {
		s.pools.Submit(want, job)
	} else {
		s.pools.RunAlone(s.ctx, want, job)
	}
	if answered, err = job.Wait(s.ctx); !answered {
		return false, err
	}
	s.signalOwed(x)
	for rest := job.Reply; len(rest) > 0 && err == nil; {
		var frame pgwire.Frame
		if frame, rest = pgwire.Cut(rest); frame.Type() == pgwire.MsgRowDescription {
			s.fieldsToHome(node, frame)
		}
		err = s.emit(frame)
	}
	if cap(job.Reply) > clientBufferSize {
		job.Reply = nil
	}
	return true, err
}

func (s *Session) fillJob(job *pool.Job, x *execution, node catalog.NodeID) {
	job.Statement, job.Binding = pool.Statement{SQL: x.sql}, x.binding
	job.Describe = x.owed&(owesDescription|owesFields) != 0
	if x.stmt != nil {
		job.Statement = s.onNode(x.stmt, node)
	}
	lookup := x.plan.Lookup
	if lookup == nil || lookup.SQL == nil || s.settings.codec != nil || len(x.binding.Params) > 0 {
		return
	}
	s.lifted = pgwire.Binding{Params: s.lifted.Params[:0], ResultFormats: x.binding.ResultFormats}
	for _, literal := range lookup.Literals {
		value, ok := x.args.Text.Value(literal, nil)
		if !ok || value.Data == nil {
			return
		}
		s.lifted.Params = append(s.lifted.Params, value.Data)
	}
	job.Statement = pool.Statement{ID: pool.Identify(s.meaning, lookup.SQL, lookup.Types), SQL: lookup.SQL, Types: lookup.Types}
	job.Binding = &s.lifted
}
