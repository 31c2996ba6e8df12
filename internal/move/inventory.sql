-- One line for each thing that users have made in this database, equal on nodes with equal schemas.
WITH schemas AS (SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname NOT IN ('information_schema', 'pgshard')),
relations AS (SELECT * FROM pg_class WHERE relnamespace IN (SELECT oid FROM schemas) AND relname !~ '^pgshard_move_')
SELECT 'schema ' || oid::regnamespace FROM schemas WHERE oid::regnamespace::text <> 'public'
UNION ALL SELECT format('relation %s (%s)', oid::regclass, concat_ws(', ', relkind, (
    SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped AND relkind NOT IN ('i', 'I')))) FROM relations r
UNION ALL SELECT format('constraint %I on %s', conname, conrelid::regclass) FROM pg_constraint
    WHERE conrelid IN (SELECT oid FROM relations) AND contype <> 'n' AND conparentid = 0
UNION ALL SELECT format('trigger %I on %s', tgname, tgrelid::regclass) FROM pg_trigger
    WHERE tgrelid IN (SELECT oid FROM relations) AND NOT tgisinternal
UNION ALL SELECT format('policy %I on %s', polname, polrelid::regclass) FROM pg_policy
UNION ALL SELECT format('function %s (%s)', oid::regprocedure, hashtext(prosrc)) FROM pg_proc WHERE pronamespace IN (SELECT oid FROM schemas)
UNION ALL SELECT concat_ws(' ', 'type', oid::regtype, (SELECT string_agg(enumlabel, ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
    FROM pg_type t WHERE typnamespace IN (SELECT oid FROM schemas) AND typtype IN ('d', 'e', 'r')
