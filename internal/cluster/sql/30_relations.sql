-- Describing one relation. These functions rely on the settings of pgshard.run.

CREATE OR REPLACE FUNCTION pgshard.base_type(INOUT type oid, INOUT typmod integer)
LANGUAGE plpgsql STABLE
AS $$
DECLARE
    domain record;
BEGIN
    LOOP
        SELECT typbasetype, typtypmod INTO domain FROM pg_type WHERE oid = type AND typtype = 'd';
        EXIT WHEN NOT FOUND;
        type := domain.typbasetype;
        typmod := domain.typtypmod;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pgshard.describe_columns(relation oid) RETURNS json
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (SELECT json_agg(json_strip_nulls(json_build_object(
            'number', a.attnum, 'name', a.attname, 'type', base.type::bigint, 'typmod', base.typmod,
            'type_sql', format_type(a.atttypid, a.atttypmod),
            'base_sql', CASE WHEN t.typtype = 'd' THEN format_type(base.type, base.typmod) END,
            'collation', CASE WHEN l.collname <> 'default' THEN format('%s.%I', l.collnamespace::regnamespace, l.collname) END,
            'nondeterministic', nullif(NOT l.collisdeterministic, false),
            'not_null', a.attnotnull OR t.typnotnull,
            'identity', nullif(a.attidentity, ''), 'generated', nullif(a.attgenerated <> '', false),
            'default', d.expression,
            'sequence', to_regclass(replace(substring(d.expression FROM '^nextval\(''((?:[^'']|'''')*)''::regclass\)$'), '''''', ''''))::oid::bigint
        )) ORDER BY a.attnum)
        FROM pg_attribute a
        JOIN pg_type t ON t.oid = a.atttypid
        LEFT JOIN pg_collation l ON l.oid = a.attcollation,
        LATERAL (SELECT * FROM pgshard.base_type(a.atttypid, a.atttypmod) WHERE t.typtype = 'd'
                 UNION ALL SELECT a.atttypid, a.atttypmod WHERE t.typtype <> 'd') base,
        -- A default names no column, so it is deparsed without the table and without a lock on it.
        LATERAL (SELECT CASE
            WHEN a.attgenerated <> '' THEN NULL
            WHEN a.attidentity <> '' THEN 'nextval(' || quote_literal((
                SELECT dep.objid::regclass::text
                FROM pg_depend dep JOIN pg_attribute owner ON (owner.attrelid, owner.attnum) = (dep.refobjid, dep.refobjsubid)
                WHERE (dep.classid, dep.refclassid, dep.deptype) = ('pg_class'::regclass, 'pg_class'::regclass, 'i')
                  AND dep.refobjid IN (relation, pg_partition_root(relation)) AND owner.attname = a.attname
                ORDER BY dep.refobjid <> relation LIMIT 1)) || '::regclass)'
            WHEN a.atthasdef THEN (SELECT pg_get_expr(adbin, 0) FROM pg_attrdef WHERE adrelid = relation AND adnum = a.attnum)
            ELSE pg_get_expr(t.typdefaultbin, 0) END AS expression OFFSET 0) d
        WHERE a.attrelid = relation AND a.attnum > 0 AND NOT a.attisdropped);
END $$;

-- Unique and exclusion indexes, each with the columns that it compares as a key would be compared.
CREATE OR REPLACE FUNCTION pgshard.describe_uniques(relation oid) RETURNS json
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (SELECT json_agg(json_build_object(
            'name', c.relname, 'primary', i.indisprimary,
            'plain', i.indisunique AND NOT i.indisexclusion AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL,
            'columns', ARRAY(
                SELECT a.attname FROM generate_series(0, i.indnkeyatts - 1) k
                JOIN pg_attribute a ON a.attrelid = relation AND a.attnum = i.indkey[k]
                WHERE (i.indcollation[k] = a.attcollation
                       OR NOT EXISTS (SELECT FROM pg_collation WHERE oid = i.indcollation[k] AND NOT collisdeterministic))
                  AND (NOT i.indisexclusion OR EXISTS (
                       SELECT FROM pg_constraint x JOIN pg_operator o ON o.oid = x.conexclop[k + 1]
                       WHERE x.conrelid = relation AND x.conindid = i.indexrelid AND o.oprname = '='))
                ORDER BY k)
        ) ORDER BY NOT i.indisprimary, c.relname)
        FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
        WHERE i.indrelid = relation AND (i.indisunique OR i.indisexclusion));
END $$;

-- The user functions that an object calls, directly or through an operator.
CREATE OR REPLACE FUNCTION pgshard.calls(class regclass, object oid) RETURNS bigint[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(SELECT coalesce((SELECT oprcode::oid FROM pg_operator WHERE oid = refobjid AND refclassid = 'pg_operator'::regclass), refobjid)::bigint
                 FROM pg_depend WHERE classid = class AND objid = object
                   AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass));
END $$;

-- The expressions that a write evaluates, where they call user code.
CREATE OR REPLACE FUNCTION pgshard.describe_checks(relation oid) RETURNS text[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE types (oid) AS (
            SELECT atttypid FROM pg_attribute WHERE attrelid = relation AND atttypid >= 16384
            UNION SELECT (SELECT greatest(typbasetype, typelem) FROM pg_type t WHERE t.oid = types.oid) FROM types WHERE oid >= 16384)
        SELECT pg_get_expr(conbin, 0) FROM pg_constraint
        WHERE contypid = ANY (ARRAY(SELECT oid FROM types WHERE oid >= 16384)) AND contype = 'c' AND pgshard.calls('pg_constraint', oid) <> '{}'
        UNION ALL SELECT pg_get_expr(conbin, relation) FROM pg_constraint
        WHERE conrelid = relation AND contype = 'c' AND pgshard.calls('pg_constraint', oid) <> '{}'
        UNION ALL SELECT pg_get_expr(adbin, relation) FROM pg_attrdef d JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
        WHERE adrelid = relation AND attgenerated <> '' AND pgshard.calls('pg_attrdef', d.oid) <> '{}'
        UNION ALL SELECT 'ROW(' || pg_get_expr(e, relation) || ')' FROM pg_index, LATERAL (VALUES (indexprs), (indpred)) v (e)
        WHERE indrelid = relation AND e IS NOT NULL AND pgshard.calls('pg_class', indexrelid) <> '{}');
END $$;

CREATE OR REPLACE FUNCTION pgshard.describe_relation(c pg_class) RETURNS json
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN json_strip_nulls(json_build_object(
        'columns', pgshard.describe_columns(c.oid),
        'definition', CASE WHEN c.relkind IN ('v', 'm') THEN rtrim(pg_get_viewdef(c.oid), ';') END,
        'security_invoker', (SELECT option_value::boolean FROM pg_options_to_table(c.reloptions) WHERE option_name = 'security_invoker'),
        'security_barrier', (SELECT option_value::boolean FROM pg_options_to_table(c.reloptions) WHERE option_name = 'security_barrier'),
        'row_security', c.relrowsecurity, 'force_row_security', c.relforcerowsecurity,
        'extension', EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'),
        'uniques', pgshard.describe_uniques(c.oid),
        'foreign_keys', (SELECT json_agg(json_build_object(
                'to', confrelid::bigint, 'from_columns', conkey, 'to_columns', confkey,
                'on_update', confupdtype, 'on_delete', confdeltype) ORDER BY conname)
            FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f'),
        'triggers', (SELECT json_agg(json_build_object(
                -- A row trigger with transition tables sees its whole statement, so it counts as a statement's.
                'type', CASE WHEN coalesce(tgoldtable, tgnewtable) IS NULL THEN tgtype ELSE tgtype & ~1 END,
                'name', tgname, 'function', tgfoid::bigint,
                'calls', array_remove(pgshard.calls('pg_trigger', oid), tgfoid::bigint)) ORDER BY tgname)
            FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled <> 'D'),
        'policies', (SELECT json_agg(pg_get_expr(e, c.oid)) FROM pg_policy, LATERAL (VALUES (polqual), (polwithcheck)) v (e)
            WHERE polrelid = c.oid AND e IS NOT NULL),
        'checks', nullif(pgshard.describe_checks(c.oid), '{}'),
        'rules', (SELECT json_agg(pg_get_ruledef(oid)) FROM pg_rewrite
            WHERE ev_class = c.oid AND rulename <> '_RETURN' AND ev_enabled <> 'D')));
END $$;

-- Without detail, only what the proxy needs from a node that is not home.
CREATE OR REPLACE FUNCTION pgshard.describe_relations(relations oid[], detail boolean) RETURNS json
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (SELECT json_agg(json_strip_nulls(json_build_object(
            'oid', c.oid::bigint, 'schema', (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace),
            'name', c.relname, 'kind', c.relkind, 'owner', pg_get_userbyid(c.relowner), 'rows', greatest(c.reltuples, 0),
            'parents', CASE WHEN c.relkind IN ('i', 'I') THEN (SELECT json_agg(indrelid::bigint) FROM pg_index WHERE indexrelid = c.oid)
                ELSE (SELECT json_agg(inhparent::bigint ORDER BY inhseqno) FROM pg_inherits WHERE inhrelid = c.oid) END,
            'fence', (SELECT split_part(encode(tgargs, 'escape'), '\000', 1) FROM pg_trigger
                WHERE tgrelid = c.oid AND tgname = 'pgshard_fence' AND tgisinternal),
            'detail', CASE WHEN detail AND c.relkind NOT IN ('i', 'I', 'S') THEN pgshard.describe_relation(c) END)))
        FROM pg_class c WHERE c.oid = ANY (relations));
END $$;
