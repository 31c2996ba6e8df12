package txn

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const everyNode catalog.NodeSet = 0b111

var servers localpg.Servers

func TestMain(m *testing.M) {
	ctx := context.Background()
	var err error
	if servers, err = localpg.StartMany(ctx, everyNode.Len(), localpg.Options{}); err != nil {
		log.Fatal(err)
	}
	for _, s := range servers {
		if err := s.Exec(ctx, "postgres", `CREATE ROLE clerk; CREATE ROLE app LOGIN PASSWORD 'app' IN ROLE clerk NOINHERIT`); err != nil {
			log.Fatal(err)
		}
	}
	code := m.Run()
	if err := servers.Close(); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

// rig is a database on each server, with accounts 1 to 8 at balance 0.
type rig struct {
	*testing.T
	database string
	admin    []*pgx.Conn
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{T: t, database: pgtest.Database(t, servers...)}
	for _, s := range servers {
		conn := pgtest.Connect(t, s.URL(r.database))
		pgtest.Exec(t, conn, `CREATE SCHEMA pgshard; GRANT USAGE ON SCHEMA pgshard TO PUBLIC;`+Schema+`
			CREATE TABLE account (id int PRIMARY KEY, balance int, tag int UNIQUE DEFERRABLE INITIALLY DEFERRED);
			INSERT INTO account SELECT generate_series(1, 8), 0;
			GRANT ALL ON account TO PUBLIC`)
		r.admin = append(r.admin, conn)
	}
	return r
}

// proxy starts a Coordinator, as another proxy would.
func (r *rig) proxy() *Coordinator {
	var nodes []Node
	for i, s := range servers {
		pool, err := pgxpool.New(context.Background(), s.URL(r.database)+"&pool_max_conns=8")
		r.check(err)
		r.Cleanup(pool.Close)
		nodes = append(nodes, Node{ID: catalog.NodeID(i), Name: fmt.Sprint("n", i), Service: pool})
	}
	c := New(zap.NewNop())
	r.Cleanup(c.Close)
	c.Configure(Config{RecoveryInterval: 100 * time.Millisecond}, "test", nodes)
	r.check(c.await(r.Context(), everyNode, (*node).readable))
	return c
}

// proxies starts n Coordinators, and waits until they have settled on a gate.
func (r *rig) proxies(n int) []*Coordinator {
	var all []*Coordinator
	for range n {
		all = append(all, r.proxy())
	}
	for _, c := range all {
		r.eventually("the leases settle", func() bool {
			t := c.tenure(everyNode)
			return t.readable && t.alone == (n == 1)
		})
	}
	return all
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("still waiting until %s", what)
		}
	}
}

// total adds up a query's answers from all nodes.
func (r *rig) total(sql string) (sum int) {
	r.Helper()
	for _, conn := range r.admin {
		sum += pgtest.Value[int](r, conn, sql)
	}
	return sum
}

func (r *rig) prepared() int {
	return r.total(`SELECT count(*) FROM pg_prepared_xacts WHERE database = current_database()`)
}

// branch is a Branch on a connection of an ordinary role.
type branch struct {
	conn    *pgconn.PgConn
	node    catalog.NodeID
	role    BranchRole
	replies []*pgconn.MultiResultReader
	// before and after, if set, run around the statement that holds trigger.
	trigger       string
	before, after func()
	triggered     bool
}

func (r *rig) connect(node catalog.NodeID) *branch {
	r.Helper()
	conn := pgtest.Connect(r, localpg.URL(servers[node].Addr(), "app", "app", r.database))
	return &branch{conn: conn.PgConn(), node: node, role: Writer}
}

// begin opens a transaction that has run sql on each of the first n nodes.
func (r *rig) begin(n int, sql string) []*branch {
	r.Helper()
	var all []*branch
	for node := range catalog.NodeID(n) {
		b := r.connect(node)
		r.check(b.run("BEGIN;" + sql))
		all = append(all, b)
	}
	return all
}

func commitAll(c *Coordinator, all ...*branch) error {
	var branches []Branch
	for _, b := range all {
		branches = append(branches, b)
	}
	return c.Commit(context.Background(), branches)
}

func (b *branch) Node() catalog.NodeID { return b.node }
func (b *branch) PID() uint32          { return b.conn.PID() }
func (b *branch) Role() BranchRole     { return b.role }
func (b *branch) Abandon()             { _ = b.conn.Conn().Close() }

func (b *branch) Send(sql string) {
	b.triggered = b.trigger != "" && strings.Contains(sql+";", b.trigger)
	if b.triggered && b.before != nil {
		b.before()
	}
	b.replies = append(b.replies, b.conn.Exec(context.Background(), sql))
}

func (b *branch) Wait() (string, error) {
	results, err := b.replies[0].ReadAll()
	b.replies = b.replies[1:]
	if b.triggered && b.after != nil {
		b.after()
		return "", ErrLost
	}
	if _, refused := refusal(err); refused {
		return "", err
	} else if err != nil {
		return "", fmt.Errorf("%w: %w", ErrLost, err)
	}
	return results[len(results)-1].CommandTag.String(), nil
}

func (b *branch) run(sql string) error {
	return b.conn.Exec(context.Background(), sql).Close()
}
