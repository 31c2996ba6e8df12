package session

func (s *Session) runWrite(*execution) error { return errAcrossNodes }
