package module

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
	"github.com/caddy-pgshard/caddy-pgshard/merge"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// Cluster is several Postgres servers that answer as one database. Throughout,
// a number or duration of zero means its default.
type Cluster struct {
	// The database on the nodes. Default: the cluster's name. Placeholders such
	// as {env.NAME} work here, in the service role and in nodes' addresses and
	// TLS settings.
	Database string `json:"database,omitempty"`
	// A superuser on every node, for the proxy's own work. Clients' SQL never
	// runs as this role. Required.
	ServiceRole ServiceRole `json:"service_role"`
	// The nodes, and where data should be. A change moves the data, online.
	Catalog catalog.Layout `json:"catalog"`
	// Which statements may run, and where.
	Routing Routing `json:"routing,omitzero"`
	// How the answers of several nodes are combined.
	Merge Merge `json:"merge,omitzero"`
	// Transactions across nodes.
	Txn Txn `json:"txn,omitzero"`
	// Connections to the nodes.
	Pool Pool `json:"pool,omitzero"`
	// Log each statement that takes this long, without its literals and
	// parameters. Default: none are logged.
	SlowStatement caddy.Duration `json:"slow_statement,omitempty"`
}

// ServiceRole is the proxy's own login.
type ServiceRole struct {
	// The role's name, as it is stored.
	Name string `json:"name"`
	// Use a placeholder, {env.NAME} or {file./path}, to keep the password out of
	// the admin API and of Caddy's saved config.
	Password string `json:"password,omitempty"`
}

// Routing says which statements may run, and where.
type Routing struct {
	// Refuse statements that would ship rows between nodes, so that they are
	// caught in development.
	Strict bool `json:"strict,omitempty"`
	// Send reads of one node, outside a transaction, to its replicas. A client
	// still reads its own writes.
	ReplicaReads bool `json:"replica_reads,omitempty"`
	// How old a replica's data may be for it to get reads. Default: 1s.
	MaxReplicaLag caddy.Duration `json:"max_replica_lag,omitempty"`
}

// Merge bounds the combining of several nodes' answers.
type Merge struct {
	// The bytes that one statement may hold in the proxy. Past it the statement
	// fails with 53200. Default: 256 MiB.
	MemoryLimit int64 `json:"memory_limit,omitempty"`
}

// Txn tunes transactions across nodes.
type Txn struct {
	// How often to look for commits that a crash left unfinished. Each look costs
	// a query on every node. Default: 2s.
	RecoveryInterval caddy.Duration `json:"recovery_interval,omitempty"`
	// How long a transaction across nodes waits before the proxy looks for a
	// deadlock. Default: 100ms.
	DeadlockCheck caddy.Duration `json:"deadlock_check,omitempty"`
}

// Pool bounds the connections to nodes.
type Pool struct {
	// How long a client keeps a node connection: for one `transaction` (the
	// default) or for its whole `session`.
	Mode pool.Mode `json:"mode,omitempty"`
	// The most connections for each node and role. Default: 20.
	Size int `json:"size,omitempty"`
	// How long a statement waits for a connection before it fails. Default: 30s.
	WaitTimeout caddy.Duration `json:"wait_timeout,omitempty"`
	// The most clients of this cluster; more are refused with 53300. Default: 10000.
	MaxClients int `json:"max_clients,omitempty"`
	// How long an unused node connection stays open. Default: 5m.
	IdleTimeout caddy.Duration `json:"idle_timeout,omitempty"`
	// The most connections to one node, over all roles. Keep it below the node's
	// max_connections. Default: 80, or twice the size if that is greater.
	NodeLimit int `json:"node_limit,omitempty"`
}

var poolModes = []pool.Mode{pool.Transaction, pool.Session}

