package cluster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// longestHistory is how many revisions a directory remembers.
const longestHistory = 256

// label names a relation or a type in the same way on every node.
type label struct {
	relation catalog.Name
	spelling string
}

// directory finds a node's OIDs by label. It is immutable.
type directory struct {
	oids    map[label]uint32
	history *revision
}

// revision lists the labels whose OIDs one change of a directory set or removed.
type revision struct {
	earlier *revision
	depth   int
	labels  []label
}

func (r *relationRow) label() label { return label{relation: r.name()} }
func (t *typeRow) label() label     { return label{spelling: t.Spelling} }

// revised returns the directory without the labels of gone and with those of added.
func (d directory) revised(gone, added map[label]uint32) directory {
	next := &revision{}
	for l, oid := range gone {
		if added[l] != oid {
			next.labels = append(next.labels, l)
		}
	}
	for l, oid := range added {
		if d.oids[l] != oid {
			next.labels = append(next.labels, l)
		}
	}
	if next.labels == nil {
		return d
	}
	if d.history != nil && d.history.depth < longestHistory {
		next.earlier, next.depth = d.history, d.history.depth+1
	}
	oids := cloneOrMake(d.oids)
	for l := range gone {
		delete(oids, l)
	}
	maps.Copy(oids, added)
	return directory{oids: oids, history: next}
}

// changedSince lists the labels that differ from old's, if d descends from old.
func (d directory) changedSince(old directory) (labels []label, known bool) {
	r := d.history
	for ; r != nil && r != old.history; r = r.earlier {
		labels = append(labels, r.labels...)
	}
	return labels, r != nil
}

func cloneOrMake[K comparable, V any](m map[K]V) map[K]V {
	if m == nil {
		return map[K]V{}
	}
	return maps.Clone(m)
}

func (m *material) directory(node string) directory {
	return cmp.Or(m.mirrors[node], new(mirror)).directory
}

// translate pairs a node's OIDs with the home node's. It patches the earlier
// view's maps where it can, since most statements change a few of thousands.
func (b *builder) translate(id catalog.NodeID) {
	node := &b.snapshot.Nodes[id]
	home, own := b.directory(b.homeName), b.directory(node.Name)
	oldHome, oldOwn := b.earlier.directory(b.homeName), b.earlier.directory(node.Name)
	atHome, knownAtHome := home.changedSince(oldHome)
	there, knownThere := own.changedSince(oldOwn)
	pair := func(l label) {
		if homeOID, ownOID := home.oids[l], own.oids[l]; homeOID != 0 && ownOID != 0 {
			node.ToHome[ownOID], node.FromHome[homeOID] = homeOID, ownOID
		}
	}
	if !knownAtHome || !knownThere || b.earlier.roster().set(node.Name) != id.Set() {
		node.ToHome, node.FromHome = make(map[uint32]uint32, len(own.oids)), make(map[uint32]uint32, len(own.oids))
		for l := range own.oids {
			pair(l)
		}
		return
	}
	*node = b.earlier.snapshot.Nodes[id]
	changed := slices.Concat(atHome, there)
	if len(changed) == 0 {
		return
	}
	node.ToHome, node.FromHome = maps.Clone(node.ToHome), maps.Clone(node.FromHome)
	for _, l := range changed {
		delete(node.ToHome, oldOwn.oids[l])
		delete(node.FromHome, oldHome.oids[l])
	}
	for _, l := range changed {
		pair(l)
	}
}
