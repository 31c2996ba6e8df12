-- schema-type-function-and-view
CREATE SCHEMA extra
CREATE TYPE extra.mood AS ENUM ('sad', 'glad')
ALTER TYPE extra.mood ADD VALUE 'meh' BEFORE 'glad'
CREATE FUNCTION extra.mood_of(b numeric) RETURNS extra.mood IMMUTABLE BEGIN ATOMIC SELECT 1; SELECT CASE WHEN b > 0 THEN 'glad'::extra.mood ELSE 'meh' END; END
CREATE VIEW extra.moods AS SELECT id, extra.mood_of(balance) FROM accounts
SELECT * FROM extra.moods
DROP SCHEMA extra CASCADE
SELECT * FROM extra.moods
-- errors-are-the-home-nodes
CREATE TABLE accounts (id int)
CREATE TABL t (id int)
ALTER TABLE nowhere ADD COLUMN a int
ALTER TABLE accounts ADD COLUMN name text
DROP TABLE countries
-- rolled-back-migration
BEGIN
ALTER TABLE products RENAME id TO sku
ALTER TABLE products RENAME TO goods
SELECT name FROM goods WHERE sku = 7
ROLLBACK
SELECT name FROM products WHERE id = 7
-- savepoint-in-a-migration
BEGIN
ALTER TABLE pages ADD COLUMN kept int DEFAULT 1
SAVEPOINT s
ALTER TABLE pages DROP COLUMN kept
ALTER TABLE pages ADD CHECK (path <> '/p/8')
ROLLBACK TO s
COMMIT
SELECT sum(kept) FROM pages
ALTER TABLE pages DROP COLUMN kept
-- lock-timeout-is-the-clients
BEGIN
SET LOCAL lock_timeout = '7s'
ALTER TABLE products ADD COLUMN x int
SELECT DISTINCT current_setting('lock_timeout') FROM products
ROLLBACK
-- default-is-computed-once
ALTER TABLE accounts ADD COLUMN seen timestamptz DEFAULT (now() + '1 day') NOT NULL, ADD COLUMN day date CONSTRAINT d DEFAULT current_date
SELECT count(DISTINCT seen), count(DISTINCT day) FROM accounts
SELECT column_default FROM information_schema.columns WHERE table_name = 'accounts'
ALTER TABLE accounts DROP COLUMN seen, DROP COLUMN day
-- volatile-default-on-a-hash-table
ALTER TABLE products ADD COLUMN token uuid DEFAULT gen_random_uuid()
SELECT count(DISTINCT token) FROM products
ALTER TABLE products DROP COLUMN token
-- volatile-default-on-a-replicated-table refused
ALTER TABLE countries ADD COLUMN token uuid DEFAULT gen_random_uuid()
-- serial-for-existing-rows refused
ALTER TABLE products ADD COLUMN n serial
-- identity-for-existing-rows refused
ALTER TABLE products ADD COLUMN n int GENERATED ALWAYS AS IDENTITY
-- foreign-key-across-nodes refused
ALTER TABLE order_lines ADD FOREIGN KEY (product_id) REFERENCES products
-- unique-without-the-key refused
CREATE UNIQUE INDEX CONCURRENTLY ON devices (label)
-- outside-a-transaction
CREATE INDEX CONCURRENTLY orders_note ON orders (note)
CREATE INDEX CONCURRENTLY orders_note ON orders (note)
CREATE INDEX CONCURRENTLY IF NOT EXISTS orders_note ON orders (note)
REINDEX INDEX CONCURRENTLY orders_note
DROP INDEX CONCURRENTLY orders_note
DROP INDEX CONCURRENTLY orders_note
VACUUM ANALYZE orders
VACUUM nowhere
BEGIN
ANALYZE orders
VACUUM orders
ROLLBACK
-- lock
LOCK accounts
BEGIN
LOCK accounts, settings IN SHARE MODE
LOCK paid_orders NOWAIT
COMMIT
-- truncate-cascades
BEGIN
TRUNCATE accounts
ROLLBACK
BEGIN
TRUNCATE accounts CASCADE
SELECT count(*) FROM order_lines
ROLLBACK
-- block-of-ddl
DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_type WHERE typname = 'tier') THEN CREATE TYPE tier AS ENUM ('gold'); END IF; END $$
DO $$ BEGIN CREATE TYPE tier AS ENUM ('gold'); EXCEPTION WHEN duplicate_object THEN NULL; END $$
DO $$ BEGIN EXECUTE format('ALTER TABLE %I ADD COLUMN tier tier DEFAULT %L', 'products', 'gold'); END $$
SELECT tier, count(*) FROM products GROUP BY 1
DROP TYPE tier CASCADE
-- block-of-ddl-and-rows refused
DO $$ BEGIN ALTER TABLE products ADD COLUMN x int; UPDATE products SET x = 1; END $$
-- block-on-global-tables
DO $$ BEGIN UPDATE settings SET value = value + (SELECT count(*) FROM countries); END $$
-- block-on-one-share refused
DO $$ BEGIN PERFORM count(*) FROM paid_orders; END $$
-- block-with-a-key
BEGIN
SET LOCAL pgshard.key = 'accounts:5'
DO $$ BEGIN UPDATE accounts SET name = 'keyed' WHERE id = 5; END $$
COMMIT
-- function-that-runs-ddl
CREATE FUNCTION add_note() RETURNS text LANGUAGE plpgsql AS $$ BEGIN ALTER TABLE devices ADD COLUMN note text DEFAULT 'n'; RETURN 'added'; END $$
SELECT add_note()
SELECT note, count(*) FROM devices GROUP BY 1
ALTER TABLE devices DROP COLUMN note
-- procedure-that-commits
CREATE PROCEDURE bump(INOUT n int) LANGUAGE plpgsql AS $$ BEGIN UPDATE settings SET value = n; COMMIT; n := n + 1; END $$
CALL bump(4)
-- create-table-as
CREATE TABLE totals (country, sum) AS SELECT country, sum(balance) FROM accounts GROUP BY 1
CREATE TABLE IF NOT EXISTS totals AS SELECT 'x', 1
CREATE TABLE rich AS SELECT id, name COLLATE "C" FROM accounts WHERE balance > $1 \bind 500
CREATE TABLE bare AS TABLE orders WITH NO DATA
SELECT id, status INTO firsts FROM orders WHERE id = 1 UNION SELECT 0, 'new'
SELECT * FROM totals, rich, firsts
-- temporary-table-shadows-its-source
CREATE TEMP TABLE accounts AS SELECT id FROM accounts WHERE id < 9
CREATE INDEX ON accounts (id)
CREATE TABLE few AS TABLE accounts
SELECT * FROM accounts
DROP TABLE accounts
SELECT count(*) FROM accounts
-- materialized-view-of-global-tables
CREATE MATERIALIZED VIEW names AS SELECT name FROM countries WITH DATA
INSERT INTO countries VALUES ('ZZ', 'Nowhere')
SELECT * FROM names
REFRESH MATERIALIZED VIEW names
SELECT * FROM names
-- materialized-view-across-nodes
CREATE MATERIALIZED VIEW by_status AS SELECT status, count(*) FROM orders GROUP BY 1
REFRESH MATERIALIZED VIEW CONCURRENTLY by_status
CREATE UNIQUE INDEX ON by_status (status)
UPDATE orders SET status = 'paid' WHERE id = 1
SELECT * FROM by_status
REFRESH MATERIALIZED VIEW by_status
SELECT * FROM by_status WHERE status = 'paid'
UPDATE orders SET status = 'new' WHERE id = 1
REFRESH MATERIALIZED VIEW CONCURRENTLY by_status
SELECT * FROM by_status
DELETE FROM by_status
SELECT relkind, relispopulated FROM pg_class WHERE relname = 'by_status'
DROP MATERIALIZED VIEW by_status
-- function-that-runs-sql-text refused
SELECT query_to_xml('SELECT count(*) FROM accounts', true, true, '')
-- size-of-one-share refused
DO $$ BEGIN PERFORM pg_total_relation_size('accounts'); END $$
