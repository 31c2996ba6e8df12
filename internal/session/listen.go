package session

import (
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// maxInboxBytes bounds the notifications that wait for one client.
const maxInboxBytes = 64 << 20

// listenStep is a LISTEN or an UNLISTEN, which takes effect at commit.
type listenStep struct {
	// channel is empty for UNLISTEN *.
	channel string
	listen  bool
}

// inbox holds a client's notifications until it is between transactions.
type inbox struct {
	// channels is touched only by the session's goroutine.
	channels []string

	mu      sync.Mutex
	waiting []*pgconn.Notification
	bytes   int
	// broken ends the session: a client must know when it has missed some.
	broken error
}

// post is called from a tap's goroutine.
func (s *Session) post(n *pgconn.Notification, broken error) {
	box := &s.inbox
	box.mu.Lock()
	defer box.mu.Unlock()
	switch {
	case n == nil:
		box.broken = broken
	case box.bytes > maxInboxBytes:
		box.broken = pgerr.New(pgerr.LimitExceeded, "too many notifications are waiting for this client",
			"Read them sooner, and keep a listening client's transactions short.")
	default:
		box.waiting, box.bytes = append(box.waiting, n), box.bytes+len(n.Payload)+128
	}
	s.wake()
}

func (s *Session) deliverNotifications() {
	box := &s.inbox
	if len(box.channels) == 0 {
		return
	}
	box.mu.Lock()
	defer box.mu.Unlock()
	for _, n := range box.waiting {
		if slices.Contains(box.channels, n.Channel) {
			s.out = pgwire.AppendNotification(s.out, n.PID, string(s.encode([]byte(n.Channel))), string(s.encode([]byte(n.Payload))))
		}
	}
	if box.waiting, box.bytes = nil, 0; box.broken != nil {
		s.fatal = box.broken
	}
}

// commitListening wraps a commit. New channels are tapped before it, so that the
// client hears its own transaction's notifications, as in Postgres.
func (s *Session) commitListening(commit func() error) error {
	if len(s.tx.listens) == 0 {
		return commit()
	}
	before, after := s.inbox.channels, slices.Clone(s.inbox.channels)
	for _, step := range s.tx.listens {
		after = slices.DeleteFunc(after, func(channel string) bool { return step.channel == "" || channel == step.channel })
		if step.listen {
			after = append(after, step.channel)
		}
	}
	err := s.listenOn(slices.Concat(before, after))
	if err == nil {
		err = commit()
	}
	if err != nil {
		after = before
	}
	_ = s.listenOn(after) // only drops channels
	return err
}

func (s *Session) listenOn(channels []string) error {
	if len(channels) == 0 && len(s.inbox.channels) == 0 {
		return nil
	}
	before := s.inbox.channels
	s.inbox.channels = channels
	return s.tenant.listeners.subscribe(s, before, channels)
}
