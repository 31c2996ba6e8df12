package pool

import (
	"slices"
	"unique"
)

// Settings stands for one state of a session's settings, and is cheap to compare.
// The zero value is a state that is not known, and equals no other.
type Settings struct{ sql unique.Handle[string] }

// Defaults is the state of a new connection.
var Defaults = NewSettings("")

// NewSettings returns the state that sql, which must be ASCII, sets up.
func NewSettings(sql string) Settings {
	return Settings{unique.Make("SET SESSION AUTHORIZATION DEFAULT;RESET ROLE;RESET ALL;" + sql)}
}

// adopt brings the connection to the wanted settings. It waits for the reply,
// since a statement must never run under a role that could not be set.
func (c *Conn) adopt(want *Want) error {
	if c.Settings == want.Settings {
		return nil
	}
	c.Settings = Settings{}
	c.Define(want.Custom...)
	c.Query([]byte(want.Settings.sql.Value()))
	if err := c.Drain(); err != nil {
		return err
	}
	c.Settings = want.Settings
	return nil
}

// Define records that custom settings have been set on the connection.
func (c *Conn) Define(names ...string) {
	for _, name := range names {
		if !slices.Contains(c.Custom, name) {
			c.Custom = append(c.Custom, name)
		}
	}
}

// suits reports whether the borrower would find no trace of other clients.
func (c *Conn) suits(want *Want) bool {
	return !want.ReadsSettings ||
		!slices.ContainsFunc(c.Custom, func(name string) bool { return !slices.Contains(want.Custom, name) })
}
