-- The operations that describe the schema.

CREATE OR REPLACE FUNCTION pgshard.describe_functions(functions oid[]) RETURNS json
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (SELECT json_agg(json_strip_nulls(json_build_object(
            'oid', p.oid::bigint, 'schema', (SELECT nspname FROM pg_namespace WHERE oid = p.pronamespace), 'name', p.proname,
            'kind', p.prokind, 'volatility', p.provolatile, 'returns_set', p.proretset,
            'args', ARRAY(SELECT coalesce(p.proargnames[k], '')
                FROM generate_series(1, coalesce(cardinality(p.proargmodes), p.pronargs)) k
                WHERE p.prokind = 'p' OR coalesce(p.proargmodes[k], 'i') IN ('i', 'b', 'v') ORDER BY k),
            'source', CASE WHEN p.oid >= 16384 THEN json_build_object(
                'language', l.lanname,
                'body', CASE WHEN p.prosqlbody IS NULL THEN p.prosrc ELSE pg_get_function_sqlbody(p.oid) END,
                'definition', CASE WHEN l.lanname = 'plpgsql' THEN pg_get_functiondef(p.oid) END,
                'defaults', pg_get_expr(p.proargdefaults, 0),
                'config', p.proconfig, 'security_definer', p.prosecdef, 'owner', pg_get_userbyid(p.proowner),
                'extension', (SELECT extname FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
                    WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e'),
                'support', (SELECT array_remove(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[]::bigint[], 0)
                    FROM pg_aggregate WHERE aggfnoid = p.oid)) END)))
        FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang WHERE p.oid = ANY (functions));
END $$;

-- Spelling tells a type apart on every node, which an array type's own name may not.
CREATE OR REPLACE FUNCTION pgshard.describe_types(types oid[]) RETURNS json
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    RETURN (SELECT json_agg(json_build_object(
            'oid', t.oid::bigint, 'schema', (SELECT nspname FROM pg_namespace WHERE oid = t.typnamespace), 'name', t.typname,
            'spelling', format_type(t.oid, NULL), 'kind', CASE WHEN a.is_array THEN 'a' ELSE t.typtype END,
            'inner', CASE
                WHEN a.is_array THEN t.typelem
                WHEN t.typtype = 'r' THEN (SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid)
                WHEN t.typtype = 'm' THEN (SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid)
                ELSE t.typbasetype END::bigint))
        FROM pg_type t, LATERAL (SELECT t.typtype = 'b' AND t.typsubscript = 'array_subscript_handler'::regproc) a (is_array)
        WHERE t.oid = ANY (types || ARRAY(SELECT typarray FROM pg_type WHERE oid = ANY (types))));
END $$;

-- The user functions that a cast to each type may run. Those in C reach no table.
CREATE OR REPLACE FUNCTION pgshard.conversions() RETURNS TABLE (target oid, function oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$
    WITH RECURSIVE runs (target, function) AS (
        SELECT casttarget, castfunc FROM pg_cast WHERE oid >= 16384
        UNION SELECT contypid, refobjid FROM pg_constraint c
            JOIN pg_depend ON classid = c.tableoid AND objid = c.oid AND refclassid = 'pg_proc'::regclass WHERE contypid > 0
        UNION SELECT objid, function FROM runs
            JOIN pg_depend ON refclassid = 'pg_type'::regclass AND refobjid = target AND classid = refclassid)
    SELECT target, function FROM runs JOIN pg_proc p ON p.oid = function JOIN pg_language l ON l.oid = prolang
    WHERE lanname NOT IN ('c', 'internal')
$$;

CREATE OR REPLACE FUNCTION pgshard.describe_operators() RETURNS json
LANGUAGE sql STABLE
AS $$
    SELECT json_agg(json_build_object('schema', nspname, 'name', name, 'function', function::bigint))
    FROM (SELECT oprnamespace, oprname::text, oprcode::oid FROM pg_operator WHERE oid >= 16384
          UNION ALL SELECT typnamespace, '::' || typname, function FROM pgshard.conversions() JOIN pg_type ON oid = target
    ) o (namespace, name, function) JOIN pg_namespace n ON n.oid = namespace
$$;

CREATE OR REPLACE FUNCTION pgshard.describe_schemas() RETURNS json
LANGUAGE sql STABLE
AS $$
    SELECT json_object_agg(nspname, json_build_object('public', open,
        'users', CASE WHEN NOT open THEN (SELECT json_object_agg(rolname, true) FROM pg_roles r WHERE has_schema_privilege(r.oid, n.oid, 'USAGE')) END))
    FROM pg_namespace n, has_schema_privilege('public', n.oid, 'USAGE') open
    WHERE nspname !~ '^pg_(toast|temp_)'
$$;

CREATE OR REPLACE FUNCTION pgshard.user_schemas() RETURNS SETOF oid
LANGUAGE sql STABLE
AS $$ SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_(toast|temp_)' AND nspname <> 'pgshard' $$;

-- The given relations with what DDL on them also changes: descendants, indexes
-- and owned sequences, and an index's table. After a rename, the relations
-- whose SQL spells the old name are added.
CREATE OR REPLACE FUNCTION pgshard.affected(relations oid[], renamed oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE
AS $$
BEGIN
    relations := relations || ARRAY(SELECT indrelid FROM pg_index WHERE indexrelid = ANY (relations)) || ARRAY(
        SELECT CASE classid
            WHEN 'pg_rewrite'::regclass THEN (SELECT ev_class FROM pg_rewrite WHERE oid = objid)
            WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid FROM pg_attrdef WHERE oid = objid)
            WHEN 'pg_policy'::regclass THEN (SELECT polrelid FROM pg_policy WHERE oid = objid) END
        FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (renamed)
        UNION SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_type'::regclass
            AND refobjid = ANY (ARRAY(SELECT unnest(ARRAY[t.oid, typarray]) FROM pg_class c JOIN pg_type t ON t.oid = reltype WHERE c.oid = ANY (renamed)))
        UNION SELECT refobjid FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = ANY (renamed) AND refclassid = classid AND deptype = 'i');
    relations := ARRAY(
        WITH RECURSIVE tree (oid) AS (
            SELECT unnest(relations)
            UNION SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = tree.oid)) FROM tree)
        SELECT oid FROM tree WHERE oid IS NOT NULL);
    RETURN ARRAY(SELECT oid FROM pg_class WHERE relkind <> 't' AND oid = ANY (relations
        || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = ANY (relations))
        || ARRAY(SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (relations)
                 AND classid = refclassid AND deptype IN ('a', 'i'))));
