package routing

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// reachOf returns what a part of a statement reaches, through views, functions,
// triggers and policies. It pins the literals that decide that; text is nil if
// part is not from the statement being planned.
func (s *Scope) reachOf(text *Text, part proto.Message) catalog.Reach {
	var m mentions
	walk(part, func(part proto.Message) bool {
		m.addPart(text, part)
		return true
	})
	return s.resolve(&m)
}

// callReach is reachOf for one call, without its arguments.
func (s *Scope) callReach(text *Text, call *pg.FuncCall) catalog.Reach {
	var m mentions
	m.addPart(text, call)
	return s.resolve(&m)
}

func (m *mentions) addPart(text *Text, part proto.Message) {
	switch part := part.(type) {
	case *pg.RangeVar:
		m.reads = append(m.reads, writtenName(part))
	case *pg.InsertStmt:
		events := catalog.OnInsert
		if part.OnConflictClause.GetAction() == pg.OnConflictAction_ONCONFLICT_UPDATE {
			events |= catalog.OnUpdate
		}
		m.writes = append(m.writes, mentionedWrite{writtenName(part.Relation), events})
	case *pg.UpdateStmt:
		m.writes = append(m.writes, mentionedWrite{writtenName(part.Relation), catalog.OnUpdate})
	case *pg.DeleteStmt:
		m.writes = append(m.writes, mentionedWrite{writtenName(part.Relation), catalog.OnDelete})
	case *pg.MergeStmt:
		m.writes = append(m.writes, mentionedWrite{writtenName(part.Relation), anyRowEvent})
	case *pg.LockingClause:
		m.effects |= catalog.Locks
	case *pg.A_Expr:
		m.operators = append(m.operators, dottedName(part.Name))
	case *pg.SubLink:
		m.operators = append(m.operators, dottedName(part.OperName))
	case *pg.TypeCast:
		m.operators = append(m.operators, castTo(dottedName(part.TypeName.Names)))
	case *pg.ColumnRef:
		if name := dottedName(part.Fields); name.Schema != "" {
			m.fields = append(m.fields, name.Name)
		}
	case *pg.SQLValueFunction:
		if part.Op <= pg.SQLValueFunctionOp_SVFOP_LOCALTIMESTAMP_N {
			m.effects |= catalog.Clock
		}
	case *pg.FuncCall:
		call := mentionedCall{function: dottedName(part.Funcname), arguments: len(part.Args)}
		if first := firstArgument(part).GetAConst(); first != nil && firstArgumentMatters(call.function.Name) {
			call.first = first.GetSval().GetSval()
			if text != nil {
				text.pin(first)
			}
		}
		m.calls = append(m.calls, call)
	}
}

// castTo names the operator that stands for casts to a type and for its checks as a domain.
func castTo(target catalog.Name) catalog.Name {
	return catalog.Name{Schema: target.Schema, Name: "::" + target.Name}
}

func writtenName(relation *pg.RangeVar) catalog.Name {
	return catalog.Name{Schema: relation.GetSchemaname(), Name: relation.GetRelname()}
}

func dottedName(parts []*pg.Node) catalog.Name {
	schema, name := qualifiedName(parts)
	return catalog.Name{Schema: schema, Name: name}
}

// firstArgument returns a call's first argument without its casts, or nil.
func firstArgument(call *pg.FuncCall) *pg.Node {
	if len(call.Args) == 0 {
		return nil
	}
	first := call.Args[0]
	for first.GetTypeCast() != nil {
		first = first.GetTypeCast().Arg
	}
	return first
}

// statementReach is reachOf for a whole statement, with the settings that it
// may change by set_config or through the functions that it calls.
func (s *Scope) statementReach(text *Text, stmt *pg.Node) (reach catalog.Reach, changes []SettingChange) {
	var m mentions
	walk(stmt, func(part proto.Message) bool {
		if call, ok := part.(*pg.FuncCall); ok && dottedName(call.Funcname).Name == "set_config" {
			if param := firstArgument(call).GetParamRef(); param != nil {
				m.effects |= catalog.ChangesSettings
				changes = append(changes, SettingChange{Param: int(param.Number)})
				return true
			}
		}
		m.addPart(text, part)
		return true
	})
	reach = s.resolve(&m)
	return reach, append(changes, namedSettings(reach)...)
}

