package session

import (
	"time"

	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/internal/activity"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

// clockBase lets time.Since stand in for time.Now, which reads two clocks.
var clockBase = time.Now()

// executeObserved runs one of the client's own statements, then counts it and
// logs it if it was slow.
func (s *Session) executeObserved(x *execution) error {
	text, began := x.args.Text, time.Since(clockBase)
	s.spread = ""
	err := s.execute(x)
	took := time.Since(clockBase) - began
	if s.spread != "" && x.limit != bindOnly {
		s.meter.Observe(s.spread, took)
		if s.spread != routing.Single && err == nil {
			s.cluster.Activity.Crossing.Observe(text, s.spread, took)
		}
	}
	if slow := s.config.SlowStatement; slow > 0 && took >= slow {
		s.cluster.Log().Warn("slow statement", zap.Duration("duration", took), zap.String("role", s.login.user),
			zap.String("strategy", string(s.spread)), zap.Bool("failed", err != nil), zap.String("statement", activity.Redact(text)))
	}
	return err
}

// noteSpread records how far the running statement's work goes. Of its parts,
// the dearest counts.
func (s *Session) noteSpread(strategy routing.Strategy) {
	if s.spread == "" || s.spread == routing.Single || strategy == routing.Gather {
		s.spread = strategy
	}
}

// noteRoute records a statement that touches rows: whole on one node, or not.
func (s *Session) noteRoute(kind routing.Kind, whole bool) {
	switch {
	case whole:
		s.noteSpread(routing.Single)
	case kind == routing.Read, kind == routing.Write, kind == routing.CopyIn, kind == routing.CopyOut:
		s.noteSpread(routing.Scatter)
	}
}

// countRefusal counts the proxy's own refusals; a node's errors name a routine.
func (s *Session) countRefusal(err error) {
	if e := pgerr.From(err); e.Code == pgerr.NotSupported && e.Routine == "" {
		s.cluster.Activity.Refusals.Add(1)
	}
}
