-- set-follows-the-client
SET timezone = 'Asia/Tokyo'
SELECT created FROM accounts WHERE id = 1
SELECT created FROM accounts WHERE id = 2
SELECT created FROM accounts WHERE id = 4
RESET timezone
SELECT created FROM accounts WHERE id = 4
-- set-undone-by-rollback
BEGIN
SET work_mem = '7MB'
SELECT current_setting('work_mem') FROM accounts WHERE id = 1
ROLLBACK
SELECT current_setting('work_mem') FROM accounts WHERE id = 1
-- set-undone-by-rollback-to
BEGIN
SET work_mem = '7MB'
SELECT current_setting('work_mem') FROM accounts WHERE id = 1
SAVEPOINT a
SET work_mem = '8MB'
SELECT current_setting('work_mem') FROM accounts WHERE id = 2
ROLLBACK TO a
SELECT current_setting('work_mem') FROM accounts WHERE id = 2
SELECT current_setting('work_mem') FROM accounts WHERE id = 4
COMMIT
SHOW work_mem
-- set-local-reaches-later-nodes
BEGIN
SET LOCAL app.tenant = 'a'
SELECT current_setting('app.tenant') FROM accounts WHERE id = 1
SELECT current_setting('app.tenant') FROM accounts WHERE id = 2
SELECT current_setting('app.tenant') FROM accounts WHERE id = 4
COMMIT
SELECT current_setting('app.tenant') FROM accounts WHERE id = 4
-- custom-setting-is-not-inherited
SELECT current_setting('app.tenant', true) FROM accounts WHERE id = 4
SHOW app.tenant
-- set-then-set-local
BEGIN
SET work_mem = '7MB'
SET LOCAL work_mem = '8MB'
SHOW work_mem
COMMIT
SHOW work_mem
-- set-config
SELECT set_config('app.user', 'Zoë', false)
SELECT current_setting('app.user') FROM accounts WHERE id = 2
SELECT set_config($1, $2, true) \bind app.user other
SELECT current_setting('app.user') FROM accounts WHERE id = 4
BEGIN
SELECT name FROM accounts WHERE id = 2
SELECT set_config('app.user', 'local', true), set_config($1, 'lasting', false) \bind app.more
SELECT current_setting('app.user'), current_setting('app.more') FROM accounts WHERE id = 2
SELECT current_setting('app.user'), current_setting('app.more') FROM accounts WHERE id = 4
COMMIT
SELECT current_setting('app.user'), current_setting('app.more') FROM accounts WHERE id = 4
-- set-in-a-do-block
DO $$ BEGIN SET work_mem = '9MB'; PERFORM set_config('app.inner', 'x', false); END $$
SELECT current_setting('work_mem'), current_setting('app.inner') FROM accounts WHERE id = 2
SELECT current_setting('work_mem'), current_setting('app.inner') FROM accounts WHERE id = 4
-- empty-search-path
SELECT pg_catalog.set_config('search_path', '', false)
SELECT name FROM accounts WHERE id = 2
SELECT name FROM public.accounts WHERE id = 2
RESET ALL
SELECT name FROM accounts WHERE id = 2
-- bad-set
SET work_mem = 'much'
SET no_such_setting = 1
BEGIN
SET timezone = 'Nowhere'
SELECT 1
ROLLBACK
-- set-role
SET ROLE pg_monitor
SELECT current_user
SELECT name FROM accounts WHERE id = 2
RESET ALL
SELECT current_user
RESET ROLE
SELECT name FROM accounts WHERE id = 2
SET SESSION AUTHORIZATION pg_read_all_data
SELECT session_user, current_user FROM accounts WHERE id = 4
RESET SESSION AUTHORIZATION
SELECT session_user, current_user FROM accounts WHERE id = 4
-- read-only-by-default
SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY
UPDATE accounts SET name = 'x' WHERE id = 2
BEGIN READ WRITE
UPDATE accounts SET name = name WHERE id = 2
COMMIT
-- transaction-modes
BEGIN
SET LOCAL work_mem = '5MB'
SET TRANSACTION ISOLATION LEVEL SERIALIZABLE
SELECT current_setting('transaction_isolation') FROM accounts WHERE id = 2
SET TRANSACTION ISOLATION LEVEL READ COMMITTED
ROLLBACK AND CHAIN
SHOW transaction_isolation
COMMIT
-- standard-strings-off
SET standard_conforming_strings = off
SELECT 'a\'b', name FROM accounts WHERE id = 2
-- seed
SET seed = 0.5
SELECT random()
SELECT random()
-- setseed
SELECT setseed(0.25)
SELECT random()
-- sql-prepare
PREPARE by_id (bigint) AS SELECT name FROM accounts WHERE id = $1
EXECUTE by_id (2)
EXECUTE by_id (2 + 2)
EXECUTE by_id ('5')
EXECUTE by_id (true)
EXECUTE by_id
PREPARE by_id AS SELECT 1
PREPARE broken AS SELECT FROM nowhere
DEALLOCATE by_id
EXECUTE by_id (2)
DEALLOCATE by_id
-- prepared-statements-are-listed
PREPARE mine (int) AS SELECT $1
SELECT name, statement, parameter_types, from_sql FROM pg_prepared_statements
-- temporary-table
CREATE TEMP TABLE scratch (n int)
INSERT INTO scratch VALUES (1), (2)
SELECT name FROM accounts WHERE id = 2
SELECT sum(n) FROM scratch
DROP TABLE scratch
SELECT sum(n) FROM scratch
-- temporary-table-shadows
CREATE TEMP TABLE accounts (id int)
SELECT * FROM accounts WHERE id = 2
DISCARD TEMP
SELECT name FROM accounts WHERE id = 2
-- temporary-table-until-commit
BEGIN
CREATE TEMP TABLE accounts (id int) ON COMMIT DROP
SELECT * FROM accounts WHERE id = 2
COMMIT
SELECT name FROM accounts WHERE id = 2
-- temporary-table-rolled-back
BEGIN
CREATE TEMP TABLE accounts (id int)
ROLLBACK
SELECT name FROM accounts WHERE id = 2
-- advisory-lock
SELECT pg_advisory_lock(7)
SELECT name FROM accounts WHERE id = 2
SELECT pg_advisory_unlock(7)
SELECT pg_advisory_unlock(7)
-- discard-all
SET work_mem = '7MB'
CREATE TEMP TABLE scratch (n int)
PREPARE p AS SELECT 1
DISCARD ALL
SHOW work_mem
SELECT * FROM scratch
EXECUTE p
BEGIN
DISCARD ALL
ROLLBACK
-- savepoint-errors
SAVEPOINT a
BEGIN
SAVEPOINT a
SAVEPOINT b
RELEASE a
ROLLBACK TO b
RELEASE a
ROLLBACK
-- own-two-phase-commit
BEGIN
UPDATE accounts SET name = 'prepared' WHERE id = 4
PREPARE TRANSACTION 'mine'
SELECT name FROM accounts WHERE id = 4
COMMIT PREPARED 'mine'
COMMIT PREPARED 'mine'
-- proxy-names-are-reserved refused
COMMIT PREPARED 'pgshard:x'
-- serializable-beside-statements-without-tables
BEGIN ISOLATION LEVEL SERIALIZABLE
SHOW transaction_isolation
SELECT set_config('app.user', 'x', true)
UPDATE eu_invoices SET amount = 1 WHERE account_id = 2
SELECT 1
COMMIT
