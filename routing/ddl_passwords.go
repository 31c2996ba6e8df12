package routing

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/caddy-pgshard/caddy-pgshard/internal/pgerr"
	"github.com/caddy-pgshard/caddy-pgshard/internal/sqltext"
)

// Password is a role's password in the clear, at SQL[start:end] of a DDLPlan.
type Password struct {
	Value      string
	start, end int
}

// storedPassword matches what Postgres stores as it is given.
var storedPassword = regexp.MustCompile(`^(md5[0-9a-f]{32}|SCRAM-SHA-256\$\d+:[^$:]+\$[^$:]+:[^$:]+|)$`)

// WithVerifiers returns the statement with one verifier in place of each of its Passwords.
func (d *DDLPlan) WithVerifiers(verifiers []string) string {
	var sql strings.Builder
	done := 0
	for i, password := range d.Passwords {
		sql.WriteString(d.SQL[done:password.start] + " " + sqltext.Literal(verifiers[i]))
		done = password.end
	}
	return sql.String() + d.SQL[done:]
}

// passwordsIn finds the passwords of CREATE ROLE or ALTER ROLE.
func passwordsIn(l lexer) (passwords []Password) {
	for l.until("password"); l.peek().kind != endToken; l.until("password") {
		tok := l.peek()
		if value, ok := l.stringValue(tok); ok && !storedPassword.MatchString(value) {
			passwords = append(passwords, Password{value, tok.start, tok.end})
		}
	}
	return passwords
}

func isRoleDDL(l lexer) bool {
	l.next()
	return !l.take("user", "mapping") && (l.take("role") || l.take("user") || l.take("group"))
}

// passwords finds the passwords of the role statements in a DO block's text.
func (b *body) passwords(text *Text) (passwords []Password, err error) {
	refusal := pgerr.Refuse("each node would store another verifier for the password that this DO block sets",
		"Set the password with ALTER ROLE, outside the block.")
	for _, l := range b.computedDDL {
		if isRoleDDL(l) && slices.Contains(l.keywords(), "password") {
			return nil, refusal
		}
	}
	for _, l := range b.ddl {
		if !isRoleDDL(l) {
			continue
		}
		for _, password := range passwordsIn(l) {
			// Only code in dollar quotes stands in the statement as it runs.
			offset := bytes.Index(text.SQL, l.src)
			if offset < 1 || text.SQL[offset-1] != '$' {
				return nil, refusal
			}
			passwords = append(passwords, Password{password.Value, offset + password.start, offset + password.end})
		}
	}
	return passwords, nil
}
