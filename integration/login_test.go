package integration

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

func loginOutcome(t *testing.T, conninfo string) string {
	t.Helper()
	err := tryLogin(t, conninfo)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Error()
	} else if err != nil {
		t.Fatal(err)
	}
	return "logged in"
}

func TestLoginAgreesWithPostgres(t *testing.T) {
	c := harness.New(t, "")
	role := c.Role(t, "ann")
	for _, step := range []struct{ change, options, want string }{
		{"", "", "logged in"},
		{"", "max_protocol_version=3.2", "logged in"},
		{"", "password=guess", "28P01"},
		{"", "user=nobody", "28P01"},
		{"", "dbname=nowhere", "3D000"},
		{"ALTER ROLE $role NOLOGIN", "", "28000"},
		{"", "password=guess", "28P01"},
		{"ALTER ROLE $role LOGIN VALID UNTIL '2000-01-01'", "", "28P01"},
		{"ALTER ROLE $role VALID UNTIL 'infinity'", "", "logged in"},
		{"REVOKE CONNECT ON DATABASE $db FROM PUBLIC", "", "42501"},
		{"GRANT CONNECT ON DATABASE $db TO PUBLIC", "", "logged in"},
		{"ALTER ROLE $role PASSWORD 'new'", "", "28P01"},
		{"", "password=new", "logged in"},
		{"ALTER ROLE $role PASSWORD NULL", "password=new", "28P01"},
		{"DROP ROLE $role", "password=new", "28P01"},
	} {
		if step.change != "" {
			c.Setup(t, strings.NewReplacer("$role", role, "$db", c.Database).Replace(step.change))
		}
		options := "sslmode=disable user=" + role + " " + step.options
		got, want := loginOutcome(t, conninfo(c, c.Addr, options)), loginOutcome(t, conninfo(c, c.Oracle.Addr(), options))
		if got != want || !strings.Contains(got, step.want) {
			t.Errorf("%+v: got %q; Postgres gives %q", step, got, want)
		}
	}
	if log := c.Log(); strings.Contains(log, harness.ServicePassword) || strings.Contains(log, "guess") || strings.Contains(log, "SCRAM-SHA-256$") {
		t.Errorf("the log holds a secret:\n%s", log)
	}
}

func TestStartupOptionsReachTheSession(t *testing.T) {
	c := harness.New(t, "")
	conn := pgtest.Connect(t, conninfo(c, c.Addr, `application_name=till options='-c search_path=a,\\ b --work-mem=7MB'`))
	const settings = "SELECT concat_ws('|', current_setting('application_name'), current_setting('search_path'), current_setting('work_mem'))"
	if got := pgtest.Value[string](t, conn, settings); got != "till|a, b|7MB" {
		t.Fatalf("got %s", got)
	}
}

func TestCancelKeySuitsTheProtocol(t *testing.T) {
	c := harness.Start(t, harness.Config{Handler: "tls localhost"})
	home := c.ConnectNode(t, 0)
	for options, size := range map[string]int{"sslmode=disable": 4, "sslmode=require max_protocol_version=3.2": 32} {
		conn := pgtest.Connect(t, conninfo(c, c.Addr, options)).PgConn()
		if got := len(conn.SecretKey()); got != size {
			t.Errorf("%s: the secret has %d bytes, want %d", options, got, size)
		}
		sleeping := conn.Exec(t.Context(), "SELECT pg_sleep(60)")
		harness.Eventually(t, "the statement to run", func() bool {
			return pgtest.Value[bool](t, home, "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database())")
		})
		if err := conn.CancelRequest(t.Context()); err != nil {
			t.Fatal(err)
		}
		harness.WantError(t, sleeping.Close(), "57014")
	}
}
