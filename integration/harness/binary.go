package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
)

// Binary is the path of cmd/caddy, freshly built. $PGSHARD_BINARY names another
// binary to test instead, such as one built by xcaddy or with the race detector.
func Binary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("PGSHARD_BINARY"); path != "" {
		return path
	}
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Path is the absolute form of a path that is relative to the repository's root.
func Path(relative string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", relative)
}

// build writes to a fixed path, so that Go links only when the source has changed.
var build = sync.OnceValues(func() (string, error) {
	// go test runs packages at once, and one must not replace the binary that another starts.
	lock, err := os.Open(Path("cmd/caddy"))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}

	path := Path("bin/caddy-test")
	cmd := exec.Command("go", "build", "-ldflags=-s -w", "-o", path, "./cmd/caddy")
	cmd.Dir = Path(".")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building cmd/caddy: %w\n%s", err, out)
	}
	return path, dependOnSource()
})

// dependOnSource opens the repository's directories. The tests do not import the
// proxy, so go test would otherwise reuse a cached result after the proxy changed.
func dependOnSource() error {
	return filepath.WalkDir(Path("."), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return filepath.SkipDir
		}
		return err
	})
}
