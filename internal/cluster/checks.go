package cluster

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// The Postgres versions that nodes may run.
const (
	oldestMajor = 15
	newestMajor = 18
)

// unfitError says why a server cannot be the node that the config takes it for.
type unfitError struct{ problem, remedy string }

func (e *unfitError) Error() string { return e.problem + "; " + e.remedy }

var errNotSuperuser = &unfitError{"the service role is not a superuser", "run ALTER ROLE ... SUPERUSER there"}

// facts is what a server says of itself.
type facts struct {
	Major       int    `json:"major"`
	Superuser   bool   `json:"superuser"`
	Standby     bool   `json:"standby"`
	MaxPrepared int    `json:"max_prepared"`
	Encoding    string `json:"encoding"`
	Locale      string `json:"locale"`
	// identity is nil if no proxy has used the database.
	identity *identity
}

// The column of the ICU locale was renamed in Postgres 17.
const factsQuery = `
SELECT json_build_object(
    'major', current_setting('server_version_num')::int / 10000,
    'superuser', current_setting('is_superuser')::boolean,
    'standby', pg_is_in_recovery(),
    'max_prepared', current_setting('max_prepared_transactions')::int,
    'encoding', pg_encoding_to_char(encoding),
    'locale', concat_ws(' ', coalesce(j ->> 'datlocale', j ->> 'daticulocale'), j ->> 'daticurules',
        format('(provider %s, LC_COLLATE %s, LC_CTYPE %s)', j ->> 'datlocprovider', datcollate, datctype)))
FROM pg_database d, to_jsonb(d) j WHERE datname = current_database()`

func readFacts(ctx context.Context, conn *pgx.Conn) (*facts, error) {
	f := new(facts)
	err := conn.QueryRow(ctx, factsQuery).Scan(f)
	if err == nil && f.Superuser {
		f.identity, err = readIdentity(ctx, conn)
	}
	return f, err
}

// check refuses a server that lacks what a node needs. A cluster of one never prepares.
func (f *facts) check(alone bool) error {
	switch {
	case f.Major < oldestMajor || f.Major > newestMajor:
		return &unfitError{fmt.Sprintf("it runs Postgres %d", f.Major), fmt.Sprintf("use %d to %d", oldestMajor, newestMajor)}
	case !f.Superuser:
		return errNotSuperuser
	case f.Standby:
		return &unfitError{"it is a standby", "give the primary's address, and list standbys on `replica` lines"}
	case f.MaxPrepared == 0 && !alone:
		return &unfitError{"max_prepared_transactions is 0",
			"add the line `max_prepared_transactions = 100` to its postgresql.conf and restart it"}
	}
	return nil
}

// agree refuses a server that could answer otherwise than the home node.
func (f *facts) agree(home *facts) error {
	switch {
	case f.Major != home.Major:
		return &unfitError{fmt.Sprintf("it runs Postgres %d, and the home node %d", f.Major, home.Major), "use one major version on all nodes"}
	case f.Encoding != home.Encoding:
		return &unfitError{fmt.Sprintf("its database has encoding %s, and the home node's %s", f.Encoding, home.Encoding),
			"create it again with the same encoding"}
	case f.Locale != home.Locale:
		return &unfitError{fmt.Sprintf("its database has collation %s, and the home node's %s", f.Locale, home.Locale),
			"create it again with the same locale"}
	}
	return nil
}
