// Package localpg runs throwaway Postgres servers on loopback, for the demo,
// the tests and the benchmarks. It knows nothing of the proxy.
//
// Every server asks for SCRAM, sorts text by ICU's en-US and has the settings
// that a node needs. Tests get one from package pgtest.
package localpg

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
)

// The superuser of every server, and its password unless Options names another.
const (
	Superuser = "postgres"
	Password  = "postgres"
)

// Options configure the servers of one Start or StartMany. The zero value works.
type Options struct {
	// Dir keeps the data, which a later start with the same Dir finds again.
	// By default the data is temporary and Close removes it. Under root, every
	// user must be able to enter Dir, since Postgres does not run as root.
	Dir string
	// Password is the superuser's. It applies when the data is first made.
	Password string
	// Settings add to and override the defaults, which include fsync=off.
	Settings map[string]string
	// Files are written into the data directory, for the server's eyes only.
	// With ssl=on, Postgres reads "server.crt" and "server.key".
	Files map[string][]byte
}

func (o Options) settings() map[string]string {
	settings := map[string]string{
		"listen_addresses":           host,
		"unix_socket_directories":    "",
		"max_connections":            "300",
		"max_prepared_transactions":  "300",
		"wal_level":                  "logical",
		"fsync":                      "off",
		"shared_buffers":             "32MB",
		"timezone":                   "UTC",
		"dynamic_shared_memory_type": "mmap", // in the data directory, so a killed server leaks none
	}
	maps.Copy(settings, o.Settings)
	return settings
}

// Start starts one server and returns once it accepts logins.
func Start(ctx context.Context, opts Options) (*Server, error) {
	servers, err := StartMany(ctx, 1, opts)
	if err != nil {
		return nil, err
	}
	return servers[0], nil
}

// StartMany starts n servers. It runs initdb once and copies the result, so
// they share a system identifier, as servers made from one disk image do.
func StartMany(ctx context.Context, n int, opts Options) (Servers, error) {
	var servers Servers
	for i := range n {
		s, err := newServer(fmt.Sprintf("pg%d", i+1), opts)
		if err != nil {
			return nil, errors.Join(err, servers.Close())
		}
		servers = append(servers, s)
	}
	if err := servers.createData(ctx); err != nil {
		return nil, errors.Join(err, servers.Close())
	}
	var group errgroup.Group
	for _, s := range servers {
		group.Go(func() error { return s.Restart(ctx) })
	}
	if err := group.Wait(); err != nil {
		return nil, errors.Join(err, servers.Close())
	}
	return servers, nil
}

// Servers are the servers of one StartMany.
type Servers []*Server

// Close closes every server.
func (servers Servers) Close() error {
	var group errgroup.Group
	for _, s := range servers {
		group.Go(s.Close)
	}
	return group.Wait()
}

// createData gives a data directory to each server that has none.
func (servers Servers) createData(ctx context.Context) error {
	var first *Server
	for _, s := range servers {
		if _, err := os.Stat(filepath.Join(s.DataDir(), "PG_VERSION")); err == nil {
			continue
		}
		var err error
		if first == nil {
			first, err = s, s.initdb(ctx)
		} else {
			err = s.run(ctx, "cp", "-Rp", first.DataDir(), s.DataDir())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// StartReplica starts a streaming standby of s. It has s's options but temporary data.
func (s *Server) StartReplica(ctx context.Context) (*Server, error) {
	opts := s.opts
	opts.Dir = ""
	replica, err := newServer("replica", opts)
	if err != nil {
		return nil, err
	}
	err = replica.runProgram(ctx, "pg_basebackup", "--dbname", s.URL("postgres"), "--pgdata", replica.DataDir(),
		"--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	if err == nil {
		err = replica.Restart(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, replica.Close())
	}
	return replica, nil
}
