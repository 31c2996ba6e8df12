package session

import (
	"cmp"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"

	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
	"github.com/caddy-pgshard/caddy-pgshard/pgwire/pool"
	"github.com/caddy-pgshard/caddy-pgshard/routing"
)

const (
	roleSetting          = "role"
	authorizationSetting = "session_authorization"
	superuserSetting     = "is_superuser"
	keySetting           = "pgshard.key"
)

// parsingSettings decide what a statement's text means.
var parsingSettings = []string{
	"array_nulls", "backslash_quote", "client_encoding", "datestyle", "intervalstyle", "lc_monetary", "search_path",
	"standard_conforming_strings", "timezone", "timezone_abbreviations", "transform_null_equals", "xmloption",
	roleSetting, authorizationSetting,
}

// commonSettings change answers, so every node gets the home node's defaults for them.
var commonSettings = slices.Concat(parsingSettings, []string{
	"application_name", "bytea_output", "default_text_search_config", "default_transaction_deferrable",
	"default_transaction_isolation", "default_transaction_read_only", "extra_float_digits", "lc_numeric", "lc_time",
	"xmlbinary", superuserSetting,
})

// settings is one state of a client's settings. It is immutable.
type settings struct {
	// values are as SHOW gives them, in UTF-8, by lower-case name.
	values map[string]string
	// user is the role that the client logged in as.
	user   string
	pooled pool.Settings

	// The rest are derived from values, for the hot path.
	role, searchPath, key string
	timeZone, dateStyle   string
	isolation             routing.Isolation
	backslashQuotes       bool
	// codec is nil when the client's text needs no conversion.
	codec   encoding.Encoding
	parsing string
}

func newSettings(user string, values map[string]string) *settings {
	st := &settings{
		values: values, user: user,
		role: values[roleSetting], searchPath: values["search_path"], key: values[keySetting],
		timeZone: values["timezone"], dateStyle: values["datestyle"],
		isolation:       routing.Isolation(values["default_transaction_isolation"]),
		backslashQuotes: values["standard_conforming_strings"] == "off",
		codec:           codecs[values["client_encoding"]],
	}
	if st.role == "" || st.role == "none" {
		st.role = cmp.Or(values[authorizationSetting], user)
	}
	for _, name := range parsingSettings {
		st.parsing += values[name] + "\x00"
	}
	applied := maps.Clone(values)
	if applied[authorizationSetting] == user {
		delete(applied, authorizationSetting)
	}
	st.pooled = pool.NewSettings(setConfigSQL(applied, false))
	return st
}

// with returns the settings with some changed and some removed.
func (st *settings) with(changed map[string]string, removed []string) *settings {
	values := maps.Clone(st.values)
	maps.Copy(values, changed)
	for _, name := range removed {
		delete(values, name)
	}
	if maps.Equal(values, st.values) {
		return st
	}
	return newSettings(st.user, values)
}

// setConfigSQL sets the values. It is ASCII, so that it means the same whatever
// a connection's encoding is. The role comes last: it may lack the right to the rest.
func setConfigSQL(values map[string]string, local bool) string {
	rank := map[string]int{authorizationSetting: 1, roleSetting: 2}
	names := slices.SortedFunc(maps.Keys(values), func(a, b string) int { return cmp.Or(rank[a]-rank[b], strings.Compare(a, b)) })
	scope := ", false)"
	if local {
		scope = ", true)"
	}
	var calls []string
	for _, name := range names {
		if name != superuserSetting {
			calls = append(calls, "pg_catalog.set_config("+asciiLiteral(name)+", "+asciiLiteral(values[name])+scope)
		}
	}
	if calls == nil {
		return ""
	}
	return "SELECT " + strings.Join(calls, ", ")
}

func asciiLiteral(value string) string {
	if isASCII([]byte(value)) {
		return sqltext.Literal(value)
	}
	return "pg_catalog.convert_from(pg_catalog.decode('" + hex.EncodeToString([]byte(value)) + "', 'hex'), 'UTF8')"
}

func isASCII(text []byte) bool {
	return !slices.ContainsFunc(text, func(c byte) bool { return c >= utf8.RuneSelf })
}

// readSettings returns the values of the named settings that exist. With all, it
// adds whatever else the session has set.
func (b *branch) readSettings(names []string, all bool) (map[string]string, error) {
	literals := make([]string, len(names))
	for i, name := range names {
		literals[i] = asciiLiteral(name)
	}
	list := "SELECT pg_catalog.unnest(ARRAY[" + strings.Join(literals, ", ") + "]::pg_catalog.text[])"
	if all {
		list += ` UNION SELECT pg_catalog.lower(name) FROM pg_catalog.pg_settings
			WHERE source = 'session' AND name NOT LIKE 'transaction_%'`
	}
	b.query(`SELECT pg_catalog.encode(pg_catalog.convert_to(pg_catalog.concat(name, '=', value), 'UTF8'), 'hex')
		FROM (` + list + `) AS names (name), pg_catalog.current_setting(name, true) AS value WHERE value IS NOT NULL`)
	rows, err := b.rows()
	values := map[string]string{}
	for _, row := range rows {
		pair, _ := hex.DecodeString(row[0])
		name, value, _ := strings.Cut(string(pair), "=")
		values[name] = value
	}
	return values, err
}
