package session

import (
	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

// crossesMove reports whether the transaction must enter the gate of a move
// before it runs plan, and then plan again.
func (s *Session) crossesMove(plan *routing.Plan) bool {
	return len(s.snapshot.Moving) > 0 && s.pass.Access() < s.accessFor(plan)
}

// accessFor returns what plan needs while tables are moving. A snapshot that
// lasts would go stale at a switch, whichever table it was taken for.
func (s *Session) accessFor(plan *routing.Plan) cluster.Access {
	switch {
	case plan.Kind == routing.Empty || plan.Control != nil && plan.Kind != routing.Execute && plan.Kind != routing.Prepare:
		return cluster.Outside
	case s.isolation() == routing.RepeatableRead || s.isolation() == routing.Serializable:
		return cluster.Full
	case plan.ApartFromMoves:
		return cluster.Outside
	case plan.Repeatable && s.tx.phase == idle:
		return cluster.Reading
	}
	return cluster.Full
}