END $$;

-- Describes the objects that args lists, or everything. Only the home node is asked for detail.
CREATE OR REPLACE FUNCTION pgshard.describe(args jsonb) RETURNS json
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    everything boolean := args -> 'everything';
    detail     boolean := args -> 'detail';
    renamed    oid[] := pgshard.oids(args -> 'renamed');
    relations  oid[] := pgshard.oids(args -> 'relations');
    functions  oid[] := pgshard.oids(args -> 'functions');
    types      oid[] := pgshard.oids(args -> 'types');
BEGIN
    IF everything THEN
        relations := ARRAY(SELECT oid FROM pg_class WHERE oid >= 16384 AND relnamespace IN (SELECT pgshard.user_schemas()));
        functions := ARRAY(SELECT oid FROM pg_proc WHERE oid >= 16384 AND pronamespace IN (SELECT pgshard.user_schemas()));
        types := ARRAY(SELECT oid FROM pg_type WHERE oid >= 16384 AND typnamespace IN (SELECT pgshard.user_schemas()));
    ELSE
        relations := pgshard.affected(relations || ARRAY(SELECT typrelid FROM pg_type WHERE oid = ANY (types)), renamed);
        types := types || ARRAY(SELECT rngmultitypid FROM pg_range WHERE rngtypid = ANY (types))
                       || ARRAY(SELECT reltype FROM pg_class WHERE oid = ANY (relations));
        -- A range type brings its constructors, and a deparsed body spells the names that it uses.
        functions := functions || ARRAY(SELECT objid FROM pg_depend WHERE classid = 'pg_proc'::regclass
            AND (refclassid = 'pg_type'::regclass AND refobjid = ANY (types) AND deptype = 'i'
              OR refclassid = 'pg_class'::regclass AND refobjid = ANY (renamed)));
    END IF;

    RETURN json_build_object(
        'relations', pgshard.describe_relations(relations, detail),
        'types', pgshard.describe_types(types),
        'functions', CASE WHEN detail THEN pgshard.describe_functions(functions) END,
        'records', (SELECT json_object_agg(relation, record) FROM pgshard.placement WHERE relation = ANY (relations)),
        'operators', CASE WHEN detail AND everything THEN pgshard.describe_operators() END,
        'schemas', CASE WHEN detail AND (everything OR (args -> 'schemas')::boolean) THEN pgshard.describe_schemas() END,
        'roster', CASE WHEN detail AND (everything OR (args -> 'roster')::boolean) THEN pgshard.roster(NULL) END);
END $$;

CREATE OR REPLACE FUNCTION pgshard.describe_builtins(args jsonb) RETURNS json
LANGUAGE sql STABLE
AS $$
    SELECT json_build_object(
        'encoding', current_setting('server_encoding'),
        'relations', pgshard.describe_relations(ARRAY(SELECT oid FROM pg_class WHERE oid < 16384 AND relkind <> 't'), false),
        'functions', pgshard.describe_functions(ARRAY(SELECT oid FROM pg_proc WHERE oid < 16384)))
$$;

CREATE OR REPLACE FUNCTION pgshard.describe_temporary(args jsonb) RETURNS json
LANGUAGE sql STABLE
AS $$
    SELECT pgshard.describe_relations(ARRAY(
        WITH own AS (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass
                     AND refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema())
        SELECT objid FROM own UNION ALL SELECT indexrelid FROM pg_index JOIN own ON indrelid = objid), true)
$$;

-- The planner's row counts. ANALYZE changes them without any event trigger.
CREATE OR REPLACE FUNCTION pgshard.estimates(args jsonb) RETURNS json
LANGUAGE sql STABLE
AS $$ SELECT json_object_agg(oid, reltuples) FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'm') AND reltuples >= 0 $$;
