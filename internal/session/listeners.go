package session

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const (
	tapTimeout = 5 * time.Second
	// tapReview is how often a tap looks for new nodes, or dials a lost one again.
	tapReview = 250 * time.Millisecond
)

// listeners hears a cluster's notifications on one connection for each node, its
// taps, however many clients listen. Triggers notify on the node where they fire.
type listeners struct {
	cluster *cluster.Cluster

	mu       sync.Mutex
	channels map[string]map[*Session]struct{}
	taps     map[catalog.NodeID]*tap
}

type tap struct {
	// waiting are those who want to know when the tap has caught up; interrupt
	// ends its wait for a notification. Both are guarded by the listeners' lock.
	waiting   []chan<- error
	interrupt context.CancelFunc
}

// subscribe changes a session's channels, and returns once new ones are heard.
func (l *listeners) subscribe(s *Session, before, after []string) error {
	l.mu.Lock()
	if l.channels == nil {
		l.channels, l.taps = map[string]map[*Session]struct{}{}, map[catalog.NodeID]*tap{}
	}
	for _, channel := range before {
		if delete(l.channels[channel], s); len(l.channels[channel]) == 0 {
			delete(l.channels, channel)
		}
	}
	for _, channel := range after {
		if l.channels[channel] == nil {
			l.channels[channel] = map[*Session]struct{}{}
		}
		l.channels[channel][s] = struct{}{}
	}
	l.mu.Unlock()
	if !slices.ContainsFunc(after, func(channel string) bool { return !slices.Contains(before, channel) }) {
		return nil
	}
	return l.catchUp()
}

// catchUp returns once every tap is on the current channels and has posted what
// was notified before the call. Only the home node's failure is an error.
func (l *listeners) catchUp() (err error) {
	snapshot := l.cluster.State().Snapshot
	replies := map[catalog.NodeID]chan error{}
	l.mu.Lock()
	l.startTaps()
	for node, t := range l.taps {
		if node == snapshot.Home || snapshot.Members.Has(node) && l.cluster.Health(snapshot.Nodes[node].Name) == nil {
			replies[node] = make(chan error, 1)
			t.waiting = append(t.waiting, replies[node])
			t.interrupt()
		}
	}
	l.mu.Unlock()
	for node, reply := range replies {
		if failure := <-reply; failure != nil && node == snapshot.Home {
			err = pool.Unreachable(snapshot.Nodes[node].Name, failure)
		}
	}
	return err
}

func (l *listeners) startTaps() {
	for node := range l.cluster.State().Snapshot.Members.All() {
		if l.taps[node] == nil && len(l.channels) > 0 {
			l.taps[node] = &tap{interrupt: func() {}}
			go l.run(node, l.taps[node])
		}
	}
}

// run keeps a tap for as long as anybody listens.
func (l *listeners) run(node catalog.NodeID, t *tap) {
	line := tapLine{cluster: l.cluster, node: node}
	defer line.close()
	for {
		ctx, stop := context.WithTimeout(context.Background(), tapReview)
		l.mu.Lock()
		l.startTaps()
		waiting, channels := t.waiting, slices.Collect(maps.Keys(l.channels))
		t.waiting, t.interrupt = nil, stop
		ended := len(channels) == 0 || !l.cluster.State().Snapshot.Members.Has(node)
		if ended {
			delete(l.taps, node)
		}
		l.mu.Unlock()

		var err error
		if !ended {
			err = line.tune(channels, len(waiting) > 0, l.post)
		}
		for _, reply := range waiting {
			reply <- err
		}
		if ended {
			stop()
			return
		}
		if err == nil {
			err = line.hear(ctx, l.post)
		}
		if err != nil {
			l.lose(&line, err)
			<-ctx.Done()
		}
		stop()
	}
}

func (l *listeners) post(n *pgconn.Notification) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for s := range l.channels[n.Channel] {
		s.post(n, nil)
	}
}

// lose ends the listeners when the home node's tap breaks, as the loss of one
// Postgres would, so that they look for what they have missed.
func (l *listeners) lose(line *tapLine, cause error) {
	heard := line.conn != nil
	line.close()
	snapshot := l.cluster.State().Snapshot
	if !heard || line.node != snapshot.Home {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, sessions := range l.channels {
		for s := range sessions {
			s.post(nil, pool.Unreachable(snapshot.Nodes[line.node].Name, cause))
		}
	}
}

// tapLine is a tap's connection, as the service role.
type tapLine struct {
	cluster  *cluster.Cluster
	node     catalog.NodeID
	conn     *pgx.Conn
	channels []string
}

// tune listens on the channels. A round trip also brings in the notifications
// that are on their way, so one is made whenever somebody asks.
func (t *tapLine) tune(channels []string, asked bool, post func(*pgconn.Notification)) error {
	slices.Sort(channels)
	if t.conn != nil && !asked && slices.Equal(channels, t.channels) {
		return nil
	}
	ctx, stop := context.WithTimeout(context.Background(), tapTimeout)
	defer stop()
	if t.conn == nil {
		service := t.cluster.Service(t.node)
		if service == nil {
			return errors.New("it has left the cluster")
		}
		conn, err := pgx.ConnectConfig(ctx, service.Config().ConnConfig)
		if err != nil {
			return err
		}
		t.conn, t.channels = conn, nil
	}
	sql := "SELECT;" + forEachMissing("UNLISTEN ", t.channels, channels) + forEachMissing("LISTEN ", channels, t.channels)
	if _, err := t.conn.PgConn().Exec(ctx, sql).ReadAll(); err != nil {
		return err
	}
	t.channels = channels
	stop()
	return t.hear(ctx, post)
}

// forEachMissing gives a command for each of the channels that sorted lacks.
func forEachMissing(command string, channels, sorted []string) (sql string) {
	for _, channel := range channels {
		if _, found := slices.BinarySearch(sorted, channel); !found {
			sql += command + sqltext.Ident(channel) + ";"
		}
	}
	return sql
}

// hear posts the notifications at hand, and those that come until ctx ends.
func (t *tapLine) hear(ctx context.Context, post func(*pgconn.Notification)) error {
	for {
		n, err := t.conn.WaitForNotification(ctx)
		switch {
		case n != nil:
			post(n)
		case ctx.Err() != nil && !t.conn.IsClosed():
			return nil
		case err != nil:
			return err
		}
	}
}

func (t *tapLine) close() {
	if t.conn != nil {
		ctx, stop := context.WithTimeout(context.Background(), tapTimeout)
		defer stop()
		_ = t.conn.Close(ctx)
		t.conn = nil
	}
}
