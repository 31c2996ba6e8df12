package catalog

import (
	"fmt"
	"slices"
	"strings"
)

const quoteRemedy = "spell it as in SQL, in double quotes if it has unusual characters"

// tableSpecs holds a layout's tables by their stored names.
type tableSpecs map[Name]*TableSpec

func (l *Layout) tablesByName() (tableSpecs, error) {
	tables := make(tableSpecs, len(l.Tables))
	for i := range l.Tables {
		table := &l.Tables[i]
		name, err := ParseName(table.Name)
		if err != nil {
			return nil, table.entry().mistake("", err.Error(), quoteRemedy)
		}
		if tables[name] != nil {
			return nil, table.entry().mistake("", name.String()+" is placed twice", "remove one of its lines")
		}
		tables[name] = table
	}
	return tables, nil
}

// named returns the table that sql names, or nil.
func (tables tableSpecs) named(sql string) *TableSpec {
	name, _ := ParseName(sql) // a malformed name is no table's
	return tables[name]
}

func (t *TableSpec) entry() entry { return entry("table " + t.Name) }

func (l *Layout) checkTables() error {
	tables, err := l.tablesByName()
	if err != nil {
		return err
	}
	for i := range l.Tables {
		for _, check := range []func(*TableSpec) error{checkPolicy, checkKey, l.checkTargets, l.checkPins, tables.checkCloseTo} {
			if err := check(&l.Tables[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkPolicy refuses options that mean nothing under the table's policy.
func checkPolicy(t *TableSpec) error {
	onlyHash := func(option string) error {
		return t.entry().mistake(option, fmt.Sprintf("a %s table takes no %s", t.Policy, option), "remove it, or make this a hash table")
	}
	switch {
	case !slices.Contains([]Policy{Hash, Replicated, Random, Global}, t.Policy):
		return t.entry().mistake("", fmt.Sprintf("unknown policy %q", t.Policy), "use hash, replicated, random or global")
	case t.Policy == Hash:
		return nil
	case len(t.Key) > 0:
		return onlyHash("key")
	case t.Partitions != 0:
		return onlyHash("partitions")
	case len(t.Pins) > 0:
		return onlyHash("pin")
	case t.CloseTo != "":
		return onlyHash("close_to")
	case t.Policy == Global && len(t.To) > 0:
		return t.entry().mistake("to", "a global table lives on the home node", "remove `to`, or make the table replicated")
	}
	return nil
}

func checkKey(t *TableSpec) error {
	if t.Policy == Hash && len(t.Key) == 0 {
		return t.entry().mistake("", "a hash table needs a key", "name its columns, as in `table "+t.Name+" hash id`")
	}
	if t.Partitions < 0 || t.Partitions > MaxPartitions {
		return t.entry().mistake("partitions", fmt.Sprintf("%d partitions is out of range", t.Partitions), fmt.Sprintf("use 1 to %d", MaxPartitions))
	}
	seen := map[string]bool{}
	for _, sql := range t.Key {
		column, err := ParseIdent(sql)
		if err != nil {
			return t.entry().mistake("", err.Error(), "separate key columns with spaces, and "+quoteRemedy)
		}
		if seen[column] {
			return t.entry().mistake("", "the key holds "+sql+" twice", "name each column once")
		}
		seen[column] = true
	}
	return nil
}

func (l *Layout) checkTargets(t *TableSpec) error {
	open := len(t.To) == 0
	for _, target := range t.To {
		members, isGroup := l.Groups[target]
		if !isGroup {
			members = []string{target}
		}
		for _, member := range members {
			node := l.nodeNamed(member)
			if node == nil {
				return t.entry().mistake("to", fmt.Sprintf("there is no node or group %q", target), "declare it with a `node` or `group` line")
			}
			open = open || !node.Drain
		}
	}
	if !open {
		return t.entry().mistake("to", "all of its nodes are draining", "add a node for its rows to move to")
	}
	return nil
}

func (l *Layout) checkPins(t *TableSpec) error {
	seen := map[string]bool{}
	for _, pin := range t.Pins {
		node, key := l.nodeNamed(pin.Node), fmt.Sprintf("%q", pin.Key)
		option := strings.Join(append([]string{"pin"}, pin.Key...), " ")
		switch {
		case len(pin.Key) != len(t.Key):
			return t.entry().mistake(option, fmt.Sprintf("a pin has %d values, but the key has %d columns", len(pin.Key), len(t.Key)),
				"write one value for each key column, then the node")
		case node == nil:
			return l.unknownNode(t.entry(), option, pin.Node)
		case node.Drain:
			return t.entry().mistake(option, "a key is pinned to "+pin.Node+", which is draining", "pin it elsewhere, or remove the pin")
		case seen[key]:
			return t.entry().mistake(option, "the key "+key+" is pinned twice", "remove one of the pins")
		}
		seen[key] = true
	}
	return nil
}

func (tables tableSpecs) checkCloseTo(t *TableSpec) error {
	if t.CloseTo == "" {
		return nil
	}
	mistake := func(problem, remedy string) error { return t.entry().mistake("close_to", problem, remedy) }
	leader := tables.named(t.CloseTo)
	switch {
	case t.Partitions != 0 || len(t.To) > 0 || len(t.Pins) > 0:
		return mistake("close_to decides its nodes, partitions and pins", "set those on "+t.CloseTo+" instead")
	case leader == nil:
		return mistake("close_to names "+t.CloseTo+", which has no table line", "add one, or correct the name")
	case leader.Policy != Hash:
		return mistake(t.CloseTo+" is not a hash table", "name a hash table, or use `to`")
	case len(leader.Key) != len(t.Key):
		return mistake(fmt.Sprintf("its key has %d columns, and that of %s has %d", len(t.Key), t.CloseTo, len(leader.Key)),
			"give both the same number of key columns")
	}
	for steps := 0; leader != nil; leader, steps = tables.named(leader.CloseTo), steps+1 {
		if steps > len(tables) {
			return mistake("close_to leads in a circle", "remove it from the table that the others should follow")
		}
	}
	return nil
}

// checkFunctions accepts a table with no line of its own: SQL may place it.
func (l *Layout) checkFunctions() error {
	tables, err := l.tablesByName()
	if err != nil {
		return err
	}
	seen := map[Name]bool{}
	for _, function := range l.Functions {
		at := entry("function " + function.Name)
		name, nameErr := ParseName(function.Name)
		_, argumentErr := ParseIdent(function.Argument)
		tableName, tableErr := ParseName(function.Table)
		for _, err := range []error{nameErr, argumentErr, tableErr} {
			if err != nil {
				return at.mistake("", err.Error(), quoteRemedy)
			}
		}
		if seen[name] {
			return at.mistake("", name.String()+" is routed twice", "remove one of its lines")
		}
		seen[name] = true
		if table := tables[tableName]; table != nil && len(table.Key) != 1 {
			return at.mistake("", function.Table+" is not hashed on one column", "name a hash table whose key the argument is")
		}
	}
	return nil
}
