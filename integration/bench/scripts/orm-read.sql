\set aid random(1, 100000 * :scale)
/* application='shop',controller='accounts',action='show',request=':aid' */
SELECT "pgbench_accounts"."aid" AS "pgbench_accounts_aid", "pgbench_accounts"."bid" AS "pgbench_accounts_bid",
       "pgbench_accounts"."abalance" AS "pgbench_accounts_abalance", "pgbench_accounts"."filler" AS "pgbench_accounts_filler"
FROM "public"."pgbench_accounts"
WHERE ("pgbench_accounts"."aid" = :aid AND "pgbench_accounts"."filler" IS NOT NULL)
ORDER BY "pgbench_accounts"."aid" ASC LIMIT 1;
