package cluster

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// migration changes objects in every way that the incremental load must follow.
var migration = []string{
	`CREATE TYPE mood AS ENUM ('sad', 'ok')`,
	`CREATE FUNCTION positive(n bigint) RETURNS boolean IMMUTABLE RETURN n > 0`,
	`CREATE DOMAIN account_id AS bigint CHECK (positive(VALUE))`,
	`CREATE TYPE span AS RANGE (subtype = float8)`,
	`CREATE TYPE pair AS (a int, b mood)`,
	`CREATE TABLE accounts (id account_id PRIMARY KEY, n serial, m mood DEFAULT 'ok', p pair, name text COLLATE "C")`,
	`CREATE TABLE orders (account bigint REFERENCES accounts, id int GENERATED ALWAYS AS IDENTITY, UNIQUE (account, id)) PARTITION BY RANGE (id)`,
	`CREATE TABLE orders_1 PARTITION OF orders FOR VALUES FROM (0) TO (10)`,
	`CREATE TABLE orders_2 (LIKE orders)`,
	`ALTER TABLE orders ATTACH PARTITION orders_2 FOR VALUES FROM (10) TO (20)`,
	`ALTER TABLE orders ADD note text`,
	`CREATE VIEW names WITH (security_barrier) AS SELECT id, name FROM accounts`,
	`CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM FROM names; RETURN new; END'`,
	`CREATE TRIGGER stamp BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION stamp()`,
	`CREATE POLICY mine ON orders USING (EXISTS (SELECT FROM accounts WHERE id = account))`,
	`CREATE UNIQUE INDEX by_name ON accounts (id, name)`,
	`CREATE OPERATOR !!! (function = positive, rightarg = bigint)`,
	`CREATE SCHEMA other CREATE TABLE notes (id int) CREATE VIEW all_notes AS SELECT * FROM notes`,
	`GRANT USAGE ON SCHEMA other TO guest`,
	`ALTER TABLE accounts RENAME name TO title`,
	`ALTER TABLE accounts RENAME id TO number`,
	`ALTER SEQUENCE accounts_n_seq RENAME TO counter`,
	`ALTER SEQUENCE orders_id_seq RENAME TO order_counter`,
	`ALTER TABLE accounts SET SCHEMA other`,
	`ALTER TYPE pair RENAME TO couple`,
	`ALTER TYPE mood RENAME TO feeling`,
	`ALTER FUNCTION positive RENAME TO above_zero`,
	`ALTER TABLE orders DETACH PARTITION orders_1`,
	`ALTER TABLE orders_1 ALTER id TYPE bigint`,
	`DROP INDEX other.by_name`,
	`DROP TRIGGER stamp ON orders`,
	`DROP POLICY mine ON orders`,
	`ALTER SCHEMA other RENAME TO another`,
	`DROP TYPE feeling CASCADE`,
	`DROP TABLE another.accounts CASCADE`,
	`DROP TABLE orders`,
	`DROP SCHEMA another CASCADE`,
}

func snapshotDiff(a, b *catalog.Snapshot) string {
	user := func(name catalog.Name) bool {
		return !strings.HasPrefix(name.Schema, "pg_") && name.Schema != "information_schema"
	}
	return cmp.Diff(a, b, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(catalog.Snapshot{}, "Origin", "Epoch", "Private"),
		cmpopts.IgnoreMapEntries(func(name catalog.Name, _ *catalog.Relation) bool { return !user(name) }),
		cmpopts.IgnoreMapEntries(func(name catalog.Name, _ []*catalog.Function) bool { return !user(name) }))
}

// loadAfresh reads the whole catalog, with no help from the change log.
func loadAfresh(t *testing.T, c *Cluster) *catalog.Snapshot {
	m := c.view.Load().material
	for name := range m.mirrors {
		whole, _, err := (*mirror)(nil).update(t.Context(), &c.nodes, member{Name: name}, inquiry{Detail: name == m.homeName})
		if err != nil {
			t.Fatal(err)
		}
		m = m.withMirror(name, whole)
	}
	return buildView(m, nil).snapshot
}

func TestIncrementalLoadEqualsFullLoad(t *testing.T) {
	s := newSite(t)
	c := s.start(s.config(2, hashed("accounts", "id"), hashed("orders", "account")))
	app := s.client(c, "app")
	for _, sql := range migration {
		if err := app.step(sql, Change{}); err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
		private := app.private
		if err := app.commit(); err != nil {
			t.Fatal(err)
		}
		want := loadAfresh(t, c)
		if diff := snapshotDiff(want, private); diff != "" {
			t.Fatalf("the private snapshot after %s:\n%s", sql, diff)
		}
		if diff := snapshotDiff(want, c.State().Snapshot); diff != "" {
			t.Fatalf("the published snapshot after %s:\n%s", sql, diff)
		}
	}
}

func TestMigrationInOneTransaction(t *testing.T) {
	s := newSite(t)
	c := s.start(s.config(2, hashed("accounts", "id"), hashed("orders", "account")))
	s.client(c, "app").ddl(migration[:len(migration)-4]...)
	if diff := snapshotDiff(loadAfresh(t, c), c.State().Snapshot); diff != "" {
		t.Fatal(diff)
	}
}

