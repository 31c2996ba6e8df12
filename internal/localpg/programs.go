package localpg

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const oldestVersion = 15

// Where Debian, Red Hat and Homebrew keep the versions that can be nodes.
var installPatterns = []string{
	"/usr/lib/postgresql/1[5-9]/bin",
	"/usr/pgsql-1[5-9]/bin",
	"/opt/homebrew/opt/postgresql@1[5-9]/bin",
	"/usr/local/opt/postgresql@1[5-9]/bin",
}

// Program is the path of one of Postgres's programs, such as psql: in $PG_BIN
// if that is set, and otherwise beside the installed server.
func Program(name string) (string, error) {
	dir, err := binDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, name), nil
}

var binDir = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv("PG_BIN"); dir != "" {
		if serverVersion(dir) < oldestVersion {
			return "", fmt.Errorf("PG_BIN is %s, which holds no Postgres server of version %d or later", dir, oldestVersion)
		}
		return filepath.Abs(dir)
	}
	for _, dir := range installedDirs() {
		if serverVersion(dir) >= oldestVersion {
			return dir, nil
		}
	}
	return "", fmt.Errorf("no Postgres server of version %d or later is installed: install one, or set PG_BIN to the directory of its programs", oldestVersion)
})

// installedDirs lists where Postgres may be, the user's own choice first.
func installedDirs() []string {
	var dirs []string
	if path, err := exec.LookPath("initdb"); err == nil {
		if path, err = filepath.EvalSymlinks(path); err == nil {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	if out, err := exec.Command("pg_config", "--bindir").Output(); err == nil {
		dirs = append(dirs, strings.TrimSpace(string(out)))
	}
	for _, pattern := range installPatterns {
		versions, _ := filepath.Glob(pattern) // the patterns are well-formed
		slices.Reverse(versions)
		dirs = append(dirs, versions...)
	}
	return dirs
}

// serverVersion is the major version of the server in dir, or 0 if there is none.
func serverVersion(dir string) (major int) {
	if out, err := exec.Command(filepath.Join(dir, "postgres"), "--version").Output(); err == nil {
		_, _ = fmt.Sscanf(string(out), "postgres (PostgreSQL) %d", &major)
	}
	return major
}

// Environ is this program's environment without libpq's variables, such as
// PGOPTIONS, which the user set with other servers in mind.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "PG") && !strings.HasPrefix(variable, "PG_BIN=")
	})
}
