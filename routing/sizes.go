package routing

import (
	"encoding/json"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// sizes holds estimates of row counts. They decide only what moves, never the answer.
type sizes struct {
	// queries is by SQL and parts by index. items is for the current analysis.
	items   map[*fromItem]float64
	queries map[string]float64
	parts   map[int]float64
}

func newSizes() sizes { return sizes{map[*fromItem]float64{}, map[string]float64{}, map[int]float64{}} }

const (
	// smallSide is how many times smaller one side of a join must be for its keys to be passed.
	smallSide = 4
	// fewRows stands for the rows under a LIMIT, of an aggregate or in a VALUES list.
	fewRows = 10
)

// rows estimates a table or view after its own filters, or a subquery.
func (p *readPlanner) rows(item *fromItem) (float64, error) {
	item = outermostView(item)
	switch {
	case item.relation == nil:
		return p.blockRows(item.query)
	case item.node == nil:
		return fewRows, nil
	}
	if rows, known := p.sizes.items[item]; known {
		return rows, nil
	}
	rows, err := p.askRows(item)
	p.sizes.items[item] = rows
	return rows, err
}

// askRows has the planner of one of the item's nodes estimate its share.
func (p *readPlanner) askRows(item *fromItem) (float64, error) {
	step, nodes := p.readStep(item)
	switch {
	case step == nil:
		nodes = p.scope.Snapshot.Home.Set()
	case step.rule != nil:
		nodes = step.rule.nodes(p.args)
	default:
		nodes = nodes.First().Set()
	}
	filters := p.qualified(item, p.ownFilters(item, nodes))
	for _, f := range item.fields {
		if sources := p.sourcesOf(f.column); len(filters) == 0 {
			filters = conjuncts(p.constantFilter(columnNode(item.name, f.name), sources))
		}
	}
	stmt := newSelect(nil, item.node)
	stmt.WhereClause = andNode(filters...)
	sql, err := p.probeSQL(stmt)
	if _, known := p.sizes.queries[sql]; known || err != nil {
		return p.sizes.queries[sql], err
	}
	share, err := p.estimate(nodes.First(), sql)
	p.sizes.queries[sql] = share.Rows * float64(nodes.Len())
	return p.sizes.queries[sql], err
}

// estimate is what a node's planner expects of a query. Width is in bytes.
type estimate struct {
	Rows  float64 `json:"Plan Rows"`
	Width float64 `json:"Plan Width"`
}

func (p *readPlanner) estimate(node catalog.NodeID, sql string) (estimate, error) {
	row, err := p.prober.Row(node, "EXPLAIN (FORMAT JSON) "+sql)
	if err != nil {
		return estimate{}, err
	}
	var explained [1]struct{ Plan estimate }
	err = json.Unmarshal([]byte(row[0]), &explained)
	p.plan.expires = time.Now().Add(estimateLifetime)
	return explained[0].Plan, err
}

// bytes estimates the memory that a split table takes once it is fetched.
func (p *readPlanner) bytes(table *fromItem) (float64, error) {
	const lengthWord = 4
	rows, err := p.rows(table)
	if err != nil {
		return 0, err
	}
	columns := p.neededColumns(table, p.ownFilters(table, table.relation.Placement.Nodes))
	sql, err := p.probeSQL(newSelect(columns, table.node))
	if err != nil {
		return 0, err
	}
	share, err := p.estimate(p.a.nodeRule([]*fromItem{table}).nodes(p.args).First(), sql)
	return rows * (share.Width + float64(lengthWord*len(columns))), err
}

func (p *readPlanner) totalRows(tables []*fromItem) (total float64, err error) {
	for _, table := range tables {
		rows, err := p.rows(table)
		if err != nil {
			return 0, err
		}
		total += rows
	}
	return total, nil
}

// givesFew reports whether b has a LIMIT, or aggregates without GROUP BY.
func (b *block) givesFew() bool {
	return b.stmt.GetLimitCount() != nil || b.grouped() && len(b.stmt.GroupClause) == 0
}

// rowsAfterLimits estimates what a table adds to b.
func (p *readPlanner) rowsAfterLimits(table *fromItem, b *block) (float64, error) {
	for inner := table.block; inner != b; inner = inner.parent {
		if inner.givesFew() && !inner.correlated {
			return fewRows, nil
		}
	}
	return p.rows(table)
}

// blockRows takes a block to have as many rows as its largest source.
func (p *readPlanner) blockRows(b *block) (most float64, err error) {
	if b.carries() {
		return p.sizes.parts[b.part()], nil
	}
	if b == p.a.root || b.givesFew() {
		return fewRows, nil
	}
	for _, arm := range b.arms {
		rows, err := p.blockRows(arm)
		if most += rows; err != nil {
			return 0, err
		}
	}
	for _, item := range b.items {
		rows := float64(fewRows)
		if item.relation != nil || item.query != nil && !item.query.correlated {
			if rows, err = p.rows(item); err != nil {
				return 0, err
			}
		}
		most = max(most, rows)
	}
	return most, nil
}
