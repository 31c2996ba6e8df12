package session

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"math"
	"net"
	"sync"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
)

const (
	maxCachedGreetings = 4096
	descriptionBytes   = 32 << 20
	// firstPID is above every process id, so that none is mistaken for a backend's.
	firstPID = 1 << 24
)

// Server holds the sessions of a process. It outlives reloads.
type Server struct {
	descriptions *otter.Cache[pool.StatementID, *description]
	greetings    *otter.Cache[greetingKey, *greeting]
	closing      atomic.Bool

	mu       sync.Mutex
	sessions map[uint32]*Session
	tenants  map[*cluster.Cluster]*tenant
	lastPID  uint32
	// emptied is closed when the last session of a closing server ends.
	emptied chan struct{}
}

// tenant is what the sessions of one cluster have in common.
type tenant struct {
	clients int
	// roles counts the clients of each role.
	roles     map[string]int
	listeners listeners
}

// client is a connection that has logged in.
type client struct {
	conn    net.Conn
	cluster *cluster.Cluster
	user    string
	key     *pgwire.ScramKey
	// defaults changes when the role's or the database's settings are altered.
	defaults string
	// settings are the startup parameters and options, by lower-case name.
	settings map[string]string
	// limit is the role's CONNECTION LIMIT, or -1.
	limit int
	// secretSize is the length of its cancel secret.
	secretSize int
}

// NewServer returns a Server with no sessions.
func NewServer() *Server {
	return &Server{
		descriptions: otter.Must(&otter.Options[pool.StatementID, *description]{
			MaximumWeight: descriptionBytes,
			Weigher:       func(_ pool.StatementID, d *description) uint32 { return d.weight() },
		}),
		greetings: otter.Must(&otter.Options[greetingKey, *greeting]{MaximumSize: maxCachedGreetings}),
		sessions:  map[uint32]*Session{},
		tenants:   map[*cluster.Cluster]*tenant{},
		lastPID:   firstPID,
	}
}

// run converses with a client until it leaves. It tells the client of any error
// that it returns.
func (srv *Server) run(c client) error {
	s := newSession(srv, c)
	err := srv.admit(s)
	if err == nil {
		defer srv.dismiss(s)
		defer s.close()
		err = s.converse()
	}
	if err != nil {
		s.out = pgwire.AppendFatal(s.out, pgerr.From(err))
		_ = s.flush() // the client may be gone
	}
	return err
}

func (srv *Server) admit(s *Session) error {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if srv.closing.Load() {
		return errShutdown
	}
	t := srv.tenants[s.cluster]
	if t == nil {
		t = &tenant{roles: map[string]int{}, listeners: listeners{cluster: s.cluster}}
	}
	if limit := s.pools.Config().MaxClients; t.clients >= limit {
		return pgerr.New(pgerr.TooManyConnections, fmt.Sprintf("sorry, too many clients already: max_clients is %d", limit),
			"Close idle connections, or raise max_clients in the pool block.")
	}
	if user := s.login.user; s.login.limit >= 0 && t.roles[user] >= s.login.limit {
		return pgerr.New(pgerr.TooManyConnections, fmt.Sprintf(`too many connections for role "%s"`, user),
			"Close idle connections, or raise the role's CONNECTION LIMIT.")
	}
	t.clients++
	t.roles[s.login.user]++
	srv.tenants[s.cluster], s.tenant = t, t
	for taken := true; taken; _, taken = srv.sessions[s.pid] {
		srv.lastPID = max(firstPID, (srv.lastPID+1)&math.MaxInt32)
		s.pid = srv.lastPID
	}
	s.secret = make([]byte, s.login.secretSize)
	_, _ = rand.Read(s.secret) // never fails
	srv.sessions[s.pid] = s
	return nil
}

func (srv *Server) dismiss(s *Session) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	delete(srv.sessions, s.pid)
	s.tenant.roles[s.login.user]--
	if s.tenant.clients--; s.tenant.clients == 0 {
		delete(srv.tenants, s.cluster)
	}
	if len(srv.sessions) == 0 && srv.emptied != nil {
		close(srv.emptied)
		srv.emptied = nil
	}
}

// Clients returns the number of a cluster's clients.
func (srv *Server) Clients(c *cluster.Cluster) int {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if t := srv.tenants[c]; t != nil {
		return t.clients
	}
	return 0
}

// cancel serves a CancelRequest.
func (srv *Server) cancel(pid uint32, secret []byte) {
	srv.mu.Lock()
	s := srv.sessions[pid]
	srv.mu.Unlock()
	if s != nil && subtle.ConstantTimeCompare(secret, s.secret) == 1 {
		s.canceller.cancel(errCanceled)
	}
}

var errShutdown = pgerr.New(pgerr.AdminShutdown, "terminating connection because the proxy is shutting down",
	"Connect again; no transaction was left half done.")

// Shutdown ends each session once it is outside a transaction. When ctx ends it
// aborts the transactions that are still open.
func (srv *Server) Shutdown(ctx context.Context) {
	srv.mu.Lock()
	srv.closing.Store(true)
	if len(srv.sessions) == 0 {
		srv.mu.Unlock()
		return
	}
	if srv.emptied == nil {
		srv.emptied = make(chan struct{})
	}
	emptied := srv.emptied
	srv.mu.Unlock()

	srv.each((*Session).wake)
	select {
	case <-emptied:
		return
	case <-ctx.Done():
	}
	srv.each((*Session).evict)
	last, stop := context.WithTimeout(context.WithoutCancel(ctx), evictionTime)
	defer stop()
	select {
	case <-emptied:
	case <-last.Done():
	}
}

// Evict ends the sessions of a cluster that is no longer served.
func (srv *Server) Evict(c *cluster.Cluster) {
	srv.each(func(s *Session) {
		if s.cluster == c {
			s.evict()
		}
	})
}

func (srv *Server) each(do func(*Session)) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	for _, s := range srv.sessions {
		do(s)
	}
}

func (s *Session) appendKeyData(dst []byte) []byte {
	return pgwire.AppendBackendKeyData(dst, s.pid, s.secret)
}
