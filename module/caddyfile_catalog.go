package module

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// catalogReader reads a catalog block, and remembers where each entry stood so
// that a mistake which shows only in the whole can name its line.
type catalogReader struct {
	layout *catalog.Layout
	// lines is keyed as catalog.LayoutError names entries.
	lines map[string]line
}

func readCatalog(l line, layout *catalog.Layout) error {
	r := catalogReader{layout: layout, lines: map[string]line{}}
	err := l.readBlock(
		option{usage: "node <name> <host:port> {", repeats: true, read: r.readNode},
		option{usage: "home <node>", read: r.readHome},
		option{usage: "group <name> <node...>", repeats: true, read: r.readGroup},
		option{usage: "table <name> <hash|replicated|random|global> [column...] {", repeats: true, read: r.readTable},
		option{usage: "function <name> <argument> <table...>", repeats: true, read: r.readFunction},
		choiceOption("default_policy", &layout.DefaultPolicy, catalog.Global, catalog.Hash),
		choiceOption("rebalance", &layout.Rebalance, catalog.RebalanceAuto, catalog.RebalanceManual),
	)
	if err != nil {
		return err
	}
	// An sslmode may be a placeholder, which has no value yet.
	declared := expandLayout(*layout, func(text string) string { return text })
	for i, node := range declared.Nodes {
		if hasPlaceholder(node.SSLMode) {
			declared.Nodes[i].SSLMode = ""
		}
	}
	err = declared.Validate()
	if fault, ok := errors.AsType[*catalog.LayoutError](err); ok {
		return r.lineOf(fault, l).mistake("%v", fault)
	}
	return err
}

func hasPlaceholder(text string) bool { return strings.Contains(text, "{") }

// lineOf finds the line at fault, or the nearest one that encloses it.
func (r catalogReader) lineOf(fault *catalog.LayoutError, whole line) line {
	entry, found := r.lines[fault.Entry]
	if !found {
		return whole
	}
	for _, inner := range slices.Backward(entry.block) {
		text := inner.keyword.Text + " " + strings.Join(inner.words(), " ") + " "
		if strings.HasPrefix(text, fault.Option+" ") {
			return inner
		}
	}
	return entry
}

func (r catalogReader) readNode(l line) error {
	node := catalog.NodeSpec{Name: l.args[0].Text, Address: l.args[1].Text}
	err := cmp.Or(checkAddress(l, node.Address), l.readBlock(
		option{usage: "replica <host:port...>", repeats: true, read: func(l line) error {
			node.Replicas = append(node.Replicas, l.words()...)
			return checkAddress(l, l.words()...)
		}},
		textOption("sslmode <mode>", &node.SSLMode),
		textOption("sslrootcert <file>", &node.SSLRootCert),
		flagOption("drain", &node.Drain),
	))
	r.layout.Nodes, r.lines["node "+node.Name] = append(r.layout.Nodes, node), l
	return err
}

func checkAddress(l line, addresses ...string) error {
	for _, address := range addresses {
		if err := catalog.CheckAddress(address); err != nil && !hasPlaceholder(address) {
			return l.mistake("%v", err)
		}
	}
	return nil
}

func (r catalogReader) readHome(l line) error {
	r.layout.Home, r.lines["home"] = l.args[0].Text, l
	return nil
}

func (r catalogReader) readGroup(l line) error {
	name := l.args[0].Text
	if r.layout.Groups[name] != nil {
		return l.mistake("group %s is declared twice; list all of its nodes on one line", name)
	}
	if r.layout.Groups == nil {
		r.layout.Groups = map[string][]string{}
	}
	r.layout.Groups[name], r.lines["group "+name] = l.words()[1:], l
	return nil
}

func (r catalogReader) readTable(l line) error {
	names, err := l.sqlNames()
	if err != nil {
		return err
	}
	if len(names) < 2 {
		return l.mistake("table %s has no policy; add hash and its key, replicated, random or global", names[0])
	}
	table := catalog.TableSpec{Name: names[0], Policy: catalog.Policy(strings.Trim(names[1], `"`)), Key: names[2:]}
	err = l.readBlock(
		countOption("partitions", &table.Partitions),
		listOption("to <node|group...>", &table.To),
		option{usage: "pin <value...> <node>", repeats: true, read: func(l line) error {
			words := l.words()
			table.Pins = append(table.Pins, catalog.PinSpec{Key: words[:len(words)-1], Node: words[len(words)-1]})
			return nil
		}},
		option{usage: "close_to <table...>", read: func(l line) error { return l.readSQLNames(&table.CloseTo) }},
	)
	r.layout.Tables, r.lines["table "+table.Name] = append(r.layout.Tables, table), l
	return err
}

func (r catalogReader) readFunction(l line) error {
	var function catalog.FunctionSpec
	err := l.readSQLNames(&function.Name, &function.Argument, &function.Table)
	r.layout.Functions, r.lines["function "+function.Name] = append(r.layout.Functions, function), l
	return err
}

// sqlNames returns the arguments as SQL spells them. The Caddyfile strips the
// quotes from "Orders", and cuts "Shop".orders in two; this undoes both.
func (l line) sqlNames() ([]string, error) {
	var names []string
	for i, arg := range l.args {
		name := arg.Text
		if arg.Quoted() && !strings.Contains(name, `"`) {
			if strings.Contains(name, ".") {
				return nil, l.mistake("%q could be one name or two; leave the quotes out, or write `\"%s\"` with the backticks", name, name)
			}
			name = `"` + name + `"`
		}
		if i > 0 && l.args[i-1].Quoted() && strings.HasPrefix(name, ".") {
			names[len(names)-1] += name
		} else {
			names = append(names, name)
		}
	}
	return names, nil
}

func (l line) readSQLNames(into ...*string) error {
	names, err := l.sqlNames()
	if err != nil {
		return err
	}
	if len(names) != len(into) {
		return l.mistake("%s has %d names after it; write %d", l.keyword.Text, len(names), len(into))
	}
	for i, name := range names {
		*into[i] = name
	}
	return nil
}
