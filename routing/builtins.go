package routing

import (
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// builtins holds the effects of Postgres's own functions, beyond volatility.
var builtins = map[string]catalog.Effects{
	"now":                   catalog.Clock,
	"transaction_timestamp": catalog.Clock,
	"statement_timestamp":   catalog.Clock,

	"nextval": catalog.NextValue,
	"setval":  catalog.NextValue | catalog.SetsValue | catalog.HomeOnly,
	"currval": catalog.LastValue,
	"lastval": catalog.LastValue,

	"set_config":      catalog.ChangesSettings,
	"current_setting": catalog.ReadsSettings,
	"pg_notify":       catalog.Notifies,
	"setseed":         catalog.HomeOnly,

	// These run SQL text, or read whatever a name or a cursor stands for.
	"query_to_xml":                  catalog.Opaque,
	"query_to_xml_and_xmlschema":    catalog.Opaque,
	"cursor_to_xml":                 catalog.Opaque,
	"table_to_xml":                  catalog.Opaque,
	"table_to_xml_and_xmlschema":    catalog.Opaque,
	"schema_to_xml":                 catalog.Opaque,
	"schema_to_xml_and_xmlschema":   catalog.Opaque,
	"database_to_xml":               catalog.Opaque,
	"database_to_xml_and_xmlschema": catalog.Opaque,
	"ts_stat":                       catalog.Opaque,

	"lo_open":   catalog.HomeOnly | catalog.Locks,
	"lo_get":    catalog.HomeOnly,
	"loread":    catalog.HomeOnly,
	"lowrite":   catalog.HomeOnly | catalog.Writes,
	"lo_export": catalog.HomeOnly,

	"format_type":       catalog.HomeOnly,
	"obj_description":   catalog.HomeOnly,
	"col_description":   catalog.HomeOnly,
	"shobj_description": catalog.HomeOnly,
}

// builtinFamilies holds the effects of the remaining functions by the start of
// their names. The first match counts.
var builtinFamilies = []struct {
	prefix  string
	effects catalog.Effects
}{
	{"pg_advisory_xact_", catalog.HomeOnly | catalog.Locks},
	{"pg_try_advisory_xact_", catalog.HomeOnly | catalog.Locks},
	{"pg_advisory_", catalog.HomeOnly | catalog.SessionState},
	{"pg_try_advisory_", catalog.HomeOnly | catalog.SessionState},
	{"lo_", catalog.HomeOnly | catalog.Writes},
	{"to_reg", catalog.HomeOnly},
	{"inet_server_", catalog.HomeOnly},
	// Transaction ids are each node's own, so copies of a row must not compute them.
	{"txid_", catalog.Volatile},
	{"pg_current_xact_id", catalog.Volatile},
	// These answer alike on every node.
	{"pg_sleep", 0},
	{"pg_typeof", 0},
	{"pg_basetype", 0},
	{"pg_column_size", 0},
	{"pg_column_compression", 0},
	{"pg_size_", 0},
	{"pg_input_", 0},
	{"pg_lsn", 0},
	{"pg_collation_for", 0},
	{"pg_client_encoding", 0},
	{"pg_encoding_", 0},
	{"pg_char_to_encoding", 0},
	{"pg_trigger_depth", 0},
	{"pg_has_role", 0},
	{"pg_get_serial_sequence", 0},
	// The rest of pg_ take OIDs or speak of one server.
	{"pg_", catalog.HomeOnly},
}

// isSizeFunction reports whether a built-in function measures one node's share of what it is given.
func isSizeFunction(name string) bool {
	return slices.Contains([]string{"pg_relation_size", "pg_total_relation_size", "pg_table_size", "pg_indexes_size", "pg_database_size"}, name)
}

// extensionsRunningSQL are the C functions in Postgres's contrib that run SQL text.
var extensionsRunningSQL = []string{"crosstab", "crosstab2", "crosstab3", "crosstab4", "connectby", "xpath_table"}

// builtinEffects returns the effects of calling a function of pg_catalog.
func builtinEffects(name string, arguments int) catalog.Effects {
	switch {
	case name == "age" && arguments == 1:
		return catalog.Clock
	case name == "ts_rewrite" && arguments == 2:
		return catalog.Opaque
	}
	if effects, ok := builtins[name]; ok {
		return effects
	}
	for _, family := range builtinFamilies {
		if strings.HasPrefix(name, family.prefix) {
			return family.effects
		}
	}
	return 0
}

// firstArgumentMatters reports whether a built-in function's reach depends on
// the setting or relation that its first argument names.
func firstArgumentMatters(name string) bool {
	return builtins[name].Any(catalog.ChangesSettings|catalog.NextValue|catalog.LastValue) || isSizeFunction(name)
}
