package routing

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// normalize rewrites what would change its meaning, or stop being valid, once a
// table is replaced by its rows. After a change the tree must be analyzed again.
func (p *readPlanner) normalize() (changed bool, err error) {
	if p.a.pinClock(p.tree) {
		return true, nil
	}
	var blocks []*block
	for queue := []*block{p.a.root}; len(queue) > 0; queue = queue[1:] {
		if b := queue[0]; b.view == nil {
			blocks, queue = append(blocks, b), append(queue, b.children...)
		}
	}
	for _, b := range blocks {
		if i := slices.IndexFunc(b.items, p.hidesClock); i >= 0 {
			return true, p.expandView(b.items[i])
		}
	}
	for link, b := range p.a.sublinks {
		if b.view == nil && link.SubLinkType == pg.SubLinkType_EXISTS_SUBLINK {
			changed = p.trimExists(b) || changed
		}
	}
	for _, b := range blocks {
		changed = dropUnusedCTEs(b) || changed
		changed = p.expandStars(b) || changed
		nameLockedTables(b)
	}
	if changed {
		return true, nil
	}
	for _, b := range blocks {
		grouped, err := p.groupDependents(b)
		if changed = changed || grouped; err != nil {
			return false, err
		}
	}
	return changed, nil
}

// hidesClock reports whether item is a view that must be opened for now() to be
// one value, and that lends the client no rights.
func (p *readPlanner) hidesClock(item *fromItem) bool {
	view := item.relation
	return view != nil && item.query != nil && !item.wholeRow && (view.SecurityInvoker || view.Owner == p.scope.Role) &&
		p.scope.resolve(sqlMentions(view.Definition)).Effects.Any(catalog.Clock)
}

// trimExists drops the columns, and if it stands alone the rows, that EXISTS does not look at.
func (p *readPlanner) trimExists(b *block) (changed bool) {
	stmt := b.stmt
	if len(b.from) == 0 || b.grouped() || b.limited() || len(stmt.DistinctClause)+len(stmt.SortClause) > 0 {
		return false
	}
	if len(stmt.TargetList) == 1 && stmt.TargetList[0].GetResTarget().Val.GetColumnRef() != nil {
		stmt.TargetList, changed = nil, true
	}
	if !b.correlated && !all(p.tablesIn(b), func(table *fromItem) bool { return hasCopies(table.relation) }) {
		stmt.LimitCount, stmt.LimitOption, changed = pg.MakeAConstIntNode(1, -1), pg.LimitOption_LIMIT_OPTION_COUNT, true
	}
	return changed
}

func dropUnusedCTEs(b *block) (changed bool) {
	with := b.stmt.WithClause
	for _, c := range b.ctes {
		if c.uses == 0 {
			with.Ctes = slices.DeleteFunc(with.Ctes, func(n *pg.Node) bool { return n.GetCommonTableExpr() == c.node })
			changed = true
		}
	}
	if len(with.GetCtes()) == 0 {
		b.stmt.WithClause = nil
	}
	return changed
}

// expandStars spells out each star whose columns can all be named.
func (p *readPlanner) expandStars(b *block) (changed bool) {
	var targets []*pg.Node
	for _, node := range b.stmt.TargetList {
		expanded := []*pg.Node{node}
		if star := node.GetResTarget().Val; isStar(star) && p.a.bindings[star.GetColumnRef()].block == b {
			if columns := namedColumns(b, p.a.starredItems(star, b)); columns != nil {
				expanded, changed = columns, true
			}
		}
		targets = append(targets, expanded...)
	}
	b.stmt.TargetList = targets
	return changed
}

func namedColumns(b *block, items []*fromItem) (targets []*pg.Node) {
	for _, item := range items {
		if item.open {
			return nil
		}
		for _, f := range item.fields {
			expr := referenceTo(b, item, f)
			if expr == nil {
				return nil
			}
			targets = append(targets, targetNode("", expr))
		}
	}
	return targets
}

// referenceTo returns an expression that in b means the field f of item, or nil.
func referenceTo(b *block, item *fromItem, f field) *pg.Node {
	unique := func(items ...*fromItem) bool {
		count := 0
		for _, item := range items {
			for _, other := range item.fields {
				if other.name == f.name || item.open {
					count++
				}
			}
		}
		return count == 1
	}
	owner := item
	if owner.name == "" && !f.merged {
		owner = f.column.item
	}
	if named, _ := fieldNamed([]*fromItem{owner}, f.name); named.column == f.column && owner.name != "" &&
		itemNamed(b.from, "", owner.name) == owner && !owner.sharesName() && unique(owner) {
		return columnNode(owner.name, f.name)
	}
	if named, _ := fieldNamed(b.from, f.name); named.column == f.column && unique(b.from...) {
		return columnNode(f.name)
	}
	return nil
}