// resolve fills in placeholders, and checks the result.
func (c *Cluster) resolve(name string) (cluster.Config, error) {
	replacer := caddy.NewReplacer()
	expand := func(text string) string { return replacer.ReplaceKnown(text, "") }
	config := cluster.Config{
		Name:            name,
		Database:        cmp.Or(expand(c.Database), name),
		ServiceUser:     expand(c.ServiceRole.Name),
		ServicePassword: expand(c.ServiceRole.Password),
		SlowStatement:   time.Duration(c.SlowStatement),
		Layout:          expandLayout(c.Catalog, expand),
		Routing: routing.Config{
			Strict:        c.Routing.Strict,
			ReplicaReads:  c.Routing.ReplicaReads,
			MaxReplicaLag: time.Duration(c.Routing.MaxReplicaLag),
		},
		Merge: merge.Config{MemoryLimit: c.Merge.MemoryLimit},
		Txn: txn.Config{
			RecoveryInterval: time.Duration(c.Txn.RecoveryInterval),
			DeadlockCheck:    time.Duration(c.Txn.DeadlockCheck),
		},
		Pool: pool.Config{
			Mode:        c.Pool.Mode,
			Size:        c.Pool.Size,
			WaitTimeout: time.Duration(c.Pool.WaitTimeout),
			MaxClients:  c.Pool.MaxClients,
			IdleTimeout: time.Duration(c.Pool.IdleTimeout),
			NodeLimit:   c.Pool.NodeLimit,
		},
	}
	if config.ServiceUser == "" {
		return config, errNoServiceRole
	}
	return config, cmp.Or(checkClusterName(name), c.checkRanges(), checkAddresses(config.Layout.Nodes), config.Layout.Validate())
}

var errNoServiceRole = errors.New("there is no service role; add `service_role <name> <password>`, naming a superuser")

func expandLayout(layout catalog.Layout, expand func(string) string) catalog.Layout {
	layout.Nodes = slices.Clone(layout.Nodes)
	for i := range layout.Nodes {
		node := &layout.Nodes[i]
		node.Address, node.SSLMode, node.SSLRootCert = expand(node.Address), expand(node.SSLMode), expand(node.SSLRootCert)
		node.Replicas = slices.Clone(node.Replicas)
		for j, replica := range node.Replicas {
			node.Replicas[j] = expand(replica)
		}
	}
	return layout
}

func checkClusterName(name string) error {
	if name == "" || catalog.TruncateIdent(name) != name {
		return errors.New("a cluster's name is its clients' dbname; use 1 to 63 bytes")
	}
	return nil
}

func checkAddresses(nodes []catalog.NodeSpec) error {
	for _, node := range nodes {
		for _, address := range append([]string{node.Address}, node.Replicas...) {
			if err := catalog.CheckAddress(address); err != nil {
				return fmt.Errorf("node %s: %w", node.Name, err)
			}
		}
	}
	return nil
}

func (c *Cluster) checkRanges() error {
	if c.Pool.Mode != "" && !slices.Contains(poolModes, c.Pool.Mode) {
		return fmt.Errorf("unknown pool mode %q; use transaction or session", c.Pool.Mode)
	}
	return cmp.Or(
		notNegative("slow_statement", c.SlowStatement),
		notNegative("max_replica_lag", c.Routing.MaxReplicaLag),
		notNegative("memory_limit", c.Merge.MemoryLimit),
		notNegative("recovery_interval", c.Txn.RecoveryInterval),
		notNegative("deadlock_check", c.Txn.DeadlockCheck),
		notNegative("size", c.Pool.Size),
		notNegative("wait_timeout", c.Pool.WaitTimeout),
		notNegative("max_clients", c.Pool.MaxClients),
		notNegative("idle_timeout", c.Pool.IdleTimeout),
		notNegative("node_limit", c.Pool.NodeLimit),
	)
}

func notNegative[T ~int | ~int64](name string, value T) error {
	if value < 0 {
		return fmt.Errorf("%s is negative; raise it, or leave it out for the default", name)
	}
	return nil
}
