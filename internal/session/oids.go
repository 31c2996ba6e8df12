package session

import (
	"slices"

	"github.com/caddy-pgshard/caddy-pgshard/pgwire"
	"github.com/caddy-pgshard/caddy-pgshard/routing/catalog"
)

// Clients see the home node's OIDs, whichever node answers.

func mapOIDs(oids []uint32, mapping map[uint32]uint32) []uint32 {
	if mapping == nil || !slices.ContainsFunc(oids, isUserOID) {
		return oids
	}
	mapped := slices.Clone(oids)
	for i, oid := range oids {
		if other, ok := mapping[oid]; ok {
			mapped[i] = other
		}
	}
	return mapped
}

func isUserOID(oid uint32) bool { return oid >= catalog.FirstUserOID }

// typesFor returns parameter types in a node's own OIDs.
func (s *Session) typesFor(node catalog.NodeID, types []uint32) []uint32 {
	return mapOIDs(types, s.snapshot.Nodes[node].FromHome)
}

// fieldsToHome translates a node's RowDescription in place.
func (s *Session) fieldsToHome(node catalog.NodeID, frame pgwire.Frame) {
	if mapping := s.snapshot.Nodes[node].ToHome; mapping != nil {
		pgwire.MapRowDescription(frame, mapping)
	}
}

func (s *Session) oidMap(node catalog.NodeID) pgwire.OIDMap {
	return pgwire.OIDMap{Types: s.snapshot.Types, ToHome: s.snapshot.Nodes[node].ToHome}
}

// carriesOIDs reports whether a statement's rows from node may hold its OIDs in binary.
func (s *Session) carriesOIDs(x *execution, node catalog.NodeID) bool {
	return x.stmt != nil && s.oidMap(node).Columns(x.stmt.fields(), x.binding.ResultFormats) != nil
}

// expectRows says what the rows of the request just queued hold. That is not
// needed if the node is to describe them.
func (b *branch) expectRows(fields []pgwire.Field, formats []int16) {
	*b.conn.QueuedColumns() = b.s.oidMap(b.node).Columns(fields, formats)
}

// describedRows takes a node's RowDescription, and translates it in place.
func (b *branch) describedRows(frame pgwire.Frame) {
	b.s.fieldsToHome(b.node, frame)
	*b.conn.AnsweredColumns() = b.s.oidMap(b.node).DescribedColumns(frame)
}

// rowToHome translates the binary values of a node's DataRow in place.
func (b *branch) rowToHome(frame pgwire.Frame) {
	if columns := *b.conn.AnsweredColumns(); columns != nil {
		b.s.oidMap(b.node).Row(frame, columns)
	}
}
