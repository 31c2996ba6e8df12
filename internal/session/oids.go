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

// bindingFor returns parameters, of the given home types, as a node must be sent them.
func (s *Session) bindingFor(_ catalog.NodeID, _ []uint32, binding *pgwire.Binding) (*pgwire.Binding, error) {
	return binding, nil
}

// carriesOIDs reports whether a statement's parameters or rows may hold OIDs in binary.
func (s *Session) carriesOIDs(*execution) bool { return false }

// rowOIDs is what a branch needs to translate the rows that it reads.
type rowOIDs struct{}

// expectRows says what the rows of the request just queued hold. fields may be nil.
func (b *branch) expectRows([]pgwire.Field, []int16) {}

func (b *branch) rowToHome(frame pgwire.Frame) (pgwire.Frame, error) { return frame, nil }
