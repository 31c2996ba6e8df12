package session

// sequences is what currval and lastval give this client.
type sequences struct{}

func (s *Session) forgetSequences() { s.sequences = sequences{} }
