package routing

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/routing/pghash"
)

// ReadPlan says how several nodes answer a Read. The rows of each part are
// collected and passed to later steps. The rows of Final are the answer.
type ReadPlan struct {
	// ID is unique in the process.
	ID    uint64
	Parts []*Step
	Final *Step
	// Merge is set if Final runs on several nodes, and says how their rows are combined.
	Merge    *Merge
	Strategy Strategy
	Reason   string

	// sameLiterals lists pairs that were equal, and that the plan took for one expression.
	sameLiterals [][2]int
	// expires is set if the plan rests on the sizes of tables.
	expires time.Time
}

// Step is one query, run on one or more nodes.
type Step struct {
	// What says in a few words what the step's rows are.
	What string
	// Inputs are the parts whose rows it needs.
	Inputs []Input
	// Columns describes the rows of a part, and those of Final under ReadOptions.Carry.
	Columns []Column
	// ReadsTables is false if the step only computes over its inputs.
	ReadsTables bool

	sql template
	// rule picks the nodes. Without one, any one of anyOf will do.
	rule  nodeRule
	anyOf catalog.NodeSet
}

// Input is the rows of an earlier part.
type Input struct {
	Part int
	// Key is set if each node needs only the rows whose key it owns under Map.
	Key []InputKey
	Map *catalog.PartitionMap
	// Disjoint is true if each row must reach exactly one node, even with a NULL in its key.
	Disjoint bool
}

// InputKey is one column of an Input's key.
type InputKey struct {
	Column int
	Type   pghash.Type
}

// ReadOptions restrict the form of a ReadPlan.
type ReadOptions struct {
	// Sealed keeps a Final that has inputs from reading tables, so that each node
	// can read all that it must in one statement.
	Sealed bool
	// Flat is Sealed, and no part has inputs either.
	Flat bool
	// Home makes Final run on the home node alone.
	Home bool
	// Carry gives Final's rows in the form in which parts travel.
	Carry bool
	// MemoryLimit is how many bytes of rows the statement may hold.
	MemoryLimit int64
}

// Route is the answer of EXPLAIN (ROUTE).
type Route struct {
	Strategy Strategy
	Nodes    catalog.NodeSet
	Reason   string
}

// estimateLifetime is how long a plan may rest on the sizes that tables had.
const estimateLifetime = 10 * time.Second

// readKey tells apart the ReadPlans of one Plan.
type readKey struct {
	options ReadOptions
	types   string
}

