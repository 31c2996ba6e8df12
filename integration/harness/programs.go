package harness

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
)

// Command prepares one of Postgres's programs, such as pgbench or pg_dump. It ends with the test.
func Command(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	path, err := localpg.Program(program)
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Env = append(localpg.Environ(), "LC_ALL=C", "PGCLIENTENCODING=UTF8")
	return cmd
}

// Run runs one of Postgres's programs, which must succeed, and returns its standard output.
func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	return MustOutput(t, Command(t, program, args...))
}

// Psql runs a script, which must succeed, and returns what psql prints.
func Psql(t testing.TB, url, script string) string {
	t.Helper()
	cmd := Command(t, "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", url)
	cmd.Stdin = strings.NewReader(script)
	return MustOutput(t, cmd)
}

// Output runs a command and returns its standard output. An error holds both outputs.
func Output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", filepath.Base(cmd.Path), err, out[max(0, len(out)-2000):], &stderr)
	}
	return string(out), err
}

// MustOutput is Output for a command that must succeed.
func MustOutput(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := Output(cmd)
	if err != nil {
		t.Fatal(err)
	}
	return out
}
