package integration

import (
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
	"github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest"
)

func TestNewerSyntax(t *testing.T) {
	shop := harness.Shop(t)
	if pgtest.Value[int](t, shop.Connect(t), "SELECT current_setting('server_version_num')::int / 10000") < 18 {
		t.Skip("needs Postgres 18")
	}
	shop.Setup(t, "CREATE VIEW tiers AS SELECT id, tier FROM accounts, json_table(meta, '$' COLUMNS (tier int)) t")
	for _, c := range [][2]string{
		{"single", "SELECT json_value(meta, '$.tier' RETURNING int) FROM accounts WHERE id = 2"},
		{"single", "SELECT * FROM tiers WHERE id = 2"},
		{"scatter", "SELECT json_value(meta FORMAT JSON, '$.no' RETURNING int DEFAULT 1 ON EMPTY), count(*) FROM accounts GROUP BY 1"},
		{"scatter", "SELECT json_value(meta FORMAT JSON, '$.no' RETURNING int DEFAULT 2 ON EMPTY), count(*) FROM accounts GROUP BY 1"},
		{"scatter", `SELECT sum(json_value(meta, '$.tier + $x + $Y' PASSING id % 2 AS x, 3 AS "Y" RETURNING int)) FROM accounts`},
		{"", "SELECT json_exists(json_query(meta, '$' WITHOUT WRAPPER), '$.tier' FALSE ON ERROR) FROM accounts"},
		{"", "SELECT sum(tier) FROM tiers JOIN products p ON p.id = tiers.id + 1"},
		{"", "SELECT t.* FROM accounts a JOIN products p ON p.id = a.id + 1, json_table(meta, '$' AS root PASSING p.name AS n COLUMNS (n text PATH '$n')) t"},
		{"", "UPDATE countries SET name = name || '!' RETURNING old.name, new.*"},
		{"", "UPDATE accounts a SET balance = p.price FROM products p WHERE p.id = a.id + 1 RETURNING new.balance - old.balance, old.*"},
		{"refused", "UPDATE products SET id = id + 100 RETURNING old.id"},
		{"refused", "UPDATE accounts SET name = name RETURNING (SELECT count(*) FROM clicks WHERE account_id = old.id)"},
	} {
		shop.Compare(t, c[0], c[1])
	}
	shop.CompareTables(t)
}
