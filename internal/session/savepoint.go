package session

import (
	"fmt"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

// savepoint is what the session must return to with the nodes.
type savepoint struct {
	name string
	undoable
	settings  *settings
	temporary *routing.Temporary
	// replayed is the length of the transaction's replay, up to and with this savepoint.
	replayed int
}

// tellAll queues a statement that cannot fail for every node, now or when it joins.
func (s *Session) tellAll(sql string, except *branch) {
	sql = string(s.encode([]byte(sql)))
	s.tx.replay = append(s.tx.replay, sql)
	for _, b := range s.tx.branches {
		if b.begun && b != except {
			b.conn.Hidden(sql)
		}
	}
}

func (s *Session) runSavepoint(c *routing.Control) error {
	tx := &s.tx
	if tx.phase != open {
		return needsBlock("SAVEPOINT")
	}
	s.tellAll("SAVEPOINT "+sqltext.Ident(c.Name), nil)
	tx.savepoints = append(tx.savepoints, savepoint{
		name: c.Name, undoable: tx.undoable, settings: s.settings, temporary: s.temporary, replayed: len(tx.replay),
	})
	return nil
}

func (s *Session) findSavepoint(statement, name string) (int, error) {
	if s.tx.phase != open && s.tx.phase != failed {
		return 0, needsBlock(statement)
	}
	for i, point := range slices.Backward(s.tx.savepoints) {
		if point.name == name {
			return i, nil
		}
	}
	return 0, pgerr.New(pgerr.InvalidSavepoint, fmt.Sprintf(`savepoint "%s" does not exist`, name), "")
}

func (s *Session) runRelease(c *routing.Control) error {
	i, err := s.findSavepoint("RELEASE SAVEPOINT", c.Name)
	if err != nil {
		return err
	}
	tx := &s.tx
	point, onlySavepoints := tx.savepoints[i], len(tx.replay)-tx.savepoints[i].replayed == len(tx.savepoints)-i-1
	s.tellAll("RELEASE "+sqltext.Ident(c.Name), nil)
	if tx.savepoints = tx.savepoints[:i]; onlySavepoints {
		tx.replay = tx.replay[:point.replayed-1]
	}
	s.releasePortals(i)
	s.releaseCursors(i)
	return nil
}

func (s *Session) runRollbackTo(c *routing.Control) error {
	i, err := s.findSavepoint("ROLLBACK TO SAVEPOINT", c.Name)
	if err != nil {
		return err
	}
	if err := s.undoTo(i); err != nil {
		s.tx.savepoints = nil
		return err
	}
	s.tx.phase = open
	return nil
}

// undoTo rolls every node, and the session, back to savepoint i.
func (s *Session) undoTo(i int) error {
	tx := &s.tx
	point := tx.savepoints[i]
	if err := s.execAll(tx.branches, "ROLLBACK TO "+sqltext.Ident(point.name)); err != nil {
		return err
	}
	tx.savepoints, tx.replay, tx.undoable = tx.savepoints[:i+1], tx.replay[:point.replayed], point.undoable
	s.settings, s.temporary = point.settings, point.temporary
	s.closePortals(i + 1)
	s.undoCursors(i + 1)
	return nil
}

// execAll runs a simple query on all of the branches at once, and returns the first error.
func (s *Session) execAll(branches []*branch, sql string) error {
	for _, b := range branches {
		b.Send(sql)
	}
	var first error
	for _, b := range branches {
		if _, err := b.finish(); first == nil {
			first = err
		}
	}
	return first
}
