package routing

import "github.com/caddy-pgshard/caddy-pgshard/routing/pghash"

// Args are the values that one execution gives to a plan.
type Args struct {
	// Text is the statement, with its literals.
	Text *Text
	// Params are as the client bound them; nil is NULL.
	Params [][]byte
	// Formats is as in Bind: empty, one for all, or one for each.
	Formats []int16
	// Types are the parameters' types as Postgres resolved them, in home OIDs.
	Types []uint32
	Env   pghash.Env
}

// Binary reports whether parameter i, counted from 0, is in binary format.
func (a *Args) Binary(i int) bool {
	if len(a.Formats) == 1 {
		return a.Formats[0] == 1
	}
	return i < len(a.Formats) && a.Formats[i] == 1
}
