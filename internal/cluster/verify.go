package cluster

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Verdict is the outcome of Verify.
type Verdict struct {
	Tables   int       `json:"tables"`
	Nodes    int       `json:"nodes"`
	Problems []Problem `json:"problems"`
}

// Problem is one thing that is not as the catalog says.
type Problem struct {
	// Check is "schema", "rows" or "copies"; or "node" if one could not be read.
	Check  string `json:"check"`
	Node   string `json:"node"`
	Object string `json:"object,omitempty"`
	Detail string `json:"detail"`
}

//go:embed verify_schema.sql
var schemaQuery string

// beginVerify makes equal values print alike on every node.
const beginVerify = `BEGIN READ ONLY; SET LOCAL lock_timeout = '10s'; SET LOCAL TimeZone = UTC; SET LOCAL DateStyle = ISO;
	SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 1; SET LOCAL bytea_output = hex; SET LOCAL lc_monetary = 'C'`

// verifier is one run of Verify, over the members that answer.
type verifier struct {
	*view
	nodes    map[catalog.NodeID]*node
	reached  catalog.NodeSet
	problems []Problem
}

// Verify checks that schemas match, that each row is on its owner and that
// copies agree. It reads every split and replicated table in full.
func (c *Cluster) Verify(ctx context.Context) (Verdict, error) {
	v, err := c.viewWithin(ctx, statusTimeout)
	if err != nil {
		return Verdict{}, err
	}
	run := &verifier{view: v, nodes: map[catalog.NodeID]*node{}, problems: []Problem{}}
	for _, m := range v.roster().Members {
		if n, err := c.nodes.usable(m.Name); err != nil {
			run.report("node", m.ID, "", explain(err))
		} else {
			run.nodes[m.ID], run.reached = n, run.reached|m.ID.Set()
		}
	}
	verdict := Verdict{Nodes: run.reached.Len()}
	run.checkSchemas(ctx)
	for _, table := range v.home().tables() {
		if table.holdsRows() && ctx.Err() == nil {
			verdict.Tables++
			run.checkOwnership(ctx, v.relations[table.OID])
			run.checkCopies(ctx, v.relations[table.OID])
		}
	}
	verdict.Problems = run.problems
	return verdict, ctx.Err()
}

func (r *verifier) report(check string, node catalog.NodeID, object, detail string) {
	r.problems = append(r.problems, Problem{Check: check, Node: r.snapshot.Nodes[node].Name, Object: object, Detail: detail})
}

// nodeAnswer is what one node gave.
type nodeAnswer[T any] struct {
	value T
	err   error
}

// readNodes asks the nodes in parallel, each in a transaction. Those are all
// open, and have run prelude in the order of locking, before any is asked.
func readNodes[T any](ctx context.Context, r *verifier, nodes catalog.NodeSet, prelude string,
	read func(catalog.NodeID, pgx.Tx) (T, error),
) (answers [catalog.MaxNodes]nodeAnswer[T]) {
	open := map[catalog.NodeID]pgx.Tx{}
	for id := range nodes.All() {
		tx, err := r.nodes[id].service.BeginTx(ctx, pgx.TxOptions{BeginQuery: beginVerify + ";" + prelude})
		if answers[id].err = err; err == nil {
			open[id] = tx
			defer tx.Rollback(ctx)
		}
	}
	var asking sync.WaitGroup
	for id, tx := range open {
		asking.Go(func() { answers[id].value, answers[id].err = read(id, tx) })
	}
	asking.Wait()
	return answers
}

// checkSchemas reports what differs twice, since a change of schema may be committing.
func (r *verifier) checkSchemas(ctx context.Context) {
	first := map[Problem]bool{}
	for _, problem := range r.schemaProblems(ctx) {
		first[problem] = true
	}
	if len(first) > 0 && sleep(ctx, pollInterval) {
		r.problems = append(r.problems, slices.DeleteFunc(r.schemaProblems(ctx), func(p Problem) bool { return !first[p] })...)
	}
}

