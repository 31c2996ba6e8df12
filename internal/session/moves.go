package session

import "github.com/caddy-pgshard/caddy-pgshard/routing"

// crossesMove reports whether the transaction must enter the gate of a move
// before it runs plan, and then plan again. A snapshot that lasts would go stale
// at a switch, whichever table it was taken for.
func (s *Session) crossesMove(plan *routing.Plan) bool {
	if len(s.snapshot.Moving) == 0 || s.pass.Inside() {
		return false
	}
	if plan.Kind == routing.Empty || plan.Control != nil && plan.Kind != routing.Execute && plan.Kind != routing.Prepare {
		return false
	}
	return !plan.ApartFromMoves || s.keepsSnapshot()
}

func (s *Session) keepsSnapshot() bool {
	return s.isolation() == routing.RepeatableRead || s.isolation() == routing.Serializable
}
