package session

import (
	"maps"
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
	"github.com/caddy-pgshard/caddy-pgshard/txn"
)

// The session never works out what a SET means. A node runs it, and is then
// asked for the value, which is what other nodes and later connections are given.

func (s *Session) runSet(x *execution) error {
	c, sql := x.plan.Control, string(x.args.Text.SQL)
	switch {
	case c.Tag == "SET CONSTRAINTS":
		s.warnOutsideBlock(c.Tag)
	case c.Local:
		s.warnOutsideBlock("SET LOCAL")
	}
	s.begin()
	if c.Name == "seed" {
		return s.setSeed(sql)
	}
	names, removed := s.settingNames(x), []string(nil)
	if c.Reset {
		var restore string
		names, removed, restore = s.planReset(c.Name, names, c.Local)
		sql += ";" + restore
	}
	values, err := s.setEverywhere(sql, names)
	if err != nil {
		return err
	}
	if !c.Local {
		s.tx.lasting = s.tx.lasting.with(values, removed)
	}
	s.settings = s.settings.with(values, removed)
	return s.checkEncoding()
}

// planReset splits what a RESET names into the settings that return to the
// client's startup values, which a pooled connection must be told, and the rest.
func (s *Session) planReset(name string, names []string, local bool) (restored, removed []string, sql string) {
	if name == "" {
		names = slices.DeleteFunc(slices.Collect(maps.Keys(s.settings.values)), isIdentity)
	}
	startup := map[string]string{}
	for _, name := range names {
		if value, has := s.greeting.settings.values[name]; !has {
			removed = append(removed, name)
		} else if restored = append(restored, name); name != authorizationSetting {
			startup[name] = value
		}
	}
	return restored, removed, setConfigSQL(startup, local)
}

func isIdentity(name string) bool {
	return name == roleSetting || name == authorizationSetting || name == superuserSetting
}

// setSeed keeps the home connection for good: a generator's state cannot be read.
func (s *Session) setSeed(sql string) error {
	b, err := s.join(s.snapshot.Home, txn.Reader)
	if err != nil {
		return err
	}
	s.seeded = true
	return b.exec(sql)
}

// setEverywhere runs a SET on every node of the transaction, now or when it
// joins, and returns the named settings' values afterwards.
func (s *Session) setEverywhere(sql string, names []string) (map[string]string, error) {
	// SHOW, unlike a query, leaves the transaction's snapshot untaken.
	show := ""
	for _, name := range names {
		show += "SHOW " + sqltext.Ident(name) + ";"
	}
	values := map[string]string{}
	var first *branch
	s.tx.setting = true
	defer func() { s.tx.setting, s.tx.noticed = false, nil }()
	err := s.aside(func(b *branch) error {
		first = b
		b.query(sql)
		b.query(show)
		if _, err := b.finish(); err != nil {
			return err
		}
		shown := 0
		_, err := b.each(func(row [][]byte) error {
			value, err := decodeFrom(codecs[b.conn.Parameters()["client_encoding"]], row[0])
			values[names[shown]] = string(value)
			shown++
			return err
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(slices.Clone(s.tx.branches), func(b *branch) bool { return b == first })
	for _, b := range others {
		b.quiet = true
	}
	s.tx.replay = append(s.tx.replay, string(s.encode([]byte(sql))))
	return values, s.execAll(others, sql)
}

// settingNames returns the settings that a statement is known to touch.
func (s *Session) settingNames(x *execution) []string {
	var names []string
	for _, change := range x.plan.Settings {
		name := change.Name
		if change.Param > 0 && change.Param <= len(x.args.Params) {
			given, _ := s.decode(x.args.Params[change.Param-1])
			name = strings.ToLower(string(given))
		}
		if name != "" {
			names = append(names, name)
		}
	}
	if slices.Contains(names, authorizationSetting) {
		names = append(names, roleSetting)
	}
	if slices.Contains(names, roleSetting) {
		names = append(names, superuserSetting)
	}
	return names
}

// noteCustom records the custom settings among names, before they are set.
func (s *Session) noteCustom(names []string) {
	for _, name := range names {
		if strings.Contains(name, ".") && !slices.Contains(s.custom, name) {
			s.custom = append(slices.Clip(s.custom), name)
			for _, b := range s.tx.branches {
				b.conn.Define(name)
			}
		}
	}
}

// noticeSetting takes a node's report as a sign that a setting needs reading.
func (s *Session) noticeSetting(frame pgwire.Frame) {
	name, value, _ := pgwire.DecodeParameterStatus(frame)
	name = strings.ToLower(name)
	if known, followed := s.settings.values[name]; followed && known != value && !s.tx.ending {
		s.tx.noticed = append(s.tx.noticed, name)
	}
}

// followSettings reads what set_config or a function has changed on one node,
// and gives it to the others for the rest of the transaction.
func (s *Session) followSettings(x *execution) error {
	tx, b := &s.tx, s.tx.last
	if b == nil || !x.plan.Effects.Any(catalog.ChangesSettings) && len(tx.noticed) == 0 {
		return nil
	}
	if err := s.settle(); err != nil {
		return err
	}
	names := append(s.settingNames(x), tx.noticed...)
	unknown := len(x.plan.Settings) == 0 || slices.Contains(x.plan.Settings, routing.SettingChange{})
	if tx.noticed = nil; unknown {
		names = slices.Concat(names, slices.Collect(maps.Keys(s.settings.values)), s.custom)
	}
	for _, each := range tx.branches {
		if unknown || len(tx.branches) > 1 {
			each.conn.Settings = pool.Settings{}
		}
	}
	values, err := b.readSettings(names, unknown)
	if err != nil {
		return err
	}
	s.dropUnchanged(values)
	b.unsettled = append(b.unsettled, names...)
	if len(values) == 0 {
		return nil
	}
	if s.settings = s.settings.with(values, nil); tx.phase == idle {
		b.conn.Settings, b.unsettled = pool.Settings{}, nil
	} else {
		b.unsettled = slices.AppendSeq(b.unsettled, maps.Keys(values))
		s.tellAll(setConfigSQL(values, true), b)
	}
	return s.checkEncoding()
}

// dropUnchanged leaves only the values that differ from the session's.
func (s *Session) dropUnchanged(values map[string]string) {
	maps.DeleteFunc(values, func(name, value string) bool {
		known, has := s.settings.values[name]
		return known == value && (has || strings.Contains(name, ".")) || strings.HasPrefix(name, "transaction_") || name == "seed"
	})
}

// settleSettings learns, after a commit, which of a function's changes outlasted it.
func (s *Session) settleSettings() {
	for _, b := range s.tx.branches {
		if len(b.unsettled) == 0 || !b.begun || b.conn.Closed() {
			continue
		}
		values, err := b.readSettings(b.unsettled, false)
		if s.dropUnchanged(values); err != nil {
			b.conn.Settings = pool.Settings{}
		}
		s.settings = s.settings.with(values, nil)
	}
}
