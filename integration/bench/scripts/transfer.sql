\set payer random(1, 100000 * :scale)
\set payee random(1, 100000 * :scale)
\set amount random(1, 5000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance - :amount WHERE aid = :payer;
UPDATE pgbench_accounts SET abalance = abalance + :amount WHERE aid = :payee;
END;
