package routing

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Summed is a query in which functions of schema pgshard take the place of those
// of Postgres's size functions and statistics views that would show one node's share.
type Summed struct {
	SQL string
	// Files is true if it needs the sizes of the other nodes' files.
	Files bool
	// Channels is true if it lists the channels that the proxy listens on for the client.
	Channels bool
	// Statistics lists the system views whose rows it needs from the other nodes.
	Statistics []string
}

var statisticsView = regexp.MustCompile(`^pg_stat(io)?_(all|user)_(tables|indexes)$`)

// planSummed returns nil unless a statement asks for sizes, statistics or its channels.
func (s *Scope) planSummed(text *Text, stmt *pg.Node) *Plan {
	if stmt.GetDeclareCursorStmt() != nil {
		return nil
	}
	summed, several := new(Summed), s.Snapshot.Members.Len() > 1
	// replacements are for the names at these locations.
	replacements := map[int32]string{}
	for _, call := range find[*pg.FuncCall](stmt) {
		name := dottedName(call.Funcname)
		files, channels := several && isSizeFunction(name.Name), name.Name == "pg_listening_channels"
		if (files || channels) && s.isOnlyBuiltin(name.Schema, name.Name) {
			summed.Files, summed.Channels = summed.Files || files, summed.Channels || channels
			replacements[call.Location] = ownSchema + "." + name.Name
		}
	}
	for _, from := range find[*pg.RangeVar](stmt) {
		if !several || !s.showsStatistics(stmt, from) {
			continue
		}
		replacements[from.Location] = fmt.Sprintf("%s.summed(NULL::pg_catalog.%s)", ownSchema, from.Relname)
		if from.Alias == nil {
			replacements[from.Location] += " AS " + from.Relname
		}
		if !slices.Contains(summed.Statistics, from.Relname) {
			summed.Statistics = append(summed.Statistics, from.Relname)
		}
	}
	if len(replacements) == 0 {
		return nil
	}
	summed.SQL = text.withNames(replacements)
	text.pinAll()
	return &Plan{Kind: Inspect, Summed: summed}
}

func (s *Scope) isOnlyBuiltin(schema, function string) bool {
	return (schema == "" || schema == systemSchema) &&
		all(s.functions(schema, function), func(f *catalog.Function) bool { return f.Builtin })
}

// showsStatistics reports whether stmt reads figures about tables from a system
// relation, in a way that lets a function stand in its place.
func (s *Scope) showsStatistics(stmt *pg.Node, from *pg.RangeVar) bool {
	if from.Relname != "pg_class" && !statisticsView.MatchString(from.Relname) {
		return false
	}
	relation := s.relation(from.Schemaname, from.Relname)
	if relation == nil || relation.Name.Schema != systemSchema || !from.Inh || writtenRelation(stmt) == from ||
		definesCTE(stmt, from.Relname) || mentionsColumn(stmt, systemSchema) {
		return false
	}
	// A function's rows have no system columns, and no primary key to group by.
	groupsByKey := func(query *pg.SelectStmt) bool { return mentionsColumn(&pg.List{Items: query.GroupClause}, "oid") }
	return from.Relname != "pg_class" || mentionsColumn(stmt, "reltuples", "relpages") &&
		!mentionsColumn(stmt, systemColumns...) && !slices.ContainsFunc(find[*pg.SelectStmt](stmt), groupsByKey)
}

// withNames returns the statement with the dotted names at some locations replaced.
func (t *Text) withNames(replacements map[int32]string) string {
	var sql strings.Builder
	l := t.lexer()
	for _, location := range slices.Sorted(maps.Keys(replacements)) {
		sql.Write(t.SQL[l.pos:location])
		l.pos = int(location)
		l.dottedName(l.next())
		sql.WriteString(" " + replacements[location] + " ")
	}
	sql.Write(t.SQL[l.pos:])
	return sql.String()
}
