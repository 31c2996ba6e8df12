package module

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
	"github.com/caddy-pgshard/caddy-pgshard/internal/demo"
)

func init() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:  appID,
		Short: "Inspects and operates Postgres clusters",
		CobraFunc: func(root *cobra.Command) {
			root.AddCommand(demoCommand(), statusCommand(), planCommand(), applyCommand(), waitCommand(), verifyCommand(), restorePointCommand())
		},
	})
}

func demoCommand() *cobra.Command {
	var options demo.Options
	cmd := &cobra.Command{
		Use: "demo", Short: "Runs a local cluster with sample data until Ctrl-C", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			return demo.Run(ctx, options, cmd.OutOrStdout())
		},
	}
	cmd.Flags().IntVar(&options.Nodes, "nodes", demo.DefaultNodes, "How many Postgres servers to start")
	cmd.Flags().IntVar(&options.Port, "port", demo.DefaultPort, "The port for clients")
	cmd.Flags().StringVar(&options.Dir, "dir", "", "Keep the data in this directory; by default it is removed")
	return cmd
}

// remote is a command's line to a running Caddy.
type remote struct {
	address, config, adapter, cluster string
	asJSON                            bool
	out                               io.Writer
}

// remoteCommand gives cmd the flags by which Caddy's own commands find the admin API.
func remoteCommand(cmd *cobra.Command, run func(r *remote, args []string) error) *cobra.Command {
	r := new(remote)
	flags := cmd.Flags()
	flags.StringVar(&r.address, "address", "", "The address of the admin API")
	flags.StringVarP(&r.config, "config", "c", "", "A config file, which gives the address if --address does not")
	flags.StringVarP(&r.adapter, "adapter", "a", "", "The adapter of that file")
	flags.StringVar(&r.cluster, "cluster", "", "Only this cluster; by default all")
	flags.BoolVar(&r.asJSON, "json", false, "Print the admin API's answer")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		r.out = cmd.OutOrStdout()
		if r.address, err = caddycmd.DetermineAdminAPIAddress(r.address, nil, r.config, r.adapter); err != nil {
			return err
		}
		return run(r, args)
	}
	return cmd
}

// Just after a reload, Caddy's previous admin listener may still take a
// connection, and then drop it unread. Its client reports that only as text.
var droppedUnread = regexp.MustCompile(`^performing request: .*(connection reset|broken pipe|EOF|closed idle connection)`)

const fetchAttempts = 3

// fetch calls one of the admin API's routes.
func fetch[Report any](r *remote, method, route string, body []byte) (answer reports[Report], err error) {
	uri := adminPrefix + route + "?" + url.Values{"cluster": {r.cluster}}.Encode()
	for attempt := 1; ; attempt++ {
		response, err := caddycmd.AdminAPIRequest(r.address, method, uri, http.Header{"Connection": {"close"}}, bytes.NewReader(body))
		if err == nil {
			err = json.NewDecoder(response.Body).Decode(&answer)
			_ = response.Body.Close()
			return answer, err
		}
		if attempt == fetchAttempts || !droppedUnread.MatchString(err.Error()) {
			return answer, plainError(err)
		}
	}
}

// plainError unwraps the API's own message from the JSON that Caddy's client quotes.
func plainError(err error) error {
	var body struct{ Error string }
	if _, quoted, _ := strings.Cut(err.Error(), "{"); json.Unmarshal([]byte("{"+quoted), &body) == nil && body.Error != "" {
		return errors.New(body.Error)
	}
	return err
}

// show prints each cluster's report with render, or all as JSON.
func show[Report any](r *remote, answer reports[Report], render func(*page, string, Report)) error {
	if r.asJSON {
		encoder := json.NewEncoder(r.out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(answer)
	}
	p := newPage(r.out)
	for _, name := range slices.Sorted(maps.Keys(answer.Clusters)) {
		render(p, name, answer.Clusters[name])
	}
	return p.flush()
}

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Shows nodes, pools, tables, moves and transactions in doubt", Args: cobra.NoArgs}
	return remoteCommand(cmd, func(r *remote, _ []string) error {
		answer, err := fetch[statusReport](r, http.MethodGet, "status", nil)
		if err != nil {
			return err
		}
		return show(r, answer, (*page).status)
	})
}

func verifyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "verify", Short: "Checks that rows are on their owners, copies agree and schemas match", Args: cobra.NoArgs}
	return remoteCommand(cmd, func(r *remote, _ []string) error {
		answer, err := fetch[cluster.Verdict](r, http.MethodGet, "verify", nil)
		if err != nil {
			return err
		}
		for name, verdict := range answer.Clusters {
			if len(verdict.Problems) > 0 {
				err = errors.Join(err, fmt.Errorf("cluster %s failed verification", name))
			}
		}
		return errors.Join(show(r, answer, (*page).verdict), err)
	})
}

func restorePointCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "restore-point NAME", Short: "Creates one consistent recovery target on all nodes", Args: cobra.ExactArgs(1)}
	return remoteCommand(cmd, func(r *remote, args []string) error {
		request, _ := json.Marshal(restorePointRequest{Name: args[0]}) // a string cannot fail
		answer, err := fetch[restorePointReport](r, http.MethodPost, "restore-point", request)
		if err != nil {
			return err
		}
		return show(r, answer, (*page).restorePoint)
	})
}