func namedSettings(reach catalog.Reach) (changes []SettingChange) {
	for _, name := range reach.Settings {
		changes = append(changes, SettingChange{Name: name})
	}
	return changes
}

// follower gathers the reach of some mentions.
type follower struct {
	reach catalog.Reach
	// inBody is true for a function's code. There a callee with a readable body
	// counts as volatile only if that body is, since VOLATILE is merely the default.
	inBody bool
	// seen holds the events for which each relation was followed, or wasRead.
	seen map[*catalog.Relation]catalog.Events
}

const wasRead catalog.Events = 1

// resolve follows mentions in this scope.
func (s *Scope) resolve(m *mentions) catalog.Reach {
	return new(follower).result(s, m)
}

func (f *follower) result(s *Scope, m *mentions) catalog.Reach {
	f.seen = map[*catalog.Relation]catalog.Events{}
	f.follow(s, m, 0)
	return tidy(f.reach)
}

// follow adds mentions. Those of a view are written by the events that write the view.
func (f *follower) follow(s *Scope, m *mentions, events catalog.Events) {
	f.add(catalog.Reach{Effects: m.effects, Settings: m.settings})
	for _, name := range m.reads {
		for _, relation := range s.possibleRelations(name) {
			f.read(s, relation)
			f.write(s, relation, events)
		}
	}
	for _, write := range m.writes {
		f.reach.Effects |= catalog.Writes
		for _, relation := range s.possibleRelations(write.table) {
			f.write(s, relation, write.events)
		}
	}
	for _, call := range m.calls {
		f.call(s, call)
	}
	for _, name := range m.operators {
		f.run(s.operators(name.Schema, name.Name))
	}
	for _, field := range m.fields {
		for _, function := range s.functions("", field) {
			if !function.Builtin && len(function.Args) == 1 && !s.isColumn(field) {
				f.run([]*catalog.Function{function})
			}
		}
	}
}

func (f *follower) add(more catalog.Reach) { f.reach = union(f.reach, more) }

// firstVisit notes that relation is followed for events.
func (f *follower) firstVisit(relation *catalog.Relation, events catalog.Events) bool {
	before := f.seen[relation]
	f.seen[relation] |= events
	return events&^before != 0
}

func (f *follower) read(s *Scope, relation *catalog.Relation) {
	if !f.firstVisit(relation, wasRead) {
		return
	}
	if f.touch(relation); relation.Kind == catalog.View && relation.Definition != "" {
		f.follow(s, sqlMentions(relation.Definition), 0)
		return
	}
	f.reach.Reads = append(f.reach.Reads, relation.Name)
}

func (f *follower) touch(relation *catalog.Relation) {
	f.add(relation.Policies)
	if relation.Temporary {
		f.reach.Effects |= catalog.UsesTemporary | catalog.HomeOnly
	}
}

func (f *follower) write(s *Scope, relation *catalog.Relation, events catalog.Events) {
	if !f.firstVisit(relation, events) {
		return
	}
	f.touch(relation)
	f.fire(s, relation, events)
	if relation.Kind == catalog.View {
		f.follow(s, sqlMentions(relation.Definition), events)
		return
	}
	f.reach.Writes = append(f.reach.Writes, relation.Name)
	for _, key := range relation.ReferencedBy {
		if child := s.Snapshot.Relations[key.From]; child != nil {
			f.write(s, child, cascade(key, events))
		}
	}
}

// fire adds the code that a write runs on a relation and on its partitions.
func (f *follower) fire(s *Scope, relation *catalog.Relation, events catalog.Events) {
	f.add(relation.Checks)
	for _, trigger := range relation.Triggers {
		if trigger.Events&events != 0 {
			f.add(trigger.Reach)
		}
	}
	for _, column := range relation.Columns {
		if events&catalog.OnInsert != 0 {
			f.add(column.DefaultReach)
		}
	}
	for _, child := range s.index().children[relation.Name] {
		f.fire(s, child, events)
	}
}

// cascade returns how a foreign key passes a write on to the referencing table.
func cascade(key *catalog.ForeignKey, events catalog.Events) (passed catalog.Events) {
	acts := func(action byte) bool { return action == 'c' || action == 'n' || action == 'd' }
	if events&catalog.OnDelete != 0 && key.OnDelete == 'c' {
		passed |= catalog.OnDelete
	} else if events&catalog.OnDelete != 0 && acts(key.OnDelete) {
		passed |= catalog.OnUpdate
	}
	if events&catalog.OnUpdate != 0 && acts(key.OnUpdate) {
		passed |= catalog.OnUpdate
	}
	return passed | events&catalog.OnTruncate
}

