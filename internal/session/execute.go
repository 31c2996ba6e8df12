package session

import (
	"context"
	"fmt"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// execution is one run of a statement.
type execution struct {
	plan *routing.Plan
	args routing.Args
	// sql is the client's text, in the client's encoding.
	sql []byte
	// stmt is nil in the simple protocol.
	stmt *statement
	// binding has the client's parameters and the formats that it wants rows in.
	binding *pgwire.Binding
	owed    owed
	// limit is the most rows to send; 0 for all.
	limit int
	// portal is set when the client may come back for more rows.
	portal *portal
	// more is true when the client has not asked for the answer yet.
	more bool
}

// owed is the replies that a client expects before a statement's rows.
type owed uint8

const (
	owesParse owed = 1 << iota
	owesBind
	// owesDescription is a RowDescription or NoData, owesFields only the former.
	owesDescription
	owesFields
)

var errFailedTransaction = pgerr.New(pgerr.InFailedTransaction,
	"current transaction is aborted, commands ignored until end of transaction block", "")

func (s *Session) env() pghash.Env {
	return pghash.Env{
		SameEncoding: s.settings.codec == nil && s.snapshot.Encoding == "UTF8",
		TimeZone:     s.settings.timeZone, DateStyle: s.settings.dateStyle,
	}
}

// plan plans a statement under the newest schema.
func (s *Session) plan(text *routing.Text, raw []byte) (*routing.Plan, error) {
	if err := s.refresh(); err != nil {
		return nil, err
	}
	plan, err := s.scope.Plan(text)
	if s.tx.phase == failed && (err != nil || !endsFailure(plan)) {
		return nil, errFailedTransaction
	}
	if err != nil {
		return nil, s.ownErrorFirst(err, raw, nil)
	}
	if s.crossesMove(plan) {
		if err := s.pass.Enter(s.ctx, s.accessFor(plan)); err != nil {
			return nil, err
		}
		return s.plan(text, raw)
	}
	return plan, nil
}

func endsFailure(plan *routing.Plan) bool {
	switch plan.Kind {
	case routing.Empty, routing.Commit, routing.Rollback, routing.RollbackTo:
		return true
	default:
		return plan.Kind == routing.TwoPhase && plan.Control.Tag == prepareTransactionTag
	}
}

// ownErrorFirst replaces a refusal by what Postgres finds wrong with the
// statement, if anything: that is the user's real problem.
func (s *Session) ownErrorFirst(err error, raw []byte, types []uint32) error {
	if e := pgerr.From(err); e.Code != pgerr.NotSupported || e.Routine != "" || s.tx.busy() {
		return err
	}
	raw = routing.WithoutPlacement(raw, s.settings.backslashQuotes)
	if _, own := s.describeRaw(raw, types); own != nil && !pgerr.Is(own, pgerr.InFailedTransaction) {
		return own
	}
	return err
}

// execute runs a statement and answers the client.
func (s *Session) execute(x *execution) error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	if x.plan.Effects.Any(catalog.SessionState) && x.plan.Effects.Any(catalog.ChangesSchema) && !x.plan.NoTransaction {
		// The client's temporary tables must be read again before anything else runs.
		s.begin()
	}
	if x.plan.Effects.Any(catalog.LastValue) {
		if err := s.takeLastValues(x); err != nil {
			return err
		}
	}
	if err := s.prepareFor(x); err != nil {
		return err
	}
	var err error
	node, whole := s.oneNode(x)
	s.noteRoute(x.plan.Kind, whole)
	if whole {
		err = s.relay(x, node)
	} else {
		err = s.runAcknowledged(x)
	}
	if err = s.followSequences(x, err); err != nil {
		return err
	}
	if err = s.followUp(x); err == nil {
		s.endStatement()
	}
	return err
}

// oneNode returns the node that can be sent the client's own text, if any.
func (s *Session) oneNode(x *execution) (catalog.NodeID, bool) {
	if x.plan.Kind == routing.Write && x.plan.Cursor != nil {
		return s.cursorNode(x)
	}
	switch x.plan.Kind {
	case routing.Read, routing.Write, routing.Local, routing.CopyIn, routing.CopyOut:
		node, whole := x.plan.OneNode(&x.args, s.tx.nodes)
		return node, whole && x.plan.SessionView == ""
	default:
		return 0, false
	}
}

// prepareFor does what must come before a statement reaches any node.
func (s *Session) prepareFor(x *execution) error {
	s.tx.effects, s.tx.sequences, s.tx.noTables = x.plan.Effects, &x.plan.Sequences, x.plan.NoTables && s.tx.depth == 0
	if len(x.plan.Settings) > 0 {
		s.noteCustom(s.settingNames(x))
	}
	if x.plan.Control != nil || x.plan.Kind == routing.Empty || x.plan.NoSnapshot {
		return nil
	}
	if err := s.takeSnapshots(); err != nil || !x.plan.Measures {
		return err
	}
	return s.measure()
}

