package clients

import (
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/lib/pq"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
)

func TestLibPq(t *testing.T) {
	check(t, func(t *testing.T, url string) string {
		p := &pqProgram{transcript: transcript{t: t}}
		var err error
		p.db, err = sql.Open("postgres", url)
		p.must(err)
		defer p.db.Close()

		p.exec(harness.ReadFile(t, schemaPath))
		p.batch("INSERT INTO accounts (id, name) VALUES ($1, $2)", false)
		p.batch("COPY orders (account_id, item) FROM STDIN", true)
		p.value("SELECT history FROM accounts WHERE id = $1", 7)
		p.exec("UPDATE accounts SET tier = $1 WHERE id = ANY($2)", "paid", pq.Array([]int64{1, 2, 3, 4}))
		p.exec("DELETE FROM accounts WHERE id > $1", 18)
		p.rollBack()
		p.value("SELECT string_agg(name || tier || item, ',' ORDER BY a.id) FROM accounts a JOIN orders o ON o.account_id = a.id")
		p.value("SELECT sum(balance) FROM accounts")
		return p.String()
	})
}

type pqProgram struct {
	transcript
	db *sql.DB
}

func (p *pqProgram) exec(query string, args ...any) {
	p.t.Helper()
	result, err := p.db.Exec(query, args...)
	p.must(err)
	affected, _ := result.RowsAffected() // DDL has no count
	p.print(query, affected)
}

func (p *pqProgram) value(query string, args ...any) {
	p.t.Helper()
	var value string
	p.must(p.db.QueryRow(query, args...).Scan(&value))
	p.print(query, value)
}

// batch runs a prepared statement for twenty keys in one transaction.
func (p *pqProgram) batch(query string, isCopy bool) {
	tx, err := p.db.Begin()
	p.must(err)
	statement, err := tx.Prepare(query)
	p.must(err)
	for id := 1; id <= 20; id++ {
		_, err = statement.Exec(id, fmt.Sprint("text ", id))
		p.must(err)
	}
	if isCopy {
		_, err = statement.Exec() // ends the data
		p.must(err)
	}
	p.must(statement.Close())
	p.must(tx.Commit())
}

func (p *pqProgram) rollBack() {
	tx, err := p.db.Begin()
	p.must(err)
	_, err = tx.Exec("UPDATE accounts SET balance = 0")
	p.must(err)
	_, err = tx.Exec("INSERT INTO accounts (id, name) VALUES ($1, 'taken')", 1)
	failure, ok := errors.AsType[*pq.Error](err)
	if !ok {
		p.t.Fatalf("a duplicate key gave %v", err)
	}
	p.print("duplicate", failure.Code, failure.Constraint, failure.Detail)
	p.must(tx.Rollback())
}
