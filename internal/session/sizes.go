package session

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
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

// runSummed runs a query whose size functions add the other nodes' files to the home node's.
func (s *Session) runSummed(x *execution) error {
	s.begin()
	bytes := map[string]int64{}
	for node := range (s.snapshot.Members &^ s.snapshot.Home.Set()).All() {
		if err := s.addFileSizes(bytes, node); err != nil {
			return err
		}
	}
	var list strings.Builder
	for key, size := range bytes {
		fmt.Fprintf(&list, " %s=%d", key, size)
	}
	if err := s.tellHome("pgshard.files", list.String()); err != nil {
		return err
	}

	st, err := s.newStatement(s.encode([]byte(x.plan.Summed)), x.args.Types)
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

// addFileSizes adds up a node's files, under the keys that pgshard.elsewhere looks for.
func (s *Session) addFileSizes(bytes map[string]int64, node catalog.NodeID) error {
	answer, err := s.Ask(s.ctx, node, "SELECT pgshard.file_sizes()")
	if err != nil {
		return err
	}
	var files []struct {
		Relation, Table catalog.Name
		Parts           map[string]int64
	}
	if err := json.Unmarshal([]byte(answer), &files); err != nil {
		return err
	}
	for _, file := range files {
		relation, table := s.snapshot.Relations[file.Relation], s.snapshot.Relations[file.Table]
		if relation == nil || table == nil || !s.addsToHome(&table.Placement, node) {
			continue
		}
		for part, size := range file.Parts {
			bytes[fmt.Sprint(relation.OID, part)] += size
		}
		bytes["0database"] += file.Parts["table"]
	}
	return nil
}

// addsToHome reports whether a node has rows of a table that the home node
// lacks, counting one copy of each.
func (s *Session) addsToHome(placement *catalog.Placement, node catalog.NodeID) bool {
	if placement.Policy == catalog.Replicated {
		return !placement.Nodes.Has(s.snapshot.Home) && node == placement.Nodes.First()
	}
	return placement.Nodes.Has(node)
}
