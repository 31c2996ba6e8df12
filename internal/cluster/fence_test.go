package cluster

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

func TestFencesAdmitOnlyOwnedRows(t *testing.T) {
	s := newSite(t)
	pinned := hashed("h", "k")
	pinned.Pins = []catalog.PinSpec{{Key: []string{"1"}, Node: "n3"}, {Key: []string{"2"}, Node: "n1"}}
	c := s.start(s.config(3, pinned,
		catalog.TableSpec{Name: "copied", Policy: catalog.Replicated, To: []string{"n2", "n3"}},
		catalog.TableSpec{Name: "dealt", Policy: catalog.Random, To: []string{"n1", "n3"}}))
	app := s.client(c, "app")
	app.ddl("CREATE TABLE h (k int); CREATE TABLE copied (k int); CREATE TABLE dealt (k int); CREATE TABLE plain (k int)",
		"CREATE TABLE heir () INHERITS (h)", "ALTER TABLE h ALTER k TYPE bigint", "ALTER TABLE h RENAME k TO key")

	want := map[string]catalog.NodeSet{"copied VALUES (1)": 0b110, "dealt VALUES (1)": 0b101, "plain VALUES (1)": 0b001,
		"h VALUES (1)": 0b100, "h VALUES (2)": 0b001}
	for key := 3; key < 20; key++ {
		owner := placementOf(t, c, "h").Map.Owner(uint64(pgtest.Value[int64](t, s.direct[0], "SELECT hashint8extended($1, 0)", key)))
		want[fmt.Sprintf("h VALUES (%d)", key)], want[fmt.Sprintf("heir VALUES (%d)", key)] = owner.Set(), owner.Set()
	}
	for row, nodes := range want {
		got, refusal := app.takers("INSERT INTO " + row)
		if got != nodes || !pgerr.Is(refusal, pgerr.NotSupported) {
			t.Errorf("%s: taken by %03b, want %03b; %v", row, got, nodes, refusal)
		}
	}
	got, refusal := app.takers("INSERT INTO h VALUES (NULL)")
	if got != 0 || !pgerr.Is(refusal, pgerr.NotNullViolation) {
		t.Errorf("a NULL key: taken by %03b; %v", got, refusal)
	}
	_, err := app.conns[0].Exec(t.Context(), "UPDATE h SET key = 1 WHERE key = 2")
	wantCode(t, err, pgerr.NotSupported)

	app.ddl("ALTER TABLE h ADD v int", "CREATE FUNCTION rekey() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.key := 1; RETURN new; END'",
		"CREATE TRIGGER rekey BEFORE UPDATE ON h FOR EACH ROW EXECUTE FUNCTION rekey()")
	_, err = app.conns[0].Exec(t.Context(), "UPDATE h SET v = 1 WHERE key = 2")
	wantCode(t, err, pgerr.NotSupported)
}

func TestRulesRefuseWhatNodesCannotEnforce(t *testing.T) {
	s := newSite(t)
	few := hashed("few", "k")
	few.Partitions = 8
	c := s.start(s.config(2, hashed("a", "k"), hashed("b", "k"), few,
		catalog.TableSpec{Name: "r", Policy: catalog.Random}, catalog.TableSpec{Name: "copied", Policy: catalog.Replicated}))
	app := s.client(c, "app")
	app.ddl(`CREATE TABLE a (k int PRIMARY KEY, n int, UNIQUE (k, n)); CREATE TABLE plain (k int PRIMARY KEY);
		CREATE TABLE copied (k int PRIMARY KEY); CREATE TABLE rows (k int NOT NULL, n int)`)
	for _, conn := range s.direct[:2] {
		pgtest.Exec(t, conn, "CREATE FOREIGN DATA WRAPPER w; CREATE SERVER far FOREIGN DATA WRAPPER w; GRANT USAGE ON FOREIGN SERVER far TO app")
	}
	for key := range 20 {
		_, _ = app.takers(fmt.Sprintf("INSERT INTO a VALUES (%d)", key))
		_, _ = app.takers(fmt.Sprintf("INSERT INTO rows VALUES (%d)", key))
	}
	for sql, says := range map[string]string{
		"CREATE TABLE b (k int, n int PRIMARY KEY)":                           "Define it on (k, n)",
		"CREATE UNIQUE INDEX ON a ((k + 1))":                                  "lacks k",
		"CREATE TABLE b (k int, s int4range, EXCLUDE USING gist (s WITH &&))": "lacks k",
		"CREATE TABLE r (k int UNIQUE)":                                       "at random",
		"CREATE TABLE b (k float8)":                                           "double precision",
		"CREATE TABLE b (k int REFERENCES plain)":                             "Replicate public.plain",
		"CREATE TABLE few (k int REFERENCES a)":                               "not colocated",
		"CREATE TABLE b (k int, n int REFERENCES a)":                          "does not match",
		"CREATE FOREIGN TABLE f () INHERITS (a) SERVER far":                   "Each node would show",
		"ALTER TABLE a DROP k":                                                "cannot be dropped",
		"ALTER TABLE a ALTER k TYPE int USING k + 1000":                       "wrong node",
		"ALTER TABLE a ALTER k TYPE text":                                     "wrong node",
		"ALTER TABLE rows INHERIT a":                                          "wrong node",
		"CREATE TABLE heir () INHERITS (a, plain)":                            "placed differently",
	} {
		err := app.try(sql, Change{})
		if !pgerr.Is(err, pgerr.NotSupported) || !strings.Contains(explain(err), says) {
			t.Errorf("%s: want a refusal with %q, got %s", sql, says, explain(err))
		}
	}
	app.ddl("CREATE TABLE b (k bigint REFERENCES a, n int REFERENCES copied)", "ALTER TABLE a ALTER k TYPE bigint")
}

