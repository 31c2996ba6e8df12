package routing

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

var mergeEvents = map[pg.CmdType]catalog.Events{
	pg.CmdType_CMD_INSERT: catalog.OnInsert,
	pg.CmdType_CMD_UPDATE: catalog.OnUpdate,
	pg.CmdType_CMD_DELETE: catalog.OnDelete,
}

// planMerge picks the matched rows and the unmatched ones in one query, so
// that both come from one snapshot, and gives each WHEN clause an Action.
func (s *Scope) planMerge(stmt *pg.Node, t *Target) (*Change, error) {
	merge := stmt.GetMergeStmt()
	var matched, unmatched []*pg.MergeWhenClause
	var events catalog.Events
	for _, item := range merge.MergeWhenClauses {
		clause := item.GetMergeWhenClause()
		if events |= mergeEvents[clause.CommandType]; clause.Matched {
			matched = append(matched, clause)
		} else {
			unmatched = append(unmatched, clause)
		}
	}
	p := s.newChangePlanner(stmt, t, events)
	if err := p.checkMerge(merge); err != nil {
		return nil, err
	}
	p.change.Merges = true
	onlyDeletes := events&catalog.OnUpdate == 0
	p.identify(p.chooseClause(matched), p.readByMerge(merge, matched), onlyDeletes)
	p.planMatched(matched, merge.JoinCondition)
	target := rangeVarNode(merge.Relation)
	with, search := p.with(merge.WithClause), p.fromWhere([]*pg.Node{target, merge.SourceRelation}, merge.JoinCondition)
	pick := selectList(p.outputs, 0) + search
	if len(unmatched) > 0 {
		first := len(p.outputs)
		p.planUnmatched(unmatched)
		pick = fmt.Sprintf("SELECT * FROM (%s) AS matched FULL JOIN (%s%s WHERE NOT EXISTS (SELECT%s)) AS unmatched ON false",
			pick, selectList(p.outputs[first:], first), p.fromWhere([]*pg.Node{merge.SourceRelation}, nil),
			p.fromWhere([]*pg.Node{target}, merge.JoinCondition))
	}
	p.change.Pick, p.change.lockFirst = with+pick, p.lockSQL(with, search)
	return p.change, p.err
}

func (p *changePlanner) checkMerge(merge *pg.MergeStmt) error {
	var why string
	volatile := func(item *pg.Node) bool { return p.scope.callsVolatile(item.GetMergeWhenClause().Condition) }
	switch {
	case p.scope.callsVolatile(merge.SourceRelation) || p.scope.callsVolatile(merge.JoinCondition) ||
		slices.ContainsFunc(merge.MergeWhenClauses, volatile):
		why = "its source or a condition is volatile"
	case p.target.Table.RowSecurity:
		why = "its target has row-level security"
	case p.target.statementTrigger:
		why = "its target has a statement-level trigger"
	default:
		return nil
	}
	return pgerr.Refuse("this MERGE cannot run across nodes: "+why, "Use INSERT … ON CONFLICT, or separate statements.")
}

// readByMerge lists the parts that Pick evaluates over the target's rows.
func (p *changePlanner) readByMerge(merge *pg.MergeStmt, matched []*pg.MergeWhenClause) []*pg.Node {
	read := []*pg.Node{merge.JoinCondition}
	for _, clause := range matched {
		read = append(append(read, clause.Condition), p.shippedValues(p.assignments(clause.TargetList))...)
	}
	return read
}

// chooseClause returns an expression for the number, from 1, of the clause that acts on a row.
func (p *changePlanner) chooseClause(list []*pg.MergeWhenClause) string {
	choice := []string{"CASE WHEN false THEN 0"}
	for i, clause := range list {
		condition, number := "true", "NULL"
		if clause.Condition != nil {
			condition = p.expression(clause.Condition)
		}
		if clause.CommandType != pg.CmdType_CMD_NOTHING {
			number = fmt.Sprint(i + 1)
		}
		choice = append(choice, "WHEN "+condition+" THEN "+number)
	}
	return strings.Join(choice, " ") + " END"
}

// planMatched puts deletes before updates, which may reuse their unique values.
func (p *changePlanner) planMatched(list []*pg.MergeWhenClause, join *pg.Node) {
	for i, clause := range list {
		if clause.CommandType == pg.CmdType_CMD_DELETE {
			p.delete(p.newAction(i+1), "")
		}
	}
	for i, clause := range list {
		if clause.CommandType != pg.CmdType_CMD_UPDATE {
			continue
		}
		if set := p.assignments(clause.TargetList); p.changesKey(set, join) {
			p.move(p.newAction(i+1), set, "")
		} else {
			p.update(p.newAction(i+1), set, "")
		}
	}
}

func (p *changePlanner) planUnmatched(list []*pg.MergeWhenClause) {
	selector := len(p.outputs)
	p.outputs = append(p.outputs, p.chooseClause(list))
	for i, clause := range list {
		if clause.CommandType != pg.CmdType_CMD_INSERT {
			continue
		}
		if slices.ContainsFunc(clause.Values, isStar) {
			p.refuse("MERGE cannot insert the columns of a star across nodes", "Name the columns.")
			return
		}
		action := &Action{selector: selector, number: i + 1}
		columns, values := p.target.withoutDefaults(clause.TargetList, clause.Values)
		for j, value := range values {
			sql, written := p.expression(value), columns[j].GetResTarget()
			if column := p.target.column(written.Name); column != nil && len(written.Indirection) == 0 {
				sql = assignedSQL(sql, &column.Column)
			}
			p.ship(action, sql)
		}
		p.insert(action, columns, clause.Override, "")
		p.change.Actions = append(p.change.Actions, action)
	}
}
