package integration

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

var (
	demoURL        = regexp.MustCompile(`postgres://\S+`)
	demoStatements = regexp.MustCompile(`(?m)^  [A-Z].*;$`)
	loopbackAddrs  = regexp.MustCompile(`127\.0\.0\.1:\d+`)
)

func TestDemo(t *testing.T) {
	dir := t.TempDir()
	t.Cleanup(func() { // under root, the data is behind a link
		if nodes, err := filepath.EvalSymlinks(filepath.Join(dir, "nodes")); err == nil {
			_ = os.RemoveAll(nodes)
		}
	})

	const total = "SELECT sum(balance)::text FROM accounts"
	demo, output := startDemo(t, dir)
	url := demoURL.FindString(output)
	statements := demoStatements.FindAllString(output, -1)
	if len(statements) < 3 {
		t.Fatalf("the demo suggests %d statements:\n%s", len(statements), output)
	}
	harness.Psql(t, url, strings.Join(statements, "\n"))
	before := pgtest.Value[string](t, pgtest.Connect(t, url), total)

	demo.Stop(syscall.SIGINT)
	if code := demo.ExitCode(); code != 0 {
		t.Errorf("Ctrl-C gave exit code %d", code)
	}
	caddyfile, err := os.ReadFile(filepath.Join(dir, "Caddyfile"))
	if err != nil {
		t.Fatal(err)
	}
	for _, addr := range loopbackAddrs.FindAllString(string(caddyfile), -1) {
		if harness.Listens(addr) {
			t.Errorf("%s still listens after Ctrl-C", addr)
		}
	}

	_, output = startDemo(t, dir)
	if after := pgtest.Value[string](t, pgtest.Connect(t, demoURL.FindString(output)), total); after != before {
		t.Errorf("a second run has balances of %s, but the first left %s", after, before)
	}
}

func TestDemoRefusesBadFlags(t *testing.T) {
	taken, err := net.Listen("tcp", harness.FreeAddr(t))
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	_, takenPort, _ := net.SplitHostPort(taken.Addr().String())

	for flag, value := range map[string]string{"--port": takenPort, "--nodes": "0"} {
		_, err := harness.Output(exec.CommandContext(t.Context(), harness.Binary(t), "pgshard", "demo", flag, value))
		if err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s %s: got %v, want an error that names the flag", flag, value, err)
		}
	}
}

// startDemo returns once the demo has printed its instructions.
func startDemo(t *testing.T, dir string) (demo *localpg.Process, output string) {
	t.Helper()
	_, port, _ := net.SplitHostPort(harness.FreeAddr(t))
	outputPath := filepath.Join(t.TempDir(), "output")
	cmd := exec.Command(harness.Binary(t), "pgshard", "demo", "--nodes", "2", "--port", port, "--dir", dir)
	demo, err := localpg.StartProcess(cmd, outputPath)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { demo.Stop(syscall.SIGINT) })
	harness.Eventually(t, "the demo's instructions", func() bool {
		exited := demo.Exited()
		text, _ := os.ReadFile(outputPath)
		output = string(text)
		if exited {
			t.Fatalf("the demo exited:\n%s", output)
		}
		return strings.Contains(output, "Ctrl-C")
	})
	return demo, output
}
