package module

import (
	"cmp"
	"encoding/json"
	"os"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
)

func init() {
	httpcaddyfile.RegisterGlobalOption(appID, parseApp)
}

// parseApp reads the global option `pgshard`. Several such blocks add up.
func parseApp(d *caddyfile.Dispenser, earlier any) (any, error) {
	app := &App{Clusters: map[string]*Cluster{}}
	if earlier, ok := earlier.(httpcaddyfile.App); ok {
		if err := json.Unmarshal(earlier.Value, app); err != nil {
			return nil, err
		}
	}
	d.Next()
	l := readLine(d)
	if err := cmp.Or(option{usage: appID + " {"}.check(l), app.read(l)); err != nil {
		return nil, err
	}
	app.GracePeriod = cmp.Or(app.GracePeriod, globalGracePeriod(l))
	return httpcaddyfile.App{Name: appID, Value: caddyconfig.JSON(app, nil)}, nil
}

func (a *App) read(l line) error {
	err := l.readBlock(
		option{usage: "cluster <name> {", repeats: true, read: a.readCluster},
		durationOption("grace_period", &a.GracePeriod),
	)
	if err == nil && len(a.Clusters) == 0 {
		return l.mistake("%v", errNoCluster)
	}
	return err
}

// globalGracePeriod reads Caddy's own `grace_period` from the file that holds l.
// Caddy shows an option only its own lines, and drops that one from a config
// with no HTTP site.
func globalGracePeriod(l line) caddy.Duration {
	text, _ := os.ReadFile(l.keyword.File) // a config sent to the admin API has no file
	blocks, _ := caddyfile.Parse(l.keyword.File, text)
	isL := func(s caddyfile.Segment) bool { return s.Directive() == appID && s[0].Line == l.keyword.Line }
	if len(blocks) == 0 || !slices.ContainsFunc(blocks[0].Segments, isL) {
		return 0
	}
	for _, segment := range blocks[0].Segments {
		if segment.Directive() == "grace_period" && len(segment) == 2 {
			period, _ := caddy.ParseDuration(segment[1].Text) // Caddy reports a bad value
			return caddy.Duration(max(0, period))
		}
	}
	return 0
}

func (a *App) readCluster(l line) error {
	name, c := l.args[0].Text, new(Cluster)
	if err := checkClusterName(name); err != nil {
		return l.mistake("%v", err)
	}
	if a.Clusters[name] != nil {
		return l.mistake("cluster %s is declared twice; give each a name of its own", name)
	}
	a.Clusters[name] = c
	err := l.readBlock(
		textOption("database <name>", &c.Database),
		option{usage: "service_role <name> [password]", read: c.ServiceRole.read},
		option{usage: "catalog {", read: func(l line) error { return readCatalog(l, &c.Catalog) }},
		option{usage: "routing {", read: c.Routing.read},
		option{usage: "merge {", read: c.Merge.read},
		option{usage: "txn {", read: c.Txn.read},
		option{usage: "pool {", read: c.Pool.read},
		durationOption("slow_statement", &c.SlowStatement),
	)
	switch {
	case err != nil:
		return err
	case c.ServiceRole.Name == "":
		return l.mistake("cluster %s: %v", name, errNoServiceRole)
	case len(c.Catalog.Nodes) == 0:
		return l.mistake("cluster %s has no node; add a catalog block with a line such as `node n1 10.0.0.1:5432`", name)
	}
	return nil
}

func (r *ServiceRole) read(l line) error {
	r.Name = l.args[0].Text
	if len(l.args) > 1 {
		r.Password = l.args[1].Text
	}
	return nil
}

func (r *Routing) read(l line) error {
	return l.readBlock(
		flagOption("strict", &r.Strict),
		flagOption("replica_reads", &r.ReplicaReads),
		durationOption("max_replica_lag", &r.MaxReplicaLag),
	)
}

func (m *Merge) read(l line) error {
	return l.readBlock(sizeOption("memory_limit", &m.MemoryLimit))
}

func (t *Txn) read(l line) error {
	return l.readBlock(
		durationOption("recovery_interval", &t.RecoveryInterval),
		durationOption("deadlock_check", &t.DeadlockCheck),
	)
}

func (p *Pool) read(l line) error {
	return l.readBlock(
		choiceOption("mode", &p.Mode, poolModes...),
		countOption("size", &p.Size),
		durationOption("wait_timeout", &p.WaitTimeout),
		countOption("max_clients", &p.MaxClients),
		durationOption("idle_timeout", &p.IdleTimeout),
		countOption("node_limit", &p.NodeLimit),
	)
}

// UnmarshalCaddyfile reads the layer4 handler `pgshard`.
func (h *Handler) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	l := readLine(d)
	err := cmp.Or(option{usage: appID + " {"}.check(l), l.readBlock(
		listOption("tls <name...>", &h.TLS),
		option{usage: "tls_files <certificate> <key>", read: func(l line) error {
			h.TLSFiles = &TLSFiles{Certificate: l.args[0].Text, Key: l.args[1].Text}
			return nil
		}},
		flagOption("allow_plaintext", &h.AllowPlaintext),
		durationOption("login_timeout", &h.LoginTimeout),
	))
	if err != nil {
		return err
	}
	if err := h.check(); err != nil {
		return l.mistake("%v", err)
	}
	return nil
}
