package routing

import (
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

const (
	systemSchema = "pg_catalog"
	// temporarySchema stands for the client's own pg_temp_N.
	temporarySchema = "pg_temp"
)

// usableSchemas returns the schemas of the search path that exist and that the
// role may use. An empty Role may use all.
func usableSchemas(spec ScopeSpec) (schemas []string) {
	for _, name := range splitNames(spec.SearchPath, ',') {
		if name == "$user" {
			name = spec.Role
		}
		schema := spec.Snapshot.Schemas[name]
		usable := schema != nil && (schema.Public || schema.Users[spec.Role] || spec.Role == "")
		if (usable || name == temporarySchema || name == systemSchema || name == ownSchema) && !slices.Contains(schemas, name) {
			schemas = append(schemas, name)
		}
	}
	return schemas
}

// withImplicitSchemas adds the two schemas that are searched first unless the
// path places them.
func withImplicitSchemas(schemas []string) []string {
	for _, implicit := range []string{systemSchema, temporarySchema} {
		if !slices.Contains(schemas, implicit) {
			schemas = append([]string{implicit}, schemas...)
		}
	}
	return schemas
}

// splitNames reads names as Postgres does in a setting or a regclass value:
// a name without quotes is folded and may hold any character but the separator.
func splitNames(list string, separator byte) (names []string) {
	const blanks = " \t\n\r\f\v"
	for list = strings.TrimLeft(list, blanks); list != ""; list = strings.TrimLeft(list, blanks) {
		var name string
		if list[0] == '"' {
			l := lexer{src: []byte(list)}
			name, _ = l.name(l.next())
			_, list, _ = strings.Cut(list[l.pos:], string(separator))
		} else {
			name, list, _ = strings.Cut(list, string(separator))
			name = catalog.TruncateIdent(lowerASCII(strings.TrimRight(name, blanks)))
		}
		names = append(names, name)
	}
	return names
}

// relation returns the relation that a name means, or nil. The schema is empty
// if none was written. Callers rule out the names of CTEs first.
func (s *Scope) relation(schema, name string) *catalog.Relation {
	if schema != "" {
		return s.relationIn(schema, name)
	}
	for _, schema := range s.path {
		if relation := s.relationIn(schema, name); relation != nil {
			return relation
		}
	}
	return nil
}

func (s *Scope) relationIn(schema, name string) *catalog.Relation {
	if schema == ownSchema {
		return s.ownView(name)
	}
	if !isTemporarySchema(schema) {
		return s.Snapshot.Relations[catalog.Name{Schema: schema, Name: name}]
	}
	if s.Temporary == nil {
		return nil
	}
	return s.Temporary.Relations[name]
}

func isTemporarySchema(schema string) bool {
	return schema == temporarySchema || strings.HasPrefix(schema, temporarySchema+"_")
}

// relationNamed resolves a name that is given as a string, as nextval's is.
func (s *Scope) relationNamed(name string) *catalog.Relation {
	written := nameInString(name)
	return s.relation(written.Schema, written.Name)
}

func nameInString(name string) catalog.Name {
	parts := append([]string{"", ""}, splitNames(name, '.')...)
	return catalog.Name{Schema: parts[len(parts)-2], Name: parts[len(parts)-1]}
}

// functions returns every function that a name may mean. Postgres chooses
// among them by argument types, which we do not know. Do not change the result.
func (s *Scope) functions(schema, name string) []*catalog.Function {
	return s.overloads(s.Snapshot.Functions, schema, name)
}

// operators returns the functions behind the user-defined operators that a name may mean.
func (s *Scope) operators(schema, name string) []*catalog.Function {
	return s.overloads(s.Snapshot.Operators, schema, name)
}

func (s *Scope) overloads(all map[catalog.Name][]*catalog.Function, schema, name string) (found []*catalog.Function) {
	if schema != "" {
		return all[catalog.Name{Schema: schema, Name: name}]
	}
	for _, schema := range s.path {
		found = append(found, all[catalog.Name{Schema: schema, Name: name}]...)
	}
	return found
}

// creationSchema returns the schema in which a new object with this written
// schema is made, or "" if there is none.
func (s *Scope) creationSchema(schema string) string {
	if schema == "" {
		return s.firstSchema
	}
	return schema
}
