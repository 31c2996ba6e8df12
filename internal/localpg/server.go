package localpg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
)

// Server is one local Postgres. It keeps its port and data across restarts.
// Only one goroutine at a time may start, stop or signal it.
type Server struct {
	opts    Options
	dir     string // holds the data directory and the log
	port    int
	account account
	process *Process // nil while stopped
}

func newServer(name string, opts Options) (*Server, error) {
	opts.Password = cmp.Or(opts.Password, Password)
	s := &Server{opts: opts}
	var err error
	if s.account, err = serverAccount(); err != nil {
		return nil, err
	}
	if s.port, err = FreePort(); err != nil {
		return nil, err
	}
	if s.dir, err = makeDir(opts.Dir, name); err != nil {
		return nil, err
	}
	return s, s.account.own(s.dir)
}

func makeDir(parent, name string) (string, error) {
	if parent == "" {
		return os.MkdirTemp("", "localpg-")
	}
	dir, err := filepath.Abs(filepath.Join(parent, name))
	if err != nil {
		return "", err
	}
	return dir, os.MkdirAll(dir, 0o755)
}

// Port is the port on 127.0.0.1 where the server listens.
func (s *Server) Port() int { return s.port }

// Addr is the server's host:port.
func (s *Server) Addr() string { return net.JoinHostPort(host, strconv.Itoa(s.port)) }

// DataDir is the server's data directory.
func (s *Server) DataDir() string { return filepath.Join(s.dir, "data") }

// URL connects to a database as the superuser.
func (s *Server) URL(database string) string {
	return URL(s.Addr(), Superuser, s.opts.Password, database)
}

// URL is the connection string, without TLS, of any server or proxy.
func URL(addr, user, password, database string) string {
	u := url.URL{
		Scheme:   "postgres",
		User:     url.UserPassword(user, password),
		Host:     addr,
		Path:     database,
		RawQuery: "sslmode=disable",
	}
	return u.String()
}

// Connect logs in to a database as the superuser.
func (s *Server) Connect(ctx context.Context, database string) (*pgx.Conn, error) {
	return pgx.Connect(ctx, s.URL(database))
}

// Exec runs sql, which may hold several statements, on a connection of its own.
func (s *Server) Exec(ctx context.Context, database, sql string) error {
	conn, err := s.Connect(ctx, database)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.PgConn().Exec(ctx, sql).Close()
}

// CreateDatabase creates an empty database.
func (s *Server) CreateDatabase(ctx context.Context, name string) error {
	return s.Exec(ctx, "postgres", "CREATE DATABASE "+sqltext.Ident(name))
}

// EnsureSuperuser creates a superuser, unless the role exists.
func (s *Server) EnsureSuperuser(ctx context.Context, name, password string) error {
	const duplicateObject, uniqueViolation = "42710", "23505" // the latter if two calls race
	err := s.Exec(ctx, "postgres", "CREATE ROLE "+sqltext.Ident(name)+" LOGIN SUPERUSER PASSWORD "+sqltext.Literal(password))
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && (failure.Code == duplicateObject || failure.Code == uniqueViolation) {
		return nil
	}
	return err
}

// Log is what the server has logged so far.
func (s *Server) Log() string {
	log, err := os.ReadFile(s.logPath())
	if err != nil {
		return err.Error()
	}
	return string(log)
}

func (s *Server) logPath() string { return filepath.Join(s.dir, "postgres.log") }

// WriteFile writes a file into the data directory, for the server's eyes only.
func (s *Server) WriteFile(name string, content []byte) error {
	return s.account.writeFile(filepath.Join(s.DataDir(), name), content)
}

func (s *Server) initdb(ctx context.Context) error {
	passwordFile := filepath.Join(s.dir, "password")
	if err := s.account.writeFile(passwordFile, []byte(s.opts.Password)); err != nil {
		return err
	}
	defer os.Remove(passwordFile)
	return s.runProgram(ctx, "initdb", "--pgdata", s.DataDir(), "--no-sync",
		"--username", Superuser, "--pwfile", passwordFile, "--auth=scram-sha-256",
		"--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US")
}

// runProgram runs one of Postgres's programs to its end, as the server's user.
func (s *Server) runProgram(ctx context.Context, name string, args ...string) error {
	path, err := Program(name)
	if err != nil {
		return err
	}
	return s.run(ctx, path, args...)
}

func (s *Server) run(ctx context.Context, path string, args ...string) error {
	if out, err := s.account.command(ctx, path, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", path, err, out)
	}
	return nil
}
