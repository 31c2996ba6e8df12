package session

import "github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"

var errAcrossNodes = pgerr.Refuse("this statement is not supported across nodes", "Name the distribution key, so that it runs on one node.")

func (s *Session) runRead(*execution) error { return errAcrossNodes }
