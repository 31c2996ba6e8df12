package demo

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// workspace is the directory with the demo's Caddyfile, log, password and data.
type workspace struct {
	Dir      string
	Password string
	// nodesDir is empty for a temporary workspace, whose nodes keep their own data.
	nodesDir string
}

func openWorkspace(dir string, out io.Writer) (*workspace, error) {
	if dir == "" {
		dir, err := os.MkdirTemp("", "pgshard-demo-")
		return &workspace{Dir: dir, Password: newPassword()}, err
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	w := &workspace{Dir: dir}
	if w.Password, err = keptPassword(filepath.Join(dir, "password")); err != nil {
		return nil, err
	}
	w.nodesDir, err = keptNodesDir(filepath.Join(dir, "nodes"), out)
	return w, err
}

func (w *workspace) close() error {
	if w.nodesDir != "" {
		return nil
	}
	return os.RemoveAll(w.Dir)
}

// newPassword is random because a superuser can run programs, and loopback is open to all local users.
func newPassword() string { return strings.ToLower(rand.Text()[:16]) }

func keptPassword(path string) (string, error) {
	kept, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		password := newPassword()
		return password, os.WriteFile(path, []byte(password), 0o600)
	}
	return strings.TrimSpace(string(kept)), err
}

// keptNodesDir makes a directory at path. Under root the nodes run as another
// user; if that user cannot get there, path becomes a link to a place where it can.
func keptNodesDir(path string, out io.Writer) (string, error) {
	if kept, err := filepath.EvalSymlinks(path); err == nil {
		return kept, nil
	}
	if os.Geteuid() != 0 || openToAll(filepath.Dir(path)) {
		return path, os.Mkdir(path, 0o755)
	}
	elsewhere, err := os.MkdirTemp("/var/tmp", "pgshard-demo-")
	if err != nil {
		return "", err
	}
	fmt.Fprintf(out, "Postgres does not run as root, and only root can reach %s: linking it to %s.\n", path, elsewhere)
	return elsewhere, errors.Join(os.Chmod(elsewhere, 0o755), os.Symlink(elsewhere, path))
}

func openToAll(dir string) bool {
	info, err := os.Stat(dir)
	if err != nil || info.Mode()&0o001 == 0 {
		return false
	}
	return dir == "/" || openToAll(filepath.Dir(dir))
}
