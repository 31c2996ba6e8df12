package integration

import (
	"testing"

	"github.com/caddy-pgshard/caddy-pgshard/integration/harness"
)

func TestReadsThroughCode(t *testing.T) {
	shop := harness.ShopWith(t, harness.Config{Catalog: "function spent account accounts\ntable odd hash id\ntable other.products hash id"})
	shop.Setup(t,
		"CREATE FUNCTION spent(account bigint) RETURNS numeric STABLE LANGUAGE sql AS 'SELECT sum(total) FROM orders WHERE account_id = account'",
		"CREATE FUNCTION lines(account bigint) RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM order_lines WHERE account_id = account'",
		"CREATE FUNCTION setting(wanted text) RETURNS int STABLE LANGUAGE sql AS 'SELECT value FROM settings WHERE name = wanted'",
		"CREATE AGGREGATE product(numeric) (SFUNC = numeric_mul, STYPE = numeric)",
		"CREATE DOMAIN positive AS numeric(4,1) NOT NULL CHECK (VALUE > 0)",
		"CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
		"CREATE TABLE odd (id int PRIMARY KEY, amount positive, doc json, word text COLLATE folded)",
		`INSERT INTO odd VALUES (1, 1.5, '{"a":  1}', 'SITE1'), (2, 2, '[]', 'site1'), (3, 3, NULL, 'Site2'), (4, 4, '4', 'sITE2')`,
		"CREATE SEQUENCE counter", "CREATE SCHEMA other",
		"CREATE TABLE other.products (id int PRIMARY KEY, name text)",
		"INSERT INTO other.products VALUES (1, 'x'), (2, 'y'), (3, 'z')")
	for _, c := range [][]string{
		{"single", "SELECT spent(8)"},
		{"single", "SELECT spent(account => $1) \\bind 17"},
		{"scatter", "SELECT id, spent(id) FROM accounts"},
		{"refused", "SELECT spent(id) FROM products"},
		{"refused", "SELECT lines(8)"},
		{"refused", "SELECT lines(id) FROM accounts"},
		{"single", "SET pgshard.key = 'accounts:8'", "SELECT lines(8)"},
		{"", "SELECT id, setting('vip') FROM accounts"},
		{"", "SELECT id FROM accounts WHERE id < setting('vip') AND country = 'DE'"},
		{"", "SELECT count(DISTINCT nextval('counter')) FROM accounts"},
		{"", "SELECT set_config('app.seen', 'yes', false) FROM accounts WHERE id < 9", "SELECT current_setting('app.seen') FROM accounts WHERE id < 9"},
		{"scatter", "SELECT product(price) FROM products WHERE id < 9"},
		{"", "SELECT array_agg(amount ORDER BY amount), pg_typeof(min(amount))::text FROM odd"},
		{"", "SELECT o.amount, pg_typeof(o.amount)::text FROM products p LEFT JOIN odd o ON o.id = p.id + 1 ORDER BY p.name LIMIT 5"},
		{"", "SELECT o.*, count(c.ms) FROM odd o FULL JOIN clicks c ON c.account_id = o.id GROUP BY o.id"},
		{"", "SELECT count(DISTINCT word) FROM odd"},
		{"", "SELECT o.id, count(*) FROM odd o JOIN pages p ON p.site = o.word AND p.path = '/p/1' GROUP BY 1"},
		{"", "SELECT public.products.name, other.products.name FROM public.products FULL JOIN other.products ON other.products.id = public.products.id + 1"},
	} {
		shop.Compare(t, c[0], c[1:]...)
	}
}

func TestReadsKeepRights(t *testing.T) {
	shop := harness.Shop(t)
	role := shop.Role(t, "reader")
	shop.Setup(t,
		"GRANT SELECT ON orders, products, clicks, paid_orders, settings TO "+role,
		"GRANT SELECT (id, country) ON accounts TO "+role,
		"ALTER TABLE orders ENABLE ROW LEVEL SECURITY",
		"CREATE POLICY own ON orders USING (account_id % 10 = current_setting('app.digit')::int)",
		"ALTER TABLE clicks ENABLE ROW LEVEL SECURITY",
		"CREATE POLICY busy ON clicks USING (ms > (SELECT avg(id) FROM products))",
		"CREATE VIEW labels AS SELECT account_id, label FROM devices",
		"CREATE VIEW label_counts AS SELECT account_id, count(*) FROM devices GROUP BY 1",
		"CREATE VIEW order_counts AS SELECT status, count(*) FROM orders GROUP BY 1",
		"CREATE VIEW my_counts WITH (security_invoker) AS SELECT status, count(*) FROM orders GROUP BY 1",
		"CREATE VIEW category_counts AS SELECT category, count(*) FROM products GROUP BY 1",
		"GRANT SELECT ON labels, label_counts, order_counts, my_counts TO "+role)
	shop.Compare(t, "scatter", "SELECT count(*) FROM clicks")
	session := shop.SessionAs(t, role)
	session.Compare(t, "", "SET app.digit = 7")
	for _, c := range [][2]string{
		{"", "SELECT count(*) FROM orders"},
		{"", "SELECT count(*) FROM products p FULL JOIN orders o ON o.id = p.id"},
		{"", "SELECT a.country, count(*) FROM accounts a FULL JOIN products p USING (id) GROUP BY 1"},
		{"", "SELECT a.name FROM accounts a FULL JOIN products p USING (id)"},
		{"", "SELECT count(*) FROM products p JOIN devices d ON d.account_id = p.id"},
		{"", "SELECT count(*) FROM paid_orders FULL JOIN labels USING (account_id)"},
		{"", "SELECT * FROM my_counts"},
		{"", "SELECT * FROM category_counts"},
		{"refused", "SELECT * FROM label_counts"},
		{"refused", "SELECT * FROM order_counts"},
		{"refused", "SELECT count(*) FROM clicks"},
	} {
		session.Compare(t, c[0], c[1])
	}
}