func (r *verifier) schemaProblems(ctx context.Context) (problems []Problem) {
	schemas := readNodes(ctx, r, r.reached, "", func(_ catalog.NodeID, tx pgx.Tx) (map[string]string, error) {
		objects := map[string]string{}
		var object, definition string
		rows, _ := tx.Query(ctx, schemaQuery)
		_, err := pgx.ForEachRow(rows, []any{&object, &definition}, func() error {
			objects[object] = definition
			return nil
		})
		return objects, err
	})
	home := schemas[r.snapshot.Home]
	for id := range r.reached.All() {
		name := r.snapshot.Nodes[id].Name
		if err := schemas[id].err; err != nil {
			problems = append(problems, Problem{Check: "node", Node: name, Detail: explain(err)})
		} else if home.value != nil && home.err == nil {
			problems = append(problems, schemaDifferences(name, schemas[id].value, home.value)...)
		}
	}
	return problems
}

func schemaDifferences(node string, theirs, home map[string]string) (problems []Problem) {
	report := func(object, detail string) {
		problems = append(problems, Problem{Check: "schema", Node: node, Object: object, Detail: detail})
	}
	for object, definition := range home {
		if other, present := theirs[object]; !present {
			report(object, "it is missing")
		} else if other != definition {
			report(object, "it differs from the home node's")
		}
	}
	for object := range theirs {
		if _, present := home[object]; !present {
			report(object, "the home node does not have it")
		}
	}
	slices.SortFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Object, b.Object) })
	return problems
}

func (r *verifier) checkOwnership(ctx context.Context, table *catalog.Relation) {
	nodes := r.reached
	if table.Placement.Policy != catalog.Hash {
		nodes &^= table.Placement.Nodes
	}
	strays := readNodes(ctx, r, nodes, "", func(id catalog.NodeID, tx pgx.Tx) (count int64, err error) {
		sql := "SELECT count(*) FROM ONLY " + table.Name.SQL() + " new WHERE " + strayCondition(&table.Placement, id)
		err = tx.QueryRow(ctx, sql, pgx.QueryExecModeExec).Scan(&count)
		return count, err
	})
	for id := range nodes.All() {
		if stray := strays[id]; stray.err != nil {
			r.report("node", id, "table "+table.Name.String(), explain(stray.err))
		} else if stray.value > 0 {
			r.report("rows", id, "table "+table.Name.String(), fmt.Sprintf("the node does not own %d of the rows that it holds", stray.value))
		}
	}
}

// fingerprint sums up a table's rows, in any order.
type fingerprint struct {
	rows int64
	sum  string
}

// checkCopies holds off the table's writers only to confirm a difference, which
// a write in flight could have caused.
func (r *verifier) checkCopies(ctx context.Context, table *catalog.Relation) {
	nodes := table.Placement.Nodes & r.reached
	if table.Placement.Policy != catalog.Replicated || nodes.Len() < 2 {
		return
	}
	sql := "SELECT count(*), coalesce(sum(hashtextextended(ROW(t.*)::text COLLATE \"C\", 0)), 0)::text FROM ONLY " + table.Name.SQL() + " t"
	read := func(_ catalog.NodeID, tx pgx.Tx) (f fingerprint, err error) {
		err = tx.QueryRow(ctx, sql, pgx.QueryExecModeExec).Scan(&f.rows, &f.sum)
		return f, err
	}
	copies, first := readNodes(ctx, r, nodes, "", read), nodes.First()
	differs := func(id catalog.NodeID) bool { return copies[id].err != nil || copies[id].value != copies[first].value }
	if !slices.ContainsFunc(slices.Collect(nodes.All()), differs) {
		return
	}
	copies = readNodes(ctx, r, nodes, "LOCK ONLY "+table.Name.SQL()+" IN SHARE MODE", read)
	for id := range nodes.All() {
		if err := copies[id].err; err != nil {
			r.report("node", id, "table "+table.Name.String(), explain(err))
		} else if copies[first].err == nil && differs(id) {
			r.report("copies", id, "table "+table.Name.String(), fmt.Sprintf("its %d rows differ from the %d on %s",
				copies[id].value.rows, copies[first].value.rows, r.snapshot.Nodes[first].Name))
		}
	}
}

// String says what is wrong and where.
func (p Problem) String() string {
	return strings.TrimSuffix(p.Node+": "+p.Object, ": ") + ": " + p.Detail
}
