package localpg_test

import (
	"errors"
	"io/fs"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

func TestServers(t *testing.T) {
	servers := pgtest.StartMany(t, 2, localpg.Options{Settings: map[string]string{"work_mem": "7MB"}})
	s, database := servers[1], pgtest.Database(t, servers...)

	t.Run("apply the settings and sort by en-US", func(t *testing.T) {
		conn := pgtest.Connect(t, s.URL(database))
		if !pgtest.Value[bool](t, conn, "SELECT current_setting('work_mem') = '7MB' AND 'a' < 'B'") {
			t.Error("work_mem or the collation is wrong")
		}
	})
	t.Run("ask for the password", func(t *testing.T) {
		if _, err := pgx.Connect(t.Context(), localpg.URL(s.Addr(), localpg.Superuser, "wrong", database)); err == nil {
			t.Error("logged in with a wrong password")
		}
	})
	t.Run("keep commits through a kill", func(t *testing.T) {
		conn := pgtest.Connect(t, s.URL(database))
		pgtest.Exec(t, conn, "CREATE TABLE kept AS SELECT 7 AS n")
		s.Kill()
		if conn.Ping(t.Context()) == nil {
			t.Error("a session outlived the kill")
		}
		if err := s.Restart(t.Context()); err != nil {
			t.Fatal(err)
		}
		if n := pgtest.Value[int](t, pgtest.Connect(t, s.URL(database)), "TABLE kept"); n != 7 {
			t.Errorf("read %d, want 7", n)
		}
	})
	t.Run("have replicas", func(t *testing.T) {
		replica, err := s.StartReplica(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer replica.Close()
		if !pgtest.Value[bool](t, pgtest.Connect(t, replica.URL(database)), "SELECT pg_is_in_recovery()") {
			t.Error("the replica is not a standby")
		}
	})
	t.Run("leave nothing behind, even when frozen", func(t *testing.T) {
		s.Freeze()
		if err := s.Close(); err != nil {
			t.Fatal(err)
		}
		if _, err := os.Stat(s.DataDir()); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the data directory remains: %v", err)
		}
	})
}
