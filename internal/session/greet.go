package session

import (
	"maps"
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
)

// greeting is how a session starts. Clients that log in alike share one, so
// most logins need no node connection.
type greeting struct {
	settings *settings
	// parameters are those that the node reports, under their own spelling.
	parameters map[string]string
}

type greetingKey struct {
	role     *pool.Role
	defaults string
	startup  pool.Settings
	// epoch changes with the role's attributes, too.
	epoch int64
}

// greet finishes the login.
func (s *Session) greet() error {
	login := s.login
	s.role = s.pools.LogIn(login.user, login.key, login.defaults)
	s.settings = newSettings(login.user, login.settings)
	s.noteCustom(slices.Collect(maps.Keys(login.settings)))
	if err := s.refresh(); err != nil {
		return err
	}
	defer s.pass.End()
	key := greetingKey{s.role, login.defaults, s.settings.pooled, s.snapshot.Epoch}
	var known bool
	if s.greeting, known = s.server.greetings.GetIfPresent(key); !known {
		if err := s.aside(s.learnGreeting); err != nil {
			return err
		}
		s.server.greetings.Set(key, s.greeting)
	}
	s.settings, s.reported, s.login.settings = s.greeting.settings, s.greeting.settings, nil
	if err := s.checkEncoding(); err != nil {
		return err
	}
	for name, value := range s.greeting.parameters {
		s.out = pgwire.AppendParameterStatus(s.out, name, value)
	}
	s.out = pgwire.AppendReady(s.appendKeyData(s.out), pgwire.TxIdle)
	err := s.flush()
	s.out = nil
	return err
}

func (s *Session) learnGreeting(b *branch) error {
	values, err := b.readSettings(slices.AppendSeq(slices.Clone(commonSettings), maps.Keys(s.login.settings)), false)
	s.greeting = &greeting{newSettings(s.login.user, values), maps.Clone(b.conn.Parameters())}
	return err
}

// reportSettings tells the client of changes in the settings that Postgres reports.
func (s *Session) reportSettings() {
	if s.settings == s.reported {
		return
	}
	for name := range s.greeting.parameters {
		lower := strings.ToLower(name)
		if value, has := s.settings.values[lower]; has && value != s.reported.values[lower] {
			s.out = pgwire.AppendParameterStatus(s.out, name, string(s.encode([]byte(value))))
		}
	}
	s.reported = s.settings
}
