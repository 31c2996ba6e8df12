package localpg

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	startTimeout = time.Minute
	pollInterval = 20 * time.Millisecond
)

// What Postgres's main process does on a signal.
const (
	fastShutdown      = syscall.SIGINT
	immediateShutdown = syscall.SIGQUIT
)

// Restart stops the server if it runs, starts it on the same port and data,
// and returns once it accepts logins.
func (s *Server) Restart(ctx context.Context) error {
	s.Stop()
	for name, content := range s.opts.Files {
		if err := s.WriteFile(name, content); err != nil {
			return err
		}
	}
	if err := s.launch(); err != nil {
		return err
	}
	if err := s.awaitLogin(ctx); err != nil {
		s.stopWith(immediateShutdown)
		return fmt.Errorf("starting Postgres in %s: %w\n%s", s.DataDir(), err, s.Log())
	}
	return nil
}

var configEscaper = strings.NewReplacer(`'`, `''`, `\`, `\\`)

func (s *Server) launch() error {
	path, err := Program("postgres")
	if err != nil {
		return err
	}
	// In a file rather than on the command line, so that ALTER SYSTEM can override them.
	const configName = "localpg.conf"
	config := []byte("include 'postgresql.conf'\n")
	for name, value := range s.opts.settings() {
		config = fmt.Appendf(config, "%s = '%s'\n", name, configEscaper.Replace(value))
	}
	if err := s.WriteFile(configName, config); err != nil {
		return err
	}
	cmd := s.account.command(context.Background(), path,
		"-D", s.DataDir(), "-p", strconv.Itoa(s.port), "--config-file="+filepath.Join(s.DataDir(), configName))
	s.process, err = StartProcess(cmd, s.logPath())
	return err
}

func (s *Server) awaitLogin(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		conn, err := s.Connect(ctx, "postgres")
		if err == nil {
			return conn.Close(ctx)
		}
		select {
		case <-s.process.Done():
			return errors.New("the server exited")
		case <-ctx.Done():
			return err
		case <-time.After(pollInterval):
		}
	}
}

// Stop shuts the server down cleanly, ending its sessions. The data stays.
func (s *Server) Stop() { s.stopWith(fastShutdown) }

// Kill ends all of the server's processes with SIGKILL, as a crash would.
func (s *Server) Kill() {
	backends := s.signalAll(syscall.SIGKILL)
	s.stopWith(syscall.SIGKILL)
	// Postgres does not start while an old backend holds its shared memory.
	for _, pid := range backends {
		for alive(pid) {
			time.Sleep(time.Millisecond)
		}
	}
}

// Freeze makes the server hang, with its connections open, until Thaw.
func (s *Server) Freeze() { s.signalAll(syscall.SIGSTOP) }

// Thaw lets a frozen server go on.
func (s *Server) Thaw() { s.signalAll(syscall.SIGCONT) }

// Close stops the server and removes its data, unless Options.Dir keeps it.
func (s *Server) Close() error {
	if s.opts.Dir != "" {
		s.Stop()
		return nil
	}
	s.stopWith(immediateShutdown)
	return os.RemoveAll(s.dir)
}

func (s *Server) stopWith(signal syscall.Signal) {
	if s.process == nil {
		return
	}
	s.Thaw()
	s.process.Stop(signal)
	s.process = nil
}

// signalAll signals the main process and its children, which it returns.
// A process group would not reach them: each child starts its own session.
func (s *Server) signalAll(signal syscall.Signal) []int {
	if s.process == nil {
		return nil
	}
	s.process.Signal(syscall.SIGSTOP) // so that the list stays whole
	backends := children(s.process.PID())
	for _, pid := range backends {
		_ = syscall.Kill(pid, signal) // it may have just exited
	}
	s.process.Signal(signal)
	return backends
}
