package module

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"time"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
)

const (
	waitPoll = 250 * time.Millisecond
	// waitPatience is how many polls in a row may fail, as they do while the proxy restarts.
	waitPatience = 40
)

func planCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "plan", Short: "Shows what reloading --config would move, and how many bytes", Args: cobra.NoArgs}
	return remoteCommand(cmd, func(r *remote, _ []string) error {
		app, err := loadApp(r.config, r.adapter)
		if err != nil {
			return err
		}
		answer, err := fetch[planReport](r, http.MethodPost, "plan", app)
		if err != nil {
			return err
		}
		return show(r, answer, (*page).plan)
	})
}

// loadApp returns the JSON of the pgshard app in a config file.
func loadApp(file, adapter string) (json.RawMessage, error) {
	text, loaded, _, err := caddycmd.LoadConfig(file, adapter)
	if err != nil {
		return nil, err
	}
	if loaded == "" {
		return nil, errors.New("there is no config to plan for; name one with --config")
	}
	var config struct{ Apps map[string]json.RawMessage }
	if err := json.Unmarshal(text, &config); err != nil {
		return nil, err
	}
	if config.Apps[appID] == nil {
		return nil, fmt.Errorf("%s: %w", loaded, errNoCluster)
	}
	return config.Apps[appID], nil
}

func applyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "apply", Short: "Starts the pending moves under `rebalance manual`", Args: cobra.NoArgs}
	return remoteCommand(cmd, func(r *remote, _ []string) error {
		answer, err := fetch[cluster.Progress](r, http.MethodPost, "apply", nil)
		if err != nil {
			return err
		}
		return show(r, answer, (*page).progress)
	})
}

func waitCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "wait", Short: "Shows progress until data is where it should be; fails if a move is stuck", Args: cobra.NoArgs}
	return remoteCommand(cmd, func(r *remote, _ []string) error {
		answer, err := fetch[cluster.Progress](r, http.MethodGet, "progress", nil)
		meter := progressMeter{out: os.Stderr, redraws: term.IsTerminal(int(os.Stderr.Fd()))}
		for err == nil && slices.ContainsFunc(slices.Collect(maps.Values(answer.Clusters)), underWay) {
			meter.show(answer.Clusters, time.Now())
			answer, err = nextProgress(r)
		}
		meter.end()
		if err != nil {
			return err
		}
		for name, progress := range answer.Clusters {
			if !progress.Settled {
				err = errors.Join(err, fmt.Errorf("cluster %s has not reached its layout: %s", name, progressState(progress)))
			}
		}
		return errors.Join(show(r, answer, (*page).progress), err)
	})
}

// underWay reports whether a cluster is heading for its layout with no help.
func underWay(p cluster.Progress) bool { return !p.Settled && !p.Manual && p.Stuck == "" }

func progressState(p cluster.Progress) string {
	switch {
	case p.Settled:
		return "the data is where it should be"
	case p.Stuck != "":
		return "stuck: " + p.Stuck
	case p.Manual:
		return "the moves wait for `caddy pgshard apply`"
	}
	return "moving"
}

func nextProgress(r *remote) (answer reports[cluster.Progress], err error) {
	for range waitPatience {
		time.Sleep(waitPoll)
		if answer, err = fetch[cluster.Progress](r, http.MethodGet, "progress", nil); err == nil {
			break
		}
	}
	return answer, err
}

// progressMeter draws one bar for all the moves that it has seen.
type progressMeter struct {
	out io.Writer
	// redraws is true on a terminal. Elsewhere each change of the bar is a line.
	redraws bool

	// totals remembers the tables that are done, which the proxy no longer lists.
	totals    map[[2]string]int64
	began     time.Time
	firstDone int64
	drawn     string
}

func (m *progressMeter) show(clusters map[string]cluster.Progress, now time.Time) {
	done, total := m.tally(clusters)
	if m.began.IsZero() {
		m.began, m.firstDone = now, done
	}
	drawing := bar(done, total)
	line := fmt.Sprintf("%s  %s of %s", drawing, size(done), size(total))
	if moved := done - m.firstDone; moved > 0 {
		left := seconds(now.Sub(m.began).Seconds() * float64(total-done) / float64(moved))
		line += ", about " + cmp.Or(left.Round(time.Second), time.Second).String() + " left"
	}
	if m.redraws {
		_, _ = fmt.Fprint(m.out, "\r\x1b[K", line)
	} else if drawing != m.drawn {
		_, _ = fmt.Fprintln(m.out, line)
	}
	m.drawn = drawing
}

func (m *progressMeter) tally(clusters map[string]cluster.Progress) (done, total int64) {
	if m.totals == nil {
		m.totals = map[[2]string]int64{}
	}
	var left int64
	for name, progress := range clusters {
		for _, move := range progress.Moves {
			m.totals[[2]string{name, move.Table}] = move.Bytes
			left += move.Bytes - move.Done
		}
	}
	for _, bytes := range m.totals {
		total += bytes
	}
	return total - left, total
}

func (m *progressMeter) end() {
	if m.redraws && m.drawn != "" {
		_, _ = fmt.Fprint(m.out, "\r\x1b[K")
	}
}
