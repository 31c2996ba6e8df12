package routing

import (
	"fmt"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// ownSchema holds the proxy's catalog, which a Snapshot leaves out.
const ownSchema = "pgshard"

// ownView returns one of the pgshard views, which are real views on the home
// node and so are planned as its system catalogs are.
func (s *Scope) ownView(name string) *catalog.Relation {
	if name != "nodes" && name != "tables" && name != "partitions" {
		return nil
	}
	return &catalog.Relation{
		Name: catalog.Name{Schema: ownSchema, Name: name}, Kind: catalog.Table,
		Placement: catalog.Placement{Policy: catalog.Global, Nodes: s.Snapshot.Home.Set()},
	}
}

func showsSizes(reach catalog.Reach) bool {
	return slices.ContainsFunc(reach.Reads, func(name catalog.Name) bool { return name.Schema == ownSchema && name.Name != "partitions" })
}

// Direct is EXECUTE DIRECT: a query for one node to answer from its own rows.
type Direct struct {
	Node catalog.NodeID
	SQL  string
}

func (s *Scope) planDirect(name, sql string) (*Plan, error) {
	node := slices.IndexFunc(s.Snapshot.Nodes, func(node catalog.Node) bool { return node.Name == name })
	if node < 0 {
		return nil, pgerr.New(pgerr.UndefinedObject, fmt.Sprintf("there is no node %q", name), "SELECT * FROM pgshard.nodes lists the nodes.")
	}
	var query Text
	rest := query.Scan([]byte(sql), s.BackslashQuotes)
	l := query.lexer()
	first := append(l.keywords(), "")[0]
	if len(rest) > 0 || !slices.Contains([]string{"select", "with", "values", "table", "show", "explain"}, first) {
		return nil, pgerr.Refuse("EXECUTE DIRECT runs one query, and only to read", "Give it one SELECT, SHOW or EXPLAIN.")
	}
	var m mentions
	m.scanSQL(l)
	plan := &Plan{Kind: Inspect, Direct: &Direct{catalog.NodeID(node), sql}}
	// Everything else that it does is rolled back.
	if s.resolve(&m).Effects.Any(catalog.SessionState | catalog.Opaque) {
		plan.Effects = catalog.SessionState
	}
	return plan, nil
}
