// Package module is the glue to Caddy: the pgshard app, its layer4 handler,
// their Caddyfile syntax, the admin API and the commands. It holds no logic of
// the proxy itself.
package module

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddytls"
	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
)

const (
	appID              = "pgshard"
	defaultGracePeriod = 30 * time.Second
	// checkTimeout bounds how long a reload waits to hear from the nodes.
	checkTimeout = 30 * time.Second
)

var errNoCluster = errors.New("pgshard has no cluster; add `cluster <name> { … }` to the global pgshard block")

func init() {
	caddy.RegisterModule(new(App))
}

// App makes several Postgres servers answer as one. Clients reach its clusters
// through the layer4 handler `pgshard`.
//
// A reload drops no client and no transaction. Open connections use the new
// config from their next transaction, and a reload that fails changes nothing.
type App struct {
	// The clusters, by the name that clients give as their dbname.
	Clusters map[string]*Cluster `json:"clusters"`
	// How long open transactions get to finish when Caddy exits. Default: Caddy's
	// own grace_period, or 30s if it has none.
	GracePeriod caddy.Duration `json:"grace_period,omitempty"`

	ctx     caddy.Context
	log     *zap.Logger
	configs map[string]cluster.Config

	// What the handlers of this config ask of it.
	servers      []*server
	managedNames map[string]struct{}

	// What it holds from Start on.
	running map[string]*cluster.Cluster
	sockets map[*socket]*server
	// activated is closed once this config is the one in force.
	activated chan struct{}
}

// CaddyModule returns the Caddy module information.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: appID, New: func() caddy.Module { return new(App) }}
}

// Provision checks the config. It dials nothing, since `caddy validate` runs it.
func (a *App) Provision(ctx caddy.Context) error {
	a.ctx, a.log, a.activated = ctx, ctx.Logger(), make(chan struct{})
	a.configs, a.managedNames = map[string]cluster.Config{}, map[string]struct{}{}
	for _, name := range slices.Sorted(maps.Keys(a.Clusters)) {
		declared := cmp.Or(a.Clusters[name], new(Cluster))
		config, err := declared.resolve(name)
		if err != nil {
			return fmt.Errorf("cluster %s: %w", name, err)
		}
		if config.ServicePassword == "" && declared.ServiceRole.Password != "" {
			a.log.Warn("the service role's password is a placeholder with no value", zap.String("cluster", name))
		}
		a.configs[name] = config
	}
	newest.Store(a)
	return cmp.Or(notNegative("grace_period", a.GracePeriod), registerMetrics(ctx))
}

// Start takes hold of clusters and sockets, and asks the nodes whether the
// config can work. It changes nothing yet: another app may still fail to start.
func (a *App) Start() error {
	if err := a.checkClusters(); err != nil {
		return err
	}
	if err := a.manageCertificates(); err != nil {
		return err
	}
	if err := a.openSockets(); err != nil {
		a.closeSockets()
		return err
	}
	go a.awaitActivation()
	return nil
}

func (a *App) checkClusters() error {
	ctx, cancel := context.WithTimeout(a.ctx, checkTimeout)
	defer cancel()
	a.running = map[string]*cluster.Cluster{}
	for name, config := range a.configs {
		a.running[name] = holdCluster(name)
		if err := a.running[name].Check(ctx, config); err != nil {
			return fmt.Errorf("cluster %s: %w", name, withHint(err))
		}
	}
	return nil
}

func (a *App) manageCertificates() error {
	if len(a.managedNames) == 0 {
		return nil
	}
	tlsApp, err := a.ctx.App("tls")
	if err != nil {
		return err
	}
	return tlsApp.(*caddytls.TLS).Manage(a.managedNames)
}

// Stop hands over to the config that is now in force, if there is one.
func (a *App) Stop() error {
	activateCurrent()
	a.closeSockets()
	return nil
}

// Cleanup lets go of the clusters. On exit it first lets transactions finish.
func (a *App) Cleanup() error {
	if caddy.Exiting() && len(a.running) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), a.gracePeriod())
		defer cancel()
		sessions.Shutdown(ctx)
	}
	// An app that failed to start, or whose config failed after it, is not stopped.
	a.closeSockets()
	for name := range a.running {
		releaseCluster(name)
	}
	return nil
}

func (a *App) gracePeriod() time.Duration {
	period := a.GracePeriod
	if httpApp, err := a.ctx.AppIfConfigured("http"); err == nil {
		period = cmp.Or(period, httpApp.(*caddyhttp.App).GracePeriod)
	}
	return cmp.Or(time.Duration(period), defaultGracePeriod)
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)
