package module

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
)

// progressTimeout keeps a node that hangs from hanging status, wait and metrics.
const progressTimeout = 3 * time.Second

// planReport is what loading a config would do to one cluster.
type planReport struct {
	// Running is false for a cluster that the config would add, and about which
	// the proxy knows nothing yet.
	Running bool           `json:"running"`
	Moves   []cluster.Move `json:"moves"`
	Bytes   int64          `json:"bytes"`
}

// plan takes the JSON of the pgshard app. Its placeholders get the values that
// they would on a reload: this process's.
func plan(r *http.Request) (reports[planReport], error) {
	answer, proposed := reports[planReport]{map[string]planReport{}}, new(App)
	body, err := io.ReadAll(r.Body)
	if err = cmp.Or(err, caddy.StrictUnmarshalJSON(caddy.RemoveMetaFields(body), proposed)); err != nil {
		return answer, badRequest(err)
	}
	names, err := selected(r, proposed.Clusters)
	for _, name := range names {
		if answer.Clusters[name], err = planCluster(r.Context(), name, cmp.Or(proposed.Clusters[name], new(Cluster))); err != nil {
			return answer, badRequest(fmt.Errorf("cluster %s: %w", name, withHint(err)))
		}
	}
	return answer, err
}

func planCluster(ctx context.Context, name string, proposed *Cluster) (planReport, error) {
	c := activeClusters()[name]
	report := planReport{Running: c != nil, Moves: []cluster.Move{}}
	config, err := proposed.resolve(name)
	if err != nil || c == nil {
		return report, err
	}
	moves, err := c.Plan(ctx, config)
	for _, move := range moves {
		report.Moves, report.Bytes = append(report.Moves, move), report.Bytes+move.Bytes
	}
	return report, err
}

func progress(ctx context.Context, c *cluster.Cluster) (cluster.Progress, error) {
	ctx, cancel := context.WithTimeout(ctx, progressTimeout)
	defer cancel()
	p := c.Progress(ctx)
	p.Moves = append([]cluster.Move{}, p.Moves...) // an empty list in JSON, not null
	return p, nil
}

func apply(ctx context.Context, c *cluster.Cluster) (cluster.Progress, error) {
	if err := c.StartMoves(ctx); err != nil {
		return cluster.Progress{}, err
	}
	return progress(ctx, c)
}
