package session

import (
	"fmt"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

const (
	// bindOnly is the row limit of a portal that is bound but not yet run.
	bindOnly = -1
	// unnamedOnNode stands for the client's unnamed portal where it must outlive
	// the proxy's own queries.
	unnamedOnNode = "pgshard_unnamed"
	maxPortals    = 10_000
)

// portal is a statement with its values. At most one of branch, spool and done is set.
type portal struct {
	name string
	stmt *statement
	// message is a copy of the Bind, which bind points into.
	message []byte
	bind    pgwire.Bind
	// depth is the number of savepoints that it was made under.
	depth int

	// branch has the portal open on its node.
	branch *branch
	// spool holds the rows that the client has yet to ask for.
	spool *spool
	done  bool
}

func (s *Session) newPortal(frame pgwire.Frame) (*portal, error) {
	p := &s.unnamed
	if body := frame.Body(); len(body) > 0 && body[0] != 0 {
		p = new(portal)
	} else if s.portals[""] != nil {
		s.closePortal(p)
	}
	p.message = append(p.message[:0], frame...)
	if err := p.bind.Decode(p.message); err != nil {
		return nil, err
	}
	st, err := s.findStatement(p.bind.Statement)
	if err != nil {
		return nil, err
	}
	if err := s.revalidate(st); err != nil {
		return nil, err
	}
	if err := checkBinding(&p.bind, st); err != nil {
		return nil, err
	}
	p.name, p.stmt, p.depth, p.done = string(p.bind.Portal), st, len(s.tx.savepoints), false
	if s.portals[p.name] != nil {
		return nil, pgerr.New(pgerr.DuplicateCursor, fmt.Sprintf(`cursor "%s" already exists`, p.name), "")
	}
	if len(s.portals) >= maxPortals {
		return nil, pgerr.New(pgerr.LimitExceeded, fmt.Sprintf("a client may have %d portals open", maxPortals),
			"Close the portals that are no longer needed.")
	}
	s.portals[p.name] = p
	return p, nil
}

func checkBinding(bind *pgwire.Bind, st *statement) error {
	var fault string
	switch params, formats, results := len(bind.Params), len(bind.ParamFormats), len(bind.ResultFormats); {
	case formats > 1 && formats != params:
		fault = fmt.Sprintf("bind message has %d parameter formats but %d parameters", formats, params)
	case params != len(st.params()):
		fault = fmt.Sprintf(`bind message supplies %d parameters, but prepared statement "%s" requires %d`,
			params, bind.Statement, len(st.params()))
	case results > 1 && st.fields() != nil && results != len(st.fields()) && !st.describedAnew():
		fault = fmt.Sprintf("bind message has %d result formats but query has %d columns", results, len(st.fields()))
	default:
		return nil
	}
	return pgerr.New(pgerr.ProtocolViolation, fault, "")
}

// start runs a portal for the first time.
func (s *Session) start(p *portal, owes owed, limit int) error {
	last, err := s.syncFollows()
	if err != nil {
		return err
	}
	x := &s.current
	*x = s.bind(p.stmt, &p.bind.Binding, owes)
	x.limit, x.more = limit, !last
	// A batch is one transaction, but what cannot run in one commits at once.
	if x.more && !x.plan.NoTransaction && !ownsTransaction(x.plan) {
		s.begin()
	}
	if limit != 0 && s.tx.phase != idle {
		x.portal = p
	}
	if limit == bindOnly && !x.plan.Repeatable && !s.bindsOnNode(x) {
		return s.acknowledge(x)
	}
	p.done = x.portal == nil
	if err := s.executeObserved(x); err != nil {
		return err
	}
	p.done = p.branch == nil && p.spool == nil
	return nil
}

func ownsTransaction(plan *routing.Plan) bool {
	return plan.Kind == routing.Commit || plan.Kind == routing.Rollback || plan.Kind == routing.TwoPhase ||
		plan.Kind == routing.Discard || plan.Kind == routing.Empty
}

// bindsOnNode reports whether a Bind alone can be passed on, to have its values
// checked and its snapshot taken now.
func (s *Session) bindsOnNode(x *execution) bool {
	_, whole := s.oneNode(x)
	return whole && x.plan.Kind != routing.CopyIn && x.plan.Effects&^pipelinedEffects == 0 && !x.plan.NoTransaction
}

// openOn notes that the portal is to stay open on a node, and returns its name there.
func (p *portal) openOn(b *branch) string {
	p.branch = b
	if p.name == "" {
		return unnamedOnNode
	}
	return p.name
}

// resume serves an Execute that does not directly follow its Bind.
func (s *Session) resume(p *portal, limit int) error {
	if err := s.refresh(); err != nil {
		return err
	}
	switch {
	case s.tx.phase == failed && !endsFailure(p.stmt.plan):
		return errFailedTransaction
	case p.branch != nil:
		b := p.branch
		b.conn.Execute(p.openOn(b), limit)
		b.conn.Sync()
		b.expectRows(p.stmt.fields(), p.bind.ResultFormats)
		return s.forward(b, 0)
	case p.spool != nil:
		return s.sendSpooled(p.spool, limit)
	case p.done && p.stmt.plan.Kind == routing.Read:
		return s.complete("SELECT 0")
	case p.done:
		return pgerr.New(pgerr.NotReady, fmt.Sprintf(`portal "%s" cannot be run`, p.name), "")
	}
	if err := s.revalidate(p.stmt); err != nil {
		return err
	}
	return s.start(p, 0, limit)
}

func (s *Session) closePortal(p *portal) {
	if b := p.branch; b != nil {
		b.conn.ClosePortal(p.openOn(b))
	}
	s.forgetPortal(p)
}

func (s *Session) forgetPortal(p *portal) {
	delete(s.portals, p.name)
	p.spool.close()
	p.branch, p.spool = nil, nil
	if cap(p.message) > clientBufferSize {
		p.message, p.bind = nil, pgwire.Bind{}
	}
}

// closePortals forgets the portals made under depth or more savepoints, which
// their nodes have dropped.
func (s *Session) closePortals(depth int) {
	if len(s.portals) == 0 {
		return
	}
	for _, p := range s.portals {
		if p.depth >= depth {
			s.forgetPortal(p)
		}
	}
}

// releasePortals hands the portals of released savepoints to the one around them.
func (s *Session) releasePortals(depth int) {
	for _, p := range s.portals {
		p.depth = min(p.depth, depth)
	}
}
