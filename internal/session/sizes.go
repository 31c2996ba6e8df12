package session

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// The views and functions that show sizes run on the home node. They find the
// other nodes' figures in settings that last until the transaction ends.

// measure supplies the pgshard views. A node that is down shows no sizes.
func (s *Session) measure() error {
	if err := s.settle(); err != nil {
		return err
	}
	s.begin()
	sizes := map[string]json.RawMessage{}
	for node := range s.snapshot.Members.All() {
		if _, err := s.join(node, txn.Reader); pgerr.Is(err, pgerr.ConnectionFailure) {
			continue
		} else if err != nil {
			return err
		}
		measured, err := s.Ask(s.ctx, node, "SELECT pgshard.measure()")
		if err != nil {
			return err
		}
		sizes[s.snapshot.Nodes[node].Name] = json.RawMessage(measured)
	}
	all, err := json.Marshal(sizes)
	if err != nil {
		return err
	}
	return s.tellHome("pgshard.sizes", string(all))
}

func (s *Session) tellHome(setting, value string) error {
	_, err := s.Ask(s.ctx, s.snapshot.Home, fmt.Sprintf("SELECT pg_catalog.set_config('%s', %s, true) IS NULL", setting, asciiLiteral(value)))
	return err
}

// runSummed runs a query that adds the other nodes' figures to the home node's.
func (s *Session) runSummed(x *execution) error {
	s.begin()
	summed := x.plan.Summed
	if summed.Files {
		if err := s.supplyFileSizes(); err != nil {
			return err
		}
	}
	if summed.Channels {
		channels, _ := json.Marshal(append([]string{}, s.inbox.channels...)) // strings always marshal
		if err := s.tellHome("pgshard.channels", string(channels)); err != nil {
			return err
		}
	}
	for _, view := range summed.Statistics {
		if err := s.supplyStatistics(view); err != nil {
			return err
		}
	}
	st, err := s.newStatement(s.encode([]byte(summed.SQL)), x.args.Types)
	if err == nil {
		err = s.describeStatement(st)
	}
	if err == nil {
		inner := s.bind(st, x.binding, x.owed)
		err = s.execute(&inner)
	}
	if err != nil {
		return withoutPosition(err)
	}
	return nil
}

// supplyFileSizes adds up files under the keys that pgshard.elsewhere looks for.
func (s *Session) supplyFileSizes() error {
	sums, err := s.sumElsewhere("SELECT pgshard.file_sizes()")
	if err != nil {
		return err
	}
	var list strings.Builder
	var database int64
	for oid, parts := range sums {
		for part, size := range parts {
			fmt.Fprintf(&list, " %d%s=%d", oid, part, size)
		}
		database += parts["table"]
	}
	return s.tellHome("pgshard.files", fmt.Sprintf("%s 0database=%d", list.String(), database))
}

func (s *Session) supplyStatistics(view string) error {
	sums, err := s.sumElsewhere(fmt.Sprintf("SELECT pgshard.statistics(%s)", sqltext.Literal(view)))
	if err != nil {
		return err
	}
	all, err := json.Marshal(sums)
	if err != nil {
		return err
	}
	return s.tellHome("pgshard."+view, string(all))
}

// sumElsewhere adds up the figures that sql gives on the other nodes, by the OID of their relation.
func (s *Session) sumElsewhere(sql string) (map[uint32]map[string]int64, error) {
	sums := map[uint32]map[string]int64{}
	for node := range (s.snapshot.Members &^ s.snapshot.Home.Set()).All() {
		answer, err := s.Ask(s.ctx, node, sql)
		if err != nil {
			return nil, err
		}
		var figures []struct {
			Relation, Table catalog.Name
			// Parts count for one copy of a replicated table, and Reads for each.
			Parts, Reads map[string]int64
		}
		if err := json.Unmarshal([]byte(answer), &figures); err != nil {
			return nil, err
		}
		for _, f := range figures {
			relation, table := s.snapshot.Relations[f.Relation], s.snapshot.Relations[f.Table]
			if relation == nil || table == nil || !table.Placement.Nodes.Has(node) {
				continue
			}
			if sums[relation.OID] == nil {
				sums[relation.OID] = map[string]int64{}
			}
			addFigures(sums[relation.OID], f.Reads)
			if s.addsToHome(&table.Placement, node) {
				addFigures(sums[relation.OID], f.Parts)
			}
		}
	}
	return sums, nil
}

func addFigures(sums, figures map[string]int64) {
	for name, figure := range figures {
		sums[name] += figure
	}
}

// addsToHome reports whether a node has rows of a table that the home node
// lacks, counting one copy of each.
func (s *Session) addsToHome(placement *catalog.Placement, node catalog.NodeID) bool {
	if placement.Policy == catalog.Replicated {
		return !placement.Nodes.Has(s.snapshot.Home) && node == placement.Nodes.First()
	}
	return placement.Nodes.Has(node)
}
