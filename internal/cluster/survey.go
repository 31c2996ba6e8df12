package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
)

// survey is a look at every node of a config, which changes nothing.
type survey struct {
	config *Config
	nodes  []surveyed
}

type surveyed struct {
	endpoint
	// facts is nil if err is set.
	facts *facts
	err   error
}

func takeSurvey(ctx context.Context, config *Config) *survey {
	seen, known := sightServers(ctx, config)
	ctx, cancel := context.WithTimeout(ctx, 2*connectTimeout)
	defer cancel()
	s := &survey{config: config, nodes: make([]surveyed, len(config.Layout.Nodes))}
	var visits sync.WaitGroup
	for i, spec := range config.Layout.Nodes {
		node := &s.nodes[i]
		node.endpoint = config.endpoint(spec)
		if node.aim(seen[spec.Name], known); node.err != nil {
			continue
		}
		visits.Go(func() {
			node.err = node.visit(ctx, func(conn *pgx.Conn) error {
				found, err := readFacts(ctx, conn)
				if err == nil {
					node.facts = found
				}
				return err
			})
		})
	}
	visits.Wait()
	return s
}

// sightServers looks once at each node's servers, if any node has replicas.
func sightServers(ctx context.Context, config *Config) (byNode map[string][]*sighting, known timelines) {
	if !slices.ContainsFunc(config.Layout.Nodes, hasReplicas) {
		return nil, nil
	}
	byNode, known = map[string][]*sighting{}, timelines{}
	var looks sync.WaitGroup
	for _, spec := range config.Layout.Nodes {
		endpoints := config.endpoints(spec)
		seen := make([]*sighting, len(endpoints))
		byNode[spec.Name] = seen
		for i, e := range endpoints {
			looks.Go(func() {
				o := &observer{endpoint: e}
				defer o.close(ctx)
				seen[i] = o.look(ctx)
			})
		}
	}
	looks.Wait()
	for _, seen := range byNode {
		for _, s := range seen {
			known.learn(s)
		}
	}
	return byNode, known
}

// aim points a node that has replicas at its primary.
func (n *surveyed) aim(seen []*sighting, known timelines) {
	if len(seen) < 2 {
		return
	}
	primary, err := known.choose(seen)
	if n.err = n.blame(err); err == nil {
		n.target.Address = primary.address
	}
}

func (s *survey) named(name string) *surveyed {
	for i := range s.nodes {
		if s.nodes[i].name == name {
			return &s.nodes[i]
		}
	}
	return nil
}

func (s *survey) declaredHome() string {
	return cmp.Or(s.config.Layout.Home, s.config.Layout.Nodes[0].Name)
}

// identity returns that of the declared home node, or else of any node that has
// one: a new node at the top of the list must not found a second cluster.
func (s *survey) identity() *identity {
	for _, node := range append([]surveyed{*s.named(s.declaredHome())}, s.nodes...) {
		if node.facts != nil && node.facts.identity != nil {
			return node.facts.identity
		}
	}
	return nil
}

// home returns the recorded home node, or the declared one of a new cluster.
func (s *survey) home(id *identity) (*surveyed, error) {
	if id == nil {
		return s.named(s.declaredHome()), nil
	}
	home := s.named(id.Home)
	switch {
	case home == nil:
		return nil, &unfitError{fmt.Sprintf("node %s holds the cluster's catalog, but has no line", id.Home), "add its `node` line"}
	case home.facts != nil && home.facts.Superuser && home.facts.identity == nil:
		return nil, home.blame(errBlank)
	}
	return home, nil
}

var errBlank = &unfitError{"its database is not the one that the cluster has used", "correct the address, or restore the node"}

// faults reports what is wrong with the nodes that answered.
func (s *survey) faults(id *identity) error {
	home, err := s.home(id)
	if err != nil {
		return err
	}
	var faults []error
	for _, node := range s.nodes {
		switch {
		case node.facts != nil:
			faults = append(faults, node.blame(node.facts.fit(node.name, id, home.facts, len(s.nodes) == 1)))
		case !unreachable(node.err):
			faults = append(faults, node.err)
		}
	}
	return errors.Join(faults...)
}

// fit runs every check of a server that is to be the named node. id and home may be nil.
func (f *facts) fit(name string, id *identity, home *facts, alone bool) error {
	err := f.check(alone)
	if err == nil && f.identity != nil && id != nil {
		err = f.identity.is(id.Cluster, name)
	}
	if err == nil && home != nil {
		err = f.agree(home)
	}
	return err
}

// Check returns the reason why config cannot be applied, if there is one. It
// changes nothing, and passes over nodes that are down.
func (c *Cluster) Check(ctx context.Context, config Config) error {
	if err := c.checkNodes(ctx, &config); err != nil || c.State() == nil {
		return err
	}
	if declarationOf(&config).Digest == declarationOf(c.config.Load()).Digest {
		return nil
	}
	// What cannot be vetted now is vetted again before it moves.
	if _, err := c.foresee(ctx, &config); !unreachable(err) {
		return nonLockError(err)
	}
	return nil
}

// checkNodes refuses unfit nodes, a change of home, and new nodes that hold other data.
func (c *Cluster) checkNodes(ctx context.Context, config *Config) error {
	s := takeSurvey(ctx, config)
	id, running := cmp.Or(c.identity.Load(), s.identity()), c.State() != nil
	if err := s.faults(id); err != nil {
		return err
	}
	if running && s.declaredHome() != id.Home {
		return &unfitError{fmt.Sprintf("the home node is %s and cannot be changed", id.Home), "add the line `home " + id.Home + "`"}
	}
	home, _ := s.home(id) // faults has reported its error
	for _, node := range s.nodes {
		m := c.nodes.roster().member(node.name)
		switch {
		case node.facts == nil || home.facts == nil || node.name == home.name:
		case m.Installed && node.facts.identity == nil:
			return node.blame(errBlank)
		case node.facts.identity == nil || running && m.Name == "" && !c.nodes.roster().declares(node.name):
			if err := checkJoinerAt(ctx, home.endpoint, node.endpoint); !unreachable(err) && err != nil {
				return err
			}
		}
	}
	return nil
}

func checkJoinerAt(ctx context.Context, home, joiner endpoint) error {
	return home.visit(ctx, func(from *pgx.Conn) error {
		return joiner.visit(ctx, func(to *pgx.Conn) error {
			_, err := checkJoiner(ctx, from, to)
			return err
		})
	})
}

// found finds the home node and makes sure that it has a catalog.
func (c *Cluster) found(ctx context.Context, config *Config) error {
	s := takeSurvey(ctx, config)
	id := s.identity()
	home, err := s.home(id)
	if err != nil {
		return err
	}
	if home.err != nil {
		return home.err
	}
	if err := home.facts.fit(home.name, id, nil, len(s.nodes) == 1); err != nil {
		return home.blame(err)
	}
	return home.visit(ctx, func(conn *pgx.Conn) error {
		installed, err := install(ctx, conn, cmp.Or(id, newIdentity(home.name)), home.name)
		if err == nil {
			c.nodes.homeFacts.Store(home.facts)
			c.identity.Store(installed)
		}
		return err
	})
}
