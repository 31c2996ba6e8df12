package session

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/merge"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// outline is one line of the proxy's plan, with what lies under it.
type outline struct {
	title string
	// plan is a node's own EXPLAIN output.
	plan  []string
	under []outline
}

// explainSteps answers EXPLAIN for a statement that is not simply relayed.
func (s *Session) explainSteps(explain *routing.Explanation, prefix string, x *execution) (lines [][]string, err error) {
	route, err := s.routeOf(x)
	if err != nil {
		return nil, err
	}
	if node, whole := s.oneNode(x); whole {
		return s.explainOn(node, prefix, x)
	}
	if explain.Format != "text" && explain.Format != "json" {
		return nil, pgerr.Refuse("across nodes, EXPLAIN has only the formats TEXT and JSON", "Use one of those.")
	}
	began, top := time.Now(), outline{title: s.routeTitle(route)}
	if x.plan.Kind == routing.Read {
		top.under, err = s.explainRead(explain, prefix, x)
	} else {
		top.under, err = s.explainWrite(explain, prefix, x, route)
	}
	if err != nil {
		return nil, err
	}
	took := float64(time.Since(began).Microseconds()) / 1000
	if explain.Format == "json" {
		document := struct {
			Plan json.RawMessage
			Took float64 `json:"Execution Time,omitempty"`
		}{Plan: top.json()}
		if explain.Analyze {
			document.Took = took
		}
		text, err := json.MarshalIndent([]any{document}, "", "  ")
		return [][]string{{string(text)}}, err
	}
	if lines = top.appendLines(nil, ""); explain.Analyze {
		lines = append(lines, []string{fmt.Sprintf("Execution Time: %.3f ms", took)})
	}
	return lines, nil
}

// explainOn has one node explain the statement as the client wrote it.
func (s *Session) explainOn(node catalog.NodeID, prefix string, x *execution) ([][]string, error) {
	b, err := s.join(node, branchRole(x.plan.Effects))
	if err != nil {
		return nil, err
	}
	binding := &pgwire.Binding{ParamFormats: x.args.Formats, Params: x.args.Params}
	b.send(append([]byte(prefix), x.args.Text.SQL...), x.args.Types, binding, false)
	return b.rows()
}

// explainRead has each node explain each of its steps. ANALYZE runs a part a
// second time, for the rows that later steps need.
func (s *Session) explainRead(explain *routing.Explanation, prefix string, x *execution) (steps []outline, err error) {
	r, err := s.planRead(x, routing.ReadOptions{})
	if err != nil {
		return nil, err
	}
	defer r.budget.Release()
	for _, part := range r.plan.Parts {
		r.parts = append(r.parts, merge.NewRows(carriers(part.Columns), &r.budget))
	}
	if explain.Analyze {
		if len(r.parts) > 0 && x.plan.Effects.Any(catalog.Writes|catalog.NextValue|catalog.Notifies|catalog.Opaque) {
			return nil, pgerr.Refuse("EXPLAIN ANALYZE would run this query's functions twice", "Use EXPLAIN without ANALYZE.")
		}
		if err := r.runParts(); err != nil {
			return nil, withoutPosition(err)
		}
	}
	for i, nodes := range r.placed {
		step := outline{title: r.plan.Title(i)}
		if explain.Analyze && i < len(r.parts) {
			step.title += fmt.Sprintf(" (rows=%d)", r.parts[i].Len())
		}
		replies, err := r.start(r.prefixed(prefix, r.plan.Step(i), nodes, nil), false)
		for _, reply := range replies {
			var rows [][]string
			if err == nil {
				rows, err = reply.b.rows()
				step.under = append(step.under, s.nodeOutline(reply.b.node, rows))
			}
		}
		if err != nil {
			return nil, withoutPosition(err)
		}
		steps = append(steps, step)
	}
	if r.plan.Merge != nil {
		steps = append(steps, outline{title: r.plan.Merge.String()})
	}
	return steps, nil
}

// explainWrite shows the nodes' plans where they run the client's text. ANALYZE runs the write, and gives its tag.
func (s *Session) explainWrite(explain *routing.Explanation, prefix string, x *execution, route routing.Route) (steps []outline, err error) {
	if explain.Analyze {
		binding := &pgwire.Binding{ParamFormats: x.args.Formats, Params: x.args.Params}
		err := s.runInner(string(x.args.Text.SQL), x.args.Types, binding, func(frame pgwire.Frame) error {
			if frame.Type() == pgwire.MsgCommandComplete {
				steps = []outline{{title: "Result: " + string(pgwire.Tag(frame))}}
			}
			return nil
		})
		return steps, err
	}
	if route.Strategy == routing.Gather {
		return nil, nil
	}
	for node := range route.Nodes.All() {
		rows, err := s.explainOn(node, prefix, x)
		if err != nil {
			return nil, err
		}
		steps = append(steps, s.nodeOutline(node, rows))
	}
	return steps, nil
}

func (s *Session) nodeOutline(node catalog.NodeID, rows [][]string) outline {
	o := outline{title: "Node " + s.snapshot.Nodes[node].Name}
	for _, row := range rows {
		o.plan = append(o.plan, row[0])
	}
	return o
}

func (o outline) appendLines(lines [][]string, indent string) [][]string {
	lines = append(lines, []string{indent + o.title})
	for _, line := range o.plan {
		lines = append(lines, []string{indent + "  " + line})
	}
	for _, inner := range o.under {
		lines = inner.appendLines(lines, indent+"  ")
	}
	return lines
}

// json gives the outline the form of a plan node, which tools that draw plans can read.
func (o outline) json() json.RawMessage {
	node := struct {
		Type     string            `json:"Node Type"`
		Provider string            `json:"Custom Plan Provider"`
		Plans    []json.RawMessage `json:",omitempty"`
	}{Type: "Custom Scan", Provider: o.title}
	var explained []struct{ Plan json.RawMessage }
	if json.Unmarshal([]byte(strings.Join(o.plan, "\n")), &explained) == nil {
		node.Plans = append(node.Plans, explained[0].Plan)
	}
	for _, inner := range o.under {
		node.Plans = append(node.Plans, inner.json())
	}
	text, _ := json.Marshal(node) // cannot fail for these types
	return text
}