func TestCatalogStaysOutOfDumps(t *testing.T) {
	s := newSite(t)
	c := s.start(s.config(2, hashed("t", "k")))
	s.client(c, "app").ddl("CREATE TABLE t (k int)")
	program, err := localpg.Program("pg_dump")
	if err != nil {
		t.Fatal(err)
	}
	for _, url := range []string{localpg.URL(servers[0].Addr(), "app", "app", s.database), servers[1].URL(s.database)} {
		dump, err := exec.CommandContext(t.Context(), program, url).CombinedOutput()
		if err != nil || strings.Contains(string(dump), "pgshard") || !strings.Contains(string(dump), "CREATE TABLE public.t") {
			t.Errorf("%v\n%s", err, dump)
		}
	}
	if n := pgtest.Value[int](t, s.direct[0], "SELECT count(*) FROM information_schema.triggers"); n != 0 {
		t.Errorf("information_schema shows %d triggers", n)
	}
}

func TestClientsCannotChangeTheCatalog(t *testing.T) {
	s := newSite(t)
	c := s.start(s.config(1, hashed("t", "k")))
	app := s.client(c, "app")
	app.ddl("CREATE TABLE t (k int)")
	for _, sql := range []string{
		"SELECT secret FROM pgshard.identity",
		"DELETE FROM pgshard.placement",
		`SELECT pgshard.run('drop_member', '"n1"')`,
		`SELECT pgshard.run('set_fences', '[{"relation": "public.t", "condition": ""}]')`,
		"SELECT pgshard.call_signed('roster', 'bnVsbA==', '00')",
		"SELECT pgshard.call_signed('roster', 'bnVsbA==', NULL)",
		"SELECT pgshard.set_hidden(false)",
		"CREATE TABLE pgshard.mine ()",
	} {
		if err := app.exec(sql); !pgerr.Is(err, pgerr.InsufficientPrivilege) {
			t.Errorf("%s: %v", sql, err)
		}
	}

	signer := &clientCaller{asker: app, secret: c.identity.Load().Secret, xids: map[catalog.NodeID]string{}}
	_ = app.exec("BEGIN")
	if err := do(t.Context(), signer, member{}, opLogChange, "other"); err != nil {
		t.Fatal(err)
	}
	_ = app.exec("ROLLBACK")
	wantCode(t, do(t.Context(), signer, member{}, opLogChange, "other"), pgerr.InsufficientPrivilege)
}

func TestMoveRunsNoCodeOfTheOwner(t *testing.T) {
	s := newSite(t)
	c := s.start(s.config(2))
	app := s.client(c, "app")
	app.ddl("CREATE FUNCTION fine(int) RETURNS boolean IMMUTABLE RETURN true", "CREATE DOMAIN checked AS int CHECK (fine(VALUE))",
		"CREATE TABLE t (k int CHECK (k > 0), v checked[])")
	pgtest.Exec(t, app.conns[0], "INSERT INTO t VALUES (1)")
	wantCode(t, c.Check(t.Context(), s.config(2, hashed("t", "k"))), pgerr.NotSupported)
	pgtest.Exec(t, s.direct[0], "ALTER FUNCTION fine OWNER TO postgres")
	if err := c.Check(t.Context(), s.config(2, hashed("t", "k"))); err != nil {
		t.Error(err)
	}
}

// BenchmarkFenceOnCopy copies rows straight into one node, with no fence and with a hash table's.
func BenchmarkFenceOnCopy(b *testing.B) {
	s := newSite(b)
	s.client(s.start(s.config(1, hashed("fenced", "k"))), "app").ddl("CREATE TABLE plain (k int, n int, filler char(84)); CREATE TABLE fenced (LIKE plain)")
	var rows strings.Builder
	for k := range 100_000 {
		fmt.Fprintf(&rows, "%d\t0\t\n", k)
	}
	for _, table := range []string{"plain", "fenced"} {
		b.Run(table, func(b *testing.B) {
			for b.Loop() {
				_, err := s.direct[0].PgConn().CopyFrom(b.Context(), strings.NewReader(rows.String()), "TRUNCATE "+table+"; COPY "+table+" FROM STDIN")
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
