package module

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
)

const adminPrefix = "/" + appID + "/"

func init() {
	caddy.RegisterModule(adminAPI{})
}

// adminAPI serves /pgshard/ on Caddy's admin endpoint. Each route answers with
// {"clusters": {name: report}}, for every cluster or for the one in ?cluster=.
type adminAPI struct{}

// reports is the answer of every route.
type reports[Report any] struct {
	Clusters map[string]Report `json:"clusters"`
}

// CaddyModule returns the Caddy module information.
func (adminAPI) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api." + appID, New: func() caddy.Module { return new(adminAPI) }}
}

// Provision registers the metrics here as well as in the app: a reload that
// fails still replaces the admin endpoint, and its registry with it.
func (adminAPI) Provision(ctx caddy.Context) error { return registerMetrics(ctx) }

// Routes returns the API's routes.
func (adminAPI) Routes() []caddy.AdminRoute {
	return []caddy.AdminRoute{
		route(http.MethodGet, "status", forEachCluster(status)),
		route(http.MethodGet, "verify", forEachCluster(verify)),
		route(http.MethodPost, "plan", plan),
		route(http.MethodPost, "apply", forEachCluster(apply)),
		route(http.MethodGet, "progress", forEachCluster(progress)),
		route(http.MethodPost, "restore-point", restorePoint),
	}
}

func route[Report any](method, name string, serve func(*http.Request) (reports[Report], error)) caddy.AdminRoute {
	return caddy.AdminRoute{Pattern: adminPrefix + name, Handler: caddy.AdminHandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		if r.Method != method {
			return caddy.APIError{HTTPStatus: http.StatusMethodNotAllowed, Err: fmt.Errorf("use %s", method)}
		}
		// The endpoint's read timeout would otherwise cancel a long request.
		_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
		// The endpoint opens before the apps start.
		if a := newest.Load(); a != nil && active.Load() == nil {
			a.awaitOutcome()
		}
		answer, err := serve(r)
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", "application/json")
		return json.NewEncoder(w).Encode(answer)
	})}
}

func badRequest(err error) error { return caddy.APIError{HTTPStatus: http.StatusBadRequest, Err: err} }

// selected returns the names that a request is about, in order.
func selected[T any](r *http.Request, clusters map[string]T) ([]string, error) {
	names, only := slices.Sorted(maps.Keys(clusters)), r.URL.Query().Get("cluster")
	switch {
	case len(names) == 0:
		return nil, caddy.APIError{HTTPStatus: http.StatusNotFound, Err: errNoCluster}
	case only == "":
		return names, nil
	case !slices.Contains(names, only):
		return nil, caddy.APIError{HTTPStatus: http.StatusNotFound, Err: fmt.Errorf("there is no cluster %q; use one of %q", only, names)}
	}
	return []string{only}, nil
}

func forEachCluster[Report any](ask func(context.Context, *cluster.Cluster) (Report, error)) func(*http.Request) (reports[Report], error) {
	return func(r *http.Request) (reports[Report], error) {
		clusters, answer := activeClusters(), reports[Report]{map[string]Report{}}
		names, err := selected(r, clusters)
		for _, name := range names {
			if answer.Clusters[name], err = ask(r.Context(), clusters[name]); err != nil {
				return answer, caddy.APIError{HTTPStatus: http.StatusConflict, Err: fmt.Errorf("cluster %s: %w", name, withHint(err))}
			}
		}
		return answer, err
	}
}

// statusReport is all that status shows.
type statusReport struct {
	Clients int `json:"clients"`
	cluster.Status
	Progress cluster.Progress `json:"progress"`
}

func status(ctx context.Context, c *cluster.Cluster) (statusReport, error) {
	report := statusReport{Status: c.Status(ctx), Clients: sessions.Clients(c)}
	var err error
	report.Progress, err = progress(ctx, c)
	return report, err
}

func verify(ctx context.Context, c *cluster.Cluster) (cluster.Verdict, error) { return c.Verify(ctx) }

type restorePointRequest struct {
	Name string `json:"name"`
}

type restorePointReport struct {
	Name string `json:"name"`
	// Locations has the point's place in each node's WAL.
	Locations map[string]string `json:"locations"`
}

func restorePoint(r *http.Request) (reports[restorePointReport], error) {
	var request restorePointRequest
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil || request.Name == "" {
		return reports[restorePointReport]{}, badRequest(errors.New(`send {"name": "…"}`))
	}
	return forEachCluster(func(ctx context.Context, c *cluster.Cluster) (restorePointReport, error) {
		if _, err := c.Ready(ctx); err != nil {
			return restorePointReport{}, err
		}
		locations, err := c.Txn().RestorePoint(ctx, request.Name)
		return restorePointReport{Name: request.Name, Locations: locations}, err
	})(r)
}

var (
	_ caddy.AdminRouter = adminAPI{}
	_ caddy.Provisioner = adminAPI{}
)
