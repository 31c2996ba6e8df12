package cluster

import (
	"context"
	_ "embed"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

//go:embed sighting.sql
var sightingQuery string

// flushQuery commits a record, which sends all earlier ones to the standbys.
const flushQuery = "SELECT set_config('synchronous_commit', 'local', true), pg_logical_emit_message(true, 'pgshard', ''::text)"

// sighting is what one of a node's servers last said of its part in replication.
// It is immutable.
type sighting struct {
	address string
	// err is why the server could not be asked, or cannot be this node's. The rest is then unset.
	err error

	lineage  lineage
	timeline int32
	standby  bool
	// installed is true if the database has the node's identity.
	installed bool
	// position is how far a primary has written its log, or a standby replayed it.
	position int64
	// complete is the moment before which every acknowledged commit is within a primary's position.
	complete Moment
	// unflushed is true if a primary holds log that it has not offered to its standbys.
	unflushed bool
	recorded  timelines
}

func (s *sighting) isPrimary() bool { return s.err == nil && !s.standby }

// observer asks one server, on a connection that it keeps.
type observer struct {
	endpoint
	// cluster is the id that the server must have; empty for any.
	cluster   string
	conn      *pgx.Conn
	installed bool
}

func (o *observer) look(ctx context.Context) *sighting {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	s := &sighting{address: o.target.Address, lineage: lineage{node: o.name}, recorded: timelines{}}
	err := o.identify(ctx)
	if err == nil {
		err = o.read(ctx, s)
	}
	if err != nil {
		o.close(ctx)
		return &sighting{address: s.address, err: o.blame(err)}
	}
	return s
}

// identify connects, and refuses a server that is not the node's.
func (o *observer) identify(ctx context.Context) (err error) {
	if o.conn == nil {
		if o.conn, err = o.connect(ctx); err != nil {
			return err
		}
	}
	if o.installed {
		return nil
	}
	f, err := readFacts(ctx, o.conn)
	switch {
	case err != nil:
		return err
	case !f.Superuser:
		return errNotSuperuser
	case f.identity == nil:
		return nil
	}
	o.installed = true
	return f.identity.is(o.cluster, o.name)
}

func (o *observer) read(ctx context.Context, s *sighting) error {
	// A commit across nodes may be acknowledged while its part here is still prepared.
	var oldestPrepared time.Duration
	asked := Now()
	err := o.conn.QueryRow(ctx, sightingQuery, txn.Prefix).
		Scan(&s.standby, &s.lineage.system, &s.timeline, &s.position, &s.unflushed, &oldestPrepared)
	s.installed, s.complete = o.installed, asked-Moment(oldestPrepared)
	if err != nil || !o.installed {
		return err
	}

	var of lineage
	var timeline int32
	rows, _ := o.conn.Query(ctx, "SELECT node, system, timeline FROM pgshard.timeline")
	_, err = pgx.ForEachRow(rows, []any{&of.node, &of.system, &timeline}, func() error {
		s.recorded[of] = timeline
		return nil
	})
	// An earlier release's schema is updated only once its primary is chosen.
	if pgerr.Is(err, pgerr.UndefinedTable) {
		return nil
	}
	return err
}

// tell records other nodes' promotions on a primary, and flushes its log if asked to.
func (o *observer) tell(ctx context.Context, news timelines, flush bool) {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	var batch pgx.Batch
	for of, timeline := range news {
		batch.Queue("SELECT pgshard.record_timeline($1, $2, $3)", of.node, of.system, timeline)
	}
	if flush {
		batch.Queue(flushQuery)
	}
	if batch.Len() > 0 {
		_ = o.conn.SendBatch(ctx, &batch).Close() // the next sighting shows what is still to do
	}
}

func (o *observer) close(ctx context.Context) {
	if o.conn != nil {
		_ = o.conn.Close(ctx)
	}
	o.conn, o.installed = nil, false
}
