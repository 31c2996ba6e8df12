package cluster

import (
	"slices"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
)

// maxTrail bounds the sightings that are kept for a replica that lags.
const maxTrail = 1024

// Moment is a reading of this process's steady clock.
type Moment int64

var clockStart = time.Now()

// Now returns the present Moment, which is above zero.
func Now() Moment { return Moment(time.Since(clockStart)) }

// trail is the recent sightings of a primary, oldest first. A standby that has
// replayed to the position of one has every commit that was complete by then.
// So a reader needs only a clock to know whether a replica has its writes.
type trail []*sighting

func (t trail) extend(primary *sighting, lag time.Duration) trail {
	horizon := Now() - Moment(lag)
	t = slices.DeleteFunc(t, func(s *sighting) bool { return s.complete < horizon })
	if n := len(t); n == maxTrail || n > 0 && t[n-1].position == primary.position {
		t = t[:n-1]
	}
	return append(t, primary)
}

// caughtUp returns the moment before which a standby has every commit, or 0.
func (t trail) caughtUp(standby *sighting) (moment Moment) {
	for _, primary := range t {
		if standby.follows(primary) && standby.position >= primary.position {
			moment = max(moment, primary.complete)
		}
	}
	return moment
}

func (s *sighting) follows(primary *sighting) bool {
	return s.standby && s.lineage == primary.lineage && s.timeline == primary.timeline
}

// measure works out how far each server has caught up, from the sightings of all.
func (f *family) measure(seen []*sighting, lag time.Duration) {
	if f.reign.err() == nil {
		f.trail = f.trail.extend(f.holder, lag)
	}
	for i, s := range f.servers {
		s.caughtUp.Store(int64(f.trail.caughtUp(seen[i])))
	}
}

// NoteWrite is called when a client's transaction that may have written has ended.
// It returns the moment to give Replica so that the client sees those writes.
func (c *Cluster) NoteWrite() Moment {
	// The reload that turns replica reads on sets a later moment for everybody.
	if !c.State().Config.Routing.ReplicaReads {
		return 0
	}
	now := Now()
	for last := c.lastWrite.Load(); last < int64(now) && !c.lastWrite.CompareAndSwap(last, int64(now)); {
		last = c.lastWrite.Load()
	}
	return now
}

// LastWrite returns the latest moment that NoteWrite has returned.
func (c *Cluster) LastWrite() Moment { return Moment(c.lastWrite.Load()) }

// Replica returns the pools of a replica of the named node, in which it is node
// 0, or nil if none will do. The replica is within the lag bound, has the schema
// and placement of the newest State, and has every commit made before since.
// The same choice gets the same replica for as long as that one will do.
func (c *Cluster) Replica(node string, since Moment, choice uint32) *pool.Set {
	f := c.lookout.family(node)
	if !f.hasReplicas() {
		return nil
	}
	since = max(since, c.State().staleBefore())
	var room [8]*server
	fit := room[:0]
	for _, s := range f.servers {
		if Moment(s.caughtUp.Load()) >= since {
			fit = append(fit, s)
		}
	}
	if len(fit) > 0 {
		return fit[int(choice)%len(fit)].pools
	}
	// A replica has often caught up since the last look.
	for _, s := range f.servers {
		select {
		case s.woken <- struct{}{}:
		default:
		}
	}
	return nil
}

// staleBefore returns the moment that a replica must have caught up to for any read.
func (s *State) staleBefore() Moment {
	return max(s.published, Now()-Moment(s.Config.Routing.ReplicaLag()))
}

// ReplicaStatus is one of a node's servers other than its current primary.
type ReplicaStatus struct {
	Address string `json:"address"`
	// BehindBytes is the log that it has yet to replay.
	BehindBytes int64 `json:"behind_bytes"`
	ServesReads bool  `json:"serves_reads"`
	// Fault is why it is not a standby of the primary.
	Fault string `json:"fault,omitempty"`
}

// replicaStatus describes a node's servers, but for the one at that address.
func (c *Cluster) replicaStatus(node, address string) (replicas []ReplicaStatus) {
	c.lookout.mu.Lock()
	defer c.lookout.mu.Unlock()
	f, state := c.lookout.family(node), c.State()
	if f == nil || f.reign == nil {
		return nil
	}
	for _, s := range f.servers {
		seen := s.seen.Load()
		if seen == nil || seen.address == address {
			continue
		}
		status := ReplicaStatus{Address: seen.address}
		switch {
		case seen.err != nil:
			status.Fault = explain(seen.err)
		case !seen.standby:
			status.Fault = "it acts as a primary, and is sent nothing; make it a standby"
		case f.holder == nil || !seen.follows(f.holder):
			status.Fault = "it does not follow the primary"
		default:
			status.BehindBytes = max(0, f.holder.position-seen.position)
			status.ServesReads = state != nil && state.Config.Routing.ReplicaReads && Moment(s.caughtUp.Load()) >= state.staleBefore()
		}
		replicas = append(replicas, status)
	}
	return replicas
}
