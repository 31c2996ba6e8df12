package routing

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// Merge says how the proxy combines the rows that Final gives on several nodes.
// With neither Order nor Totals it concatenates them.
type Merge struct {
	// Visible is the number of the client's columns. Hidden more follow, to be fetched in binary format.
	Visible, Hidden int
	// Order is the order that each node's rows are in.
	Order []SortKey
	// Rank is set if only Postgres knows that order. It is a query that takes an
	// array for each of RankColumns, the hidden columns, then one of row numbers,
	// and returns those numbers in order as an int4[].
	Rank        string
	RankColumns []Column
	// Totals has an entry for each column if each node gives one row of integers.
	Totals []Total

	count, offset *keyValue
}

// SortKey is one item of ORDER BY.
type SortKey struct {
	Column                 int
	Type                   uint32
	Descending, NullsFirst bool
}

// Total is an aggregate that combines nodes' integers: "sum", "min" or "max".
type Total string

var integerTypes = []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID}

// plainlyOrdered are the types besides integers whose order follows from their binary format.
var plainlyOrdered = []uint32{
	pgtype.BoolOID, pgtype.ByteaOID, pgtype.UUIDOID, pgtype.Float4OID, pgtype.Float8OID,
	pgtype.DateOID, pgtype.TimeOID, pgtype.TimestampOID, pgtype.TimestamptzOID,
}

func (m *Merge) String() string {
	how := "Proxy: concatenate"
	switch {
	case m.Totals != nil:
		how = "Proxy: add up"
	case m.Rank != "":
		how = "Proxy: merge in order, which a node works out for each batch"
	case m.Order != nil:
		how = "Proxy: merge in order"
	}
	if m.count != nil || m.offset != nil {
		how += ", then limit"
	}
	return how
}

// Window returns OFFSET and LIMIT, with -1 for no limit. It fails for anything
// but plain integers, which a node must then evaluate.
func (m *Merge) Window(args *Args) (offset, count int64, ok bool) {
	offset, offsetOK := rowCount(m.offset, args)
	count, countOK := rowCount(m.count, args)
	return max(offset, 0), count, offsetOK && countOK
}

// rowCount returns -1 for NULL.
func rowCount(v *keyValue, args *Args) (int64, bool) {
	if v == nil || v.origin == nullValue || v.origin == paramValue && args.Params[v.index] == nil {
		return -1, true
	}
	digits := v.constant.Data
	switch v.origin {
	case literalValue:
		digits = args.Text.source(v.index)
	case paramValue:
		if digits = args.Params[v.index]; !slices.Contains(integerTypes, args.Types[v.index]) {
			return 0, false
		}
		if args.Binary(v.index) {
			var wide [8]byte
			copy(wide[max(0, len(wide)-len(digits)):], digits)
			return int64(binary.BigEndian.Uint64(wide[:])), len(digits) > 0 && digits[0] < 0x80
		}
	}
	n, err := strconv.ParseInt(string(digits), 10, 64)
	return n, err == nil && n >= 0 && !v.negated
}

// mayMerge reports whether b is the whole query, and may end on several nodes.
func (p *readPlanner) mayMerge(b *block) bool {
	return b == p.a.root && !p.options.Home && (!p.sealed() || len(p.a.tables) == 0)
}

// cutSums has the proxy combine a query of nothing but integer counts, sums, minimums and maximums.
func (p *readPlanner) cutSums(b *block, s *spread) (bool, error) {
	stmt := b.stmt
	if !p.mayMerge(b) || p.options.Carry || len(b.aggregates) == 0 || len(b.aggregates) != len(stmt.TargetList) ||
		stmt.GroupClause != nil || stmt.HavingClause != nil || b.limited() || !p.runsOn(s.nodes, b) {
		return false, nil
	}
	merge := &Merge{Visible: len(b.outputs)}
	for _, out := range b.outputs {
		call := out.expr.GetFuncCall()
		total := map[string]Total{"count": "sum", "sum": "sum", "min": "min", "max": "max"}[p.scope.builtinAggregate(call)]
		if total == "" || call.AggDistinct || call.Over != nil {
			return false, nil
		}
		merge.Totals = append(merge.Totals, total)
	}
	columns, err := p.describe(stmt)
	if err != nil || !all(columns, func(c Column) bool { return slices.Contains(integerTypes, c.Type) }) {
		return false, err
	}
	p.plan.Merge = merge
	return true, p.finish(p.spreadStep("partial aggregates", b, s), stmt)
}

