package txn

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap"
)

const (
	// The node ends the connection of a proxy that hangs, which starts the lease's expiry.
	configureLease = `SET synchronous_commit = local; SET idle_session_timeout = '3s';
SET default_transaction_isolation = 'read committed'`
	insertLease = `
WITH superseded AS (DELETE FROM pgshard.lease WHERE proxy = $1 AND generation < $2)
INSERT INTO pgshard.lease SELECT $1, $2, pid, backend_start FROM pg_stat_get_activity(pg_backend_pid())`
	// A claim must outlive a crash of the node. An epoch need not.
	updateLease = `
WITH announced AS (
    INSERT INTO pgshard.newest_epoch AS n (epoch) VALUES ($4)
    ON CONFLICT (one) DO UPDATE SET epoch = greatest(n.epoch, excluded.epoch))
UPDATE pgshard.lease SET sole = $3, epoch = $4 WHERE proxy = $1 AND generation = $2
RETURNING set_config('synchronous_commit', CASE WHEN $5 THEN 'local' ELSE 'off' END, true)`
	deleteLease = `DELETE FROM pgshard.lease WHERE proxy = $1 AND generation = $2`
	listLeases  = `
SELECT proxy, generation, sole, epoch, (SELECT coalesce(max(epoch), 0) FROM pgshard.newest_epoch),
       CASE WHEN proxy = $1 THEN true
            ELSE EXISTS (SELECT FROM pg_stat_get_activity(l.pid) a WHERE a.backend_start = l.backend_start) END
FROM pgshard.lease l`

	// eagerInterval is the time between renewals while proxies wait for one another.
	eagerInterval = 5 * time.Millisecond
)

// leaseKey names a row of pgshard.lease. Each connection has its own.
type leaseKey struct{ Proxy, Generation int64 }

// leaseRow is a proxy's lease as the node shows it.
type leaseRow struct {
	leaseKey
	// Sole claims that the proxy may be using only its gate in memory.
	Sole               bool
	Epoch, NewestEpoch int64
	Connected          bool
}

// leaseholder renews one lease for as long as its connection lasts.
//
// It writes its row and then reads the others', each in a transaction of its
// own. So of a proxy that claims to be alone and one that joins, at least one
// sees the other.
type leaseholder struct {
	c    *Coordinator
	node *node
	conn *pgx.Conn
	key  leaseKey
	// claimed is what the row's column sole says, and claim what it should say.
	claimed, claim bool
	leavingSince   time.Time
	// disconnected is when each other lease was first seen without its connection.
	disconnected map[leaseKey]time.Time
}

// keepLease holds a lease on the node whenever the node can be reached.
func (c *Coordinator) keepLease(ctx context.Context, n *node) {
	for ctx.Err() == nil {
		h := &leaseholder{c: c, node: n, key: leaseKey{c.proxy, c.serial.Add(1)}}
		err := h.hold(ctx)
		last := n.lease.Load()
		next := &lease{term: c.serial.Add(1), at: time.Now()}
		if last.standing == absent {
			next.failure = err
		}
		n.lease.Store(next)
		c.changed.fire()
		h.close(ctx)

		switch {
		case ctx.Err() != nil:
		case last.standing != absent:
			c.log.Warn("lost the lease on a node", zap.String("node", n.Name), zap.Error(err))
			// Whatever broke this connection has probably broken the idle ones.
			n.Service.Reset()
		default:
			sleep(ctx, retryPause, nil)
			sleep(ctx, renewInterval, n.renewNow)
		}
	}
}

// hold gets the lease and renews it until something fails.
func (h *leaseholder) hold(ctx context.Context) error {
	if err := h.join(ctx); err != nil {
		return err
	}
	for {
		pause, err := h.renew(ctx)
		if err != nil {
			return err
		}
		if !sleep(ctx, pause, h.node.renewNow) {
			return ctx.Err()
		}
	}
}

func (h *leaseholder) join(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, serviceTimeout)
	defer cancel()
	pooled, err := h.node.Service.Acquire(ctx)
	if err != nil {
		return err
	}
	h.conn = pooled.Hijack()
	if _, err := h.conn.Exec(ctx, configureLease); err != nil {
		return err
	}
	_, err = h.conn.Exec(ctx, insertLease, h.key.Proxy, h.key.Generation)
	return err
}

