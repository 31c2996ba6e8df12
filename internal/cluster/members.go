package cluster

import (
	"context"
	"errors"
	"fmt"
)

// admitNodes makes members of the declared nodes that have the home node's schema.
func (c *Cluster) admitNodes(ctx context.Context) error {
	v := c.view.Load()
	var faults []error
	changed := false
	for _, spec := range c.config.Load().Layout.Nodes {
		m, theirs := v.roster().member(spec.Name), v.mirrors[spec.Name]
		switch {
		case m.Installed || !v.roster().declares(spec.Name):
			continue
		case m.Name != "" && theirs == nil:
			continue
		case m.Name == "":
			if err := c.mayJoin(v, spec.Name); err != nil {
				faults = append(faults, err)
				continue
			}
		}
		faults, changed = append(faults, c.setMember(ctx, spec, theirs != nil)), true
	}
	if changed {
		_, err := c.refresh(ctx)
		faults = append(faults, err)
	}
	return errors.Join(faults...)
}

// mayJoin lets a node that is down join only while there is no schema for it to miss.
func (c *Cluster) mayJoin(v *view, name string) error {
	theirs := v.mirrors[name]
	if theirs == nil {
		if err := c.Health(name); err != nil && (!v.home().blank() || !unreachable(err)) {
			return err
		}
		theirs = new(mirror)
	}
	if len(theirs.relations) != len(v.home().relations) {
		return fmt.Errorf("node %s does not have the home node's schema", name)
	}
	return nil
}

func (c *Cluster) dismissNodes(context.Context) error         { return nil }
func (c *Cluster) shiftTables(context.Context) error          { return nil }
func (c *Cluster) checkLayout(context.Context, *survey) error { return nil }
