package routing

import (
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// shopSpec has the three nodes and the main tables of the sample shop. The
// integer keys 1, 2 and 3 are pinned to n1, n2 and n3; 4 to 6 likewise.
func shopSpec() ScopeSpec {
	s := &catalog.Snapshot{
		Encoding: "UTF8", Members: 0b111, Nodes: []catalog.Node{{Name: "n1"}, {Name: "n2"}, {Name: "n3"}},
		Schemas:   map[string]*catalog.Schema{"public": {Public: true}, "pg_catalog": {Public: true}},
		Relations: map[catalog.Name]*catalog.Relation{}, Functions: map[catalog.Name][]*catalog.Function{},
	}
	byAccount, byProduct := pinnedMap(), pinnedMap()
	addTable(s, "accounts", "id:int8 name:text country:bpchar balance:numeric", byAccount, "id")
	addTable(s, "orders", "account_id:int8 id:int4 total:numeric note:text", byAccount, "account_id")
	addTable(s, "products", "id:int4 name:text", byProduct, "id")
	addTable(s, "pages", "site:text path:text hits:int4", &catalog.PartitionMap{Owners: []catalog.NodeID{0, 1, 2}}, "site", "path")
	addTable(s, "clicks", "account_id:int8 ms:int4", nil).Placement = catalog.Placement{Policy: catalog.Random, Nodes: 0b111}
	addTable(s, "countries", "code:bpchar name:text", nil).Placement = catalog.Placement{Policy: catalog.Replicated, Nodes: 0b111}
	addTable(s, "rates", "band:int4", nil).Placement = catalog.Placement{Policy: catalog.Replicated, Nodes: 0b110}
	addTable(s, "settings", "name:text value:int4", nil)

	serial := &addTable(s, "tickets", "account_id:int8 id:int4", byAccount, "account_id").Columns[1]
	serial.Default, serial.DefaultReach.Effects = "nextval('public.tickets_id_seq')", catalog.NextValue
	readsOrders := catalog.Reach{Reads: []catalog.Name{{Schema: "public", Name: "orders"}}}
	addTable(s, "audited", "id:int8", byAccount, "id").Triggers = []catalog.Trigger{{Events: catalog.OnDelete, Reach: readsOrders}}
	big := addTable(s, "big_orders", "account_id:int8 total:numeric", nil)
	big.Kind, big.Definition = catalog.View, "SELECT orders.account_id, orders.total FROM public.orders WHERE orders.total > 9"

	addFunction := func(schema, name string, f catalog.Function) {
		f.Name, f.Builtin = catalog.Name{Schema: schema, Name: name}, schema == "pg_catalog"
		s.Functions[f.Name] = []*catalog.Function{&f}
	}
	for _, name := range []string{"count", "sum", "avg", "max", "min", "array_agg"} {
		addFunction("pg_catalog", name, catalog.Function{Kind: 'a', Volatility: 'i'})
	}
	addFunction("pg_catalog", "random", catalog.Function{Kind: 'f', Volatility: 'v'})
	addFunction("public", "spent", catalog.Function{Kind: 'f', Reach: readsOrders})
	addFunction("public", "place", catalog.Function{Kind: 'f', Reach: readsOrders, Args: []string{"n", "account"},
		Route: &catalog.FunctionRoute{Argument: 1, Table: catalog.Name{Schema: "public", Name: "accounts"}}})
	return ScopeSpec{Snapshot: s, Role: "app", SearchPath: "public"}
}

func pinnedMap() *catalog.PartitionMap {
	m := &catalog.PartitionMap{Owners: []catalog.NodeID{0, 1, 2}, Pins: map[uint64]catalog.NodeID{}}
	for i, key := range []string{"1", "2", "3", "4", "5", "6", "-1", "-2", "-3"} {
		hash, _ := pghash.Type{Kind: pghash.Int8, Typmod: -1}.Hash(pghash.Value{Data: []byte(key)}, pghash.Compare, pghash.Env{})
		m.Pins[hash] = catalog.NodeID(i % 3)
	}
	return m
}

// addTable adds a hash table, or a global one if there is no key.
func addTable(s *catalog.Snapshot, name, columns string, owners *catalog.PartitionMap, key ...string) *catalog.Relation {
	table := &catalog.Relation{
		Name: catalog.Name{Schema: "public", Name: name}, Kind: catalog.Table,
		Placement: catalog.Placement{Policy: catalog.Global, Nodes: 0b1},
	}
	for i, definition := range strings.Fields(columns) {
		name, typeName, _ := strings.Cut(definition, ":")
		table.Columns = append(table.Columns, catalog.Column{Name: name, Type: keyCasts[typeName], Typmod: -1, TypeSQL: typeName})
		if i < len(key) {
			keyType, _ := pghash.TypeOf(keyCasts[typeName], -1)
			table.Placement = catalog.Placement{Policy: catalog.Hash, Nodes: 0b111, Map: owners,
				Key: append(table.Placement.Key, catalog.KeyColumn{Name: name, Type: keyType})}
		}
	}
	s.Relations[table.Name] = table
	return table
}
