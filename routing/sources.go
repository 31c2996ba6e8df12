package routing

import (
	"maps"
	"slices"
	"sync"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Sources collects the code of a snapshot for ResolveReach. Several sources
// may add to one Reach. Built-in functions and views need none.
type Sources struct {
	list []source
}

type source struct {
	into     *catalog.Reach
	mentions *mentions
	callee   *catalog.Function
	isBody   bool
	// searchPath is empty if the caller's applies.
	searchPath string
}

// Function adds a function's code: prosrc, or pg_get_function_sqlbody where that
// is set. searchPath is the value of its SET search_path clause, or empty.
func (s *Sources) Function(f *catalog.Function, language, code, searchPath string) {
	var m mentions
	switch {
	case language != "c" && language != "internal":
		m = readBody(language, code).mentions
	case slices.Contains(extensionsRunningSQL, f.Name.Name):
		m.effects = catalog.Opaque
	case f.Volatility == 'v':
		m.effects = catalog.Volatile
	}
	s.list = append(s.list, source{into: &f.Reach, mentions: &m, isBody: true, searchPath: searchPath})
}

// Expression adds a default, check, policy or rule, deparsed under an empty search path.
func (s *Sources) Expression(into *catalog.Reach, sql string) {
	s.list = append(s.list, source{into: into, mentions: sqlMentions(sql), searchPath: systemSchema})
}

// Call adds a function that a trigger or an aggregate runs.
func (s *Sources) Call(into *catalog.Reach, callee *catalog.Function) {
	s.list = append(s.list, source{into: into, mentions: &mentions{}, callee: callee, isBody: true})
}

// ResolveReach fills in every Reach of sources, followed through calls, views
// and triggers. It writes to them, so they must not be published yet.
func ResolveReach(snapshot *catalog.Snapshot, sources *Sources) {
	anyPath := newScope(ScopeSpec{Snapshot: snapshot})
	anyPath.path, anyPath.anyPath = slices.Sorted(maps.Keys(snapshot.Schemas)), true
	anyPath.path = withImplicitSchemas(anyPath.path)
	scopes := map[string]*Scope{"": anyPath}

	// Reaches only grow, so this ends, also when code is recursive.
	for grew := true; grew; {
		grew = false
		for _, source := range sources.list {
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

func (s source) resolve(scope *Scope) (grew bool) {
	f := follower{inBody: s.isBody}
	f.add(*s.into)
	if s.callee != nil {
		f.run([]*catalog.Function{s.callee})
	}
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
