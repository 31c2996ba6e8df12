package session

import (
	"encoding/json"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

func (s *Session) describeInspect(st *statement) (*description, error) {
	d, err := s.describeRaw(s.encode([]byte(st.plan.Direct.SQL)), st.types)
	if err != nil {
		return nil, withoutPosition(err)
	}
	return d, nil
}

// runInspect runs EXECUTE DIRECT, in a read-only subtransaction that is rolled back.
func (s *Session) runInspect(x *execution) error {
	direct := x.plan.Direct
	s.begin()
	b, err := s.join(direct.Node, txn.Reader)
	if err != nil {
		return err
	}
	b.conn.Hidden("SAVEPOINT pgshard_direct; SET LOCAL transaction_read_only = on")
	if x.stmt == nil {
		b.query(direct.SQL)
	} else {
		b.send([]byte(direct.SQL), x.args.Types, x.binding, false)
		b.expectRows(x.stmt.fields(), x.binding.ResultFormats)
		if err := s.sendFields(x, x.stmt.fields()); err != nil {
			return err
		}
	}
	if err := s.forward(b, 0); err != nil {
		return withoutPosition(err)
	}
	b.conn.Hidden("ROLLBACK TO pgshard_direct; RELEASE pgshard_direct")
	return nil
}

// measure gives the home node's pgshard views the size of each table on each
// node, until the transaction ends. A node that is down shows no sizes.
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
	_, err = s.Ask(s.ctx, s.snapshot.Home, "SELECT pg_catalog.set_config('pgshard.sizes', "+asciiLiteral(string(all))+", true) IS NULL")
	return err
}
