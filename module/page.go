package module

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/caddy-pgshard/caddy-pgshard/internal/activity"
	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const (
	barWidth = 20
	// shownSQL is how many characters of a statement status prints.
	shownSQL = 120
)

// page prints the commands' reports for people. Tabs align columns.
type page struct{ columns *tabwriter.Writer }

func newPage(out io.Writer) *page { return &page{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)} }

func (p *page) line(format string, args ...any) {
	_, _ = fmt.Fprintf(p.columns, format+"\n", args...) // flush reports a failure
}

func (p *page) flush() error { return p.columns.Flush() }

// section prints a heading and the items, or nothing if there are none.
func section[Item any](p *page, heading string, items []Item, print func(Item)) {
	if len(items) > 0 {
		p.line("\n%s", heading)
	}
	for _, item := range items {
		print(item)
	}
}

func (p *page) status(name string, s statusReport) {
	p.line("Cluster %s: epoch %d, %s", name, s.Epoch, count(s.Clients, "client"))
	section(p, "Warnings", s.Warnings, func(warning string) { p.line("  %s", warning) })
	section(p, "Nodes", s.Nodes, p.node)
	section(p, "Pools", s.Pools, func(pool cluster.PoolStatus) {
		p.line("  %s\t%s\t%d in use\t%d idle\t%d waiting", pool.Node, pool.Role, pool.InUse, pool.Idle, pool.Waiting)
	})
	section(p, "Tables", s.Tables, p.table)
	if !s.Progress.Settled {
		p.line("\nMoves: %s", progressState(s.Progress))
		p.moves(s.Progress.Moves)
	}
	section(p, "Transactions in doubt", s.InDoubt, func(d cluster.DoubtStatus) {
		p.line("  %s\ton %s\tdecided by %s\tfor %s", d.Name, d.Node, d.Decider, seconds(d.Seconds).Round(time.Second))
	})
	section(p, "Statements that cross nodes most", s.Shapes, func(shape activity.Shape) {
		mean := seconds(shape.Seconds / float64(max(1, shape.Calls))).Round(10 * time.Microsecond)
		p.line("  %s×\t%s\t%s each\t%.*s", humanize.Comma(shape.Calls), shape.Strategy, mean, shownSQL, shape.SQL)
	})
	p.line("")
}

func (p *page) node(n cluster.NodeStatus) {
	state := "up"
	if !n.Healthy {
		state = "DOWN"
	}
	if n.Home {
		state += ", home"
	}
	if n.Draining {
		state += ", draining"
	} else if !n.Member {
		state += ", joining"
	}
	if !n.Healthy {
		state += ": " + strings.Join(strings.Fields(n.Fault), " ")
	}
	p.line("  %s\t%s\t%s", n.Name, n.Address, state)
	for _, r := range n.Replicas {
		p.replica(r)
	}
}

func (p *page) replica(r cluster.ReplicaStatus) {
	state := fmt.Sprintf("replica, %s behind", size(r.BehindBytes))
	if r.Fault != "" {
		state = "replica, OUT: " + strings.Join(strings.Fields(r.Fault), " ")
	} else if r.ServesReads {
		state += ", serves reads"
	}
	p.line("  \t%s\t%s", r.Address, state)
}

// table gives a split table a bar for each node, and any other one line.
func (p *page) table(t cluster.TableStatus) {
	var total, most cluster.Share
	var nodes []string
	for _, share := range t.Shares {
		total.Rows += share.Rows
		most.Rows, most.Bytes = max(most.Rows, share.Rows), max(most.Bytes, share.Bytes)
		nodes = append(nodes, share.Node)
	}
	policy := strings.TrimSpace(string(t.Policy) + " " + strings.Join(t.Key, " "))
	if t.Policy == catalog.Global || t.Policy == catalog.Replicated {
		p.line("  %s: %s on %s, %s, %s", t.Name, policy, strings.Join(nodes, " "), count(most.Rows, "row"), size(most.Bytes))
		return
	}
	if total.Rows > 0 {
		// Skew is the largest share over an even one.
		policy += fmt.Sprintf(", skew %.2f", float64(most.Rows)*float64(len(t.Shares))/float64(total.Rows))
	}
	p.line("  %s: %s", t.Name, policy)
	for _, share := range t.Shares {
		p.line("    %s\t%s\t%s\t%s", share.Node, bar(share.Rows, total.Rows), count(share.Rows, "row"), size(share.Bytes))
	}
}

func (p *page) moves(moves []cluster.Move) {
	for _, move := range moves {
		p.line("  %s\t%s\tof %s\t%s", move.Table, bar(move.Done, move.Bytes), size(move.Bytes), move.Change)
	}
}

func (p *page) plan(name string, plan planReport) {
	switch {
	case !plan.Running:
		p.line("Cluster %s: it would be added; this proxy has not seen its nodes yet", name)
	case len(plan.Moves) == 0:
		p.line("Cluster %s: nothing would move", name)
	default:
		p.line("Cluster %s: %s would change, moving about %s", name, count(len(plan.Moves), "table"), size(plan.Bytes))
	}
	for _, move := range plan.Moves {
		p.line("  %s\t%s\t%s", move.Table, size(move.Bytes), move.Change)
	}
}

func (p *page) progress(name string, progress cluster.Progress) {
	p.line("Cluster %s: %s", name, progressState(progress))
	p.moves(progress.Moves)
}

func (p *page) verdict(name string, v cluster.Verdict) {
	outcome := "all is well"
	if len(v.Problems) > 0 {
		outcome = count(len(v.Problems), "problem")
	}
	p.line("Cluster %s: checked %s on %s: %s", name, count(v.Tables, "table"), count(v.Nodes, "node"), outcome)
	for _, problem := range v.Problems {
		p.line("  %s", problem)
	}
}

func (p *page) restorePoint(name string, point restorePointReport) {
	p.line("Cluster %s: recover every node with recovery_target_name = %s", name, sqltext.Literal(point.Name))
	for _, node := range slices.Sorted(maps.Keys(point.Locations)) {
		p.line("  %s\t%s", node, point.Locations[node])
	}
}

// bar draws part as a share of whole.
func bar(part, whole int64) string {
	share := min(1, max(0, float64(part)/float64(max(1, whole))))
	filled := int(share*barWidth + 0.5)
	return fmt.Sprintf("%s%s %3.0f%%", strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled), 100*share)
}

func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(0, bytes))) }

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
