package routing

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"
)

// namespace holds the names that one place in a block can see.
type namespace struct {
	outer *namespace
	block *block
	ctes  []*cte
	items []*fromItem
}

var systemColumns = []string{"ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"}

// with returns the namespace of a place in the same block that sees only items.
func (n *namespace) with(items ...*fromItem) *namespace {
	return &namespace{outer: n.outer, block: n.block, ctes: n.ctes, items: items}
}

func (n *namespace) add(item *fromItem) {
	n.items = append(n.items, item)
	n.block.from = append(n.block.from, item)
}

func (n *namespace) cte(name *pg.RangeVar) *cte {
	for ; n != nil && name.Schemaname == ""; n = n.outer {
		if i := slices.IndexFunc(n.ctes, func(c *cte) bool { return c.node.Ctename == name.Relname }); i >= 0 {
			return n.ctes[i]
		}
	}
	return nil
}

func (a *analysis) bindColumn(ref *pg.ColumnRef, names *namespace) {
	if _, done := a.bindings[ref]; done {
		return
	}
	bound := binding{block: names.block}
	qualifier, name := qualifiedName(ref.Fields)
	switch {
	case qualifier != "":
		schema, _ := qualifiedName(ref.Fields[:len(ref.Fields)-1])
		bound = names.bindQualified(schema, qualifier, name)
	case name != "":
		bound = names.bindBare(name)
	}
	bound.column.use()
	if bound.item != nil {
		bound.item.star()
		bound.item.wholeRow = true
	}
	markCorrelated(names.block, bound.block)
	a.bindings[ref] = bound
	if qualifier != "" && name != "" && bound.item != nil {
		a.bindCode(ref, names.block, a.scope.reachOf(nil, ref))
	}
}

// bindQualified binds t.name, or t.* if name is empty.
func (n *namespace) bindQualified(schema, qualifier, name string) binding {
	for level := n; level != nil; level = level.outer {
		item := itemNamed(level.items, schema, qualifier)
		if item == nil {
			continue
		}
		if f, found := fieldNamed([]*fromItem{item}, name); found {
			return binding{block: level.block, column: f.column}
		}
		if bound, ok := item.bindSystemColumn(name); ok {
			return bound
		}
		if name != "" && item.open {
			return binding{block: level.block}
		}
		// t.f, where f is no column, calls a function on the row.
		return binding{block: level.block, item: item}
	}
	return binding{block: n.block}
}

// bindBare binds a name without a qualifier. Where an item's columns are
// unknown it takes the outermost meaning, so that a block is never wrongly
// held to stand alone.
func (n *namespace) bindBare(name string) binding {
	guess := binding{block: n.block}
	for level := n; level != nil; level = level.outer {
		if f, found := fieldNamed(level.items, name); found {
			return binding{block: level.block, column: f.column, guessed: guess.guessed}
		}
		for _, item := range level.items {
			if bound, ok := item.bindSystemColumn(name); ok {
				return bound
			}
		}
		if slices.ContainsFunc(level.items, func(item *fromItem) bool { return item.open }) {
			guess = binding{block: level.block, guessed: true}
		}
	}
	for level := n; level != nil; level = level.outer {
		if item := itemNamed(level.items, "", name); item != nil {
			return binding{block: level.block, item: item, guessed: guess.guessed}
		}
	}
	return guess
}

// markCorrelated notes that inner uses something of outer.
func markCorrelated(inner, outer *block) {
	for ; inner != nil && inner != outer; inner = inner.parent {
		inner.correlated = true
	}
}

// itemNamed finds a qualifier. A join's alias hides the names inside it.
func itemNamed(items []*fromItem, schema, name string) *fromItem {
	for _, item := range items {
		inSchema := schema == "" || item.relation != nil && (item.relation.Name.Schema == schema || item.relation.Temporary)
		if item.name == name && inSchema || item.join.GetJoinUsingAlias().GetAliasname() == name {
			return item
		}
		if item.join != nil && item.name == "" {
			if inner := itemNamed([]*fromItem{item.left, item.right}, schema, name); inner != nil {
				return inner
			}
		}
	}
	return nil
}

func fieldNamed(items []*fromItem, name string) (field, bool) {
	for _, item := range items {
		for _, f := range item.fields {
			if f.name == name && name != "" {
				return f, true
			}
		}
	}
	return field{}, false
}

