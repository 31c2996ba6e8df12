package catalog

import "slices"

// DefaultPartitions is the number of hash ranges of a table that names none.
const DefaultPartitions = 256

// Spread gives each of nodes one run of partitions, as equal as can be.
func Spread(partitions int, nodes NodeSet) []NodeID {
	list := slices.Collect(nodes.All())
	owners := make([]NodeID, partitions)
	for i := range owners {
		owners[i] = list[i*len(list)/partitions]
	}
	return owners
}

// Respread shares partitions equally among nodes, changing as few owners as it can.
func Respread(owners []NodeID, nodes NodeSet) []NodeID {
	var held [MaxNodes]int
	for _, owner := range owners {
		held[owner]++
	}
	// The partitions that do not divide evenly stay with the fullest nodes.
	list := slices.Collect(nodes.All())
	slices.SortStableFunc(list, func(a, b NodeID) int { return held[b] - held[a] })
	var room [MaxNodes]int
	for i, node := range list {
		room[node] = len(owners) / len(list)
		if i < len(owners)%len(list) {
			room[node]++
		}
	}

	spread := slices.Clone(owners)
	var homeless []int
	for i, owner := range owners {
		if room[owner] > 0 {
			room[owner]--
		} else {
			homeless = append(homeless, i)
		}
	}
	for _, i := range homeless {
		for room[list[0]] == 0 {
			list = list[1:]
		}
		spread[i] = list[0]
		room[list[0]]--
	}
	return spread
}

// Run is a series of neighbouring partitions with one owner.
type Run struct {
	Node  NodeID `json:"node"`
	Count int    `json:"count"`
}

// Runs is the short form of a list of owners.
func Runs(owners []NodeID) []Run {
	var runs []Run
	for _, owner := range owners {
		if last := len(runs) - 1; last >= 0 && runs[last].Node == owner {
			runs[last].Count++
		} else {
			runs = append(runs, Run{Node: owner, Count: 1})
		}
	}
	return runs
}

// Owners undoes Runs.
func Owners(runs []Run) []NodeID {
	var owners []NodeID
	for _, run := range runs {
		owners = append(owners, slices.Repeat([]NodeID{run.Node}, run.Count)...)
	}
	return owners
}