// followUp learns what a statement has done to the client's session.
func (s *Session) followUp(x *execution) error {
	const lasting = catalog.ChangesSettings | catalog.SessionState | catalog.Notifies
	if x.plan.Control != nil || !x.plan.Effects.Any(lasting) && len(s.tx.noticed) == 0 {
		return nil
	}
	s.tx.notified = s.tx.notified || x.plan.Effects.Any(catalog.Notifies)
	if err := s.followSettings(x); err != nil {
		return err
	}
	return s.followTemporary(x)
}

// endStatement releases the connections of a statement that was its own transaction.
func (s *Session) endStatement() {
	if s.tx.phase == idle && s.tx.depth == 0 {
		s.release(true)
	}
}

// run does the work of a statement that is not simply relayed.
func (s *Session) run(x *execution) error {
	switch x.plan.Kind {
	case routing.Empty:
		return s.emit(pgwire.AppendFrame(nil, pgwire.MsgEmptyQuery, nil))
	case routing.Read:
		if x.plan.SessionView != "" {
			return s.runOverSessionView(x)
		}
		return s.orOwnError(x, s.runRead(x))
	case routing.Write:
		return s.orOwnError(x, s.runWrite(x))
	case routing.CopyIn:
		return s.runCopyIn(x)
	case routing.CopyOut:
		return s.runCopyOut(x)
	case routing.DDL:
		return s.runDDL(x)
	case routing.Explain:
		return s.runExplain(x)
	case routing.Inspect:
		return s.runInspect(x)
	case routing.Declare:
		return s.runDeclare(x)
	case routing.Fetch:
		return s.runFetch(x)
	case routing.CloseCursor:
		return s.runCloseCursor(x)
	case routing.Execute:
		return s.runExecute(x)
	case routing.Local:
		return pgerr.Refuse("the proxy cannot tell which node this call belongs on",
			"Give the routing argument as a constant or a parameter, or set pgshard.key.")
	default:
		return s.runControl(x)
	}
}

func (s *Session) orOwnError(x *execution, err error) error {
	if err == nil || x.stmt != nil {
		return err
	}
	return s.ownErrorFirst(err, x.sql, nil)
}

// runControl runs a statement that acts on the session, and answers with its tag.
func (s *Session) runControl(x *execution) error {
	control := *x.plan.Control
	var err error
	switch x.plan.Kind {
	case routing.Begin:
		err = s.runBegin(&control)
	case routing.Commit, routing.Rollback:
		err = s.runEnd(x.plan.Kind, &control)
	case routing.Savepoint:
		err = s.runSavepoint(&control)
	case routing.Release:
		err = s.runRelease(&control)
	case routing.RollbackTo:
		err = s.runRollbackTo(&control)
	case routing.TwoPhase:
		err = s.runTwoPhase(x, &control)
	case routing.SetTransaction:
		err = s.runSetTransaction(x)
	case routing.Set:
		err = s.runSet(x)
	case routing.Discard:
		err = s.runDiscard(x)
	case routing.Prepare:
		err = s.runPrepare(x)
	case routing.Deallocate:
		err = s.runDeallocate(&control)
	case routing.Listen, routing.Unlisten:
		s.begin()
		s.tx.listens = append(s.tx.listens, listenStep{control.Name, x.plan.Kind == routing.Listen})
	default:
		err = fmt.Errorf("no way to run a statement of kind %d", x.plan.Kind)
	}
	if err != nil {
		return err
	}
	return s.complete(control.Tag)
}

// runInner plans and runs sql as part of the current statement. Its answer, from
// the RowDescription to the CommandComplete, goes to sink. A frame is valid only
// during the call.
func (s *Session) runInner(sql string, types []uint32, binding *pgwire.Binding, sink func(pgwire.Frame) error) error {
	st, err := s.newStatement(s.encode([]byte(sql)), types)
	if err != nil {
		return err
	}
	if err := s.describeStatement(st); err != nil {
		return err
	}
	outerSink, outerEffects, outerSequences := s.sink, s.tx.effects, s.tx.sequences
	s.sink = sink
	s.tx.depth++
	defer func() {
		s.sink, s.tx.effects, s.tx.sequences, s.tx.depth = outerSink, outerEffects, outerSequences, s.tx.depth-1
	}()
	x := s.bind(st, binding, owesFields)
	return s.execute(&x)
}

// branchRole says what a statement with these effects makes of its nodes.
func branchRole(effects catalog.Effects) txn.BranchRole {
	switch {
	case effects.Any(catalog.Notifies | catalog.UsesTemporary):
		return txn.MustDecide
	case effects.Any(catalog.Writes | catalog.ChangesSchema | catalog.Opaque):
		return txn.Writer
	}
	return txn.Reader
}
