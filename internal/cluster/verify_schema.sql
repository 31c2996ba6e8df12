-- Each user object of a database, with a digest of its definition. It leaves out
-- what nodes may differ in: OIDs, fences, the indexes of a move, statistics and the state of sequences.
WITH schemas AS (
    SELECT * FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname NOT IN ('information_schema', 'pgshard')
), relations AS (
    SELECT c.*, c.oid::regclass::text AS name FROM pg_class c JOIN schemas s ON s.oid = relnamespace
), objects (object, definition) AS (
    SELECT 'schema ' || quote_ident(nspname), ARRAY(SELECT a::text FROM unnest(nspacl) a ORDER BY 1)::text FROM schemas
    UNION ALL
    SELECT 'extension ' || quote_ident(extname), extversion FROM pg_extension
    UNION ALL
    SELECT CASE relkind WHEN 'v' THEN 'view ' WHEN 'm' THEN 'materialized view ' WHEN 'S' THEN 'sequence '
                        WHEN 'c' THEN 'type ' ELSE 'table ' END || name,
           ROW(relkind, relpersistence, relowner::regrole, relrowsecurity, relforcerowsecurity,
               ARRAY(SELECT a::text FROM unnest(relacl) a ORDER BY 1),
               pg_get_partkeydef(oid), pg_get_expr(relpartbound, oid),
               ARRAY(SELECT inhparent::regclass FROM pg_inherits WHERE inhrelid = r.oid ORDER BY inhseqno),
               ARRAY(SELECT pg_get_ruledef(w.oid) FROM pg_rewrite w WHERE ev_class = r.oid ORDER BY rulename))::text
    FROM relations r WHERE relkind NOT IN ('i', 'I')
    UNION ALL
    SELECT format('column %s.%I', name, attname),
           ROW(row_number() OVER (PARTITION BY r.oid ORDER BY attnum), format_type(atttypid, atttypmod), attcollation::regcollation,
               attnotnull, attidentity, attgenerated, pg_get_expr(adbin, adrelid), ARRAY(SELECT x::text FROM unnest(attacl) x ORDER BY 1))::text
    FROM relations r JOIN pg_attribute ON attrelid = r.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON adrelid = r.oid AND adnum = attnum
    WHERE relkind IN ('r', 'p', 'f', 'c')
    UNION ALL
    SELECT 'index ' || name, ROW(pg_get_indexdef(indexrelid), indisvalid)::text FROM relations r JOIN pg_index ON indexrelid = r.oid
    WHERE relname !~ '^pgshard_move_'
    UNION ALL
    SELECT format('constraint %I on %s', conname, coalesce(nullif(conrelid, 0)::regclass::text, contypid::regtype::text)),
           pg_get_constraintdef(c.oid)
    FROM pg_constraint c JOIN schemas s ON s.oid = connamespace
    UNION ALL
    SELECT format('trigger %I on %s', tgname, name), ROW(pg_get_triggerdef(t.oid), tgenabled)::text
    FROM relations r JOIN pg_trigger t ON tgrelid = r.oid AND NOT tgisinternal
    UNION ALL
    SELECT format('policy %I on %s', polname, name),
           ROW(polcmd, polpermissive, ARRAY(SELECT o::regrole::text FROM unnest(polroles) o ORDER BY 1),
               pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid))::text
    FROM relations r JOIN pg_policy ON polrelid = r.oid
    UNION ALL
    SELECT 'function ' || p.oid::regprocedure,
           ROW(proowner::regrole, ARRAY(SELECT a::text FROM unnest(proacl) a ORDER BY 1),
               CASE WHEN prokind <> 'a' THEN pg_get_functiondef(p.oid) END)::text
    FROM pg_proc p JOIN schemas s ON s.oid = pronamespace
    UNION ALL
    SELECT 'type ' || t.oid::regtype,
           ROW(typtype, format_type(typbasetype, typtypmod), typnotnull, pg_get_expr(typdefaultbin, 0),
               ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder))::text
    FROM pg_type t JOIN schemas s ON s.oid = typnamespace WHERE typtype IN ('d', 'e', 'r')
)
SELECT object, encode(sha256(convert_to(definition, getdatabaseencoding())), 'hex') FROM objects
