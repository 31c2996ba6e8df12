\set aid random(1, 100000 * :scale)
\set shape random(1, 10000)
SELECT abalance AS balance_:shape FROM pgbench_accounts WHERE aid = :aid;