// close ends the connection. If the proxy is leaving the node, it spares the others their wait.
func (h *leaseholder) close(ctx context.Context) {
	if h.conn == nil {
		return
	}
	leaving := ctx.Err() != nil
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), busyPause)
	defer cancel()
	if leaving {
		// The lease expires by itself if this fails.
		_, _ = h.conn.Exec(ctx, deleteLease, h.key.Proxy, h.key.Generation)
	}
	_ = h.conn.Close(ctx)
}

// renew publishes the node's next lease, and returns the pause before the one after.
func (h *leaseholder) renew(ctx context.Context) (time.Duration, error) {
	// A query that is cut short would take the connection with it, and close needs that.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), serviceTimeout)
	defer cancel()
	last := h.node.lease.Load()
	next := *last
	if epoch := h.c.epoch.Load(); h.claim != h.claimed || epoch != last.announced {
		if _, err := h.conn.Exec(ctx, updateLease, h.key.Proxy, h.key.Generation, h.claim, epoch, h.claim != h.claimed); err != nil {
			return 0, err
		}
		h.claimed, next.announced, next.announcedAt = h.claim, epoch, time.Now()
	}
	sent := time.Now()
	others, err := h.readOthers(ctx, &next)
	if err != nil {
		return 0, err
	}

	next.at, next.failure = time.Now(), nil
	if next.announced >= next.newestEpoch {
		next.until = sent.Add(leaseLife)
	}
	next.standing = h.standing(last.standing, others)
	h.claim = len(others) == 0 || next.standing == leaving
	if next.standing != last.standing && next.standing != leaving && (last.standing != leaving || next.standing != alone) {
		next.term = h.c.serial.Add(1)
	}
	h.node.lease.Store(&next)
	if next.term != last.term {
		h.node.recoverNow.ring()
	}
	h.c.changed.fire()
	return h.pause(&next), nil
}

// readOthers returns the other proxies' leases, and removes those that have expired.
func (h *leaseholder) readOthers(ctx context.Context, next *lease) ([]leaseRow, error) {
	result, _ := h.conn.Query(ctx, listLeases, h.key.Proxy)
	rows, err := pgx.CollectRows(result, pgx.RowToStructByPos[leaseRow])
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(rows, func(r leaseRow) bool { return r.leaseKey == h.key }) {
		return nil, pgx.ErrNoRows
	}
	next.newestEpoch, next.oldestEpoch = rows[0].NewestEpoch, noOthers

	var others []leaseRow
	disconnected := map[leaseKey]time.Time{}
	for _, r := range rows {
		since, known := h.disconnected[r.leaseKey]
		switch {
		case r.Proxy == h.key.Proxy:
			continue
		case r.Connected:
		case !known:
			disconnected[r.leaseKey] = time.Now()
		case time.Since(since) < leaseLife:
			disconnected[r.leaseKey] = since
		default:
			if _, err := h.conn.Exec(ctx, deleteLease, r.Proxy, r.Generation); err != nil {
				return nil, err
			}
			continue
		}
		others = append(others, r)
		next.oldestEpoch = min(next.oldestEpoch, r.Epoch)
	}
	h.disconnected = disconnected
	return others, nil
}

// standing is the one place where a lease passes from one standing to the next.
func (h *leaseholder) standing(last standing, others []leaseRow) standing {
	switch {
	case h.claimed && len(others) == 0:
		return alone
	case last == alone:
		h.leavingSince = time.Now()
		return leaving
	case last == leaving && time.Since(h.leavingSince) < leaseLife && h.c.hasUnguardedCommit():
		return leaving
	case slices.ContainsFunc(others, func(r leaseRow) bool { return r.Sole }):
		return queued
	default:
		return shared
	}
}

func (h *leaseholder) pause(l *lease) time.Duration {
	awaitingAcknowledgement := l.oldestEpoch < l.announced && time.Since(l.announcedAt) < leaseLife
	switch {
	case h.claim != h.claimed:
		return 0
	case l.standing == leaving, awaitingAcknowledgement:
		return eagerInterval
	case l.standing == queued:
		return retryPause
	default:
		return renewInterval
	}
}

func (c *Coordinator) hasUnguardedCommit() bool {
	return slices.ContainsFunc(c.commits.list(), func(t *commit) bool { return t.unguarded.Load() })
}