// sharesName reports whether a table of the same name from another schema is in the same FROM.
func (item *fromItem) sharesName() bool {
	return slices.ContainsFunc(item.block.items, func(other *fromItem) bool { return other != item && other.name == item.name })
}

// nameLockedTables gives each locked table a clause of its own, in its own block.
func nameLockedTables(b *block) {
	b.stmt.LockingClause = nil
	for _, item := range b.items {
		if item.lock != nil && item.relation != nil {
			b.stmt.LockingClause = append(b.stmt.LockingClause, lockNode(item))
		}
	}
}

func lockNode(item *fromItem) *pg.Node {
	return &pg.Node{Node: &pg.Node_LockingClause{LockingClause: &pg.LockingClause{
		LockedRels: []*pg.Node{pg.MakeSimpleRangeVarNode(item.name, -1)},
		Strength:   item.lock.Strength, WaitPolicy: item.lock.WaitPolicy,
	}}}
}

// ungroupable are the built-in types without equality.
var ungroupable = []uint32{
	pgtype.JSONOID, pgtype.JSONArrayOID, pgtype.XMLOID, pgtype.XMLArrayOID, pgtype.JSONPathOID, pgtype.PointOID,
	pgtype.PointArrayOID, pgtype.LsegOID, pgtype.PathOID, pgtype.BoxOID, pgtype.PolygonOID, pgtype.LineOID, pgtype.CircleOID,
}

// groupDependents makes b valid without primary keys: a column that is selected
// only because its table's key is grouped joins GROUP BY, or if it cannot, is aggregated.
func (p *readPlanner) groupDependents(b *block) (changed bool, err error) {
	if len(b.stmt.GroupClause) == 0 {
		return false, nil
	}
	grouped := p.a.keyColumnsOf(b, groupingLeaves(b.stmt.GroupClause))
	for _, node := range p.ungroupedReferences(b) {
		bound := p.a.bindings[node.GetColumnRef()]
		table := bound.item
		if table == nil {
			table = bound.column.item
		}
		if !keyIsGrouped(table, grouped) || bound.item == nil && slices.Contains(grouped, bound.column) {
			continue
		}
		changed = true
		definition := bound.column.definition()
		if definition != nil && !slices.Contains(ungroupable, definition.Type) {
			b.stmt.GroupClause, grouped = append(b.stmt.GroupClause, cloneNode(node)), append(grouped, bound.column)
			continue
		}
		typeSQL := rowTypeSQL(table.relation)
		if definition != nil {
			typeSQL = definition.TypeSQL
		}
		p.nameTargets(b)
		only, err := compose("pg_catalog.min(pgshard.carry($1))::"+typeSQL, node)
		if err != nil {
			return false, err
		}
		node.Node = only.Node
	}
	return changed, nil
}

func keyIsGrouped(table *fromItem, grouped []column) bool {
	return table != nil && table.relation != nil && table.relation.HasPrimaryKey &&
		all(table.relation.Uniques[0], func(name string) bool { return slices.Contains(grouped, table.tableColumn(name)) })
}

// ungroupedReferences returns the references to b's columns that are evaluated
// after grouping, outside aggregates and outside outputs that GROUP BY names.
func (p *readPlanner) ungroupedReferences(b *block) (refs []*pg.Node) {
	var keys []*pg.Node
	for _, leaf := range groupingLeaves(b.stmt.GroupClause) {
		keys = append(keys, p.a.keyOf(b, leaf).expr)
	}
	for _, clause := range upperClauses(b) {
		walk(clause, func(part proto.Message) bool {
			node, _ := part.(*pg.Node)
			if bound := p.a.bindings[node.GetColumnRef()]; bound.block == b && !slices.Contains(keys, node) &&
				(!isStar(node) || bound.item != nil && bound.item.wholeRow) {
				refs = append(refs, node)
			}
			return !slices.Contains(keys, node) && !slices.Contains(b.aggregates, node.GetFuncCall())
		})
	}
	return refs
}

// upperClauses returns the parts of a SELECT that are evaluated after its WHERE.
func upperClauses(b *block) []*pg.Node {
	s := b.stmt
	return slices.Concat(s.TargetList, s.GroupClause, s.WindowClause, s.DistinctClause, s.SortClause,
		[]*pg.Node{s.HavingClause, s.LimitCount, s.LimitOffset})
}

// nameTargets writes out the names of b's columns, so that they outlast a change of expression.
func (p *readPlanner) nameTargets(b *block) {
	for _, node := range b.stmt.TargetList {
		if target := node.GetResTarget(); !isStar(target.Val) {
			target.Name = p.a.targetName(target)
		}
	}
}

// rowTypeSQL names a relation or its row type.
func rowTypeSQL(relation *catalog.Relation) string {
	if relation.Temporary {
		return catalog.Name{Schema: temporarySchema, Name: relation.Name.Name}.SQL()
	}
	return relation.Name.SQL()
}
