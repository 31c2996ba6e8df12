\set low random(1, 100000 * :scale - 99)
\set high :low + 99
SELECT count(*), sum(abalance) FROM pgbench_accounts WHERE aid BETWEEN :low AND :high;
