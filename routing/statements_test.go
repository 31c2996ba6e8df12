package routing

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// smallSpec has three nodes, a table of each policy, a view and the temporary table scratch.
func smallSpec() ScopeSpec {
	snapshot := &catalog.Snapshot{
		Encoding: "UTF8", Members: 0b111, Nodes: []catalog.Node{{Name: "n1"}, {Name: "n2"}, {Name: "n3"}},
		Schemas: map[string]*catalog.Schema{
			"public": {Public: true}, "pg_catalog": {Public: true}, "Mine": {Users: map[string]bool{"Mine": true}},
		},
		Relations: map[catalog.Name]*catalog.Relation{}, Functions: map[catalog.Name][]*catalog.Function{},
	}
	add := func(schema, name string, placement catalog.Placement) *catalog.Relation {
		table := &catalog.Relation{
			Name: catalog.Name{Schema: schema, Name: name}, Kind: catalog.Table, Placement: placement,
			Columns: []catalog.Column{{Name: "id", Type: 20, Typmod: -1, TypeSQL: "bigint"}},
		}
		snapshot.Relations[table.Name] = table
		return table
	}
	global := catalog.Placement{Policy: catalog.Global, Nodes: 0b1}
	add("public", "accounts", catalog.Placement{
		Policy: catalog.Hash, Nodes: 0b110, Map: &catalog.PartitionMap{Owners: []catalog.NodeID{1, 2}},
		Key: []catalog.KeyColumn{{Name: "id", Type: pghash.Type{Kind: pghash.Int8, Typmod: -1}}},
	})
	add("public", "countries", catalog.Placement{Policy: catalog.Replicated, Nodes: 0b111})
	add("public", "settings", global)
	add("Mine", "settings", global)
	add("pg_catalog", "pg_type", global)
	view := add("public", "rich", global)
	view.Kind, view.Definition = catalog.View, "SELECT id FROM public.accounts"
	for name, volatility := range map[string]byte{"random": 'v', "nextval": 'v', "set_config": 'v', "now": 's'} {
		function := &catalog.Function{Name: catalog.Name{Schema: "pg_catalog", Name: name}, Builtin: true, Kind: 'f', Volatility: volatility}
		snapshot.Functions[function.Name] = []*catalog.Function{function}
	}
	scratch := &catalog.Relation{Name: catalog.Name{Schema: "pg_temp", Name: "scratch"}, Kind: catalog.Table, Temporary: true, Placement: global}
	return ScopeSpec{
		Snapshot: snapshot, Role: "app", SearchPath: `"$user", public`,
		Temporary: &Temporary{Relations: map[string]*catalog.Relation{"scratch": scratch}},
	}
}

func TestSearchPath(t *testing.T) {
	for _, c := range []struct{ role, path, want string }{
		{"app", `"$user", public`, "public"},
		{"Mine", `$user,public`, "Mine"},
		{"Mine", ` nowhere , "Mine" , public`, "Mine"},
		{"Mine", `Mine, PUBLIC`, "public"},
		{"app", `"Mine", public`, "public"},
		{"app", `""`, ""},
	} {
		spec := smallSpec()
		spec.Role, spec.SearchPath = c.role, c.path
		scope, got := newScope(spec), ""
		if table := scope.relation("", "settings"); table != nil {
			got = table.Name.Schema
		}
		if got != c.want || scope.relation("", "pg_type") == nil || scope.relation("", "scratch") == nil {
			t.Errorf("%+v: found settings in %q, searching %q", c, got, scope.path)
		}
	}
}