// bareName returns the name that expr is, if it is one without a qualifier.
func bareName(expr *pg.Node) string {
	if fields := expr.GetColumnRef().GetFields(); len(fields) == 1 {
		return fields[0].GetString_().GetSval()
	}
	return ""
}

// isStar reports whether an entry of a select list stands for several columns.
func isStar(expr *pg.Node) bool {
	parts := slices.Concat(expr.GetColumnRef().GetFields(), expr.GetAIndirection().GetIndirection())
	return len(parts) > 0 && parts[len(parts)-1].GetAStar() != nil
}

// targetName returns the name that Postgres gives an entry of a select list.
func (a *analysis) targetName(target *pg.ResTarget) string {
	if target.Name != "" {
		return target.Name
	}
	name, _ := a.expressionName(target.Val)
	return name
}

// expressionName follows Postgres's FigureColname. A name that is not firm
// gives way to that of a cast around it.
func (a *analysis) expressionName(expr *pg.Node) (name string, firm bool) {
	switch e := expr.GetNode().(type) {
	case *pg.Node_ColumnRef:
		return lastName(e.ColumnRef.Fields), true
	case *pg.Node_AIndirection:
		if name := lastName(e.AIndirection.Indirection); name != "" {
			return name, true
		}
		return a.expressionName(e.AIndirection.Arg)
	case *pg.Node_FuncCall:
		return lastName(e.FuncCall.Funcname), true
	case *pg.Node_CollateClause:
		return a.expressionName(e.CollateClause.Arg)
	case *pg.Node_TypeCast:
		if name, firm := a.expressionName(e.TypeCast.Arg); firm {
			return name, true
		}
		return lastName(e.TypeCast.TypeName.Names), false
	case *pg.Node_CaseExpr:
		if name, firm := a.expressionName(e.CaseExpr.Defresult); firm {
			return name, true
		}
		return "case", false
	case *pg.Node_SubLink:
		if inner := a.sublinks[e.SubLink]; e.SubLink.SubLinkType == pg.SubLinkType_EXPR_SUBLINK && len(inner.outputs) > 0 {
			return inner.result.fields[0].name, true
		}
	}
	if name := keywordName(expr); name != "" {
		return name, true
	}
	return "?column?", false
}

// keywordName names the expressions that are written like calls of a keyword.
func keywordName(expr *pg.Node) string {
	lower := func(constant, prefix string) string { return strings.ToLower(strings.TrimPrefix(constant, prefix)) }
	switch e := expr.GetNode().(type) {
	case *pg.Node_SqlvalueFunction:
		return lower(strings.TrimSuffix(e.SqlvalueFunction.Op.String(), "_N"), "SVFOP_")
	case *pg.Node_MinMaxExpr:
		return lower(e.MinMaxExpr.Op.String(), "IS_")
	case *pg.Node_XmlExpr:
		if e.XmlExpr.Op != pg.XmlExprOp_IS_DOCUMENT {
			return lower(e.XmlExpr.Op.String(), "IS_")
		}
	case *pg.Node_SubLink:
		return map[pg.SubLinkType]string{
			pg.SubLinkType_EXISTS_SUBLINK: "exists", pg.SubLinkType_ARRAY_SUBLINK: "array",
		}[e.SubLink.SubLinkType]
	case *pg.Node_AExpr:
		if e.AExpr.Kind == pg.A_Expr_Kind_AEXPR_NULLIF {
			return "nullif"
		}
	case *pg.Node_GroupingFunc:
		return "grouping"
	case *pg.Node_AArrayExpr:
		return "array"
	case *pg.Node_RowExpr:
		return "row"
	case *pg.Node_CoalesceExpr:
		return "coalesce"
	case *pg.Node_XmlSerialize:
		return "xmlserialize"
	case *pg.Node_JsonObjectConstructor:
		return "json_object"
	case *pg.Node_JsonArrayConstructor, *pg.Node_JsonArrayQueryConstructor:
		return "json_array"
	case *pg.Node_JsonObjectAgg:
		return "json_objectagg"
	case *pg.Node_JsonArrayAgg:
		return "json_arrayagg"
	}
	return ""
}

func lastName(parts []*pg.Node) string {
	for _, part := range slices.Backward(parts) {
		if name := part.GetString_().GetSval(); name != "" {
			return name
		}
	}
	return ""
}
