// Package sqltext is the one place where names and values become SQL text.
package sqltext

import (
	"strings"

	"github.com/jackc/pgx/v5"
)

// Ident quotes a name, or the parts of a qualified one.
func Ident(parts ...string) string {
	return pgx.Identifier(parts).Sanitize()
}

var escaper = strings.NewReplacer(`'`, `''`, `\`, `\\`)

// Literal quotes a value so that it reads the same whatever
// standard_conforming_strings is.
func Literal(value string) string {
	if strings.Contains(value, `\`) {
		return `E'` + escaper.Replace(value) + `'`
	}
	return `'` + escaper.Replace(value) + `'`
}
