package clients

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

func TestPgx(t *testing.T) {
	check(t, func(t *testing.T, url string) string {
		p := &pgxProgram{transcript{t: t}, pgtest.Connect(t, url)}
		p.migrate()
		p.create()
		p.query("SELECT * FROM accounts WHERE id = $1", 7)
		p.query("SELECT * FROM accounts WHERE id = ANY($1) ORDER BY id", []int{1, 2, 3, 4})
		p.query("UPDATE accounts SET tier = $1, history = $2 WHERE id % 4 = 0 RETURNING tier, history", "paid", []string{"free", "paid"})
		p.query("DELETE FROM accounts WHERE id > $1", 18)
		p.transact()
		p.listen()
		p.query("SELECT tier, count(*), sum(balance)::text FROM accounts GROUP BY tier ORDER BY tier")
		p.query("SELECT name, item FROM accounts a JOIN orders o ON o.account_id = a.id ORDER BY a.id LIMIT $1", 5)
		return p.String()
	})
}

type pgxProgram struct {
	transcript
	conn *pgx.Conn
}

func (p *pgxProgram) query(sql string, args ...any) {
	p.t.Helper()
	rows, _ := p.conn.Query(p.t.Context(), sql, args...)
	values, err := pgx.CollectRows(rows, pgx.RowToMap)
	p.must(err)
	p.print(sql, values, rows.CommandTag())
}

// migrate also registers the enum, so that it and its arrays travel in binary.
func (p *pgxProgram) migrate() {
	pgtest.Exec(p.t, p.conn, harness.ReadFile(p.t, schemaPath))
	types, err := p.conn.LoadTypes(p.t.Context(), []string{"tier", "_tier"})
	p.must(err)
	p.conn.TypeMap().RegisterTypes(types)
}

func (p *pgxProgram) create() {
	var batch pgx.Batch
	var orders [][]any
	for id := 1; id <= 20; id++ {
		batch.Queue("INSERT INTO accounts (id, name) VALUES ($1, $2)", id, fmt.Sprint("account ", id))
		orders = append(orders, []any{id, fmt.Sprint("item ", id)})
	}
	p.must(p.conn.SendBatch(p.t.Context(), &batch).Close())
	copied, err := p.conn.CopyFrom(p.t.Context(), pgx.Identifier{"orders"}, []string{"account_id", "item"}, pgx.CopyFromRows(orders))
	p.must(err)
	p.print("copied", copied)

	var failing pgx.Batch
	for _, id := range []int{31, 32, 33, 1, 34} {
		failing.Queue("INSERT INTO accounts (id, name) VALUES ($1, 'undone')", id)
	}
	err = p.conn.SendBatch(p.t.Context(), &failing).Close()
	p.print("failed batch", harness.WantError(p.t, err, "23505").ConstraintName)
}

func (p *pgxProgram) transact() {
	ctx := p.t.Context()
	p.must(pgx.BeginFunc(ctx, p.conn, func(tx pgx.Tx) error {
		p.query("UPDATE accounts SET balance = balance - $1 WHERE id = $2", 5, 1)
		err := pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
			_, err := savepoint.Exec(ctx, "UPDATE accounts SET balance = balance / (id - $1)", 9)
			return err
		})
		p.print("failed savepoint", harness.WantError(p.t, err, "22012").Message)
		p.query("UPDATE accounts SET balance = balance + $1 WHERE id BETWEEN 2 AND 6", 1)
		return nil
	}))
}

func (p *pgxProgram) listen() {
	p.query("LISTEN news")
	p.query("SELECT pg_notify('news', $1)", "hello")
	notification, err := p.conn.WaitForNotification(p.t.Context())
	p.must(err)
	p.print("notified", notification.Payload)
}