func TestSnapshotDescribesTheSchema(t *testing.T) {
	s := newSite(t)
	config := s.config(2, hashed("accounts", "id"), hashed("orders", "account"))
	config.Layout.Functions = []catalog.FunctionSpec{{Name: "positive", Argument: "n", Table: "accounts"}}
	c := s.start(config)
	pgtest.Exec(t, s.direct[1], "CREATE TEMP TABLE skews_oids ()")
	s.client(c, "app").ddl(migration[:19]...)

	snapshot := c.State().Snapshot
	accounts, orders := snapshot.Relations[public("accounts")], snapshot.Relations[public("orders")]
	mood := accounts.Columns[2].Type
	checks := map[string][2]any{
		"domain's base":   {accounts.Columns[0].Type, uint32(20)},
		"serial":          {*accounts.Columns[1].Sequence, public("accounts_n_seq")},
		"identity":        {orders.Columns[1].Default, "nextval('public.orders_id_seq'::regclass)"},
		"collation":       {accounts.Columns[4].Collation, `pg_catalog."C"`},
		"uniques":         {accounts.Uniques, [][]string{{"id"}, {"id", "name"}}},
		"domain check":    {accounts.Checks.Effects.Any(catalog.UserCode), true},
		"colocated":       {accounts.Placement.Colocated(&orders.Placement), true},
		"partition":       {snapshot.Relations[public("orders_2")].Placement.Colocated(&orders.Placement), true},
		"foreign key":     {orders.ForeignKeys[0].ToColumns, []string{"id"}},
		"trigger's reach": {slices.Contains(orders.Triggers[0].Reach.Reads, public("accounts")), true},
		"policy's reach":  {slices.Contains(orders.Policies.Reads, public("accounts")), true},
		"route":           {*snapshot.Functions[public("positive")][0].Route, catalog.FunctionRoute{Table: public("accounts")}},
		"schema's user":   {snapshot.Schemas["other"].Users["guest"], true},
		"node's OID":      {snapshot.Nodes[1].FromHome[mood], pgtest.Value[uint32](t, s.direct[1], "SELECT 'mood'::regtype::oid")},
	}
	for name, check := range checks {
		if diff := cmp.Diff(check[1], check[0]); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestRollbackToSavepoint(t *testing.T) {
	s := newSite(t)
	c := s.start(s.config(2, hashed("a", "id")))
	app := s.client(c, "app")
	if err := app.step("CREATE TABLE a (id int); SAVEPOINT s", Change{}); err != nil {
		t.Fatal(err)
	}
	_ = app.exec("SAVEPOINT t")
	saved := app.private
	if err := app.step("DROP TABLE a; CREATE TABLE b (id int)", Change{}); err != nil {
		t.Fatal(err)
	}
	_ = app.exec("ROLLBACK TO t")
	app.private = saved
	s.client(c, "app").ddl("CREATE TABLE elsewhere ()")
	if err := app.step("CREATE TABLE c (id int)", Change{}); err != nil {
		t.Fatal(err)
	}
	private := app.private
	if c.State().Snapshot.Relations[public("a")] != nil {
		t.Error("an uncommitted table was published")
	}
	app.ddl()
	if diff := snapshotDiff(loadAfresh(t, c), private); diff != "" {
		t.Fatal(diff)
	}
	if placementOf(t, c, "a").Policy != catalog.Hash {
		t.Error("table a lost its placement")
	}
}

func TestTemporaryRelations(t *testing.T) {
	s := newSite(t)
	c := s.start(s.config(1))
	app := s.client(c, "app")
	if temporary, err := c.Temporary(t.Context(), app); temporary != nil || err != nil {
		t.Fatal(temporary, err)
	}
	epoch := c.State().Snapshot.Epoch
	pgtest.Exec(t, app.conns[0], `CREATE TEMP TABLE gone (id serial PRIMARY KEY, t text); DROP TABLE gone;
		CREATE TEMP TABLE t (id serial PRIMARY KEY); CREATE TEMP VIEW v AS SELECT * FROM t`)
	temporary, err := c.Temporary(t.Context(), app)
	if err != nil {
		t.Fatal(err)
	}
	if table := temporary.Relations["t"]; !table.Temporary || table.Columns[0].Sequence == nil || temporary.Relations["v"].Definition == "" {
		t.Errorf("got %+v", table)
	}
	if v, _ := c.refresh(t.Context()); v.epoch != epoch {
		t.Error("temporary objects raised the epoch")
	}
}

func TestDroppingARebuiltIndexIsFollowed(t *testing.T) {
	s := newSite(t)
	c := s.start(s.config(1))
	app := s.client(c, "app")
	app.ddl("CREATE TABLE t (k int); CREATE UNIQUE INDEX i ON t (k)")
	pgtest.Exec(t, app.conns[0], "REINDEX INDEX CONCURRENTLY i")
	app.ddl("DROP INDEX i")
	if diff := snapshotDiff(loadAfresh(t, c), c.State().Snapshot); diff != "" {
		t.Fatal(diff)
	}
}