// mergeInProxy ends the plan with step, if the proxy can do what remains while the rows stream.
func (p *readPlanner) mergeInProxy(b *block, s *spread, step *Step, t *tail) (bool, error) {
	merge := &Merge{Visible: len(t.visible)}
	distinct := s.keepsDistinct(b) && (t.distinctOn == nil || s.separates(p.a.keyColumnsOf(b, b.distinctOn())))
	if !p.mayMerge(b) || !distinct || b.stmt.LimitOption == pg.LimitOption_LIMIT_OPTION_WITH_TIES ||
		!p.plainCount(&merge.count, b.stmt.LimitCount) || !p.plainCount(&merge.offset, b.stmt.LimitOffset) {
		return false, nil
	}
	stmt := t.stmt
	if len(t.order)+len(t.distinctOn) > 0 {
		var err error
		if stmt, err = p.exposeKeys(b, t, merge); stmt == nil {
			return false, err
		}
	}
	p.plan.Merge = merge
	return true, p.finish(step, stmt)
}

func (p *readPlanner) plainCount(into **keyValue, expr *pg.Node) bool {
	if expr == nil {
		return true
	}
	v, ok := p.a.valueOf(p.a.root, expr, pghash.Type{}, pghash.Compare)
	*into = &v
	return ok && (v.cast == 0 || slices.Contains(integerTypes, v.cast))
}

// exposeKeys returns the query with hidden columns for the sort keys that need
// them. It returns nil if a node had better sort all the rows.
func (p *readPlanner) exposeKeys(b *block, t *tail, merge *Merge) (*pg.SelectStmt, error) {
	columns, err := p.columnsOf(t.stmt)
	if err != nil {
		return nil, err
	}
	ranked := false
	for i, position := range t.order {
		item, c := b.stmt.SortClause[i].GetSortBy(), columns[position]
		if item.UseOp != nil || !canTravel([]Column{c}) {
			return nil, nil
		}
		ranked = ranked || !slices.Contains(integerTypes, c.Type) && !slices.Contains(plainlyOrdered, c.Type)
		descending := item.SortbyDir == pg.SortByDir_SORTBY_DESC
		nullsFirst := item.SortbyNulls == pg.SortByNulls_SORTBY_NULLS_FIRST || descending && item.SortbyNulls != pg.SortByNulls_SORTBY_NULLS_LAST
		merge.Order = append(merge.Order, SortKey{position, c.Type, descending, nullsFirst})
	}
	// The few rows under a LIMIT take one round trip to sort, and no transaction.
	if ranked && b.stmt.LimitCount != nil {
		return nil, nil
	}
	values := positionNames(merge.Visible)
	for i := range merge.Order {
		key := &merge.Order[i]
		// The proxy reads integers in either format.
		if c := columns[key.Column]; ranked || key.Column >= merge.Visible || !slices.Contains(integerTypes, c.Type) {
			values = append(values, c.packSQL(positionName(key.Column)))
			key.Column, c.Name = len(values)-1, positionName(i)
			merge.RankColumns = append(merge.RankColumns, c)
		}
	}
	if merge.Hidden = len(values) - merge.Visible; ranked {
		merge.Rank = rankSQL(merge)
	}
	if slices.Equal(values, positionNames(len(columns))) {
		return t.stmt, nil
	}
	return wrap(t.stmt, len(columns), values)
}

func rankSQL(merge *Merge) string {
	var keys []string
	for i, key := range merge.Order {
		direction, nulls := "ASC", "LAST"
		if key.Descending {
			direction = "DESC"
		}
		if key.NullsFirst {
			nulls = "FIRST"
		}
		keys = append(keys, fmt.Sprintf("%s %s NULLS %s", positionName(i), direction, nulls))
	}
	rows := CarriedSQL(append(slices.Clone(merge.RankColumns), Column{Name: "n", Type: pgtype.Int4OID, Typmod: -1}), 1)
	return fmt.Sprintf("SELECT pg_catalog.array_agg(n ORDER BY %s, n) FROM (%s) batch", strings.Join(keys, ", "), rows)
}
