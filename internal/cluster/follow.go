package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// estimateInterval is the time between readings of the planner's row counts.
	estimateInterval = 5 * time.Second
	// describeTimeout bounds the reading of one node's schema.
	describeTimeout = time.Minute
)

// loader is what refresh keeps from one run to the next.
type loader struct {
	// positions holds each node's own epoch, as of its mirror.
	positions map[string]int64
	estimated time.Time
	// release ends the hold that a notice on the home node asked for.
	release func()
	// reported is the last switch for which the mover can learn of this proxy's transactions.
	reported int32
}

// reading is the outcome of asking one node for its changes.
type reading struct {
	name   string
	mirror *mirror
	log    changeLog
	err    error
}

// follow is the task of the following loop. The first load is converge's.
func (c *Cluster) follow(ctx context.Context) error {
	if c.view.Load() == nil {
		return nil
	}
	_, err := c.refresh(ctx)
	return err
}

// refresh loads what has been committed on the nodes, and returns the new view.
// Only the home node must answer: any other keeps the mirror that it had.
func (c *Cluster) refresh(ctx context.Context) (*view, error) {
	select {
	case c.loading <- struct{}{}:
		defer func() { <-c.loading }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	earlier := c.view.Load()
	m, err := c.materialSoFar(ctx, earlier)
	if err != nil {
		return nil, err
	}
	readings := c.readNodes(ctx, &m)
	home := readings[0]
	if home.err != nil {
		return nil, home.err
	}

	positions, mirrors := map[string]int64{}, map[string]*mirror{}
	for _, r := range readings {
		if r.err != nil {
			r.mirror, r.log.Position = m.mirrors[r.name], c.loader.positions[r.name]
		}
		if r.mirror != nil {
			mirrors[r.name], positions[r.name] = r.mirror, r.log.Position
		}
	}
	m.mirrors, m.epoch, m.routes = mirrors, home.log.Position, c.config.Load().Layout.Functions
	c.loader.positions = positions
	v := nextView(m, earlier)
	return v, c.adopt(ctx, v, &home.log)
}

func (c *Cluster) materialSoFar(ctx context.Context, earlier *view) (material, error) {
	if earlier != nil {
		return earlier.material, nil
	}
	home := c.identity.Load().Home
	d, err := call[description](ctx, &c.nodes, member{Name: home}, opBuiltins, nil)
	return material{builtins: newBuiltins(&d), homeName: home}, err
}

func nextView(m material, earlier *view) *view {
	switch {
	case earlier == nil || !maps.Equal(m.mirrors, earlier.mirrors) || !slices.Equal(m.routes, earlier.routes):
		return buildView(m, earlier)
	case m.epoch != earlier.epoch:
		return earlier.at(m.epoch)
	}
	return earlier
}

// adopt makes v the newest view. What log says to hold is held before the epoch
// is acknowledged, and let go only after what it waited for is published.
func (c *Cluster) adopt(ctx context.Context, v *view, log *changeLog) error {
	if log.Held && c.loader.release == nil {
		c.loader.release = c.hold.take()
	}
	c.noteLapse(c.view.Load(), v, log)
	earlier := c.view.Swap(v)
	if earlier != v {
		c.gatePools()
		if c.State() != nil {
			c.publish()
		}
	}
	if !log.Held && c.loader.release != nil {
		c.loader.release()
		c.loader.release = nil
	}
	if err := c.followMove(ctx, v, log); err != nil {
		return err
	}
	c.txn.SetEpoch(v.epoch)
	return nil
}

// readNodes reads the home node first: a change that it shows as finished has
// then been committed on the others too.
func (c *Cluster) readNodes(ctx context.Context, m *material) []reading {
	estimate := time.Since(c.loader.estimated) > estimateInterval
	if estimate {
		c.loader.estimated = time.Now()
	}
	home := c.readNode(ctx, m, m.homeName, estimate)
	if home.err == nil {
		home.err = c.arrange(home.mirror.roster)
	}
	if home.err != nil {
		return []reading{home}
	}
	// A member that has just joined must be read before any statement is sent there.
	c.nodes.awaitChecks(ctx, home.mirror.roster.isMember)
	names := slices.DeleteFunc(slices.Collect(maps.Keys(c.nodes.all())), func(name string) bool { return name == m.homeName })
	readings := append([]reading{home}, make([]reading, len(names))...)
	var others sync.WaitGroup
	for i, name := range names {
		others.Go(func() { readings[1+i] = c.readNode(ctx, m, name, estimate) })
	}
	others.Wait()
	return readings
}

func (c *Cluster) readNode(ctx context.Context, m *material, name string, estimate bool) reading {
	r, node := reading{name: name}, member{Name: name}
	quick, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if r.log, r.err = call[changeLog](quick, &c.nodes, node, opChangesSince, c.loader.positions[name]); r.err != nil {
		return r
	}
	ctx, cancel = context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	r.mirror, _, r.err = m.mirrors[name].update(ctx, &c.nodes, node, r.log.inquiry(name == m.homeName))
	if r.err == nil && estimate {
		var rows map[uint32]float64
		rows, r.err = call[map[uint32]float64](ctx, &c.nodes, node, opEstimates, nil)
		r.mirror = r.mirror.withEstimates(rows)
	}
	return r
}

// listen wakes the following loop when the home node announces an epoch.
func (c *Cluster) listen() {
	for sleep(c.ctx, pollInterval/10) {
		id := c.identity.Load()
		if id == nil {
			continue
		}
		if home, err := c.nodes.usable(id.Home); err == nil {
			_ = home.visit(c.ctx, c.awaitEpochs) // polling covers for a broken connection
		}
	}
}

func (c *Cluster) awaitEpochs(conn *pgx.Conn) error {
	_, err := conn.Exec(c.ctx, "LISTEN pgshard_epoch")
	for err == nil {
		c.following.wake()
		_, err = conn.WaitForNotification(c.ctx)
	}
	return err
}
