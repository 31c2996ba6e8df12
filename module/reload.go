package module

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/session"
)

// Caddy reloads in this order: new Provision, new Start, swap, old Stop, old
// Cleanup. A reload can fail at any point before the swap, so what outlives a
// config is changed only after it, by activateCurrent.

// What outlives a config.
var (
	sessions = session.NewServer()
	clusters = caddy.NewUsagePool()

	activation sync.Mutex
	// active is the app in force, if any. It stays so while Caddy exits.
	active atomic.Pointer[App]
	// newest is the last app to have been provisioned. It may yet fail to start.
	newest atomic.Pointer[App]
)

// activateCurrent puts the app of Caddy's current config in force.
func activateCurrent() {
	activation.Lock()
	defer activation.Unlock()
	current, err := caddy.ActiveContext().AppIfConfigured(appID)
	if err != nil && !caddy.Exiting() {
		active.Store(nil)
	}
	if err != nil || current == active.Load() {
		return
	}
	a := current.(*App)
	for name, config := range a.configs {
		a.running[name].Apply(config)
	}
	active.Store(a)
	for socket, server := range a.sockets {
		socket.serve(server)
	}
	close(a.activated)
}

// awaitActivation watches for the swap, which Caddy announces to no one. It is
// needed when there is no earlier app, whose Stop would follow the swap.
func (a *App) awaitActivation() {
	tick := time.NewTicker(2 * time.Millisecond)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			activateCurrent()
		case <-a.activated:
			return
		case <-a.ctx.Done():
			return
		}
	}
}

// awaitOutcome returns once the app is in force, or its config has failed.
func (a *App) awaitOutcome() {
	select {
	case <-a.activated:
	case <-a.ctx.Done():
	}
}

// activeClusters returns the clusters in force, by name. The map is read-only.
func activeClusters() map[string]*cluster.Cluster {
	if a := active.Load(); a != nil {
		return a.running
	}
	return nil
}

type pooledCluster struct{ *cluster.Cluster }

func (c pooledCluster) Destruct() error {
	sessions.Evict(c.Cluster)
	c.Close()
	return nil
}

func holdCluster(name string) *cluster.Cluster {
	held, _, _ := clusters.LoadOrNew(name, func() (caddy.Destructor, error) {
		return pooledCluster{cluster.New(name, logger)}, nil
	})
	return held.(pooledCluster).Cluster
}

func releaseCluster(name string) {
	_, _ = clusters.Delete(name) // Destruct cannot fail
}

// withHint adds the remedy, which Postgres's errors keep apart from their text.
func withHint(err error) error {
	if e, ok := errors.AsType[*pgerr.Error](err); ok && e.Hint != "" {
		return fmt.Errorf("%w. %s", err, e.Hint)
	}
	return err
}
