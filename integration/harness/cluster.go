// Package harness runs the real Caddy binary in front of real Postgres servers,
// for tests and benchmarks. Each test gets a new database and a proxy of its own:
//
//	c := harness.New(t, "table accounts hash id")
//	c.Setup(t, "CREATE TABLE accounts (id int PRIMARY KEY)", "INSERT INTO accounts VALUES (1), (2)")
//	c.Compare(t, "scatter ordered", "SELECT * FROM accounts ORDER BY id")
//
// The tests of a package share three nodes and the oracle, so its TestMain must
// call Main. A test that stops a node or changes its settings brings its own, to On.
package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
)

// The role that proxies use for their own work.
const (
	ServiceUser     = "pgshard"
	ServicePassword = "service-secret"
)

const sharedNodes = 3

// shared is the nodes and, last, the oracle. The first test to ask starts them.
var shared struct {
	once    sync.Once
	servers localpg.Servers
	err     error
}

func sharedServers(t testing.TB) (nodes localpg.Servers, oracle *localpg.Server) {
	t.Helper()
	shared.once.Do(func() {
		shared.servers, shared.err = localpg.StartMany(context.Background(), sharedNodes+1, localpg.Options{})
	})
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return shared.servers[:sharedNodes:sharedNodes], shared.servers[sharedNodes]
}

// Main runs a package's tests and then stops the servers that they shared.
func Main(m *testing.M) {
	code := m.Run()
	if err := shared.servers.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// Cluster is one test's database, on each node and on the oracle.
type Cluster struct {
	// Proxy is the first proxy. It is nil after Prepare.
	*Proxy
	// Database names both the cluster and its database.
	Database string
	// Nodes are n1, n2 and so on.
	Nodes localpg.Servers
	// Oracle is the plain Postgres that gives the right answers.
	Oracle *localpg.Server
}

// New starts a cluster on the shared nodes n1, n2 and n3, with these lines in its catalog block.
func New(t testing.TB, catalog string) *Cluster {
	t.Helper()
	return Start(t, Config{Catalog: catalog})
}

// Start starts a cluster on the shared nodes.
func Start(t testing.TB, config Config) *Cluster {
	t.Helper()
	return On(t, nil, config)
}

// On starts a cluster on the test's own nodes, from pgtest.StartMany.
func On(t testing.TB, nodes localpg.Servers, config Config) *Cluster {
	t.Helper()
	c := Prepare(t, nodes)
	c.Proxy = c.StartProxy(t, config)
	return c
}

// Prepare makes the databases, on the shared nodes if nodes is nil, and starts no proxy.
func Prepare(t testing.TB, nodes localpg.Servers) *Cluster {
	t.Helper()
	c := &Cluster{}
	c.Nodes, c.Oracle = sharedServers(t)
	if nodes != nil {
		c.Nodes = nodes
	}
	c.Database = pgtest.Database(t, append(slices.Clone(c.Nodes), c.Oracle)...)
	t.Cleanup(func() { c.dropSharedDatabases(t) })
	for _, node := range c.Nodes {
		if err := node.EnsureSuperuser(t.Context(), ServiceUser, ServicePassword); err != nil {
			t.Fatal(err)
		}
	}
	return c
}

// NodeLines are the node lines of all the cluster's nodes, to cut or edit for a Config.
func (c *Cluster) NodeLines() []Node {
	lines := make([]Node, len(c.Nodes))
	for i, node := range c.Nodes {
		lines[i] = Node{Name: fmt.Sprintf("n%d", i+1), Addr: node.Addr()}
	}
	return lines
}

// ConnectNode connects straight to Nodes[i], past the proxy.
func (c *Cluster) ConnectNode(t testing.TB, i int) *pgx.Conn {
	t.Helper()
	return pgtest.Connect(t, c.Nodes[i].URL(c.Database))
}

// ConnectOracle connects to the oracle.
func (c *Cluster) ConnectOracle(t testing.TB) *pgx.Conn {
	t.Helper()
	return pgtest.Connect(t, c.Oracle.URL(c.Database))
}

// Role creates an ordinary login role, on the oracle and through the proxy, and
// returns its name. Roles span databases, so the name has the database's in it.
func (c *Cluster) Role(t testing.TB, name string) string {
	t.Helper()
	name += "_" + c.Database
	c.Setup(t, "CREATE ROLE "+sqltext.Ident(name)+" LOGIN PASSWORD "+sqltext.Literal(localpg.Password))
	return name
}

// dropSharedDatabases frees the disk. A database that will not go fails no test.
func (c *Cluster) dropSharedDatabases(t testing.TB) {
	for _, server := range shared.servers {
		if server != c.Oracle && !slices.Contains(c.Nodes, server) {
			continue
		}
		if err := dropDatabase(context.Background(), server, c.Database); err != nil {
			t.Logf("dropping %s at %s: %v", c.Database, server.Addr(), err)
		}
	}
}

func dropDatabase(ctx context.Context, server *localpg.Server, database string) error {
	return errors.Join(
		rollBackPrepared(ctx, server, database),
		server.Exec(ctx, "postgres", "DROP DATABASE "+sqltext.Ident(database)+" WITH (FORCE)"))
}

// rollBackPrepared ends what a killed proxy left, which would hold up
// every later replication slot on the server.
func rollBackPrepared(ctx context.Context, server *localpg.Server, database string) error {
	conn, err := server.Connect(ctx, database)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	rows, _ := conn.Query(ctx, "SELECT gid FROM pg_prepared_xacts WHERE database = current_database()")
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, name := range names {
		_, failure := conn.Exec(ctx, "ROLLBACK PREPARED "+sqltext.Literal(name))
		err = errors.Join(err, failure)
	}
	return err
}
