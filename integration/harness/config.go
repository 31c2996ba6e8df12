package harness

import (
	_ "embed"
	"strings"
	"testing"
	"text/template"
)

// Config is the part of a proxy's Caddyfile that a test chooses.
// Each string is the lines to put in one block.
type Config struct {
	// Nodes become the node lines. Start and StartProxy default to all of the cluster's.
	Nodes []Node
	// Catalog follows the node lines: table, group, function and so on.
	Catalog string
	// Cluster follows the catalog block: routing, merge, txn and pool.
	Cluster string
	// Handler goes into the layer4 handler: tls, tls_files and allow_plaintext.
	Handler string
	// Global goes among Caddy's global options.
	Global string
}

// Node is one node line.
type Node struct {
	Name, Addr string
	// Options go into the node's block: drain, replica, sslmode.
	Options string
}

//go:embed Caddyfile.tmpl
var caddyfileText string

var caddyfileTemplate = template.Must(template.New("Caddyfile").Parse(caddyfileText))

// Caddyfile is the whole Caddyfile that gives this proxy the config.
func (p *Proxy) Caddyfile(t testing.TB, config Config) string {
	t.Helper()
	var text strings.Builder
	err := caddyfileTemplate.Execute(&text, struct {
		Config
		Addr, AdminAddr, Database, ServiceUser, ServicePassword string
	}{config, p.Addr, p.AdminAddr, p.database, ServiceUser, ServicePassword})
	if err != nil {
		t.Fatal(err)
	}
	return text.String()
}
