package session

import "github.com/caddy-pgshard/caddy-pgshard/txn"

func (s *Session) describeInspect(st *statement) (*description, error) {
	if st.plan.Direct == nil {
		return s.describeRaw(st.sql, st.types)
	}
	d, err := s.describeRaw(s.encode([]byte(st.plan.Direct.SQL)), st.types)
	if err != nil {
		return nil, withoutPosition(err)
	}
	return d, nil
}

func (s *Session) runInspect(x *execution) error {
	if x.plan.Direct == nil {
		return s.runSummed(x)
	}
	return s.runDirect(x)
}

// runDirect runs EXECUTE DIRECT, in a read-only subtransaction that is rolled back.
func (s *Session) runDirect(x *execution) error {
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