func TestControlStatements(t *testing.T) {
	scope := newScope(smallSpec())
	for sql, want := range map[string]*Plan{
		"start transaction isolation level repeatable read, read only": {Kind: Begin, Control: &Control{
			Tag: "START TRANSACTION", Modes: Modes{Isolation: RepeatableRead, Access: "READ ONLY"},
		}},
		"END AND CHAIN":                           {Kind: Commit, Control: &Control{Tag: "COMMIT", Chain: true}},
		`ROLLBACK TO "A"`:                         {Kind: RollbackTo, Control: &Control{Tag: "ROLLBACK", Name: "A"}},
		"COMMIT PREPARED 'x'":                     {Kind: TwoPhase, Control: &Control{Tag: "COMMIT PREPARED", Name: "x"}},
		"SET LOCAL TIME ZONE 'UTC'":               {Kind: Set, Control: &Control{Tag: "SET", Name: "timezone", Value: "UTC", Local: true}},
		"RESET ALL":                               {Kind: Set, Control: &Control{Tag: "RESET", Reset: true}},
		"SET TRANSACTION SNAPSHOT 'a'":            {Kind: SetTransaction, Control: &Control{Tag: "SET", Modes: Modes{Snapshot: "a"}}},
		"DISCARD TEMPORARY":                       {Kind: Discard, Control: &Control{Tag: "DISCARD TEMP", Name: "temp"}},
		"DEALLOCATE PREPARE ALL":                  {Kind: Deallocate, Control: &Control{Tag: "DEALLOCATE ALL"}},
		"UNLISTEN *":                              {Kind: Unlisten, Control: &Control{Tag: "UNLISTEN"}},
		"EXECUTE p (f(1, 2), ARRAY[1, 2] -- c\n)": {Kind: Execute, Control: &Control{Tag: "EXECUTE", Name: "p", Arguments: []string{"f(1, 2)", "ARRAY[1, 2]"}}},
		"SET transaction_read_only = Of": {Kind: SetTransaction, Control: &Control{
			Tag: "SET", Name: "transaction_read_only", Value: "of", Modes: Modes{Access: "READ WRITE"},
		}},
		"PREPARE P (numeric(4, 1), int) AS SELECT $1 AS a": {Kind: Prepare, Control: &Control{
			Tag: "PREPARE", Name: "p", Body: "SELECT $1 AS a", ParamTypes: []string{"numeric(4, 1)", "int"},
		}},
	} {
		plan, err := scope.Plan(scanText(sql))
		if err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
		if diff := cmp.Diff(want.Control, plan.Control); diff != "" || plan.Kind != want.Kind {
			t.Errorf("%s: kind %d, want %d\n%s", sql, plan.Kind, want.Kind, diff)
		}
	}
}

// whereItRuns gives a refusal's SQLSTATE, one node's name, or the nodes of DDL.
func whereItRuns(scope *Scope, sql string) string {
	text := scanText(sql)
	plan, err := scope.Plan(text)
	if err != nil {
		return pgerr.From(err).Code
	}
	if node, one := plan.OneNode(&Args{Text: text}, 0); one {
		return scope.Snapshot.Nodes[node].Name
	}
	return strings.Join(scope.Snapshot.NodeNames(plan.DDL.Nodes), " ")
}

func TestWhereUtilityStatementsRun(t *testing.T) {
	const all, refused = "n1 n2 n3", pgerr.NotSupported
	scope := newScope(smallSpec())
	for sql, want := range map[string]string{
		"CREATE TABLE t (a int)":                                             all,
		"CREATE TEMP TABLE t (LIKE accounts)":                                "n1",
		"CREATE VIEW v AS TABLE scratch":                                     "n1",
		"CREATE INDEX ON scratch (a)":                                        "n1",
		"COMMENT ON COLUMN scratch.a IS ''":                                  "n1",
		"CREATE FUNCTION pg_temp.f() RETURNS int RETURN 1":                   "n1",
		"DROP TABLE scratch, accounts":                                       refused,
		"GRANT ALL ON LARGE OBJECT 1 TO a":                                   "n1",
		"TRUNCATE settings":                                                  "n1",
		"LOCK rich":                                                          all,
		"ALTER TABLE settings ADD FOREIGN KEY (id) REFERENCES accounts (id)": refused,
		"CREATE UNIQUE INDEX CONCURRENTLY ON accounts (name)":                refused,

		"SELEC 1": "n1",
		"SELECT * FROM JSON_TABLE((TABLE settings), '$' COLUMNS (a int))":                              "n1",
		"SELECT now() AT LOCAL FROM settings":                                                          "n1",
		"SELECT now() AT LOCAL FROM rich":                                                              refused,
		"CREATE TABLE t (a int, b int GENERATED ALWAYS AS (a) VIRTUAL)":                                all,
		"SELECT 1" + strings.Repeat("+1", 3000):                                                        "n1",
		"SELECT 1" + strings.Repeat("+1", 3000) + " FROM accounts":                                     pgerr.LimitExceeded,
		"DO $$ BEGIN UPDATE settings SET id = 1; END $$":                                               "n1",
		"DO $$ BEGIN UPDATE countries SET id = 1; END $$":                                              refused,
		"DO $$ BEGIN PERFORM FROM rich; END $$":                                                        refused,
		"DO $$ BEGIN EXECUTE 'SELECT ' || 1; END $$":                                                   refused,
		"DO $$ BEGIN DROP TABLE IF EXISTS t; CREATE TEMP TABLE t (); END $$":                           "n1",
		"DO $$ BEGIN IF NOT EXISTS (TABLE pg_type) THEN CREATE TYPE e AS ENUM (); END IF; END $$":      all,
		"DO $$ BEGIN IF NOT EXISTS (TABLE settings) THEN CREATE TYPE e AS ENUM (); END IF; END $$":     refused,
		"DO $$ BEGIN EXECUTE format('DROP TABLE %I', 'a'); END $$":                                     all,
		"DO $$ BEGIN ALTER TABLE accounts ADD CHECK (id > 0); EXCEPTION WHEN others THEN NULL; END $$": refused,
	} {
		if got := whereItRuns(scope, sql); got != want {
			t.Errorf("%.100s: %s, want %s", sql, got, want)
		}
	}
}

