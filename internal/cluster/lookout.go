package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const (
	// lookInterval is the time between two looks at a server.
	lookInterval = 200 * time.Millisecond
	// lookRest is the least time between them, when readers wait for a replica.
	lookRest = 20 * time.Millisecond
)

var errReplaced = errors.New("another of its servers has become the primary")

// lookout watches every server of a cluster that has replicas. It finds each
// node's primary, and how far the others have followed it.
type lookout struct {
	// families is by node name. It is replaced, never changed.
	families atomic.Pointer[map[string]*family]

	mu      sync.Mutex
	servers map[endpoint]*server
	known   timelines
}

// family is a node's servers, the declared one first.
type family struct {
	servers []*server
	*office
}

// office is the part of a family that outlasts a reload. The lookout's lock guards it.
type office struct {
	succession
	reign *reign
	trail trail
}

// server is one address of a node.
type server struct {
	endpoint
	// seen is nil until tried is closed.
	seen  atomic.Pointer[sighting]
	tried chan struct{}
	woken chan struct{}
	stop  context.CancelFunc

	// pools lends clients' connections while the server is a standby.
	pools *pool.Set
	// caughtUp is the Moment before which a standby has all of its primary's commits, or 0.
	caughtUp atomic.Int64
}

func (l *lookout) family(name string) *family {
	if families := l.families.Load(); families != nil {
		return (*families)[name]
	}
	return nil
}

func (f *family) hasReplicas() bool { return f != nil && len(f.servers) > 1 }

func hasReplicas(spec catalog.NodeSpec) bool { return len(spec.Replicas) > 0 }

// endpoints returns those of all of a node's servers, the declared one first.
func (config *Config) endpoints(spec catalog.NodeSpec) []endpoint {
	endpoints := []endpoint{config.endpoint(spec)}
	for _, spec.Address = range spec.Replicas {
		endpoints = append(endpoints, config.endpoint(spec))
	}
	return endpoints
}

// watchServers sets the lookout on these nodes, and returns once it has tried
// each server. Nodes without replicas are watched too, as keepers of the record.
func (c *Cluster) watchServers(config *Config, specs []catalog.NodeSpec) {
	if !slices.ContainsFunc(specs, hasReplicas) {
		specs = nil
	}
	l := &c.lookout
	l.mu.Lock()
	servers, families := map[endpoint]*server{}, map[string]*family{}
	for _, spec := range specs {
		f := &family{office: new(office)}
		if old := l.family(spec.Name); old != nil && hasReplicas(spec) {
			f.office = old.office
		}
		for _, e := range config.endpoints(spec) {
			if servers[e] = l.servers[e]; servers[e] == nil {
				servers[e] = c.openServer(e)
			}
			servers[e].pools.Configure(config.Pool, []pool.Node{c.identity.Load().poolNode(0, e)})
			f.servers = append(f.servers, servers[e])
		}
		families[spec.Name] = f
	}
	for e, s := range l.servers {
		if servers[e] == nil {
			s.stop()
		}
	}
	l.servers = servers
	l.families.Store(&families)
	l.mu.Unlock()

	for _, s := range servers {
		<-s.tried
	}
}

func (c *Cluster) openServer(e endpoint) *server {
	ctx, stop := context.WithCancel(c.ctx)
	s := &server{endpoint: e, tried: make(chan struct{}), woken: make(chan struct{}, 1), stop: stop, pools: pool.NewSet()}
	c.tasks.Go(func() {
		defer s.pools.Close()
		o := &observer{endpoint: e, cluster: c.identity.Load().Cluster}
		defer o.close(ctx)
		for c.lookAt(ctx, s, o); sleep(ctx, lookRest); c.lookAt(ctx, s, o) {
			select {
			case <-s.woken:
			case <-time.After(lookInterval - lookRest):
			case <-ctx.Done():
			}
		}
	})
	return s
}

// lookAt takes one sighting of a server, and acts on it.
func (c *Cluster) lookAt(ctx context.Context, s *server, o *observer) {
	seen := o.look(ctx)
	if s.seen.Swap(seen) == nil {
		close(s.tried)
	}
	if ctx.Err() != nil {
		return
	}
	s.pools.SetDown(0, seen.err)
	if c.review(s.name) {
		c.tasks.Go(c.rearrange)
	}
	if news, current := c.lookout.newsFor(seen); current {
		o.tell(ctx, news, seen.unflushed && c.config.Load().Routing.ReplicaReads && c.lookout.family(s.name).hasReplicas())
	}
}

// newsFor returns what a server should record, if it is its node's current primary.
func (l *lookout) newsFor(seen *sighting) (news timelines, current bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.family(seen.lineage.node)
	if f == nil || !seen.isPrimary() || !seen.installed || f.hasReplicas() && !f.heldBy(seen) {
		return nil, false
	}
	return l.known.newsFor(seen), true
}

func (o *office) heldBy(seen *sighting) bool {
	return o.reign != nil && o.reign.err() == nil && o.reign.address == seen.address
}

// review brings a node's reign and its replicas' standing up to date, and
// reports whether the reign is a new one.
func (c *Cluster) review(name string) (changed bool) {
	l := &c.lookout
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.family(name)
	if !f.hasReplicas() || !l.learn() {
		return false
	}
	seen := make([]*sighting, len(f.servers))
	for i, s := range f.servers {
		seen[i] = s.seen.Load()
	}
	address, err := f.decide(seen, l.known)
	old := f.reign
	if changed = old == nil || explain(old.err()) != explain(err) || err == nil && old.address != address; changed {
		f.reign, f.trail = newReign(cmp.Or(address, seen[0].address)), nil
		if err != nil {
			f.reign.end(err)
		} else {
			c.log.Info("found a node's primary", zap.String("node", name), zap.String("address", address), zap.Int32("timeline", f.holder.timeline))
		}
		// An address that a reload has taken away may be another name of the same server.
		if old != nil && slices.ContainsFunc(seen, func(s *sighting) bool { return s.address == old.address }) {
			old.end(cmp.Or(err, errReplaced))
		}
	}
	f.measure(seen, c.config.Load().Routing.ReplicaLag())
	return changed
}

// learn takes in what all servers know of promotions, and reports whether each has been tried.
func (l *lookout) learn() bool {
	for _, s := range l.servers {
		seen := s.seen.Load()
		if seen == nil {
			return false
		}
		l.known.learn(seen)
	}
	return true
}

// primary returns how to reach the node's primary.
func (c *Cluster) primary(config *Config, spec catalog.NodeSpec) endpoint {
	e := config.endpoint(spec)
	if hasReplicas(spec) {
		c.review(spec.Name)
		c.lookout.mu.Lock()
		defer c.lookout.mu.Unlock()
		e.reign = c.lookout.family(spec.Name).reign
		e.target.Address = e.reign.address
	}
	return e
}
