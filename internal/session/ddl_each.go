package session

import (
	"fmt"
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// alreadyDone holds the errors of a node on which an earlier try succeeded: the
// index, database or tablespace exists already, or no longer.
var alreadyDone = []string{"42P07", "42P04", "42710", pgerr.UndefinedObject, pgerr.UndefinedDatabase}

// runOnEachNode runs a statement that no transaction can hold, such as VACUUM or
// CREATE INDEX CONCURRENTLY. Some nodes may fail where others succeed; running
// it again then completes it.
func (s *Session) runOnEachNode(x *execution) error {
	if index := x.plan.DDL.Index; index != nil {
		if err := s.dropUnfinished(index); err != nil {
			return err
		}
	}
	run, err := s.newDDLRun(x)
	if err != nil {
		return err
	}
	failures := map[catalog.NodeID]error{}
	for _, b := range run.branches {
		failures[b.node] = run.send(b)
	}
	for _, b := range run.branches {
		if failures[b.node] == nil {
			failures[b.node] = run.receive(b)
		}
	}
	if x.plan.Effects.Any(catalog.ChangesSchema) {
		_ = s.cluster.Publish(s.ctx, func() error { return nil }) // its only error is that function's
	}
	if err := s.outcome(x.plan.DDL.Nodes, failures); err != nil {
		return err
	}
	return run.answer()
}

// outcome returns the error of a statement that each node committed by itself.
func (s *Session) outcome(nodes catalog.NodeSet, failures map[catalog.NodeID]error) error {
	var succeeded, failed catalog.NodeSet
	for node, err := range failures {
		if err == nil {
			succeeded |= node.Set()
		} else if !slices.Contains(alreadyDone, pgerr.From(err).Code) {
			failed |= node.Set()
		}
	}
	switch {
	case succeeded == 0 && (failed == 0 || failed == nodes):
		return failures[s.snapshot.Home]
	case failed == 0:
		return nil
	}
	partial := *pgerr.From(failures[failed.First()])
	partial.Hint = strings.TrimSpace(fmt.Sprintf("%s The statement failed on node %s, and is done on the others. Run it again to complete it.",
		partial.Hint, strings.Join(s.snapshot.NodeNames(failed), ", ")))
	return &partial
}

// dropUnfinished drops what a failed CREATE INDEX CONCURRENTLY has left. The
// home node's part may be valid, and would pass for the whole.
func (s *Session) dropUnfinished(index *routing.Index) error {
	var present, valid catalog.NodeSet
	for node := range s.snapshot.Members.All() {
		state, err := s.Ask(s.ctx, node, fmt.Sprintf("SELECT pgshard.index_is_valid(%s, %s)", relationSQL(index.Name), relationSQL(index.Table)))
		if err != nil {
			return err
		}
		if state != "" {
			present |= node.Set()
		}
		if state == "t" {
			valid |= node.Set()
		}
	}
	if valid == s.snapshot.Members {
		return nil
	}
	branches, err := s.joinAll(present, branchRole(catalog.Writes))
	if err != nil {
		return err
	}
	return s.execAll(branches, "DROP INDEX CONCURRENTLY "+index.Name.SQL())
}
