package session

func (s *Session) runCopyOut(*execution) error { return errAcrossNodes }
