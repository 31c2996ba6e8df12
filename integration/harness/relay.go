package harness

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

// Relay passes TCP connections on to a node, and can stop one at a chosen statement.
type Relay struct {
	// Addr goes into the node's line, in place of the node's own address.
	Addr string

	trap atomic.Pointer[trap]

	mu    sync.Mutex
	links []*Link
}

// Moment is when a trap springs.
type Moment string

// The moments of a statement.
const (
	// BeforeRequest keeps the statement from the node.
	BeforeRequest Moment = "before"
	// BeforeReply lets the node run the statement, and keeps its answer.
	BeforeReply Moment = "after"
)

type trap struct {
	text   []byte
	moment Moment
	sprung chan *Link
}

// Link is one connection through a Relay.
type Link struct {
	near, far net.Conn
	// pending is the trap that springs at the next reply.
	pending atomic.Pointer[trap]
	hung    atomic.Bool
}

// Cut closes both ends.
func (l *Link) Cut() {
	_ = l.near.Close()
	_ = l.far.Close()
}

// NewRelay starts a relay to a loopback address. It ends with the test.
func NewRelay(t testing.TB, target string) *Relay {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &Relay{Addr: listener.Addr().String()}
	t.Cleanup(func() {
		_ = listener.Close()
		r.CutAll()
	})
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := new(net.Dialer).DialContext(t.Context(), "tcp", target); err == nil {
				r.serve(&Link{near: near, far: far})
			} else {
				_ = near.Close()
			}
		}
	}()
	return r
}

// Trap catches the next request that holds text. From that moment its link hangs:
// it passes nothing, not even that one end has closed, until it is cut.
func (r *Relay) Trap(text string, moment Moment) <-chan *Link {
	t := &trap{[]byte(text), moment, make(chan *Link, 1)}
	r.trap.Store(t)
	return t.sprung
}

// CutAll cuts every link. New ones are still accepted.
func (r *Relay) CutAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.links {
		l.Cut()
	}
	r.links = slices.Delete(r.links, 0, len(r.links))
}

func (r *Relay) serve(l *Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.links = append(r.links, l)
	go l.pass(l.near, l.far, func(request []byte) *trap {
		t := r.trap.Load()
		if t == nil || !bytes.Contains(request, t.text) || !r.trap.CompareAndSwap(t, nil) {
			return nil
		}
		if t.moment == BeforeRequest {
			return t
		}
		l.pending.Store(t)
		return nil
	})
	go l.pass(l.far, l.near, func([]byte) *trap { return l.pending.Load() })
}

// pass copies one direction, until springs returns a trap for what has arrived.
func (l *Link) pass(from, to net.Conn, springs func([]byte) *trap) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if l.hung.Load() {
			return
		}
		if t := springs(buffer[:n]); t != nil {
			l.hung.Store(true)
			t.sprung <- l
			return
		}
		if err == nil {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			l.Cut()
			return
		}
	}
}
