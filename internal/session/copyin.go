package session

func (s *Session) runCopyIn(*execution) error { return errAcrossNodes }