func TestKeySettingSendsCodeToItsNode(t *testing.T) {
	planner, spec := NewPlanner(), smallSpec()
	scopes := map[string]*Scope{}
	for key := range 20 {
		spec.Key = fmt.Sprintf("accounts:%d", key)
		scope := planner.Scope(spec)
		node := whereItRuns(scope, "DO $$ BEGIN PERFORM FROM rich, countries; END $$")
		if first := scopes[node]; first != nil && first != scope {
			t.Errorf("two keys of %s have different scopes", node)
		}
		scopes[node] = scope
	}
	if len(scopes) != 2 || scopes["n2"] == nil || scopes["n3"] == nil {
		t.Fatalf("the block ran on %v", scopes)
	}
	for sql, want := range map[string]string{
		"DO $$ BEGIN PERFORM FROM rich, settings; END $$": pgerr.NotSupported,
		"SET pgshard.key = 'accounts:x'":                  pgerr.InvalidParameter,
		"SET pgshard.key = 'settings:1'":                  pgerr.InvalidParameter,
	} {
		if got := whereItRuns(scopes["n2"], sql); got != want {
			t.Errorf("%s: %s, want %s", sql, got, want)
		}
	}
}

func TestReachOfBodies(t *testing.T) {
	scope := newScope(smallSpec())
	for code, want := range map[string]struct {
		reads, writes string
		effects       catalog.Effects
	}{
		"DECLARE comment accounts%ROWTYPE; BEGIN comment.accounts := NEW.countries; END": {},
		"IF a IS DISTINCT FROM old.a THEN NEW.b = now(); END IF":                         {effects: catalog.Clock},
		"x := (SELECT 1 FROM (ONLY settings JOIN t ON a), public.\"countries\" c)":       {reads: "countries settings"},
		"<<l>> FOR r IN TABLE rich LOOP COMMIT; END LOOP":                                {reads: "accounts", effects: catalog.Commits},
		"CASE WHEN a THEN DELETE FROM rich USING settings; END CASE":                     {"accounts settings", "accounts", catalog.Writes},
		"SELECT 1 FROM settings FOR NO KEY UPDATE":                                       {reads: "settings", effects: catalog.Locks},
		"EXECUTE 'TRUNCATE settings, countries'":                                         {writes: "countries settings", effects: catalog.Writes},
		"RETURN QUERY EXECUTE format('TABLE %I', a)":                                     {effects: catalog.Opaque},
		"PERFORM query_to_xml('TABLE a', true, true, '')":                                {effects: catalog.Opaque},
		"PERFORM pg_relation_size('accounts'::regclass)":                                 {effects: catalog.HomeOnly | catalog.Opaque},
		"SET LOCAL a.b = 1; NOTIFY c":                                                    {effects: catalog.ChangesSettings | catalog.Notifies},
	} {
		reach := scope.resolve(&readBody("plpgsql", code).mentions)
		if tableNames(reach.Reads) != want.reads || tableNames(reach.Writes) != want.writes || reach.Effects != want.effects {
			t.Errorf("%s: got %+v, want %+v", code, reach, want)
		}
	}
}

func tableNames(names []catalog.Name) string {
	var bare []string
	for _, name := range names {
		bare = append(bare, name.Name)
	}
	return strings.Join(bare, " ")
}

func TestResolveReachFollowsCallsAndTriggers(t *testing.T) {
	snapshot := smallSpec().Snapshot
	sources := &catalog.Sources{Functions: map[*catalog.Function]*catalog.FunctionSource{}, ByOID: map[uint32]*catalog.Function{}}
	for oid, code := range [][2]string{
		{"ping", "SELECT pong()"},
		{"pong", "SELECT ping(); INSERT INTO countries VALUES (1)"},
		{"audit", "SELECT set_config('App.Seen', '', false) FROM settings"},
	} {
		function := &catalog.Function{Name: catalog.Name{Schema: "public", Name: code[0]}, Volatility: 'v'}
		snapshot.Functions[function.Name], sources.ByOID[uint32(oid)] = []*catalog.Function{function}, function
		sources.Functions[function] = &catalog.FunctionSource{Language: "sql", Body: code[1]}
	}
	countries := snapshot.Relations[catalog.Name{Schema: "public", Name: "countries"}]
	countries.Triggers = []catalog.Trigger{{Events: catalog.OnInsert}}
	sources.Relations = map[*catalog.Relation]*catalog.RelationSource{countries: {Triggers: []catalog.TriggerSource{{Function: 2}}}}
	ResolveReach(snapshot, sources)

	want := catalog.Reach{
		// The caller's search path could find either table.
		Reads:   []catalog.Name{{Schema: "Mine", Name: "settings"}, {Schema: "public", Name: "settings"}},
		Writes:  []catalog.Name{countries.Name},
		Effects: catalog.Writes | catalog.UserCode | catalog.Volatile | catalog.ChangesSettings, Settings: []string{"app.seen"},
	}
	if diff := cmp.Diff(want, sources.ByOID[0].Reach); diff != "" {
		t.Error(diff)
	}
}