// AcrossNodes returns the plan of a Read for which OneNode is false. It is
// cached with p, so that the prober is seldom used.
func (p *Plan) AcrossNodes(args *Args, options ReadOptions, prober Prober) (*ReadPlan, error) {
	q := p.query
	types := make([]byte, 0, 32)
	for _, oid := range args.Types {
		types = binary.BigEndian.AppendUint32(types, oid)
	}
	q.mu.Lock()
	read := q.reads[readKey{options, string(types)}]
	q.mu.Unlock()
	if read != nil && read.serves(args.Text) {
		return read, nil
	}
	read, err := planRead(q, args, options, prober)
	if err != nil {
		return nil, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.reads == nil {
		q.reads = map[readKey]*ReadPlan{}
	}
	q.reads[readKey{options, string(types)}] = read
	return read, nil
}

func (r *ReadPlan) serves(text *Text) bool {
	differ := func(pair [2]int) bool { return !bytes.Equal(text.source(pair[0]), text.source(pair[1])) }
	return !slices.ContainsFunc(r.sameLiterals, differ) && (r.expires.IsZero() || time.Now().Before(r.expires))
}

// ReadsOnce reports whether only one step reads tables, so that the plan needs
// no snapshot that outlasts a statement.
func (r *ReadPlan) ReadsOnce() bool {
	readers := 0
	for _, step := range r.Parts {
		if step.ReadsTables {
			readers++
		}
	}
	return readers == 0 || readers == 1 && !r.Final.ReadsTables
}

// Route returns the nodes that one execution uses.
func (r *ReadPlan) Route(args *Args, prefer catalog.NodeSet) Route {
	route := Route{Strategy: r.Strategy, Reason: r.Reason}
	for _, nodes := range r.Place(args, prefer) {
		route.Nodes |= nodes
	}
	if route.Nodes.Len() == 1 {
		route.Strategy = Single
	}
	return route
}

// Place returns the nodes of each part and then of Final. Where any one node
// will do, it takes one that is used anyway, or else one in prefer.
func (r *ReadPlan) Place(args *Args, prefer catalog.NodeSet) []catalog.NodeSet {
	placed := make([]catalog.NodeSet, len(r.Parts)+1)
	var used catalog.NodeSet
	for i := range placed {
		if step := r.Step(i); step.rule != nil {
			placed[i] = step.rule.nodes(args)
			used |= placed[i]
		}
	}
	for i := range placed {
		anyOf := r.Step(i).anyOf
		for _, choice := range [...]catalog.NodeSet{anyOf & used, anyOf & prefer, anyOf} {
			if placed[i] == 0 && choice != 0 {
				placed[i] = choice.First().Set()
				used |= placed[i]
			}
		}
	}
	return placed
}

// Step returns part i, or Final after the last part.
func (r *ReadPlan) Step(i int) *Step {
	if i < len(r.Parts) {
		return r.Parts[i]
	}
	return r.Final
}

// inputStride packs a part and one of its columns into the index of a hole.
const inputStride = 10000

// AppendSQL renders a step for one execution. The arrays of its inputs are the
// parameters from $first on, in order. It returns the number of the next free one.
func (r *ReadPlan) AppendSQL(sql []byte, step *Step, text *Text, clock Clock, first int) (_ []byte, next int) {
	offset := func(part int) int {
		number := first
		for _, input := range step.Inputs {
			if input.Part == part {
				break
			}
			number += len(r.Parts[input.Part].Columns)
		}
		return number
	}
	return step.sql.appendTo(sql, text, clock, func(sql []byte, hole piece) []byte {
		return strconv.AppendInt(append(sql, '$'), int64(offset(hole.index/inputStride)+hole.index%inputStride), 10)
	}), offset(-1)
}

// AppendTogether renders several parts as one statement, which so has one
// snapshot. Each row has its part's index and then the columns of all the
// parts, with NULL in those of the others.
func (r *ReadPlan) AppendTogether(sql []byte, parts []int, text *Text, clock Clock, first int) []byte {
	for n, i := range parts {
		if n > 0 {
			sql = append(sql, " UNION ALL "...)
		}
		sql = fmt.Appendf(sql, "SELECT %d", i)
		for _, other := range parts {
			if other == i {
				sql = append(sql, ", part.*"...)
				continue
			}
			for _, c := range r.Parts[other].Columns {
				sql = fmt.Appendf(sql, ", NULL::%s", c.carrierSQL())
			}
		}
		sql, first = r.AppendSQL(append(sql, " FROM ("...), r.Parts[i], text, clock, first)
		sql = append(sql, ") part"...)
	}
	return sql
}

// Title describes step i in one line.
func (r *ReadPlan) Title(i int) string {
	step := r.Step(i)
	title := fmt.Sprintf("Step %d: %s", i+1, step.What)
	var inputs []string
	for _, input := range step.Inputs {
		how := ""
		if input.Disjoint {
			how = " repartitioned"
		} else if input.Key != nil {
			how = " split by key"
		}
		inputs = append(inputs, fmt.Sprintf("step %d%s", input.Part+1, how))
	}
	if inputs != nil {
		title += ", given " + strings.Join(inputs, " and ")
	}
	return title
}

// String lists the steps, one a line.
func (r *ReadPlan) String() string {
	lines := []string{string(r.Strategy)}
	for i := range len(r.Parts) + 1 {
		lines = append(lines, r.Title(i))
	}
	if r.Merge != nil {
		lines = append(lines, r.Merge.String())
	}
	return strings.Join(lines, "\n")
}
