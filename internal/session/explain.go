package session

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

var routeFields = []pgwire.Field{textField("strategy"), textField("nodes"), textField("reason")}

func textField(name string) pgwire.Field {
	return pgwire.Field{Name: name, Type: pgtype.TextOID, Size: -1, Typmod: -1}
}

func explainFields(explain *routing.Explanation) []pgwire.Field {
	if explain.Route {
		return routeFields
	}
	field := textField("QUERY PLAN")
	if oid, ok := map[string]uint32{"json": pgtype.JSONOID, "xml": pgtype.XMLOID}[explain.Format]; ok {
		field.Type = oid
	}
	return []pgwire.Field{field}
}

func (s *Session) describeExplain(st *statement) (*description, error) {
	_, text := st.text.Inner()
	inner, err := s.newStatement(s.encode(text.SQL), st.types)
	if err == nil {
		err = s.describeStatement(inner)
	}
	if err != nil {
		return nil, err
	}
	return &description{params: inner.params(), fields: explainFields(st.plan.Explain)}, nil
}

func (s *Session) runExplain(x *execution) error {
	if node, whole := x.plan.OneNode(&x.args, s.tx.nodes); whole {
		return s.relayNow(x, node)
	}
	prefix, inner, err := s.explained(x)
	if err != nil {
		return err
	}
	var lines [][]string
	if x.plan.Explain.Route {
		var route routing.Route
		route, err = s.routeOf(inner)
		lines = [][]string{{string(route.Strategy), s.nodeNames(route.Nodes), route.Reason}}
	} else {
		lines, err = s.explainSteps(x.plan.Explain, prefix, inner)
	}
	if err == nil {
		err = s.sendFields(x, explainFields(x.plan.Explain))
	}
	for _, line := range lines {
		values := make([][]byte, len(line))
		for i, value := range line {
			values[i] = s.encode([]byte(value))
		}
		if err == nil {
			err = s.emit(pgwire.AppendDataRow(nil, values))
		}
	}
	if err != nil {
		return err
	}
	return s.complete("EXPLAIN")
}

// explained returns the statement that an EXPLAIN is about, looking through EXECUTE and DECLARE.
func (s *Session) explained(x *execution) (prefix string, inner *execution, err error) {
	if prefix, inner, err = s.innerOf(x); err != nil {
		return "", nil, err
	}
	switch inner.plan.Kind {
	case routing.Execute:
		*inner, err = s.bindExecute(inner.plan.Control, nil)
	case routing.Declare:
		_, inner, err = s.innerOf(inner)
	}
	return prefix, inner, err
}

func (s *Session) routeOf(x *execution) (routing.Route, error) {
	if kind := x.plan.Kind; kind == routing.Read || kind == routing.Write {
		if _, err := s.describeRaw(x.sql, x.args.Types); err != nil {
			return routing.Route{}, err
		}
	}
	if node, whole := s.oneNode(x); whole {
		return routing.Route{Strategy: routing.Single, Nodes: node.Set(), Reason: "all that the statement needs is on this node"}, nil
	}
	switch x.plan.Kind {
	case routing.Read:
		r, err := s.planRead(x, routing.ReadOptions{})
		if err != nil {
			return routing.Route{}, err
		}
		return r.plan.Route(&x.args, s.tx.nodes), nil
	case routing.Write:
		return s.routeOfWrite(x.plan, &x.args)
	}
	return routing.Route{}, pgerr.Refuse("across nodes, EXPLAIN is for SELECT, INSERT, UPDATE, DELETE and MERGE",
		"Explain the query inside this statement.")
}

func (s *Session) nodeNames(nodes catalog.NodeSet) string {
	var names []string
	for node := range nodes.All() {
		names = append(names, s.snapshot.Nodes[node].Name)
	}
	return strings.Join(names, ",")
}

func (s *Session) routeTitle(route routing.Route) string {
	strategy := string(route.Strategy)
	return fmt.Sprintf("%s on %s: %s", strings.ToUpper(strategy[:1])+strategy[1:], s.nodeNames(route.Nodes), route.Reason)
}
