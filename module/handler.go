package module

import (
	"bytes"
	"cmp"
	"errors"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/mholt/caddy-l4/layer4"

	"github.com/caddy-pgshard/caddy-pgshard/internal/cluster"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

const defaultLoginTimeout = 30 * time.Second

func init() {
	caddy.RegisterModule(new(Handler))
}

// Handler speaks Postgres to clients and serves them the pgshard app's
// clusters. It negotiates TLS itself, so its route needs no matcher.
type Handler struct {
	// Host names or IP addresses whose certificates Caddy obtains and renews: from
	// a public CA for public names, from its local CA for the rest. A client that
	// asks for none of them is shown the first.
	TLS []string `json:"tls,omitempty"`
	// A certificate of your own, in place of `tls`.
	TLSFiles *TLSFiles `json:"tls_files,omitempty"`
	// Let clients on other hosts skip TLS. Those on loopback always may.
	AllowPlaintext bool `json:"allow_plaintext,omitempty"`
	// How long a client may take from connecting to being logged in. Default: 30s.
	LoginTimeout caddy.Duration `json:"login_timeout,omitempty"`

	app  *App
	door pgwire.Door
}

// CaddyModule returns the Caddy module information.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "layer4.handlers." + appID, New: func() caddy.Module { return new(Handler) }}
}

// Provision sets up TLS and joins the handler to the app.
func (h *Handler) Provision(ctx caddy.Context) error {
	if err := h.check(); err != nil {
		return err
	}
	app, err := ctx.AppIfConfigured(appID)
	if errors.Is(err, caddy.ErrNotConfigured) {
		return errNoCluster
	} else if err != nil {
		return err
	}
	h.app = app.(*App)
	for _, ancestor := range ctx.Modules() {
		if l4, ok := ancestor.(*layer4.App); ok {
			h.app.adoptServers(l4)
		}
	}
	h.door = pgwire.Door{AllowPlaintext: h.AllowPlaintext, LoginTimeout: cmp.Or(time.Duration(h.LoginTimeout), defaultLoginTimeout)}
	switch {
	case h.TLSFiles != nil:
		h.door.TLS, err = h.TLSFiles.provision()
	case len(h.TLS) > 0:
		h.door.TLS, err = h.app.provisionManagedTLS(ctx, h.TLS)
	}
	return err
}

func (h *Handler) check() error {
	if len(h.TLS) > 0 && h.TLSFiles != nil {
		return errors.New("tls and tls_files both supply the certificate; keep one")
	}
	return notNegative("login_timeout", h.LoginTimeout)
}

// Handle serves one client until it leaves.
func (h *Handler) Handle(cx *layer4.Connection, _ layer4.Handler) error {
	// A listener that is not the app's own starts before the config is in force.
	h.app.awaitOutcome()
	door := h.door
	door.Encrypted = cx.GetVar(layer4.TLSConnectionStatesVarName) != nil
	// cx is slower than the connection within it, and not safe for concurrent use.
	conn := pgwire.Replay(cx.Conn, bytes.Clone(cx.MatchingBytes()))
	sessions.Serve(conn, door, func(name string) *cluster.Cluster { return activeClusters()[name] }, logger)
	return nil
}

var (
	_ caddy.Provisioner     = (*Handler)(nil)
	_ caddyfile.Unmarshaler = (*Handler)(nil)
	_ layer4.NextHandler    = (*Handler)(nil)
)
