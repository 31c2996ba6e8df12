package catalog

import (
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// MaxPartitions is the most hash ranges that a table can have.
const MaxPartitions = 65536

var (
	sslModes = []string{"disable", "allow", "prefer", "require", "verify-ca", "verify-full"}
	nodeName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.-]{0,62}$`)
)

// LayoutError is a mistake in a Layout.
type LayoutError struct {
	// Entry is how the line at fault begins, such as "table orders" or "home".
	// It is empty when the fault is the whole layout's.
	Entry string
	// Option is the line at fault within the entry's block, if there is one.
	Option  string
	Problem string
	Remedy  string
}

func (e *LayoutError) Error() string {
	if e.Entry == "" {
		return e.Problem + "; " + e.Remedy
	}
	return e.Entry + ": " + e.Problem + "; " + e.Remedy
}

// entry names the part of a layout that is being checked.
type entry string

func (e entry) mistake(option, problem, remedy string) error {
	return &LayoutError{Entry: string(e), Option: option, Problem: problem, Remedy: remedy}
}

// Validate returns the first mistake that shows without asking a node, as a
// *LayoutError. The form of addresses is left to CheckAddress, since they may
// still hold placeholders.
func (l *Layout) Validate() error {
	for _, check := range []func() error{l.checkNodes, l.checkGroups, l.checkOptions, l.checkTables, l.checkFunctions} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

// CheckAddress reports whether address is a host and a port.
func CheckAddress(address string) error {
	host, port, splitErr := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if splitErr != nil || portErr != nil || number == 0 || host == "" || strings.ContainsAny(host, ", ") {
		return fmt.Errorf("%q is not an address; write host:port, as in 10.0.0.1:5432", address)
	}
	return nil
}

func (l *Layout) checkNodes() error {
	switch {
	case len(l.Nodes) == 0:
		return entry("").mistake("", "the catalog has no node", "add a line such as `node n1 10.0.0.1:5432`")
	case len(l.Nodes) > MaxNodes:
		return entry("node "+l.Nodes[MaxNodes].Name).mistake("", fmt.Sprintf("a cluster has at most %d nodes", MaxNodes), "remove some")
	case !slices.ContainsFunc(l.Nodes, func(n NodeSpec) bool { return !n.Drain }):
		return entry("node "+l.Nodes[0].Name).mistake("drain", "every node is draining", "add a node for the data to move to")
	}
	names, owners := map[string]bool{}, map[string]string{}
	for _, node := range l.Nodes {
		at := entry("node " + node.Name)
		switch {
		case !nodeName.MatchString(node.Name):
			return at.mistake("", "that is not a node's name", "use up to 63 letters, digits, dots, hyphens and underscores")
		case names[node.Name]:
			return at.mistake("", "the name is taken", "give each node a name of its own")
		case node.SSLMode != "" && !slices.Contains(sslModes, node.SSLMode):
			return at.mistake("sslmode", fmt.Sprintf("unknown sslmode %q", node.SSLMode), "use one of "+strings.Join(sslModes, ", "))
		}
		names[node.Name] = true
		for _, address := range append([]string{node.Address}, node.Replicas...) {
			if owner, taken := owners[address]; taken {
				return at.mistake("", fmt.Sprintf("%s is already an address of node %s", address, owner), "give each node and replica a server of its own")
			}
			owners[address] = node.Name
		}
	}
	return nil
}

func (l *Layout) checkGroups() error {
	for _, name := range slices.Sorted(maps.Keys(l.Groups)) {
		at := entry("group " + name)
		switch {
		case !nodeName.MatchString(name):
			return at.mistake("", "that is not a group's name", "use up to 63 letters, digits, dots, hyphens and underscores")
		case l.nodeNamed(name) != nil:
			return at.mistake("", "a node has that name", "rename the group")
		case len(l.Groups[name]) == 0:
			return at.mistake("", "the group is empty", "list its nodes after its name")
		}
		for _, member := range l.Groups[name] {
			if l.nodeNamed(member) == nil {
				return l.unknownNode(at, "", member)
			}
		}
	}
	return nil
}

func (l *Layout) checkOptions() error {
	switch {
	case l.Home != "" && l.nodeNamed(l.Home) == nil:
		return l.unknownNode("home", "", l.Home)
	case !slices.Contains([]Policy{"", Global, Hash}, l.DefaultPolicy):
		return entry("default_policy").mistake("", fmt.Sprintf("%q cannot be the default", l.DefaultPolicy), "use global or hash")
	case !slices.Contains([]Rebalance{"", RebalanceAuto, RebalanceManual}, l.Rebalance):
		return entry("rebalance").mistake("", fmt.Sprintf("unknown mode %q", l.Rebalance), "use auto or manual")
	}
	return nil
}

func (l *Layout) nodeNamed(name string) *NodeSpec {
	if i := slices.IndexFunc(l.Nodes, func(n NodeSpec) bool { return n.Name == name }); i >= 0 {
		return &l.Nodes[i]
	}
	return nil
}

func (l *Layout) unknownNode(at entry, option, name string) error {
	names := make([]string, len(l.Nodes))
	for i, node := range l.Nodes {
		names[i] = node.Name
	}
	return at.mistake(option, fmt.Sprintf("there is no node %q", name), "declare it, or use one of "+strings.Join(names, ", "))
}
