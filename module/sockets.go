package module

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/mholt/caddy-l4/layer4"
	"go.uber.org/zap"
)

// layer4 opens a new socket on each reload, which resets the connections that
// wait in the old one's queue, and it stops accepting for good when file
// descriptors run out. So the app listens on behalf of each layer4 server that
// has a pgshard handler. That server's routes run as they are.

// acceptPause is the wait after a failed accept, for a descriptor to come free.
const acceptPause = 100 * time.Millisecond

var (
	openSockets = caddy.NewUsagePool()
	ourHandler  = regexp.MustCompile(`"handler"\s*:\s*"` + appID + `"`)
)

// server is a layer4 server that the app listens for.
type server struct {
	*layer4.Server
	addresses []caddy.NetworkAddress
	routes    layer4.Handler
	log       *zap.Logger
}

// adoptServers takes from l4 the stream servers that have a pgshard handler. It
// runs while l4 provisions that handler, whose route still has its JSON.
func (a *App) adoptServers(l4 *layer4.App) {
	// A copy, since l4 is ranging over its map and must still provision them all.
	left := maps.Clone(l4.Servers)
	for name, candidate := range l4.Servers {
		if addresses, ok := streamAddresses(candidate); ok && slices.ContainsFunc(candidate.Routes, hasOurHandler) {
			a.servers = append(a.servers, &server{Server: candidate, addresses: addresses, log: a.log.Named("layer4")})
			delete(left, name)
		}
	}
	l4.Servers = left
}

func hasOurHandler(route *layer4.Route) bool {
	return slices.ContainsFunc(route.HandlersRaw, func(raw json.RawMessage) bool { return ourHandler.Match(raw) })
}

// streamAddresses returns one address for each port. It leaves datagrams, and
// the reporting of mistakes, to layer4.
func streamAddresses(s *layer4.Server) (addresses []caddy.NetworkAddress, ok bool) {
	for _, text := range s.Listen {
		address, err := caddy.ParseNetworkAddress(caddy.NewReplacer().ReplaceAll(text, ""))
		if err != nil || !strings.HasPrefix(address.Network, "tcp") && address.Network != "unix" && address.Network != "fd" {
			return nil, false
		}
		addresses = append(addresses, address.Expand()...)
	}
	return addresses, true
}

func (a *App) openSockets() error {
	a.sockets = map[*socket]*server{}
	for _, s := range a.servers {
		unmatched := layer4.HandlerFunc(func(*layer4.Connection) error { return nil })
		s.routes = s.Routes.Compile(s.log, time.Duration(s.MatchingTimeout), unmatched)
		for _, address := range s.addresses {
			socket, err := holdSocket(address)
			if err != nil {
				return err
			}
			if a.sockets[socket] != nil {
				socket.release()
				return fmt.Errorf("layer4 listens on %s twice; put its routes in one block", address)
			}
			a.sockets[socket] = s
		}
	}
	return nil
}

func (a *App) closeSockets() {
	activation.Lock()
	defer activation.Unlock()
	for socket := range a.sockets {
		socket.release()
	}
	a.sockets = nil
}

// socket is a listener that stays open for as long as some config names it.
type socket struct {
	address  string
	listener net.Listener
	server   atomic.Pointer[server]
}

func holdSocket(address caddy.NetworkAddress) (*socket, error) {
	held, _, err := openSockets.LoadOrNew(address.String(), func() (caddy.Destructor, error) {
		listener, err := address.Listen(context.Background(), 0, net.ListenConfig{})
		if err != nil {
			return nil, err
		}
		return &socket{address: address.String(), listener: listener.(net.Listener)}, nil
	})
	if err != nil {
		return nil, err
	}
	return held.(*socket), nil
}

func (s *socket) release() {
	if _, err := openSockets.Delete(s.address); err != nil {
		logger.Error("closing a listener", zap.String("address", s.address), zap.Error(err))
	}
}

func (s *socket) Destruct() error { return s.listener.Close() }

// serve sends new connections to srv. Until the first call they wait in the queue.
func (s *socket) serve(srv *server) {
	if s.server.Swap(srv) == nil {
		go s.accept()
	}
}

func (s *socket) accept() {
	for failing := false; ; {
		conn, err := s.listener.Accept()
		switch {
		case err == nil:
			failing = false
			go s.server.Load().handle(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			if !failing {
				logger.Error("cannot accept connections; trying again", zap.String("address", s.address), zap.Error(err))
			}
			failing = true
			time.Sleep(acceptPause)
		}
	}
}

func (s *server) handle(conn net.Conn) {
	defer conn.Close()
	if err := s.routes.Handle(layer4.WrapConnection(conn, nil, s.log)); err != nil {
		s.log.Error("handling connection", zap.Stringer("remote", conn.RemoteAddr()), zap.Error(err))
	}
}
