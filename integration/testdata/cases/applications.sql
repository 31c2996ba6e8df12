-- batch-delete-by-ctid refused
DELETE FROM clicks WHERE ctid IN (SELECT ctid FROM clicks LIMIT 10)
-- duplicates-by-least-ctid refused
DELETE FROM devices WHERE ctid NOT IN (SELECT min(ctid) FROM devices GROUP BY account_id)
-- constant-ctid refused
UPDATE accounts SET name = 'x' WHERE ctid = '(0,1)'
-- counting-ctids refused
SELECT count(DISTINCT ctid) FROM accounts
-- ctids-of-two-nodes refused
SELECT count(*) FROM clicks a, clicks b WHERE a.ctid < b.ctid AND a.url = b.url
-- ctids-of-one-node
SELECT count(*) FROM orders a, orders b WHERE a.ctid < b.ctid AND a.account_id = b.account_id
SELECT count(DISTINCT ctid) FROM orders WHERE account_id = 8
SELECT ctid, id FROM accounts WHERE id < 0 ORDER BY ctid
-- moments-are-stored-once
BEGIN
ALTER TABLE products ADD a timestamptz DEFAULT 'now', ADD b time DEFAULT 'now', ADD c tstzrange DEFAULT '[now,)', ADD d date DEFAULT 'Today', ADD e text DEFAULT 'now'
INSERT INTO products (id, name) SELECT i, 'new' FROM generate_series(100, 120) i
SELECT count(DISTINCT (a, b, c)), bool_and(a = now()), bool_and(d = current_date), min(e) FROM products
ROLLBACK
-- clock-in-a-view
CREATE VIEW stamped AS SELECT id, now() AS at, 'now'::timestamptz AS made FROM accounts
CREATE VIEW restamped AS SELECT * FROM stamped
SELECT count(DISTINCT at), count(DISTINCT made) FROM restamped
SELECT count(DISTINCT at) FROM stamped JOIN products USING (id)
-- domain-reads-a-global-table
CREATE FUNCTION is_setting(v int) RETURNS boolean STABLE LANGUAGE sql AS 'SELECT EXISTS (SELECT FROM settings WHERE value = v)'
CREATE DOMAIN setting AS int CHECK (is_setting(VALUE))
CREATE DOMAIN derived AS setting
SELECT (id * 0 + 42)::derived FROM accounts WHERE id < 9
SELECT id::setting FROM accounts WHERE id = 42
SELECT id::setting FROM accounts WHERE id = 43
-- cast-reads-a-hash-table refused
CREATE TYPE tally AS (n bigint)
CREATE FUNCTION tally_of(int) RETURNS tally LANGUAGE sql AS 'SELECT count(*) FROM orders WHERE id = $1'
CREATE CAST (int AS tally) WITH FUNCTION tally_of(int)
SELECT 1::tally
-- statistics-are-summed
ANALYZE
SELECT reltuples, relpages > 0 FROM pg_class WHERE oid = $1::regclass \bind eu_invoices
SELECT relname, c.reltuples FROM pg_catalog.pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'public' AND relkind = 'r'
SELECT relname, n_live_tup > 0, pg_relation_size(relid) > 0 FROM pg_stat_user_tables
SELECT indexrelname FROM pg_stat_user_indexes JOIN pg_statio_user_indexes USING (indexrelname)
-- sizes-fill-a-table
CREATE TEMP TABLE sizes AS SELECT pg_relation_size(oid) > 0 AS filled FROM pg_class WHERE relname = 'eu_invoices'
TABLE sizes
-- sizes-in-a-view refused
CREATE VIEW sizes AS SELECT relname, pg_relation_size(oid) FROM pg_class
TABLE sizes
-- sizes-in-a-function refused
CREATE FUNCTION size_of(regclass) RETURNS bigint LANGUAGE sql AS 'SELECT pg_table_size($1)'
SELECT size_of('accounts')
-- listed-cursors
BEGIN
DECLARE merged NO SCROLL CURSOR FOR SELECT id FROM accounts ORDER BY id
DECLARE held SCROLL CURSOR WITH HOLD FOR SELECT id FROM accounts
DECLARE second CURSOR FOR SELECT id FROM accounts WHERE id = 2
DECLARE third BINARY CURSOR FOR SELECT id FROM accounts WHERE id = 3
SELECT name, statement, is_holdable, is_binary, is_scrollable FROM pg_cursors WHERE name <> ''
COMMIT
SELECT name FROM pg_catalog.pg_cursors
CLOSE held
SELECT name FROM pg_cursors
-- code-for-existing-rows
CREATE FUNCTION order_count() RETURNS int STABLE LANGUAGE sql AS 'SELECT count(*)::int FROM orders'
CREATE FUNCTION scaled(n int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT n * value FROM public.settings WHERE name = ''vip'''
CREATE FUNCTION is_country(c text) RETURNS boolean STABLE LANGUAGE sql AS 'SELECT EXISTS (SELECT FROM countries WHERE code = c)'
BEGIN
ALTER TABLE accounts ADD CHECK (country IS NULL OR is_country(country))
ALTER TABLE settings ADD big int GENERATED ALWAYS AS (scaled(2)) STORED CHECK (is_country('DE'))
ROLLBACK
-- default-of-a-global-table refused
ALTER TABLE settings ADD total int DEFAULT order_count()
-- conversion-of-a-global-table refused
ALTER TABLE settings ALTER value TYPE bigint USING order_count()
-- check-of-a-global-table refused
ALTER TABLE settings ADD CHECK (value < order_count())
-- check-reads-a-global-table refused
ALTER TABLE products ADD CHECK (scaled(id) IS NULL)
-- generated-column-reads-a-global-table refused
ALTER TABLE products ADD big int GENERATED ALWAYS AS (scaled(id)) STORED
-- index-reads-a-global-table refused
CREATE INDEX ON products (scaled(id))
-- generated-column-on-insert refused
BEGIN
TRUNCATE clicks
ALTER TABLE clicks ADD big int GENERATED ALWAYS AS (scaled(ms)) STORED
INSERT INTO clicks (ms) VALUES (1), (2), (3)
-- operator-of-a-subquery refused
CREATE FUNCTION below(int, int) RETURNS boolean LANGUAGE sql AS 'SELECT $1 + $2 < order_count()'
CREATE OPERATOR <<< (LEFTARG = int, RIGHTARG = int, FUNCTION = below)
SELECT 500 <<< ANY (SELECT 1)
-- row-trigger-with-a-transition-table refused
BEGIN
CREATE FUNCTION batch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE '%', (SELECT count(*) FROM added); RETURN NULL; END $$
CREATE TRIGGER batch AFTER INSERT ON products REFERENCING NEW TABLE AS added FOR EACH ROW EXECUTE FUNCTION batch()
INSERT INTO products (id, name) SELECT i, 'new' FROM generate_series(100, 120) i
-- listed-channels
SELECT pg_listening_channels()
LISTEN first
LISTEN "Second"
SELECT * FROM pg_listening_channels()
-- policies-do-not-bind-the-owner
BEGIN
ALTER TABLE products ENABLE ROW LEVEL SECURITY
CREATE POLICY sold ON products USING (id IN (SELECT product_id FROM order_lines))
UPDATE products SET price = 1 WHERE id = 3
UPDATE products SET price = price + 1
UPDATE products SET id = id + 100 WHERE id < 5
INSERT INTO products (id, name) VALUES (201, 'a'), (202, 'b'), (203, 'c')
SELECT * FROM products
ROLLBACK
-- setting-for-a-view-of-the-same-query refused
CREATE VIEW own_orders AS SELECT * FROM orders WHERE note = current_setting('app.note', true)
WITH note AS (SELECT set_config('app.note', 'note 1', true)) SELECT count(*) FROM note, own_orders
-- object-numbers-are-the-home-nodes
CREATE TEMP TABLE shifts_oids (a int)
BEGIN
DROP TABLE clicks
CREATE TABLE clicks (id int)
INSERT INTO clicks SELECT generate_series(1, 9)
SELECT count(DISTINCT 'clicks'::regclass::oid + id * 0) FROM clicks
SELECT count(*) FROM clicks c JOIN pg_class p ON p.oid = c.tableoid AND relname = 'clicks'
SELECT tableoid::regclass, count(*) FROM clicks GROUP BY tableoid
SELECT id, (SELECT oid FROM pg_class WHERE relname = 'clicks')::regclass FROM accounts WHERE id < 9
ROLLBACK
