package routing

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/maypok86/otter/v2"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// source is one piece of code. Several may add to one Reach.
type source struct {
	into     *catalog.Reach
	mentions *mentions
	// callees are run besides what it mentions.
	callees []*catalog.Function
	isBody  bool
	// searchPath is empty if the caller's applies.
	searchPath string
}

// functionMentions spares each reload of a schema from reading every body again.
var functionMentions = otter.Must(&otter.Options[*catalog.FunctionSource, *mentions]{MaximumSize: 50_000})

// ResolveReach fills in the Reach fields of everything in sources, followed
// through calls, views and triggers.
func ResolveReach(snapshot *catalog.Snapshot, sources *catalog.Sources) {
	var all []source
	for function, code := range sources.Functions {
		all = append(all, functionSource(function, code, sources))
	}
	for relation, code := range sources.Relations {
		all = append(all, relationSources(relation, code, sources)...)
	}
	for _, source := range all {
		*source.into = catalog.Reach{}
	}

	anyPath := newScope(ScopeSpec{Snapshot: snapshot})
	anyPath.path, anyPath.anyPath = withImplicitSchemas(slices.Sorted(maps.Keys(snapshot.Schemas))), true
	scopes := map[string]*Scope{"": anyPath}
	// Reaches only grow, so this ends, also when code is recursive.
	for grew := true; grew; {
		grew = false
		for _, source := range all {
			scope := scopes[source.searchPath]
			if scope == nil {
				scope = newScope(ScopeSpec{Snapshot: snapshot, SearchPath: source.searchPath})
				scope.index = anyPath.index
				scopes[source.searchPath] = scope
			}
			grew = source.resolve(scope) || grew
		}
	}
}

func functionSource(function *catalog.Function, code *catalog.FunctionSource, all *catalog.Sources) source {
	found, known := functionMentions.GetIfPresent(code)
	if !known {
		found = readFunction(function, code)
		functionMentions.Set(code, found)
	}
	s := source{into: &function.Reach, mentions: found, callees: functionsByOID(all, code.Support...), isBody: true}
	for _, setting := range code.Config {
		// Whose schema $user names is known only at the call.
		if path, ok := strings.CutPrefix(setting, "search_path="); ok && !strings.Contains(path, "$user") {
			s.searchPath = path
		}
	}
	return s
}

// readFunction takes functions in C to reach no table, but for the few known to run SQL.
func readFunction(function *catalog.Function, code *catalog.FunctionSource) *mentions {
	m := new(mentions)
	switch {
	case code.Language != "c" && code.Language != "internal":
		m = &readBody(code.Language, code.Body).mentions
	case slices.Contains(extensionsRunningSQL, function.Name.Name):
		m.effects = catalog.Opaque
	case function.Volatility == 'v':
		m.effects = catalog.Volatile
	}
	m.scanSQL(lexer{src: []byte(code.Defaults)})
	return m
}

func relationSources(relation *catalog.Relation, code *catalog.RelationSource, all *catalog.Sources) (sources []source) {
	deparsed := func(into *catalog.Reach, texts ...string) {
		for _, sql := range texts {
			sources = append(sources, source{into: into, mentions: sqlMentions(sql), searchPath: systemSchema})
		}
	}
	for i := range relation.Columns {
		if column := &relation.Columns[i]; column.Default != "" {
			deparsed(&column.DefaultReach, column.Default)
		}
	}
	deparsed(&relation.Policies, code.Policies...)
	deparsed(&relation.Checks, slices.Concat(code.Checks, code.Rules)...)
	for i, trigger := range code.Triggers {
		callees := slices.Concat(functionsByOID(all, trigger.Function), functionsByOID(all, trigger.Calls...))
		sources = append(sources, source{into: &relation.Triggers[i].Reach, mentions: &mentions{}, callees: callees, isBody: true})
	}
	return sources
}

func functionsByOID(all *catalog.Sources, oids ...uint32) (functions []*catalog.Function) {
	for _, oid := range oids {
		if function := all.ByOID[oid]; function != nil {
			functions = append(functions, function)
		}
	}
	return functions
}

func (s source) resolve(scope *Scope) (grew bool) {
	f := follower{inBody: s.isBody}
	f.add(*s.into)
	f.run(s.callees)
	old, reach := *s.into, f.result(scope, s.mentions)
	*s.into = reach
	size := func(r catalog.Reach) int { return len(r.Reads) + len(r.Writes) + len(r.Sequences) + len(r.Settings) }
	return reach.Effects != old.Effects || size(reach) != size(old)
}

// possibleRelations returns what a name may mean. In a function that takes its
// caller's search path, that is a relation of any schema.
func (s *Scope) possibleRelations(name catalog.Name) []*catalog.Relation {
	if s.anyPath && name.Schema == "" {
		return s.index().named[name.Name]
	}
	if relation := s.relation(name.Schema, name.Name); relation != nil {
		return []*catalog.Relation{relation}
	}
	return nil
}

// isColumn reports whether any relation has a column of this name.
func (s *Scope) isColumn(name string) bool { return s.index().columns[name] }

// relationIndex answers the questions that would otherwise take a pass over all relations.
type relationIndex struct {
	named    map[string][]*catalog.Relation
	children map[catalog.Name][]*catalog.Relation
	columns  map[string]bool
}

// lazyIndex builds a snapshot's index when it is first needed.
func lazyIndex(snapshot *catalog.Snapshot) func() *relationIndex {
	return sync.OnceValue(func() *relationIndex {
		index := &relationIndex{map[string][]*catalog.Relation{}, map[catalog.Name][]*catalog.Relation{}, map[string]bool{}}
		for name, relation := range snapshot.Relations {
			if relation.Kind == catalog.Index || relation.Kind == catalog.PartitionedIndex {
				continue
			}
			index.named[name.Name] = append(index.named[name.Name], relation)
			if relation.Parent != nil {
				index.children[*relation.Parent] = append(index.children[*relation.Parent], relation)
			}
			for _, column := range relation.Columns {
				index.columns[column.Name] = true
			}
		}
		return index
	})
}
