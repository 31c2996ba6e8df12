package cluster

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}

func settle(t *testing.T, c *Cluster) {
	t.Helper()
	eventually(t, "the layout", func() bool { return c.Progress(t.Context()).Settled })
}

func wantText(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(explain(err), part) {
			t.Errorf("want %q in %q", part, explain(err))
		}
	}
}

func TestNodeChecks(t *testing.T) {
	fit := facts{Major: 15, Superuser: true, MaxPrepared: 10, Encoding: "UTF8", Locale: "C"}
	for says, spoil := range map[string]func(*facts){
		"max_prepared_transactions = 100": func(f *facts) { f.MaxPrepared = 0 },
		"use 15 to 18":                    func(f *facts) { f.Major = 14 },
		"one major version":               func(f *facts) { f.Major = 16 },
		"not a superuser":                 func(f *facts) { f.Superuser = false },
		"standby":                         func(f *facts) { f.Standby = true },
		"same encoding":                   func(f *facts) { f.Encoding = "LATIN1" },
		"same locale":                     func(f *facts) { f.Locale = "en-US" },
	} {
		spoiled := fit
		spoil(&spoiled)
		wantText(t, spoiled.fit("n2", nil, &fit, false), says)
	}
}

func TestNodesKeepTheirIdentity(t *testing.T) {
	s := newSite(t)
	s.start(s.config(2))
	swapped := s.config(2)
	nodes := swapped.Layout.Nodes
	nodes[0].Address, nodes[1].Address = nodes[1].Address, nodes[0].Address
	wantText(t, s.newCluster().Check(t.Context(), swapped), "node n1", "that server is node n2")

	// A new node at the top of the list joins the cluster, and does not found another.
	grown := s.config(3)
	grown.Layout.Nodes[0], grown.Layout.Nodes[2] = grown.Layout.Nodes[2], grown.Layout.Nodes[0]
	if snapshot := s.start(grown).State().Snapshot; snapshot.Nodes[snapshot.Home].Name != "n1" || snapshot.Members.Len() != 3 {
		t.Errorf("home is %s among %d", snapshot.Nodes[snapshot.Home].Name, snapshot.Members.Len())
	}
}

func TestStartAndReloadWhileANodeIsDown(t *testing.T) {
	s := newSite(t)
	first := s.start(s.config(2, hashed("t", "k")))
	s.client(first, "app").ddl("CREATE TYPE e AS ENUM (); CREATE TABLE t (k int)")
	first.Close()

	servers[1].Stop()
	restart := func() { _ = servers[1].Restart(t.Context()) }
	c := s.newCluster()
	func() {
		defer restart()
		s.reload(c, s.config(2, hashed("t", "k")))
		s.reload(c, s.config(2, hashed("t", "k"), hashed("later", "k")))
		if placementOf(t, c, "t").Nodes != 0b11 || c.Health("n2") == nil {
			t.Error("the node that is down was dropped, or counts as healthy")
		}
	}()
	eventually(t, "the node's OIDs", func() bool { return len(c.State().Snapshot.Nodes[1].ToHome) > 0 })
}

func TestRoleIsReadAfresh(t *testing.T) {
	s := newSite(t)
	c := s.start(s.config(1))
	var last Role
	for _, step := range []struct {
		sql  string
		good func(Role) bool
	}{
		{"CREATE ROLE passing LOGIN PASSWORD 'a'", func(r Role) bool { return r.CanLogin && r.CanConnect && !r.Expired }},
		{"ALTER ROLE passing PASSWORD 'b'", func(r Role) bool { return r.Verifier != last.Verifier }},
		{"ALTER ROLE passing SET work_mem = '1MB'", func(r Role) bool { return r.Defaults != last.Defaults }},
		{"ALTER ROLE passing NOLOGIN VALID UNTIL '2000-01-01'", func(r Role) bool { return !r.CanLogin && r.Expired }},
		{"REVOKE CONNECT ON DATABASE " + s.database + " FROM PUBLIC", func(r Role) bool { return !r.CanConnect }},
		{"DROP ROLE passing", func(r Role) bool { return !r.Exists }},
	} {
		pgtest.Exec(t, s.direct[0], step.sql)
		role, err := c.Role(t.Context(), "passing")
		if err != nil || !step.good(role) {
			t.Errorf("after %s: %+v, %v", step.sql, role, err)
		}
		last = role
	}
}

func TestDirectDDLIsNoticedAndFenced(t *testing.T) {
	s := newSite(t)
	c := s.start(s.config(2, hashed("t", "k")))
	s.everywhere("CREATE TABLE t (k int); CREATE TABLE plain (k int); GRANT INSERT ON t, plain TO app")
	settle(t, c)
	app := s.client(c, "app")
	for _, table := range []string{"t", "plain"} {
		if nodes, _ := app.takers("INSERT INTO " + table + " VALUES (1)"); nodes.Len() != 1 {
			t.Errorf("%s: taken by %02b", table, nodes)
		}
	}
	if placementOf(t, c, "t").Policy != catalog.Hash {
		t.Error("the table's line was not applied")
	}
}

func TestRecordOutlivesItsLine(t *testing.T) {
	s := newSite(t)
	c := s.start(s.config(2, hashed("t", "k")))
	app := s.client(c, "app")
	app.ddl("CREATE TABLE t (k int)", "ALTER TABLE t RENAME k TO key")
	settle(t, c)
	app.ddl("ALTER TABLE t RENAME TO u")
	s.reload(c, s.config(3))
	settle(t, c)
	if p := placementOf(t, c, "u"); p.Nodes != 0b011 || p.Key[0].Name != "key" {
		t.Errorf("got %+v", p)
	}
}

func TestOtherProxySeesDDLAtOnce(t *testing.T) {
	s := newSite(t)
	one, other := s.start(s.config(2)), s.start(s.config(2))
	app := s.client(one, "app")
	for _, table := range []string{"a", "b", "c"} {
		app.ddl("CREATE TABLE " + table + " ()")
		if state, err := other.Ready(t.Context()); err != nil || state.Snapshot.Relations[public(table)] == nil {
			t.Errorf("the other proxy lacks %s: %v", table, err)
		}
	}
	failure := errors.New("the commit failed")
	if err := one.Publish(t.Context(), func() error { return failure }); !errors.Is(err, failure) || one.hold.over.Load() != nil {
		t.Errorf("a failed commit gave %v, or left its hold", err)
	}
}

func TestNewNodeGetsRolesAndSchema(t *testing.T) {
	s := newSite(t)
	pgtest.Exec(t, s.direct[0], `CREATE ROLE "Odd 'one'" LOGIN CREATEDB PASSWORD 'odd' VALID UNTIL '2999-01-01' IN ROLE app;
		ALTER ROLE "Odd 'one'" SET search_path = "a b", public; ALTER DATABASE `+s.database+` SET my.setting = 'x=y';
		SET ROLE app; CREATE TABLE t (id serial PRIMARY KEY); CREATE VIEW v AS SELECT * FROM t; INSERT INTO t DEFAULT VALUES`)
	c := s.start(s.config(2))
	settle(t, c)
	odd := pgtest.Connect(t, localpg.URL(servers[1].Addr(), "Odd 'one'", "odd", s.database))
	got := pgtest.Value[string](t, odd, "SELECT concat_ws('|', current_setting('search_path'), current_setting('my.setting'), count(*)) FROM v")
	if got != `"a b", public|x=y|0` {
		t.Errorf("got %s", got)
	}
	if _, err := odd.Exec(t.Context(), "INSERT INTO t VALUES (5)"); err == nil {
		t.Error("the new node has no fence")
	}
}
