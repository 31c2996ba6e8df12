package catalog

// Layout is the Caddyfile's catalog block: where data should be. A Snapshot
// says where it is.
type Layout struct {
	// The Postgres servers. At least one is required.
	Nodes []NodeSpec `json:"nodes"`
	// The node that holds the catalog and global tables. Default: the first.
	Home string `json:"home,omitempty"`
	// Named sets of nodes, for use in `to`.
	Groups map[string][]string `json:"groups,omitempty"`
	// Placements. One may name a table that does not exist yet.
	Tables []TableSpec `json:"tables,omitempty"`
	// Functions that are routed by an argument.
	Functions []FunctionSpec `json:"functions,omitempty"`
	// The placement of tables that have none: global (the default) or hash.
	DefaultPolicy Policy `json:"default_policy,omitempty"`
	// When data moves: auto (the default), on reload, or manual, on apply.
	Rebalance Rebalance `json:"rebalance,omitempty"`
}

// NodeSpec declares one Postgres server.
type NodeSpec struct {
	Name string `json:"name"`
	// host:port of the primary.
	Address string `json:"address"`
	// host:port of each standby.
	Replicas []string `json:"replicas,omitempty"`
	// One of libpq's modes. Default: prefer.
	SSLMode string `json:"sslmode,omitempty"`
	// The file of certificates that verify-ca and verify-full trust.
	SSLRootCert string `json:"sslrootcert,omitempty"`
	// Move everything off this node.
	Drain bool `json:"drain,omitempty"`
}

// TableSpec declares one table's placement.
type TableSpec struct {
	// The table, spelled as in SQL. The schema defaults to public.
	Name   string `json:"name"`
	Policy Policy `json:"policy"`
	// The key columns of a hash table, spelled as in SQL.
	Key []string `json:"key,omitempty"`
	// The number of hash ranges, 1 to 65536. Default: 256.
	Partitions int `json:"partitions,omitempty"`
	// Nodes or groups. Default: all nodes.
	To []string `json:"to,omitempty"`
	// Key values that live on a node of their own choosing.
	Pins []PinSpec `json:"pins,omitempty"`
	// The table whose nodes, partitions and pins this one follows.
	CloseTo string `json:"close_to,omitempty"`
}

// PinSpec places one key value on one node.
type PinSpec struct {
	// One value for each key column, as Postgres's text input.
	Key  []string `json:"key"`
	Node string   `json:"node"`
}

// FunctionSpec routes calls of a function by one argument, as a key of Table.
type FunctionSpec struct {
	Name     string `json:"name"`
	Argument string `json:"argument"`
	Table    string `json:"table"`
}

// Policy says how a table's rows are spread.
type Policy string

// The policies.
const (
	Global     Policy = "global"
	Hash       Policy = "hash"
	Replicated Policy = "replicated"
	Random     Policy = "random"
)

// Rebalance says when data moves to a changed layout.
type Rebalance string

// The rebalance modes.
const (
	RebalanceAuto   Rebalance = "auto"
	RebalanceManual Rebalance = "manual"
)
