-- insert-spellings-of-a-key ordered
INSERT INTO products VALUES (' 201 ', 'a'), (202.4, 'b'), (- -203, 'c'), ('204'::int2, 'd'), (E'20\065', 'e'), (-206, 'f'), ((207), 'g'), (208::numeric, 'h'), (2e3, 'i') RETURNING id, name
-- insert-with-comments-and-brackets ordered
insert /* a */ into PUBLIC."accounts" as a (id, tags, meta, name) values (3001, ARRAY['a,b', ')'], '{"a": [1, 2]}', $$), ($$), /* ), */ (3002, '{}', NULL, concat('x', ',')), (3003, DEFAULT, (DEFAULT), 'returning') returning a.*
-- insert-parts-of-columns
INSERT INTO accounts (id, tags[1], tags[2]) VALUES (3011, 'a', 'b'), (3012, 'c', 'd'), (3013, 'e', 'f'), (3014, 'g', 'h')
INSERT INTO accounts (id, tags[3], tags[4]) VALUES (3015, 'a', 'b'), (3016, 'c', 'd'), (3017, 'e', 'f'), (3018, 'g', 'h')
-- insert-do-nothing ordered
INSERT INTO orders (account_id, id) VALUES (8, 1), (2, 50), (8, 50), (5, 1), (7, 50), (5, 50), (2, 50), (4, 50), (8, 51), (1, 50) ON CONFLICT DO NOTHING RETURNING account_id, id
-- insert-do-update-where ordered
INSERT INTO products VALUES (9, 'x'), (301, 'x'), (2, 'x'), (4, 'x'), (302, 'x'), (3, 'x'), (6, 'x') ON CONFLICT (id) DO UPDATE SET id = excluded.id, name = 'y' WHERE products.id % 3 = 0 RETURNING id, name, xmax::text = '0'
-- insert-select-do-nothing ordered
INSERT INTO products (id, name) SELECT i, 'n' FROM generate_series(70, 50, -1) i ON CONFLICT DO NOTHING RETURNING id
-- upsert-twice
INSERT INTO products VALUES (1, 'x'), (2, 'x'), (3, 'x'), (4, 'x'), (1, 'y') ON CONFLICT (id) DO UPDATE SET name = excluded.name
-- upsert-of-the-key refused
INSERT INTO products VALUES (1, 'x'), (2, 'x') ON CONFLICT (id) DO UPDATE SET id = products.id + 700
-- insert-mistakes
INSERT INTO products VALUES (401, 'a'), (402, 'b', 'c')
INSERT INTO products (id, name) VALUES (401 + 0, 'a'), (true, 'b')
INSERT INTO products (id, name) VALUES (401, 'a'), ('abc', 'b')
INSERT INTO products (id, name) VALUES (401, 'a'), (402, repeat('long', 20))
INSERT INTO products (id, name) SELECT i, repeat('long', 20) FROM generate_series(401, 409) i
INSERT INTO products (id, name) VALUES (401, 'a'), (3000000000, 'b')
INSERT INTO products (id, name) VALUES (401, 'a'), (1 / 0, 'b')
INSERT INTO products (id, name) VALUES (401, 'a'), (NULL, 'b')
INSERT INTO products (id, name) VALUES (401, 'a'), (DEFAULT, 'b')
INSERT INTO products (name) VALUES ('a'), ('b')
INSERT INTO products (id, name) SELECT NULL, 'a'
INSERT INTO products (id, name) SELECT '1'::text, 'a'
INSERT INTO products DEFAULT VALUES
INSERT INTO products (id, nothing) VALUES (401, 1), (402, 2)
-- insert-null-parameter
INSERT INTO products VALUES ($1, 'a'), ($2, 'b') \bind 401 NULL
-- insert-computed-parameters ordered
INSERT INTO pages VALUES (lower($1), $2 || 'x', 1), ($1, $2, 2), ('é' || $1, '/ü', 3) RETURNING * \bind SITE /a
-- insert-subqueries
INSERT INTO products VALUES ((SELECT max(id) + 1000 FROM products), 'max', (SELECT name FROM accounts WHERE id = 9)), (411, 'b', (SELECT name FROM settings ORDER BY 1 LIMIT 1))
-- insert-values-with
WITH top AS (SELECT max(id) AS id FROM accounts) INSERT INTO products VALUES ((SELECT id + 5000 FROM top), 'top', DEFAULT), (412, 'b', DEFAULT)
-- insert-set-returning-values ordered
INSERT INTO products VALUES (generate_series(421, 429), 'series', DEFAULT) RETURNING id
-- insert-select-literals
INSERT INTO orders (account_id, id, status, total, placed, note) SELECT id, '77', 'paid', '1.005', '2026-01-02 03:04', NULL FROM products WHERE id < 20
-- insert-select-every-type
INSERT INTO accounts SELECT id + 4000, name, country, balance / 3, created, tags, meta FROM accounts WHERE id < 40
-- insert-select-under-lossy-settings
SET extra_float_digits = -5
SET DateStyle = 'SQL, DMY'
SET TimeZone = 'Asia/Kolkata'
INSERT INTO orders (account_id, id, weight, placed) SELECT account_id + 1, id + 200, weight / 7, placed FROM orders WHERE account_id < 30
-- insert-select-in-order ordered
INSERT INTO products (id, name) SELECT id + 6000, 'o' FROM accounts WHERE id < 30 ORDER BY balance DESC, id RETURNING id
-- insert-select-nothing
INSERT INTO products SELECT id, name FROM accounts WHERE false RETURNING id
-- insert-select-into-global
INSERT INTO settings SELECT 'a' || id, id FROM accounts WHERE id < 9
-- insert-select-into-random
INSERT INTO clicks SELECT id, name FROM accounts WHERE id < 9 UNION ALL SELECT value, name FROM settings
INSERT INTO clicks DEFAULT VALUES
-- insert-through-view
INSERT INTO paid_orders VALUES (1, 301, 5), (2, 301, 5), (3, 301, 5), (4, 301, 5) RETURNING *
-- one-now
CREATE TEMP TABLE seen (n bigint)
BEGIN
INSERT INTO accounts (id, created) VALUES (3101, now()), (3102, current_timestamp), (3103, now()), (3104, now()), (3105, now())
SELECT count(DISTINCT created) FROM accounts WHERE id BETWEEN 3101 AND 3105
UPDATE accounts SET created = now() WHERE id < 50
SELECT count(DISTINCT created) FROM accounts WHERE id < 50
ROLLBACK
-- update-from-values
UPDATE accounts a SET name = v.name FROM (VALUES (11, 'a'), (12, 'b'), (13, 'c'), (14, 'd')) v (id, name) WHERE a.id = v.id RETURNING a.id, v.name
-- update-scalar-subquery
UPDATE products SET price = (SELECT max(total) FROM orders), category = DEFAULT WHERE id % 7 = 0 RETURNING *
-- update-correlated-subquery
UPDATE products p SET price = price + (SELECT count(*) FROM order_lines l WHERE l.product_id = p.id) WHERE id < 30
-- update-several-columns
UPDATE products p SET (category, price) = (SELECT country, balance FROM accounts WHERE id = p.id + 1), (name) = ROW('row') WHERE id < 12
-- update-subquery-of-two-rows
UPDATE products SET price = (SELECT balance FROM accounts WHERE id < 3)
-- update-self-join
UPDATE accounts a SET balance = b.balance FROM accounts b WHERE b.id = a.id + 1 AND a.id < 60 RETURNING a.id, a.balance, b.name, b.id + a.id
-- update-returning-star
UPDATE devices d SET label = a.name FROM accounts a WHERE a.id = d.account_id AND a.id < 20 RETURNING *
-- update-returning-subquery
UPDATE products p SET name = 'r' WHERE id < 9 RETURNING id, (SELECT count(*) FROM order_lines WHERE product_id = p.id)
-- update-element
UPDATE accounts a SET tags[2] = p.name, meta['price'] = to_jsonb(p.price) FROM products p WHERE p.id = a.id AND p.id < 20
-- update-parameters
UPDATE products SET name = $1, price = $2 + value FROM settings WHERE settings.name = $3 AND id < $4 \bind p 1.5 vip 9
-- update-global-from-distributed
UPDATE settings SET value = (SELECT count(*) FROM accounts) WHERE name = 'vip' RETURNING *
-- update-without-primary-key
INSERT INTO clicks VALUES (3, 'twin', 1), (3, 'twin', 1), (3, 'twin', 1), (3, 'twin', 1), (3, NULL, NULL)
UPDATE clicks SET ms = coalesce(ms, 0) + p.id FROM products p WHERE p.id = account_id AND p.id < 9
DELETE FROM clicks WHERE account_id IN (SELECT id FROM accounts WHERE country = 'JP')
-- update-view-from-elsewhere
UPDATE paid_orders o SET total = p.price FROM products p WHERE p.id = o.account_id RETURNING o.*
-- update-with-query
WITH best AS (SELECT id FROM accounts ORDER BY balance DESC, id LIMIT 4) UPDATE accounts SET name = 'best' FROM best WHERE best.id = accounts.id RETURNING accounts.id
-- delete-using
DELETE FROM order_lines l USING products p WHERE p.id = l.product_id AND p.id = 17 RETURNING l.*, p.name
-- delete-not-exists
DELETE FROM devices d WHERE NOT EXISTS (SELECT FROM accounts a WHERE a.id = d.account_id)
-- move-one-row
UPDATE pages SET site = 'moved', hits = hits + 1 WHERE site = 'site1' AND path = '/p/8' RETURNING *
SELECT hits FROM pages WHERE site = 'moved' AND path = '/p/8'
-- move-onto-a-taken-key
UPDATE products SET id = 2 WHERE id = 1
-- move-to-null
UPDATE products SET id = NULL WHERE id = 1
-- move-by-join
UPDATE eu_invoices i SET account_id = p.id + 1000 FROM products p WHERE p.id = i.id AND p.id < 30
-- move-checks-its-foreign-key
UPDATE order_lines SET account_id = 99999 WHERE account_id = 8
-- move-of-a-referenced-row refused
UPDATE accounts SET id = id + 9000 WHERE id = 8
-- replicated-insert ordered
INSERT INTO countries VALUES ('SE', 'Sweden'), ('DE', 'again'), ('NO', 'Norway') ON CONFLICT DO NOTHING RETURNING *
-- replicated-update-all
UPDATE eu_rates SET rate = rate * 2 RETURNING *
UPDATE countries c SET name = name || (SELECT count(*) FROM accounts WHERE country = c.code)
DELETE FROM countries WHERE code IN (SELECT code FROM countries ORDER BY code DESC OFFSET 1 LIMIT 1)
UPDATE countries SET name = 'none' WHERE false
-- merge-every-action
MERGE INTO products p USING (SELECT id, balance FROM accounts WHERE id BETWEEN 40 AND 90) a ON p.id = a.id WHEN MATCHED AND a.id % 3 = 0 THEN DELETE WHEN MATCHED AND a.id % 3 = 1 THEN DO NOTHING WHEN MATCHED THEN UPDATE SET price = a.balance / (a.id % 3) WHEN NOT MATCHED AND id % 2 = 0 THEN INSERT VALUES (id, 'even', DEFAULT, balance) WHEN NOT MATCHED THEN INSERT (name, id) VALUES ('odd', id + 7000)
-- merge-colocated scatter
MERGE INTO orders o USING accounts a ON o.account_id = a.id AND o.id = 1 WHEN MATCHED THEN UPDATE SET note = a.name WHEN NOT MATCHED THEN INSERT (account_id, id) VALUES (a.id, 1)
-- merge-twice
MERGE INTO products p USING (VALUES (1), (2), (1), (800)) v (id) ON p.id = v.id WHEN MATCHED THEN UPDATE SET name = 'twice' WHEN NOT MATCHED THEN INSERT VALUES (v.id, 'new')
-- merge-changes-the-key
MERGE INTO products p USING (VALUES (21), (22), (23)) v (id) ON p.id = v.id WHEN MATCHED THEN UPDATE SET id = v.id + 8000
-- merge-into-replicated
MERGE INTO eu_rates r USING products p ON r.band = p.id WHEN MATCHED THEN UPDATE SET rate = p.price WHEN NOT MATCHED AND p.id < 6 THEN INSERT VALUES (p.id, 0)
-- cte-counts
WITH changed AS (UPDATE accounts SET balance = balance + 1 WHERE id % 9 = 0 RETURNING id, balance) SELECT count(*), sum(balance) FROM changed
-- cte-sees-the-old-rows
WITH changed (n, new) AS (UPDATE accounts SET balance = 1 WHERE id < 12 RETURNING id, balance) SELECT id, balance, new FROM accounts JOIN changed ON n = id
-- cte-parent-and-children
WITH a AS (INSERT INTO accounts (id) VALUES (3201), (3202), (3203) RETURNING id) INSERT INTO orders (account_id, id) SELECT id, n FROM a, generate_series(1, 2) n RETURNING account_id, id
-- cte-one-parent
WITH a AS (INSERT INTO accounts (id) VALUES (3200 + 11) RETURNING id) INSERT INTO orders (account_id, id) VALUES ((SELECT id FROM a), 1)
-- cte-upsert
WITH v (id) AS (VALUES (5), (6), (3301), (3302)), u AS (UPDATE products p SET name = 'u' FROM v WHERE v.id = p.id RETURNING p.id) INSERT INTO products SELECT id, 'i' FROM v WHERE id NOT IN (SELECT id FROM u)
-- cte-writes-a-row-once
WITH a AS (UPDATE accounts SET balance = balance - 5 WHERE id IN (1, 2, 4) RETURNING id), b AS (UPDATE accounts SET balance = balance + 5 WHERE id IN (5, 6, 7) RETURNING id) SELECT * FROM a UNION ALL SELECT * FROM b
-- cte-does-not-see-its-insert
WITH a AS (INSERT INTO products VALUES (3401, 'a'), (3402, 'a'), (3403, 'a')) UPDATE products SET name = 'seen' WHERE id > 3300
-- cte-moves-rows
WITH gone AS (DELETE FROM devices WHERE label LIKE 'device 1_' RETURNING *) INSERT INTO pages SELECT 'gone', id::text, account_id FROM gone
-- cte-fails-late
WITH gone AS (DELETE FROM devices RETURNING *) SELECT 1 / (count(*) - count(*)) FROM gone
-- read-only
BEGIN READ ONLY
INSERT INTO products VALUES (901, 'a'), (902, 'b'), (903, 'c'), (904, 'd')
ROLLBACK
-- job-queue
WITH job AS (SELECT id FROM products WHERE category = 'tools' ORDER BY id LIMIT 2 FOR UPDATE SKIP LOCKED) UPDATE products p SET category = 'taken' FROM job WHERE p.id = job.id RETURNING p.id
UPDATE products SET category = 'taken' WHERE id = (SELECT id FROM products WHERE category = 'tools' ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id
-- insert-forms-of-source
INSERT INTO products (VALUES (501, 'a'), (502, 'b'), (503, 'c'))
INSERT INTO products (id, name) (SELECT 504, 'a') UNION (SELECT 505, 'b')
INSERT INTO products VALUES (506, 'a'), (507, 'b'), (508, 'c') ORDER BY 1 DESC LIMIT 2
INSERT INTO products WITH RECURSIVE n (i) AS (SELECT 510 UNION ALL SELECT i + 1 FROM n WHERE i < 519) SELECT i, 'r' FROM n
INSERT INTO clicks TABLE clicks LIMIT 0
INSERT INTO products SELECT * FROM json_populate_recordset(NULL::products, $1) \bind [{"id":521,"name":"j"},{"id":522,"name":"k"}]
INSERT INTO products SELECT (p).* FROM (SELECT ROW(id + 9100, name, category, price)::products AS p FROM products WHERE id < 5) x
-- insert-on-constraint
INSERT INTO products VALUES (1, 'c'), (2, 'c'), (531, 'c'), (532, 'c') ON CONFLICT ON CONSTRAINT products_pkey DO UPDATE SET (name, price) = (excluded.name, DEFAULT) RETURNING products
-- update-whole-row-and-only
UPDATE ONLY public.products SET category = left(products::text, 12) WHERE id IN (SELECT value FROM settings) OR public.products.id = 3 RETURNING products.id
UPDATE products p SET category = (SELECT left(to_jsonb(p)::text, 20) FROM settings LIMIT 1) WHERE id < 5
-- update-enum-and-array-from-elsewhere
UPDATE orders o SET status = (SELECT max(status) FROM orders), placed = a.created FROM accounts a WHERE a.id = o.account_id + 1 AND a.id < 9
UPDATE accounts SET tags = ARRAY(SELECT name FROM products WHERE id < 4 ORDER BY id), country = (SELECT min(country) FROM accounts) WHERE id < 5
-- update-too-long-from-elsewhere
UPDATE products SET name = (SELECT repeat(max(name), 9) FROM accounts) WHERE id < 9
-- update-of-a-join
UPDATE products p SET name = coalesce(d.label, 'none') FROM accounts a LEFT JOIN devices d ON d.account_id = a.id AND d.label = 'device 1' WHERE a.id = p.id AND p.id < 15 RETURNING p.id, d.*
-- current-of refused
BEGIN
DECLARE c CURSOR FOR SELECT * FROM products FOR UPDATE
FETCH 0 FROM c
UPDATE products SET name = 'cursor' WHERE CURRENT OF c
-- prepared-write
PREPARE add (int, text) AS INSERT INTO products VALUES ($1, $2), ($1 + 1, $2), ($1 + 2, $2) RETURNING id
EXECUTE add (541, 'p')
EXECUTE add (544, 'q')
-- rewritten-writes-in-a-transaction
BEGIN
INSERT INTO accounts (id) VALUES (3501), (3502), (3503)
INSERT INTO products SELECT id, 'own' FROM accounts WHERE id BETWEEN 3501 AND 3503
SAVEPOINT s
UPDATE products SET id = 1 WHERE id = 3501
ROLLBACK TO s
UPDATE products p SET price = b.id FROM accounts b WHERE b.id = p.id + 1 AND p.id BETWEEN 3501 AND 3503
COMMIT
-- rewritten-writes-in-repeatable-read
BEGIN ISOLATION LEVEL REPEATABLE READ
UPDATE products p SET price = 2 FROM accounts b WHERE b.id = p.id + 1 AND p.id < 9
UPDATE countries SET name = name || '.'
DELETE FROM clicks WHERE ms = 11
COMMIT
-- backslashes
SET standard_conforming_strings = off
INSERT INTO pages VALUES ('a\\b', lower('C\\D'), 1), ('e\'f', 'g', 2), ('h', 'i\\', 3)
UPDATE countries SET name = 'x\\y\'z' WHERE code = 'FR'
-- writing-cte-for-a-get-or-create
WITH made AS (INSERT INTO products VALUES (1, 'g'), (551, 'g'), (552, 'g') ON CONFLICT DO NOTHING RETURNING id) SELECT id FROM made UNION ALL SELECT id FROM products WHERE id IN (1, 551, 552)
-- cte-before-a-merge-and-unused
WITH unused AS (SELECT 1 / 0), d AS (DELETE FROM clicks WHERE ms = 22 RETURNING account_id) DELETE FROM devices WHERE account_id IN (TABLE d)
-- cte-deletes-children-first
WITH l AS (DELETE FROM order_lines WHERE account_id IN (15, 16, 17) RETURNING account_id) DELETE FROM orders WHERE account_id IN (TABLE l)
-- explain-analyze-leaves-no-trace
BEGIN
UPDATE products SET price = price WHERE id IN (1, 2, 3) RETURNING tableoid::regclass::text
ROLLBACK
-- temporary-tables
CREATE TEMP TABLE staging (id serial, name text)
INSERT INTO staging (name) SELECT name FROM accounts WHERE id < 9 ORDER BY id
SELECT *, lastval() FROM staging
INSERT INTO products SELECT id + 600, name FROM staging
UPDATE products p SET category = s.name FROM staging s WHERE s.id = p.id
UPDATE staging s SET name = a.country FROM accounts a WHERE a.id = s.id RETURNING s.*
DELETE FROM staging WHERE id IN (SELECT account_id FROM devices) RETURNING id
-- with-query-named-as-the-target
WITH products AS (SELECT id FROM accounts ORDER BY id LIMIT 3) UPDATE products p SET name = 'shadowed' FROM products o WHERE o.id = p.id
-- star-in-values
INSERT INTO products (id, name, category, price) VALUES ((ROW(621, 'star', NULL, 1)::products).*)
INSERT INTO products VALUES ((ROW(622, 'star', NULL, 1)::products).*), ((ROW(623, 'star', NULL, 1)::products).*)
-- anonymous-row-between-parts refused
WITH w AS (UPDATE products SET name = name RETURNING ROW(id, name) AS r) SELECT to_json(r) FROM w
