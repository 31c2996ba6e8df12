package session

func (s *Session) runExplain(*execution) error { return errAcrossNodes }

func (s *Session) describeExplain(*statement) (*description, error) { return nil, errAcrossNodes }
