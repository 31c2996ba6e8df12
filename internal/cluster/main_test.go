package cluster

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.uber.org/zap/zaptest"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

var servers localpg.Servers

func TestMain(m *testing.M) {
	ctx := context.Background()
	var err error
	if servers, err = localpg.StartMany(ctx, 3, localpg.Options{}); err != nil {
		log.Fatal(err)
	}
	for _, s := range servers {
		if err = s.Exec(ctx, "postgres", "CREATE ROLE app LOGIN PASSWORD 'app'; CREATE ROLE guest LOGIN PASSWORD 'guest'"); err != nil {
			break
		}
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		log.Print(err)
	}
	_ = servers.Close()
	os.Exit(code)
}

// site is a new database on each server, owned by role app.
type site struct {
	t        testing.TB
	database string
	// direct has a superuser's connection to each server.
	direct []*pgx.Conn
}

func newSite(t testing.TB) *site {
	s := &site{t: t, database: pgtest.Database(t, servers...)}
	for _, server := range servers {
		s.direct = append(s.direct, pgtest.Connect(t, server.URL(s.database)))
	}
	s.everywhere("ALTER DATABASE " + s.database + " OWNER TO app")
	return s
}

func (s *site) everywhere(sql string) {
	s.t.Helper()
	for _, conn := range s.direct {
		pgtest.Exec(s.t, conn, sql)
	}
}

// config declares the first servers as n1, n2 and so on.
func (s *site) config(nodes int, tables ...catalog.TableSpec) Config {
	config := Config{Name: "shop", Database: s.database, ServiceUser: localpg.Superuser, ServicePassword: localpg.Password}
	for i, server := range servers[:nodes] {
		config.Layout.Nodes = append(config.Layout.Nodes, catalog.NodeSpec{Name: fmt.Sprint("n", i+1), Address: server.Addr()})
	}
	config.Layout.Tables = tables
	return config
}

func (s *site) newCluster() *Cluster {
	c := New("shop", zaptest.NewLogger(s.t))
	s.t.Cleanup(c.Close)
	return c
}

func (s *site) start(config Config) *Cluster {
	s.t.Helper()
	c := s.newCluster()
	s.reload(c, config)
	return c
}

func (s *site) reload(c *Cluster, config Config) {
	s.t.Helper()
	if err := c.Check(s.t.Context(), config); err != nil {
		s.t.Fatal(err)
	}
	c.Apply(config)
	if _, err := c.Ready(s.t.Context()); err != nil {
		s.t.Fatal(err)
	}
}

func hashed(name string, key ...string) catalog.TableSpec {
	return catalog.TableSpec{Name: name, Policy: catalog.Hash, Key: key}
}

func public(name string) catalog.Name { return catalog.Name{Schema: "public", Name: name} }

// client does what a session does with DDL, on connections of an ordinary role.
type client struct {
	t       testing.TB
	cluster *Cluster
	conns   []*pgx.Conn
	// private is the snapshot of the open transaction, if there is one.
	private *catalog.Snapshot
}

func (s *site) client(c *Cluster, role string) *client {
	cl := &client{t: s.t, cluster: c}
	for _, server := range servers[:c.State().Snapshot.Members.Len()] {
		cl.conns = append(cl.conns, pgtest.Connect(s.t, localpg.URL(server.Addr(), role, role, s.database)))
	}
	return cl
}

func (cl *client) Ask(ctx context.Context, node catalog.NodeID, sql string) (string, error) {
	results, err := cl.conns[node].PgConn().Exec(ctx, sql).ReadAll()
	if err != nil {
		return "", err
	}
	return string(results[0].Rows[0][0]), nil
}

func (cl *client) exec(sql string) error {
	for _, conn := range cl.conns {
		if _, err := conn.Exec(cl.t.Context(), sql); err != nil {
			return err
		}
	}
	return nil
}

// step runs a statement in the open transaction, which it begins if need be.
func (cl *client) step(sql string, change Change) (err error) {
	if cl.private == nil {
		cl.private, sql = cl.cluster.State().Snapshot, "BEGIN;"+sql
	}
	if err = cl.exec(sql); err == nil {
		cl.private, err = cl.cluster.AfterDDL(cl.t.Context(), cl, cl.private, change)
	}
	if err != nil {
		cl.private = nil
		_ = cl.exec("ROLLBACK")
	}
	return err
}

func (cl *client) commit() error {
	cl.private = nil
	return cl.cluster.Publish(cl.t.Context(), func() error { return cl.exec("COMMIT") })
}

func (cl *client) try(sql string, change Change) error {
	if err := cl.step(sql, change); err != nil {
		return err
	}
	return cl.commit()
}

// ddl commits the statements as one transaction.
func (cl *client) ddl(statements ...string) {
	cl.t.Helper()
	for _, sql := range statements {
		if err := cl.step(sql, Change{}); err != nil {
			cl.t.Fatalf("%s: %v", sql, err)
		}
	}
	if err := cl.commit(); err != nil {
		cl.t.Fatal(err)
	}
}

// takers returns the nodes that accept a write, and the last refusal.
func (cl *client) takers(sql string) (nodes catalog.NodeSet, refusal error) {
	for i, conn := range cl.conns {
		if _, err := conn.Exec(cl.t.Context(), sql); err == nil {
			nodes |= catalog.NodeID(i).Set()
		} else {
			refusal = err
		}
	}
	return nodes, refusal
}

func placementOf(t *testing.T, c *Cluster, table string) *catalog.Placement {
	t.Helper()
	relation := c.State().Snapshot.Relations[public(table)]
	if relation == nil {
		t.Fatalf("the snapshot has no table %s", table)
	}
	return &relation.Placement
}

func wantCode(t *testing.T, err error, code string) {
	t.Helper()
	if !pgerr.Is(err, code) {
		t.Fatalf("got %v, want SQLSTATE %s", err, code)
	}
}
