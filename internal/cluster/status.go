package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/activity"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const (
	// statusTimeout bounds each wait for the nodes, so that one that hangs hides nothing else.
	statusTimeout = 5 * time.Second
	statusShapes  = 10
)

// Status is what an operator sees of a cluster, through one proxy.
type Status struct {
	Epoch   int64            `json:"epoch"`
	Nodes   []NodeStatus     `json:"nodes"`
	Pools   []PoolStatus     `json:"pools"`
	Tables  []TableStatus    `json:"tables"`
	InDoubt []DoubtStatus    `json:"in_doubt"`
	Shapes  []activity.Shape `json:"cross_node_statements"`
	// Warnings say what needs attention.
	Warnings []string `json:"warnings"`
}

// NodeStatus is the health of one node.
type NodeStatus struct {
	Name     string `json:"name"`
	Address  string `json:"address"`
	Home     bool   `json:"home"`
	Member   bool   `json:"member"`
	Draining bool   `json:"draining"`
	Healthy  bool   `json:"healthy"`
	Fault    string `json:"fault,omitempty"`
	// Replicas are the servers other than the current primary, which is at Address.
	Replicas []ReplicaStatus `json:"replicas,omitempty"`
}

// PoolStatus is one role's connections to one node.
type PoolStatus struct {
	Node    string `json:"node"`
	Role    string `json:"role"`
	InUse   int    `json:"in_use"`
	Idle    int    `json:"idle"`
	Waiting int    `json:"waiting"`
}

// TableStatus is where a table's rows are. A partitioned table includes its partitions.
type TableStatus struct {
	Name   string         `json:"name"`
	Policy catalog.Policy `json:"policy"`
	Key    []string       `json:"key,omitempty"`
	// Shares leaves out the nodes that did not answer.
	Shares []Share `json:"shares"`
}

// Share is one node's part of a table. Rows is an estimate for a large one.
type Share struct {
	Node  string `json:"node"`
	Rows  int64  `json:"rows"`
	Bytes int64  `json:"bytes"`
}

// DoubtStatus is a prepared transaction that recovery has yet to finish.
type DoubtStatus struct {
	Name    string  `json:"name"`
	Node    string  `json:"node"`
	Decider string  `json:"decider"`
	Seconds float64 `json:"seconds"`
}

// Status describes the cluster as far as its nodes answer.
func (c *Cluster) Status(ctx context.Context) Status {
	status := Status{Pools: []PoolStatus{}, Tables: []TableStatus{}, InDoubt: []DoubtStatus{}, Warnings: []string{}}
	if v, err := c.viewWithin(ctx, statusTimeout); err != nil {
		status.Warnings = append(status.Warnings, explain(err))
	} else {
		var faults []string
		status.Epoch = v.snapshot.Epoch
		status.Tables, faults = c.tableStatus(ctx, v)
		status.Warnings = slices.Concat(status.Warnings, faults, v.staleLines())
	}
	status.Nodes, status.Shapes = c.Nodes(), c.Activity.Crossing.Top(statusShapes)
	for _, p := range c.pools.Stats() {
		status.Pools = append(status.Pools, PoolStatus{Node: p.Node, Role: p.Role, InUse: p.Lent, Idle: p.Idle, Waiting: p.Waiting})
	}
	slices.SortFunc(status.Pools, func(a, b PoolStatus) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Role, b.Role)) })
	for _, d := range c.txn.InDoubt() {
		status.InDoubt = append(status.InDoubt, DoubtStatus{Name: d.Name, Node: d.Node, Decider: d.Decider, Seconds: d.Age.Seconds()})
	}
	return status
}

func (c *Cluster) viewWithin(ctx context.Context, timeout time.Duration) (*view, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the catalog did not load within %s", timeout))
	defer cancel()
	if _, err := c.Ready(ctx); err != nil {
		return nil, err
	}
	return c.view.Load(), nil
}

// Nodes returns what is known of each declared node and each member, without asking them.
func (c *Cluster) Nodes() []NodeStatus {
	members := c.nodes.roster()
	specs := c.config.Load().specsWith(members)
	id, nodes := cmp.Or(c.identity.Load(), new(identity)), make([]NodeStatus, len(specs))
	for i, spec := range specs {
		fault := errUnchecked
		if n := c.nodes.all()[spec.Name]; n != nil {
			fault, spec.Address = n.err(), n.target.Address
		}
		nodes[i] = NodeStatus{
			Name: spec.Name, Address: spec.Address, Home: spec.Name == id.Home, Member: members.isMember(spec.Name),
			Draining: spec.Drain, Healthy: fault == nil, Fault: explain(fault), Replicas: c.replicaStatus(spec.Name, spec.Address),
		}
	}
	return nodes
}

// staleLines names the table lines that SQL has renamed out from under.
func (v *view) staleLines() (stale []string) {
	lines := map[string]catalog.TableSpec{}
	for _, line := range v.roster().Layout.Tables {
		lines[line.Name] = line
	}
	for _, table := range v.home().tables() {
		line, declared := lines[cmp.Or(v.home().records[table.OID], new(record)).Line]
		if !declared || !table.isRoot() {
			continue
		}
		if name, _ := catalog.ParseName(line.Name); name != table.name() {
			stale = append(stale, fmt.Sprintf("the line `table %s` is stale: the table is now %s", line.Name, table.name()))
		} else if _, err := keyNumbers(table, line.Key); err != nil {
			stale = append(stale, fmt.Sprintf("the line `table %s` is stale: its key is now %s",
				line.Name, strings.Join(v.relations[table.OID].Placement.KeyNames(), " ")))
		}
	}
	return stale
}

func (c *Cluster) tableStatus(ctx context.Context, v *view) (tables []TableStatus, faults []string) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	members := v.roster().Members
	sizes, errs := make([]map[catalog.Name]Share, len(members)), make([]error, len(members))
	var asking sync.WaitGroup
	for i, m := range members {
		if n, err := c.nodes.usable(m.Name); err == nil {
			asking.Go(func() { sizes[i], errs[i] = n.tableSizes(ctx) })
		}
	}
	asking.Wait()
	for _, err := range errs {
		if err != nil {
			faults = append(faults, "cannot measure the tables of "+explain(err))
		}
	}

	tables = []TableStatus{}
	for _, table := range v.home().tables() {
		if !table.isRoot() {
			continue
		}
		p := &v.relations[table.OID].Placement
		status := TableStatus{Name: table.name().String(), Policy: p.Policy, Key: p.KeyNames(), Shares: []Share{}}
		for i, m := range members {
			if share, measured := sizes[i][table.name()]; measured && p.Nodes.Has(m.ID) {
				status.Shares = append(status.Shares, share)
			}
		}
		tables = append(tables, status)
	}
	slices.SortFunc(tables, func(a, b TableStatus) int { return cmp.Compare(a.Name, b.Name) })
	return tables, faults
}

const sizesQuery = `SELECT schema_name, table_name, rows, bytes
FROM json_to_recordset(pgshard.measure()) AS (schema_name text, table_name text, rows bigint, bytes bigint)`

func (n *node) tableSizes(ctx context.Context) (map[catalog.Name]Share, error) {
	sizes := map[catalog.Name]Share{}
	name, share := catalog.Name{}, Share{Node: n.name}
	rows, _ := n.service.Query(ctx, sizesQuery)
	_, err := pgx.ForEachRow(rows, []any{&name.Schema, &name.Name, &share.Rows, &share.Bytes}, func() error {
		sizes[name] = share
		return nil
	})
	return sizes, n.blame(err)
}
