package cluster

import (
	"context"
	"encoding/json"
	"reflect"

	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// converge is the task of the converging loop. The first run that reaches the
// home node publishes the first state, whether or not the layout can be met.
func (c *Cluster) converge(ctx context.Context) error {
	config := c.config.Load()
	if c.identity.Load() == nil {
		if err := c.found(ctx, config); err != nil {
			return err
		}
	}
	if config != c.declared.Load() {
		c.admitting.Store(true)
		if err := c.declare(ctx, config); err != nil {
			return err
		}
	}
	err := c.admitNodes(ctx)
	c.admitting.Store(false)
	if c.State() == nil {
		c.awaitQuickMoves(ctx)
		c.publish()
	}
	return err
}

// declaration is the argument of pgshard.declare_layout.
type declaration struct {
	Digest   string         `json:"digest"`
	Layout   catalog.Layout `json:"layout"`
	Insist   bool           `json:"insist"`
	Approved bool           `json:"approved"`
}

// declarationOf keeps the part of a layout that all proxies follow. How to
// reach a node is each proxy's own affair.
func declarationOf(config *Config) declaration {
	layout := config.Layout
	layout.Home, layout.Functions, layout.Nodes = "", nil, nil
	for _, spec := range config.Layout.Nodes {
		layout.Nodes = append(layout.Nodes, catalog.NodeSpec{Name: spec.Name, Drain: spec.Drain})
	}
	text, _ := json.Marshal(layout) // plain values cannot fail
	return declaration{Digest: digest(string(text)), Layout: layout}
}

// declare records a config's layout on the home node and loads the catalog.
//
// A reload to another layout always puts it in force. A start does not if the
// layout was in force before: this proxy has missed a change, and must not undo it.
func (c *Cluster) declare(ctx context.Context, config *Config) error {
	home := member{Name: c.identity.Load().Home}
	if err := c.arrange(c.nodes.roster()); err != nil {
		return err
	}
	if n := c.nodes.all()[home.Name]; n != nil {
		_ = n.watching.await(ctx) // the next call reports its fault
	}
	recorded, err := call[*roster](ctx, &c.nodes, home, opRoster, nil)
	if err != nil {
		return err
	}
	for _, spec := range config.Layout.Nodes {
		m := recorded.member(spec.Name)
		if (spec.Name == home.Name || m.Name != "") && !reflect.DeepEqual(m.Spec, spec) {
			if err := do(ctx, &c.nodes, home, opSetMember, member{Name: spec.Name, Spec: spec, Installed: spec.Name == home.Name}); err != nil {
				return err
			}
		}
	}

	d := declarationOf(config)
	earlier := c.declared.Load()
	d.Insist = earlier != nil && declarationOf(earlier).Digest != d.Digest
	if err := do(ctx, &c.nodes, home, opDeclareLayout, d); err != nil {
		return err
	}
	// Recovery starts before the load: what a dead proxy left prepared may hold locks that it needs.
	if c.view.Load() == nil {
		if err := c.arrange(recorded); err != nil {
			return err
		}
	}
	c.nodes.awaitChecks(ctx, func(string) bool { return true })
	v, err := c.refresh(ctx)
	if err != nil {
		return err
	}
	if v.roster().Digest != d.Digest {
		c.log.Warn("a later layout has superseded this proxy's, which follows the catalog",
			zap.String("remedy", "update its config, or run `caddy pgshard apply` to go back to this layout"))
	}
	c.declared.Store(config)
	return nil
}
