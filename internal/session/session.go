package session

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net"
	"sync/atomic"

	"github.com/caddy-pgshard/caddy-pgshard/internal/activity"
	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Session is one client's conversation.
type Session struct {
	server  *Server
	tenant  *tenant
	cluster *cluster.Cluster
	pass    *cluster.Pass
	pools   *pool.Set
	login   client
	role    *pool.Role
	pid     uint32
	secret  []byte

	conn net.Conn
	in   *pgwire.Reader
	output
	// evicted is set, from outside, to end the session even in a transaction.
	evicted atomic.Bool
	// fatal ends the session once the current message is dealt with.
	fatal error

	// ctx ends when the client cancels the current statement.
	ctx       context.Context
	canceller canceller

	// These are what the current statement runs under; refresh sets them.
	config   *cluster.Config
	snapshot *catalog.Snapshot
	scope    *routing.Scope
	// meaning sums up what the meaning of SQL text depends on. It is 0 while that
	// is particular to this client, and statements are then not kept prepared.
	meaning uint64
	scoped  scoping

	settings *settings
	greeting *greeting
	// reported is the settings that the client was last told of.
	reported *settings
	// custom lists the custom settings that the client has ever set.
	custom []string

	tx transaction
	// kept holds the connections that stay with the client between transactions.
	kept      map[catalog.NodeID]*pool.Conn
	temporary *routing.Temporary
	// seeded is true once the client has seeded random().
	seeded bool
	// wrote is when the client last wrote, perhaps on an earlier connection.
	wrote cluster.Moment

	statements     map[string]*statement
	statementBytes int
	portals        map[string]*portal
	// skipping is true from an error in the extended protocol to the next Sync.
	skipping bool
	pipeline pipeline
	inbox    inbox

	cursors   cursors
	sequences sequences

	meter *activity.Meter
	// spread is the running statement's strategy; empty if it touches no rows.
	spread routing.Strategy

	// These are reused from one statement to the next.
	text    routing.Text
	current execution
	unnamed portal
	job     pool.Job
	lifted  pgwire.Binding
	want    pool.Want
}

// scoping is what a session's scope was derived from.
type scoping struct {
	spec     routing.ScopeSpec
	settings *settings
}

func newSession(srv *Server, c client) *Session {
	s := &Session{
		server: srv, cluster: c.cluster, pass: c.cluster.NewPass(), pools: c.cluster.Pools(), login: c, meter: c.cluster.Activity.Meter(),
		conn: c.conn, in: pgwire.NewReader(c.conn, clientBufferSize), wrote: c.cluster.LastWrite(),
		statements: map[string]*statement{}, portals: map[string]*portal{}, kept: map[catalog.NodeID]*pool.Conn{},
	}
	s.in.Limit = maxMessageSize
	s.ctx = s.canceller.renew()
	return s
}

func (s *Session) converse() error {
	if err := s.greet(); err != nil {
		return err
	}
	for s.fatal == nil {
		frame, err := s.awaitMessage()
		if errors.Is(err, errClientGone) || err == nil && frame.Type() == pgwire.MsgTerminate {
			return nil
		} else if err != nil {
			return err
		}
		s.handle(frame)
	}
	if errors.Is(s.fatal, errClientGone) {
		return nil
	}
	return s.fatal
}

func (s *Session) handle(frame pgwire.Frame) {
	if s.skipping && frame.Type() != pgwire.MsgSync {
		return
	}
	var err error
	switch frame.Type() {
	case pgwire.MsgQuery:
		s.endCycle(s.handleQuery(frame))
	case pgwire.MsgFunctionCall:
		s.endCycle(s.handleFunctionCall(frame))
	case pgwire.MsgSync:
		s.endCycle(s.settle())
	case pgwire.MsgParse:
		err = s.handleParse(frame)
	case pgwire.MsgBind:
		err = s.handleBind(frame, 0)
	case pgwire.MsgDescribe:
		err = s.handleDescribe(frame)
	case pgwire.MsgExecute:
		err = s.handleExecute(frame)
	case pgwire.MsgClose:
		err = s.handleClose(frame)
	case pgwire.MsgFlush:
		err = s.settle()
	case pgwire.MsgCopyData, pgwire.MsgCopyDone, pgwire.MsgCopyFail:
		// The rest of a COPY that has already failed.
	default:
		s.fatal = pgerr.New(pgerr.ProtocolViolation, fmt.Sprintf("invalid frontend message type %d", frame.Type()), "")
	}
	if err != nil {
		s.fail(err)
		s.skipping = true
	}
}

// endCycle ends a Query or a batch: it commits an implicit transaction, and says
// that the session is ready.
func (s *Session) endCycle(err error) {
	if err == nil && s.tx.phase == implicit {
		if err = s.commit(); err != nil {
			s.retractTag()
		}
	}
	if err != nil {
		s.fail(err)
	}
	if s.tx.phase == idle {
		s.closePortals(0)
		s.pass.End()
	}
	s.skipping = false
	if s.ctx.Err() != nil && !s.evicted.Load() {
		s.ctx = s.canceller.renew()
	}
	if s.fatal == nil {
		s.sendReady()
	}
}

// fail reports an error, unless an earlier statement's comes first, and aborts
// the transaction.
func (s *Session) fail(err error) {
	if earlier := s.settle(); earlier != nil {
		err = earlier
	}
	err = s.tx.watch.Cause(err)
	s.countRefusal(err)
	s.abort()
	switch {
	case errors.Is(err, errClientGone):
		s.fatal = err
	case s.evicted.Load():
		s.fatal = errShutdown
	case s.fatal == nil:
		s.out = pgwire.AppendError(s.out, s.encodeError(pgerr.From(err)))
	}
}

var meaningSeed = maphash.MakeSeed()

// refresh takes up the newest schema, and outside a transaction the newest config.
func (s *Session) refresh() error {
	if s.snapshot = s.tx.private; s.snapshot == nil {
		state, err := s.pass.Ready(s.ctx)
		if err != nil {
			return err
		}
		if s.snapshot = state.Snapshot; s.tx.phase == idle {
			s.config = &state.Config
		}
	}
	spec := routing.ScopeSpec{
		Snapshot: s.snapshot, Config: s.config.Routing, Temporary: s.temporary, Role: s.settings.role,
		SearchPath: s.settings.searchPath, Key: s.settings.key, BackslashQuotes: s.settings.backslashQuotes,
	}
	if now := (scoping{spec, s.settings}); now != s.scoped {
		s.scoped, s.scope, s.meaning = now, s.cluster.Planner().Scope(spec), 0
		if !s.snapshot.Private && s.temporary == nil {
			type dependencies struct {
				cluster *cluster.Cluster
				epoch   int64
				parsing string
			}
			s.meaning = maphash.Comparable(meaningSeed, dependencies{s.cluster, s.snapshot.Epoch, s.settings.parsing}) | 1
		}
	}
	return nil
}

// close gives back all that the session holds.
func (s *Session) close() {
	s.pipeline.reset()
	s.rollback()
	s.closePortals(0)
	for _, conn := range s.kept {
		conn.Discard()
	}
	_ = s.listenOn(nil) // cannot fail
	s.pass.Close()
	s.canceller.cancel(errClientGone)
}