func TestPlansAreSharedUnlessALiteralShapesThem(t *testing.T) {
	scope := NewPlanner().Scope(smallSpec())
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"SELECT 1 FROM settings WHERE id = 1", "SELECT 2 FROM settings WHERE id = 7", true},
		{"SELECT 1, 2 ORDER BY 1", "SELECT 3, 4 ORDER BY 1", true},
		{"SELECT 1, 2 ORDER BY 1", "SELECT 1, 2 ORDER BY 2", false},
		{"SELECT 1::float(2)", "SELECT 1::float(50)", false},
		{"SELECT set_config('a.b', 'x', true)", "SELECT set_config('a.b', 'y', true)", true},
		{"SELECT set_config('a.b', 'x', true)", "SELECT set_config('a.c', 'x', true)", false},
		{"SET a.b = 1", "SET a.b = 2", false},
	} {
		var plans []*Plan
		for _, sql := range []string{c.a, c.b, c.a} {
			plan, err := scope.Plan(scanText(sql))
			if err != nil {
				t.Fatal(err)
			}
			plans = append(plans, plan)
		}
		if plans[0] != plans[2] || (len(slices.Compact(plans)) == 1) != c.same {
			t.Errorf("%+v: wrongly shared or not", c)
		}
	}
}

// FuzzPlan looks for statements that panic the planner, or that it cannot blank for Postgres.
func FuzzPlan(f *testing.F) {
	for _, seed := range []string{
		"CREATE TABLE é (a int) DISTRIBUTE BY HASH (é, b) TO NODE n1, n2; SELECT 1",
		"CREATE TABLE t DISTRIBUTED RANDOMLY AS SELECT * FROM accounts WITH NO DATA",
		"ALTER TABLE IF EXISTS accounts SET DATACENTER 'g'",
		"DEPLOY TABLE accounts ON 8 PARTITIONS CLOSE TO countries",
		"EXECUTE DIRECT ON (n1) 'SELECT 1'",
		"ALTER TABLE accounts ADD a date CONSTRAINT c DEFAULT now() COLLATE x NOT NULL, ALTER id TYPE int USING random()",
		"DO $$ BEGIN CREATE ROLE r PASSWORD 'p'; EXECUTE format('DROP TABLE %I', 1); END $$",
		"UPDATE settings SET (a, b) = (pg_table_size('accounts'), 1)",
		"PREPARE p (int) AS SELECT 1 INTO t",
	} {
		f.Add(seed)
	}
	scope := newScope(smallSpec())
	f.Fuzz(func(t *testing.T, sql string) {
		if blanked := WithoutPlacement([]byte(sql), false); utf8.RuneCount(blanked) != utf8.RuneCountInString(sql) {
			t.Errorf("%q was blanked to %q", sql, blanked)
		}
		if plan, err := scope.Plan(scanText(sql)); err == nil && plan.DDL != nil {
			plan.DDL.WithVerifiers(make([]string, len(plan.DDL.Passwords)))
			plan.DDL.WithConstants(make([]string, len(plan.DDL.NewColumns)))
		}
	})
}

// cacheHit returns what a session does for each statement, once it is warm.
func cacheHit(t testing.TB, sql string) func() {
	scope, src := NewPlanner().Scope(smallSpec()), []byte(sql)
	args := &Args{Text: new(Text)}
	hit := func() {
		args.Text.Scan(src, false)
		plan, err := scope.Plan(args.Text)
		if err != nil {
			t.Fatal(err)
		}
		if _, one := plan.OneNode(args, 0); !one {
			t.Fatal("the statement has no one node")
		}
	}
	hit()
	hit()
	return hit
}

func TestCacheHitDoesNotAllocate(t *testing.T) {
	for _, sql := range []string{"SELECT id FROM settings WHERE id = 42", "SELECT id, 'a' FROM settings ORDER BY 1", "BEGIN"} {
		if allocations := testing.AllocsPerRun(1000, cacheHit(t, sql)); allocations != 0 {
			t.Errorf("%s: %v allocations", sql, allocations)
		}
	}
}

func BenchmarkCacheHit(b *testing.B) {
	hit := cacheHit(b, "SELECT id FROM settings WHERE id = 424242;")
	b.ReportAllocs()
	for b.Loop() {
		hit()
	}
}
