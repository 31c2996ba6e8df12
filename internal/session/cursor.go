package session

import "github.com/caddy-pgshard/caddy-pgshard/pgwire"

type cursors struct{}

func (s *Session) runDeclare(*execution) error     { return errAcrossNodes }
func (s *Session) runFetch(*execution) error       { return errAcrossNodes }
func (s *Session) runCloseCursor(*execution) error { return errAcrossNodes }

func (s *Session) describeFetch(*statement) (*description, error) { return nil, errAcrossNodes }

// describeCursor serves a Describe of a portal that the client did not bind.
func (s *Session) describeCursor(name string) ([]pgwire.Field, error) { return nil, errNoPortal(name) }

// endCursors follows a transaction's end. Its branches are released by then.
func (s *Session) endCursors(bool) {}

// undoCursors forgets the cursors declared under so many savepoints, or more.
func (s *Session) undoCursors(int) {}

// discardCursors forgets the held cursors, whose connections have been closed.
func (s *Session) discardCursors() { s.cursors = cursors{} }
