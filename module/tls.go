package module

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddytls"
	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
)

// Caddy obtains a first certificate in the background. For this long after a
// config loads, a handshake waits for it rather than fail.
const (
	firstCertificateWait = 5 * time.Second
	firstCertificatePoll = 25 * time.Millisecond
)

type (
	configSource      = func(*tls.ClientHelloInfo) (*tls.Config, error)
	certificateSource = func(*tls.ClientHelloInfo) (*tls.Certificate, error)
)

// provisionManagedTLS serves names from Caddy's certificate cache, where
// renewals appear by themselves.
func (a *App) provisionManagedTLS(ctx caddy.Context, declared []string) (configSource, error) {
	names := make([]string, len(declared))
	for i, name := range declared {
		names[i] = strings.ToLower(caddy.NewReplacer().ReplaceKnown(name, ""))
		if err := a.manageName(ctx, names[i]); err != nil {
			return nil, fmt.Errorf("tls %s: %w", name, err)
		}
	}
	// A client that dials an IP address sends no name.
	policy := &caddytls.ConnectionPolicy{ALPN: []string{pgwire.ALPN}, DefaultSNI: names[0], FallbackSNI: names[0]}
	policies := caddytls.ConnectionPolicies{policy}
	if err := policies.Provision(ctx); err != nil {
		return nil, err
	}
	policy.TLSConfig.GetCertificate = retryUntil(time.Now().Add(firstCertificateWait), policy.TLSConfig.GetCertificate)
	return policies.TLSConfig(ctx).GetConfigForClient, nil
}

// manageName has Start ask for the name's certificate, unless Caddy was given one.
func (a *App) manageName(ctx caddy.Context, name string) error {
	if !certmagic.SubjectQualifiesForCert(name) {
		return errors.New("no certificate can have that name; give a host name or an IP address, or use tls_files")
	}
	app, err := ctx.App("tls")
	if err != nil {
		return err
	}
	tlsApp := app.(*caddytls.TLS)
	if tlsApp.HasCertificateForSubject(name) {
		return nil
	}
	a.managedNames[name] = struct{}{}
	hasPolicy := slices.ContainsFunc(tlsApp.Automation.Policies, func(policy *caddytls.AutomationPolicy) bool {
		return slices.ContainsFunc(policy.Subjects(), func(subject string) bool { return certmagic.MatchWildcard(name, subject) })
	})
	if hasPolicy || certmagic.SubjectQualifiesForPublicCert(name) && !certmagic.SubjectIsIP(name) {
		return nil
	}
	return tlsApp.AddAutomationPolicy(&caddytls.AutomationPolicy{
		SubjectsRaw: []string{name},
		IssuersRaw:  []json.RawMessage{json.RawMessage(`{"module":"internal"}`)},
	})
}

func retryUntil(deadline time.Time, source certificateSource) certificateSource {
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		for {
			cert, err := source(hello)
			if err == nil || time.Now().After(deadline) {
				return cert, err
			}
			time.Sleep(firstCertificatePoll)
		}
	}
}

// TLSFiles is a certificate on disk. Replacing the files takes effect with the
// next connection, without a reload.
type TLSFiles struct {
	// The PEM file of the certificate and its chain.
	Certificate string `json:"certificate"`
	// The PEM file of its private key.
	Key string `json:"key"`
}

func (f TLSFiles) provision() (configSource, error) {
	replacer := caddy.NewReplacer()
	pair := &keyPair{files: TLSFiles{replacer.ReplaceKnown(f.Certificate, ""), replacer.ReplaceKnown(f.Key, "")}}
	if err := pair.refresh(); err != nil {
		return nil, fmt.Errorf("tls_files: %w; name a PEM certificate and then its key", err)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{pgwire.ALPN}, GetCertificate: pair.certificate}
	return func(*tls.ClientHelloInfo) (*tls.Config, error) { return config, nil }, nil
}

// keyPair holds the last certificate that the files gave.
type keyPair struct {
	files TLSFiles

	mu      sync.Mutex
	certPEM []byte
	current *tls.Certificate
}

// certificate keeps to the last good pair while the files are being replaced.
func (p *keyPair) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.refresh(); err != nil {
		logger.Warn("cannot load tls_files; serving the previous certificate", zap.Error(err))
	}
	return p.current, nil
}

func (p *keyPair) refresh() error {
	certPEM, err := os.ReadFile(p.files.Certificate)
	if err != nil || p.current != nil && bytes.Equal(certPEM, p.certPEM) {
		return err
	}
	keyPEM, err := os.ReadFile(p.files.Key)
	if err != nil {
		return err
	}
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err == nil {
		p.certPEM, p.current = certPEM, &cert
	}
	return err
}