func (f *follower) call(s *Scope, call mentionedCall) {
	name := call.function
	if name.Schema == "pgshard" && builtins[name.Name] == catalog.LastValue {
		name.Schema = systemSchema // see WithLastValues
	}
	functions := s.functions(name.Schema, name.Name)
	f.run(functions)
	if isTemporarySchema(name.Schema) {
		f.reach.Effects |= catalog.UsesTemporary | catalog.HomeOnly | catalog.Opaque
	}
	if name.Schema == ownSchema || name.Name == "node_of" && len(functions) == 0 {
		f.reach.Effects |= catalog.HomeOnly
	}
	onlyUsers := len(functions) > 0 && !slices.ContainsFunc(functions, func(f *catalog.Function) bool { return f.Builtin })
	if onlyUsers || name.Schema != "" && name.Schema != systemSchema {
		return
	}
	effects := builtinEffects(name.Name, call.arguments)
	f.reach.Effects |= effects
	switch {
	case effects.Any(catalog.ChangesSettings):
		f.reach.Settings = append(f.reach.Settings, lowerASCII(call.first))
	case isSizeFunction(name.Name):
		f.measure(s, s.possibleRelations(nameInString(call.first)))
	case firstArgumentMatters(name.Name):
		for _, named := range s.possibleRelations(nameInString(call.first)) {
			f.name(named)
		}
	}
}

// measure adds a size function, which sees the home node's files of the given relations, or of any if none is known.
func (f *follower) measure(s *Scope, relations []*catalog.Relation) {
	wholeAtHome := func(r *catalog.Relation) bool {
		isIndex := r.Kind == catalog.Index || r.Kind == catalog.PartitionedIndex
		return r.Temporary || !isIndex && !r.Placement.Split() && s.nodesOf(r).Has(s.Snapshot.Home)
	}
	if len(relations) == 0 || !all(relations, wholeAtHome) {
		f.reach.Effects |= catalog.Opaque
	}
}

// name adds the relation that a sequence function is given.
func (f *follower) name(relation *catalog.Relation) {
	switch {
	case relation.Temporary:
		f.reach.Effects |= catalog.UsesTemporary | catalog.HomeOnly
	case relation.Kind == catalog.Sequence:
		f.reach.Sequences = append(f.reach.Sequences, relation.Name)
	}
}

func (f *follower) run(functions []*catalog.Function) {
	for _, function := range functions {
		f.add(function.Reach)
		if !function.Builtin {
			f.reach.Effects |= catalog.UserCode
		}
		if function.Volatility == 'v' && (function.Builtin || !f.inBody) {
			f.reach.Effects |= catalog.Volatile
		}
	}
}

func sqlMentions(sql string) *mentions {
	var m mentions
	m.scanSQL(lexer{src: []byte(sql)})
	return &m
}

// union adds more to reach, whose slices it may reuse.
func union(reach, more catalog.Reach) catalog.Reach {
	return catalog.Reach{
		Reads:     append(reach.Reads, more.Reads...),
		Writes:    append(reach.Writes, more.Writes...),
		Effects:   reach.Effects | more.Effects,
		Settings:  append(reach.Settings, more.Settings...),
		Sequences: append(reach.Sequences, more.Sequences...),
	}
}

// tidy sorts a reach's lists and drops what they repeat.
func tidy(reach catalog.Reach) catalog.Reach {
	byName := func(a, b catalog.Name) int {
		return cmp.Or(cmp.Compare(a.Schema, b.Schema), cmp.Compare(a.Name, b.Name))
	}
	slices.SortFunc(reach.Reads, byName)
	slices.SortFunc(reach.Writes, byName)
	slices.SortFunc(reach.Sequences, byName)
	slices.Sort(reach.Settings)
	reach.Reads, reach.Writes = slices.Compact(reach.Reads), slices.Compact(reach.Writes)
	reach.Sequences, reach.Settings = slices.Compact(reach.Sequences), slices.Compact(reach.Settings)
	return reach
}
