package cluster

import (
	"context"
	"errors"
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
	if config != c.declared {
		if err := c.declare(ctx, config); err != nil {
			return err
		}
	}
	v := c.view.Load()
	if c.settled != nil && c.settled.sameAs(v) {
		return nil
	}
	err := errors.Join(c.admitNodes(ctx), c.shiftTables(ctx), c.dismissNodes(ctx))
	if err == nil {
		c.settled = v
	}
	if c.State() == nil {
		c.publish()
	}
	return err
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
			if err := c.setMember(ctx, spec, spec.Name == home.Name); err != nil {
				return err
			}
		}
	}

	layout, digest := sharedLayout(config.Layout)
	declaration := struct {
		Digest string         `json:"digest"`
		Layout catalog.Layout `json:"layout"`
		Insist bool           `json:"insist"`
	}{Digest: digest, Layout: layout}
	if c.declared != nil {
		_, before := sharedLayout(c.declared.Layout)
		declaration.Insist = before != digest
	}
	if err := do(ctx, &c.nodes, home, opDeclareLayout, declaration); err != nil {
		return err
	}
	// Recovery starts before the load: what a dead proxy left prepared may hold locks that it needs.
	if err := c.arrange(recorded); err != nil {
		return err
	}
	c.nodes.awaitChecks(ctx)
	v, err := c.refresh(ctx)
	if err != nil {
		return err
	}
	if v.roster().Digest != digest {
		c.log.Warn("a later layout has superseded this proxy's, which follows the catalog", zap.String("remedy", "update its config"))
	}
	c.declared, c.settled = config, nil
	return nil
}

func (c *Cluster) setMember(ctx context.Context, spec catalog.NodeSpec, installed bool) error {
	home := member{Name: c.identity.Load().Home}
	return do(ctx, &c.nodes, home, opSetMember, member{Name: spec.Name, Spec: spec, Installed: installed})
}
