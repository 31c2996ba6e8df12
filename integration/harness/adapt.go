package harness

import "testing"

// Adapt replaces the proxy's Caddyfile without loading it, and returns its JSON form.
func (p *Proxy) Adapt(t testing.TB, caddyfile string) (string, error) {
	t.Helper()
	return Output(p.command(t, "adapt", "--config", p.WriteCaddyfile(t, caddyfile)))
}
