package routing

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// selfCombining are the aggregates that give their result when they are applied to their own partial results.
var selfCombining = []string{"min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or", "bit_xor", "any_value"}

// spreadMeasures are the aggregates made from a count, a sum and a sum of squares.
var spreadMeasures = map[string]struct{ sample, root bool }{
	"variance": {true, false}, "var_samp": {true, false}, "var_pop": {false, false},
	"stddev": {true, true}, "stddev_samp": {true, true}, "stddev_pop": {false, true},
}

// builtinAggregate returns the name of the aggregate that call surely is, or "".
func (s *Scope) builtinAggregate(call *pg.FuncCall) string {
	schema, name := qualifiedName(call.GetFuncname())
	overloads := s.functions(schema, name)
	if len(overloads) == 0 || !all(overloads, func(f *catalog.Function) bool { return f.Builtin && f.Kind == 'a' }) {
		return ""
	}
	return name
}

// splits reports whether each node can do part of an aggregate's work.
func (p *readPlanner) splits(call *pg.FuncCall, s *spread) bool {
	if call.Funcname == nil || call.AggWithinGroup || !p.pushable(call, s) {
		return false
	}
	if call.AggDistinct {
		return call.AggFilter == nil
	}
	name := p.scope.builtinAggregate(call)
	_, measure := spreadMeasures[name]
	return len(call.AggOrder) == 0 && (measure || name == "count" || name == "sum" || name == "avg" || slices.Contains(selfCombining, name))
}

// split carries the partial results of the aggregate at node, whose result has the given type.
func (l *lift) split(node *pg.Node, result uint32) bool {
	call := node.GetFuncCall()
	if call.AggDistinct {
		l.splitDistinct(call)
		return true
	}
	partials, combine := splitAggregate(dottedName(call.Funcname).Name, result)
	if partials == nil {
		return false
	}
	var positions []int
	for _, sql := range partials {
		partial := node
		if sql != "" {
			var err error
			if partial, err = compose(sql, call.Args...); err != nil {
				return false
			}
			partial.GetFuncCall().AggFilter = call.AggFilter
		}
		positions = append(positions, l.carry(partial))
	}
	l.edits = append(l.edits, func(carried func(int) *pg.Node) error {
		var args []*pg.Node
		for _, position := range positions {
			args = append(args, carried(position))
		}
		combined, err := compose(combine, args...)
		if err == nil {
			node.Node = combined.Node
		}
		return err
	})
	return true
}

// splitDistinct has nodes send each distinct argument of a group once.
func (l *lift) splitDistinct(call *pg.FuncCall) {
	args := slices.Clone(call.Args)
	for _, item := range call.AggOrder {
		args = append(args, item.GetSortBy().Node)
	}
	for _, arg := range args {
		if l.isBound(arg) {
			l.replace(arg, l.groupBy(arg))
		}
	}
}

// splitAggregate returns what each node computes from the argument $1, with ""
// for the aggregate itself, and the expression that combines those as $1, $2
// and $3. It does Postgres's own arithmetic, so that even the scale agrees.
func splitAggregate(name string, result uint32) (partials []string, combine string) {
	const count, over = "pg_catalog.count($1)", " OPERATOR(pg_catalog./) "
	measure, isMeasure := spreadMeasures[name]
	switch {
	case name == "count":
		return []string{""}, "COALESCE(pg_catalog.sum($1), 0)::int8"
	case name == "sum" && result == pgtype.Int8OID:
		return []string{""}, "pg_catalog.sum($1)::int8"
	case name == "avg" && result == pgtype.NumericOID:
		return []string{"pg_catalog.sum($1)", count}, "pg_catalog.sum($1)" + over + "pg_catalog.sum($2)"
	case name == "avg" && result == pgtype.Float8OID:
		return []string{"pg_catalog.sum($1::float8)", count}, "pg_catalog.sum($1)" + over + "pg_catalog.sum($2)::float8"
	case name == "avg":
		return []string{"pg_catalog.sum($1)", count}, "pg_catalog.sum($1)" + over + "pg_catalog.sum($2)::float8"
	case isMeasure && result == pgtype.NumericOID:
		squares := "pg_catalog.sum($1::numeric OPERATOR(pg_catalog.*) $1::numeric)"
		return []string{count, "pg_catalog.sum($1)", squares}, spreadSQL(measure.sample, measure.root)
	case isMeasure:
		// Sums of squares of floats lose digits that Postgres's method keeps.
		return nil, ""
	}
	return []string{""}, "pg_catalog." + name + "($1)"
}

// spreadSQL follows Postgres's numeric_stddev_internal.
func spreadSQL(sample, root bool) string {
	fewest := 0
	if sample {
		fewest = 1
	}
	const excess = "((N * XX) - (X * X))"
	value := fmt.Sprintf("(%s / (N * (N - %d)))", excess, fewest)
	if root {
		// The root is rounded to the variance's scale, which NaN lacks.
		value = strings.ReplaceAll("COALESCE(pg_catalog.round(pg_catalog.sqrt(pg_catalog.round(V, "+
			"pg_catalog.scale(V) + 20)), pg_catalog.scale(V)), 'NaN')", "V", value)
	}
	sql := fmt.Sprintf("CASE WHEN COALESCE(N , 0) <= %d THEN NULL WHEN %s <= 0 THEN 0 ELSE %s END", fewest, excess, value)
	return strings.NewReplacer(
		"(N ", "(pg_catalog.sum($1) ", "XX", "pg_catalog.sum($3)", "X", "pg_catalog.sum($2)",
		"*", "OPERATOR(pg_catalog.*)", "/", "OPERATOR(pg_catalog./)", "-", "OPERATOR(pg_catalog.-)",
		"+", "OPERATOR(pg_catalog.+)", "<=", "OPERATOR(pg_catalog.<=)",
	).Replace(sql)
}
