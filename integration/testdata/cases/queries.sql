-- quoted-and-qualified-names
SELECT public.accounts.id, "P".name FROM public.accounts JOIN products "P" ON "P".id = public.accounts.id * 2 WHERE public.accounts.id < 9
-- renamed-columns
SELECT x, y FROM accounts a (x, y) JOIN devices d (z, owner) ON owner = x WHERE x < 20
-- star-over-joins
SELECT * FROM devices FULL JOIN clicks USING (account_id) WHERE account_id < 4
SELECT * FROM orders NATURAL JOIN eu_invoices
SELECT j.* FROM (devices JOIN eu_invoices USING (account_id)) j (a, b) WHERE a < 9
-- repeated-column-names ordered
SELECT * FROM (SELECT id, id, name FROM accounts ORDER BY 1 LIMIT 3) s, (SELECT max(id) FROM products) p ORDER BY 1
-- no-columns
SELECT FROM accounts WHERE id < 9
SELECT count(*) FROM (SELECT FROM accounts LIMIT 7) s, products
-- whole-rows
SELECT a, to_json(d), pg_typeof(a)::text FROM accounts a LEFT JOIN devices d ON d.account_id = a.id WHERE a.id < 9
SELECT row(d.*), d IS NULL FROM products p LEFT JOIN devices d ON d.account_id = p.id * 9
-- anonymous-records ordered
SELECT (id, name) FROM accounts ORDER BY name, id LIMIT 4
SELECT (id, name) FROM accounts ORDER BY id DESC LIMIT 4
SELECT (country, id % 2), count(*) FROM accounts GROUP BY 1 ORDER BY 1
SELECT count(DISTINCT (country, id % 3)) FROM accounts
-- rows-of-subqueries
SELECT json_agg(s ORDER BY id) FROM (SELECT id, tags FROM accounts WHERE id < 6) s
-- system-columns
SELECT o.tableoid::regclass::text, count(o.ctid) FROM orders o JOIN products p ON p.id = o.id GROUP BY 1
SELECT o.tableoid::regclass::text, count(*) FROM countries c LEFT JOIN orders o ON o.note = c.name OR o.id = 8 GROUP BY 1
-- operator-precedence
SELECT (name IS NULL) = (country IS NULL), (NOT id > 3) IS NULL, -(id - 1), (id + 1)::text, (id IN (1, 2)) = true, 2 ^ (-id), (tags || 'x'::text)[1], (created AT TIME ZONE 'UTC')::date, (ARRAY[id, 1])[1], (id BETWEEN 1 AND 2) IS TRUE FROM accounts WHERE id < 5
-- special-syntax
SELECT extract(year FROM created), substring(name FROM 2 FOR 3), trim(BOTH 'a' FROM name), position('a' IN name), overlay(name PLACING 'x' FROM 2), name SIMILAR TO '%(a|b)%', name LIKE 'a!%' ESCAPE '!', N'abc', char 'abc', 'abc'::char(2), B'101', interval '1' day, interval '1.234' second(1), 1.5::float(24), country::bpchar, normalize(name, NFC), (created, created) OVERLAPS (created, created), U&'\0061' FROM accounts WHERE id < 5
-- arrays-keep-their-shape ordered
SELECT ARRAY[tags, tags], '[2:3]={1,2}'::int[] FROM accounts WHERE id < 9 ORDER BY name LIMIT 5
-- settings-do-not-change-what-travels ordered
SET extra_float_digits = -10
SET datestyle = 'SQL, DMY'
SET intervalstyle = 'sql_standard'
SET timezone = 'Asia/Kolkata'
SELECT x[1] = 1 / 3::float8, r, i FROM (SELECT ARRAY[1 / 3::float8] x, tstzrange(created, NULL) r, ARRAY[interval '-1 day +2 hours' * id] i FROM accounts ORDER BY name LIMIT 3) s
-- not-a-number scatter ordered
SELECT CASE id % 5 WHEN 0 THEN 'NaN' WHEN 1 THEN '-Infinity' WHEN 2 THEN NULL ELSE 7 - id::float8 END AS f, id FROM accounts ORDER BY f DESC NULLS LAST, id
-- long-merge-in-a-collation scatter ordered
SELECT name || g, status FROM accounts JOIN orders ON account_id = accounts.id, generate_series(1, 12) g ORDER BY 2 DESC, 1 NULLS FIRST OFFSET 3
-- sort-using scatter ordered
SELECT name FROM accounts WHERE name IS NOT NULL ORDER BY name USING ~>~ LIMIT 9
-- odd-limits scatter ordered
SELECT id FROM accounts ORDER BY id LIMIT 0
SELECT id FROM accounts ORDER BY id LIMIT ALL OFFSET 297
SELECT id FROM accounts ORDER BY id LIMIT 9223372036854775807 OFFSET 297
SELECT id FROM accounts ORDER BY id LIMIT 1 + 1 OFFSET NULL
SELECT id FROM accounts ORDER BY id LIMIT 2.6
SELECT id FROM accounts ORDER BY id LIMIT '3'
-- limit-from-a-subquery ordered
SELECT id FROM accounts ORDER BY id LIMIT (SELECT count(*) / 20 FROM products)
-- negative-limits
SELECT id FROM accounts LIMIT -1
SELECT id FROM accounts OFFSET $1 \bind -1
-- equal-literals-in-one-shape
SELECT id % 2, count(*) FROM orders GROUP BY id, id % 2
SELECT id % 2, count(*) FROM orders GROUP BY id, id % 3
SELECT id % 2 FROM orders GROUP BY id % 2
SELECT id % 2 FROM orders GROUP BY id % 3
-- input-name-wins-in-group-by scatter
SELECT id % 2 AS id, count(*) FROM orders GROUP BY id
-- more-aggregates scatter
SELECT avg(placed - '2026-01-01'), sum(placed - '2026-01-01'), avg(weight::real), variance(id), stddev(account_id), var_samp(total) FILTER (WHERE account_id = 1), stddev_pop(3), min(status), bit_xor(id), every(id > 0), sum(total::money) FROM orders
-- integer-totals scatter
SELECT count(*), sum(id), min(-id), max(account_id), max(id) FILTER (WHERE false) FROM orders
-- having-without-groups scatter
SELECT 1 FROM orders HAVING count(*) > 5
SELECT 1 FROM orders HAVING true
-- aggregate-of-an-outer-query
SELECT status, (SELECT count(*) FROM products WHERE price < max(o.total) / 10) FROM orders o GROUP BY status
-- window-over-groups ordered
SELECT status, sum(sum(total)) OVER (ORDER BY status) FROM orders GROUP BY status ORDER BY status
-- primary-key-in-a-gather
SELECT a.*, count(d.id) FROM accounts a LEFT JOIN devices d ON d.account_id = a.id GROUP BY a.id
SELECT c.name, to_jsonb(c), count(a.id) FROM countries c LEFT JOIN accounts a ON a.country = c.code GROUP BY c.code
-- null-group-of-an-outer-join scatter
SELECT o.account_id, count(*) FROM accounts a LEFT JOIN orders o ON o.account_id = a.id GROUP BY 1
-- colocated-full-join scatter
SELECT a.id, o.id FROM accounts a FULL JOIN orders o ON o.account_id = a.id AND o.id = 3
-- colocated-union scatter
SELECT id FROM accounts UNION ALL SELECT account_id FROM clicks
-- constants-in-a-set-operation
SELECT NULL, 'paid' FROM accounts WHERE id < 5 UNION ALL (SELECT id, status FROM orders ORDER BY placed LIMIT 2)
-- order-of-a-subquery
SELECT array_agg(id) FROM (SELECT id FROM accounts ORDER BY balance, id) s
SELECT ARRAY(SELECT name FROM products ORDER BY price DESC)
-- set-returning-functions
SELECT unnest(tags) AS tag, count(*) FROM accounts GROUP BY 1
SELECT key, count(*) FROM accounts, jsonb_each(meta) GROUP BY key
SELECT DISTINCT unnest(tags) FROM accounts ORDER BY 1 LIMIT 3
SELECT g, name FROM generate_series(298, 302) g LEFT JOIN accounts ON id = g
-- volatile-subquery-runs-once
SELECT count(DISTINCT r) FROM accounts, (SELECT random() AS r) s
SELECT count(DISTINCT r) FROM accounts, random() r
WITH s AS (SELECT random() AS r FROM products) SELECT count(*) FROM s a JOIN s b USING (r)
-- system-tables
SELECT count(*) FROM orders o JOIN pg_class c ON c.oid = 'accounts'::regclass AND c.relname::text > o.note
SELECT count(*) FROM accounts a JOIN information_schema.tables t ON t.table_name = 'orders' AND a.id < 5
-- temporary-table
CREATE TEMPORARY TABLE wanted AS SELECT generate_series(1, 9) AS id
SELECT to_json(w), a.name FROM wanted w JOIN accounts a USING (id)
-- temporary-view
CREATE TEMPORARY VIEW cheap AS SELECT * FROM products WHERE price < 20
SELECT count(*) FROM cheap
SELECT * FROM cheap WHERE id = 3
-- correlated-lookups
SELECT p.id, (SELECT array_agg((placed, weight, status, note) ORDER BY placed) FROM orders o WHERE o.id = p.id AND account_id < 99) FROM products p
SELECT c.ms, a.* FROM clicks c LEFT JOIN LATERAL (SELECT * FROM accounts WHERE id = c.account_id LIMIT 1) a ON true
SELECT count(*) FROM pages WHERE NOT EXISTS (SELECT FROM clicks WHERE url = path AND ms > hits)
-- where-current-of
BEGIN
DECLARE c CURSOR FOR SELECT id FROM orders WHERE account_id = 8 AND id = 2 FOR UPDATE
FETCH c
UPDATE orders SET note = 'here' WHERE CURRENT OF c RETURNING account_id, id
ROLLBACK
-- now-as-a-literal
SELECT count(DISTINCT t) FROM (SELECT timestamp 'now' AS t FROM accounts) s
-- system-table-in-a-transaction
BEGIN
SELECT count(*) FROM orders o JOIN pg_class c ON c.oid = 'accounts'::regclass AND c.relname::text > o.note
COMMIT
-- exists-in-a-replicated-table scatter
SELECT id FROM accounts WHERE EXISTS (SELECT FROM countries WHERE name = 'Japan') AND country = (SELECT code FROM countries ORDER BY code DESC LIMIT 1)
-- cursor-after-an-error
BEGIN
DECLARE c NO SCROLL CURSOR FOR SELECT id FROM accounts ORDER BY id
SAVEPOINT s
FETCH PRIOR c
ROLLBACK TO s
FETCH c
ROLLBACK
-- nested-ctes
WITH a AS (SELECT * FROM accounts WHERE id < 50), b AS (SELECT a.id, count(d.id) AS n FROM a LEFT JOIN devices d ON d.account_id = a.id GROUP BY 1) SELECT * FROM b WHERE n >= (WITH a AS (SELECT avg(n) AS m FROM b) SELECT m FROM a)
WITH RECURSIVE r (id, depth) AS (SELECT id, 0 FROM products WHERE id < 4 UNION SELECT o.id, depth + 1 FROM r JOIN orders o ON o.account_id = r.id WHERE depth < 3) CYCLE id SET looped USING path SELECT id, depth, looped FROM r
WITH o AS (SELECT * FROM orders) SELECT status, count(*), (SELECT count(*) FROM o) FROM o GROUP BY 1
-- values-and-arrays-as-tables
SELECT v.n, a.name FROM (VALUES (1, 'x'), (2, 'y'), (999, 'z')) v (id, n) LEFT JOIN accounts a USING (id)
SELECT u.ord, a.name FROM unnest($1::int8[]) WITH ORDINALITY u (id, ord) JOIN accounts a USING (id) ORDER BY 1 \bind {5,3,9}
VALUES ((SELECT count(*) FROM accounts), (SELECT max(name) FROM products))
SELECT x.* FROM accounts a, jsonb_to_record(meta) AS x (tier int) ORDER BY a.name LIMIT 3
SELECT (jsonb_each_text(meta)).* FROM accounts ORDER BY value DESC, id LIMIT 3
-- grouping-sets
SELECT status, id % 2, grouping(status, id % 2), count(DISTINCT note), avg(total) FROM orders GROUP BY GROUPING SETS ((status, id % 2), (status), ())
SELECT count(*) FROM orders WHERE false GROUP BY ()
SELECT 'x', count(*) FROM orders WHERE false GROUP BY 1
SELECT 'x' AS k, count(*) FROM orders GROUP BY k
SELECT account_id, status, count(*) FROM orders GROUP BY account_id, CUBE (status)
-- subquery-in-groups
SELECT (SELECT name FROM countries WHERE code = a.country), count(*) FROM accounts a GROUP BY 1
SELECT country, (SELECT name FROM countries WHERE code = country), sum((SELECT count(*) FROM orders WHERE account_id = a.id)) FROM accounts a GROUP BY country
-- distinct-on-an-expression ordered
SELECT DISTINCT ON (id % 3, status) account_id FROM orders ORDER BY id % 3, status, placed LIMIT 5 OFFSET 1
SELECT DISTINCT ON (account_id) id FROM orders ORDER BY account_id, placed DESC LIMIT 5
SELECT DISTINCT upper(note) FROM orders ORDER BY upper(note) DESC
-- one-clock-in-a-transaction
BEGIN
CREATE TEMPORARY TABLE began ON COMMIT DROP AS SELECT now() AS t
SELECT bool_and(now() = t), bool_and(current_timestamp = t), bool_and(localtime(2) = t::time(2)) FROM accounts, began
COMMIT
-- gather-sees-own-writes
BEGIN
UPDATE products SET name = 'mine' WHERE id < 30
SELECT p.name, count(*) FROM order_lines l JOIN products p ON p.id = l.product_id WHERE l.account_id = 8 GROUP BY 1
ROLLBACK
-- locks-in-a-gather
BEGIN
SELECT l.line, p.name FROM order_lines l JOIN products p ON p.id = l.product_id WHERE l.account_id = 8 FOR UPDATE
SELECT a.id FROM accounts a JOIN countries c ON c.code = a.country ORDER BY a.name LIMIT 3 FOR SHARE SKIP LOCKED
COMMIT
-- parameters-in-a-gather
SELECT o.id, p.name FROM orders o JOIN products p ON p.id = o.id + $1 WHERE o.status = $2 AND o.account_id = ANY($3) \bind 2 paid {7,8,17}
-- cursor-on-one-node ordered
BEGIN
DECLARE c SCROLL CURSOR FOR SELECT id, status FROM orders WHERE account_id = 8 ORDER BY id
FETCH LAST FROM c
FETCH BACKWARD 2 FROM c
DECLARE c CURSOR FOR SELECT 1
ROLLBACK
-- cursor-forward ordered
BEGIN
DECLARE c NO SCROLL CURSOR FOR SELECT name, tags, created FROM accounts ORDER BY name, id
FETCH c
MOVE 3 c
SET LOCAL datestyle = 'German'
FETCH ABSOLUTE 9 c
FETCH RELATIVE 2 c
SAVEPOINT s
DECLARE d CURSOR FOR SELECT id FROM products ORDER BY id
ROLLBACK TO s
FETCH 280 c
FETCH ALL c
FETCH c
CLOSE c
FETCH d
ROLLBACK
-- cursor-keeps-its-snapshot ordered
BEGIN
DECLARE c CURSOR FOR SELECT id, name FROM products ORDER BY id
DELETE FROM products
FETCH ALL c
FETCH PRIOR FROM nothing
ROLLBACK
-- cursor-scroll-and-hold ordered
DECLARE c SCROLL CURSOR WITH HOLD FOR SELECT id, (name, balance) FROM accounts ORDER BY id
FETCH LAST c
BEGIN
FETCH BACKWARD 3 c
ROLLBACK
FETCH ABSOLUTE 5 c
CLOSE ALL
FETCH c
-- cursor-needs-a-transaction
DECLARE c CURSOR FOR SELECT id FROM accounts
-- sql-text-in-a-builtin refused
SELECT query_to_xml('SELECT count(*) FROM accounts', false, false, '')
