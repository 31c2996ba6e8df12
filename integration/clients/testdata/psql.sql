\ir schema.sql
CREATE VIEW paying AS SELECT id, name FROM accounts WHERE tier = 'paid';
CREATE FUNCTION shout(text) RETURNS text LANGUAGE sql IMMUTABLE RETURN upper($1);
COMMENT ON TABLE accounts IS 'Who buys';

INSERT INTO accounts (id, name) SELECT i, 'account ' || i FROM generate_series(1, 20) AS i;
\copy orders (account_id, item) FROM stdin WITH (FORMAT csv, HEADER)
account,item
1,kettle
2,"lamp, red"
3,chair
4,"two
lines"
\.
SELECT * FROM accounts WHERE id = 7;
SELECT shout(name), item FROM accounts a JOIN orders o ON o.account_id = a.id ORDER BY a.id;
UPDATE accounts SET tier = 'paid' WHERE id % 4 = 0;
DELETE FROM accounts WHERE id IN (3, 19);
SELECT count(*) AS accounts FROM accounts \gset
\echo :accounts
SELECT tier, avg(balance) FROM accounts GROUP BY tier \gdesc
SELECT format('UPDATE accounts SET balance = %s WHERE id = %s', id * 2, id) FROM paying ORDER BY id \gexec
UPDATE accounts SET name = 'one' WHERE id = 1 \; UPDATE accounts SET name = 'two' WHERE id = 2 \; SELECT name FROM accounts WHERE id < 3 ORDER BY id;

\set ON_ERROR_STOP off
\set ON_ERROR_ROLLBACK on
BEGIN;
UPDATE accounts SET balance = balance - 1 WHERE id < 10;
INSERT INTO accounts (id, name) VALUES (30, 'new'), (1, 'taken');
\echo :SQLSTATE
COMMIT;
\set ON_ERROR_STOP on

\set FETCH_COUNT 7
SELECT id, balance FROM accounts ORDER BY id;
\unset FETCH_COUNT
\copy (SELECT * FROM accounts ORDER BY id) TO stdout WITH (FORMAT csv)
\encoding LATIN1
SELECT count(*) FROM accounts WHERE name <> '';
\encoding UTF8

\d
\d accounts
\d+ orders
\d+ paying
\dt
\di
\ds
\dv
\df
\dT+
\dp
\dn public
\dx
\sf shout
\sv paying
\connect
TABLE paying ORDER BY id;
