package cluster

import (
	"cmp"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// description is the answer of pgshard.describe. Its parts are immutable.
type description struct {
	Relations []*relationRow             `json:"relations"`
	Types     []*typeRow                 `json:"types"`
	Functions []*functionRow             `json:"functions"`
	Records   map[uint32]*record         `json:"records"`
	Operators []operatorRow              `json:"operators"`
	Schemas   map[string]*catalog.Schema `json:"schemas"`
	Roster    *roster                    `json:"roster"`
	Encoding  string                     `json:"encoding"`
}

// letter is a value of Postgres's type "char".
type letter byte

func (l *letter) UnmarshalText(text []byte) error {
	if len(text) > 0 {
		*l = letter(text[0])
	}
	return nil
}

type object struct {
	OID    uint32 `json:"oid"`
	Schema string `json:"schema"`
	Name   string `json:"name"`
	Kind   letter `json:"kind"`
}

func (o *object) name() catalog.Name { return catalog.Name{Schema: o.Schema, Name: o.Name} }

type typeRow struct {
	object
	Spelling string `json:"spelling"`
	Inner    uint32 `json:"inner"`
}

type functionRow struct {
	object
	Volatility letter   `json:"volatility"`
	ReturnsSet bool     `json:"returns_set"`
	Args       []string `json:"args"`
	// Source is nil for a built-in function.
	Source *catalog.FunctionSource `json:"source"`
}

type operatorRow struct {
	object
	Function uint32 `json:"function"`
}

type relationRow struct {
	object
	Owner string  `json:"owner"`
	Rows  float64 `json:"rows"`
	// Parents are the tables that it inherits from, or an index's table.
	Parents []uint32 `json:"parents"`
	// Fence is the digest of its fence on the node that was asked.
	Fence  string         `json:"fence"`
	Detail relationDetail `json:"detail"`
}

// relationDetail is known only from the home node.
type relationDetail struct {
	Columns          []columnRow     `json:"columns"`
	Definition       string          `json:"definition"`
	SecurityInvoker  bool            `json:"security_invoker"`
	SecurityBarrier  bool            `json:"security_barrier"`
	RowSecurity      bool            `json:"row_security"`
	ForceRowSecurity bool            `json:"force_row_security"`
	Extension        bool            `json:"extension"`
	Uniques          []uniqueRow     `json:"uniques"`
	ForeignKeys      []foreignKeyRow `json:"foreign_keys"`
	Triggers         []triggerRow    `json:"triggers"`
	Policies         []string        `json:"policies"`
	Checks           []string        `json:"checks"`
	Rules            []string        `json:"rules"`
}

type columnRow struct {
	Number  int16  `json:"number"`
	Name    string `json:"name"`
	Type    uint32 `json:"type"`
	Typmod  int32  `json:"typmod"`
	TypeSQL string `json:"type_sql"`
	// BaseSQL is set for a domain.
	BaseSQL          string `json:"base_sql"`
	Collation        string `json:"collation"`
	Nondeterministic bool   `json:"nondeterministic"`
	NotNull          bool   `json:"not_null"`
	Identity         letter `json:"identity"`
	Generated        bool   `json:"generated"`
	Default          string `json:"default"`
	Sequence         uint32 `json:"sequence"`
}

func (c *columnRow) baseSQL() string { return cmp.Or(c.BaseSQL, c.TypeSQL) }

type uniqueRow struct {
	Name    string `json:"name"`
	Primary bool   `json:"primary"`
	// Plain is a valid unique index with no predicate and no expression.
	Plain   bool     `json:"plain"`
	Columns []string `json:"columns"`
}

type foreignKeyRow struct {
	To          uint32  `json:"to"`
	FromColumns []int16 `json:"from_columns"`
	ToColumns   []int16 `json:"to_columns"`
	OnUpdate    letter  `json:"on_update"`
	OnDelete    letter  `json:"on_delete"`
}

type triggerRow struct {
	catalog.TriggerSource
	Name string `json:"name"`
	// Type is pg_trigger.tgtype.
	Type uint8 `json:"type"`
}

func (r *relationRow) kind() catalog.RelationKind { return catalog.RelationKind(r.Kind) }

func (r *relationRow) isIndex() bool {
	return r.kind() == catalog.Index || r.kind() == catalog.PartitionedIndex
}

// placeable reports whether the relation is a table whose rows the cluster
// places. An extension fills its own tables on every node.
func (r *relationRow) placeable() bool {
	return (r.kind() == catalog.Table || r.kind() == catalog.PartitionedTable) && !r.Detail.Extension
}

// isRoot reports whether the relation has a placement of its own.
func (r *relationRow) isRoot() bool { return r.placeable() && len(r.Parents) == 0 }

// holdsRows reports whether the relation needs a fence.
func (r *relationRow) holdsRows() bool { return r.placeable() && r.kind() == catalog.Table }

// column returns nil if there is none that matches.
func (r *relationRow) column(matches func(columnRow) bool) *columnRow {
	if i := slices.IndexFunc(r.Detail.Columns, matches); i >= 0 {
		return &r.Detail.Columns[i]
	}
	return nil
}

func (r *relationRow) columnNumbered(number int16) *columnRow {
	return r.column(func(c columnRow) bool { return c.Number == number })
}

func (r *relationRow) columnNamed(name string) *columnRow {
	return r.column(func(c columnRow) bool { return c.Name == name })
}

// columnNames leaves out numbers that no column has.
func (r *relationRow) columnNames(numbers []int16) []string {
	names := make([]string, 0, len(numbers))
	for _, number := range numbers {
		if column := r.columnNumbered(number); column != nil {
			names = append(names, column.Name)
		}
	}
	return names
}

// renamedFrom reports whether SQL that spelled old's name or columns is now out of date.
func (r *relationRow) renamedFrom(old *relationRow) bool {
	return r.name() != old.name() || slices.ContainsFunc(old.Detail.Columns, func(was columnRow) bool {
		now := r.columnNumbered(was.Number)
		return now != nil && now.Name != was.Name
	})
}
