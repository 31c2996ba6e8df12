-- The log of schema changes, and the epochs that order it.

CREATE OR REPLACE FUNCTION pgshard.log_commands() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF current_setting('pgshard.installing', true) = 'on' AND current_setting('is_superuser') = 'on'
       OR tg_tag IN ('COMMENT', 'REFRESH MATERIALIZED VIEW') THEN
        RETURN;
    END IF;
    -- A role named pgshard would otherwise create its tables here, through "$user".
    IF EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE schema_name = 'pgshard') THEN
        RAISE insufficient_privilege USING MESSAGE = 'schema pgshard is reserved for the proxy',
            HINT = 'Name another schema, or set search_path to one.';
    END IF;

    INSERT INTO pgshard.change (kind, object)
    SELECT DISTINCT CASE
            WHEN c.command_tag IN ('ALTER SCHEMA', 'ALTER DOMAIN', 'ALTER COLLATION')
              OR c.object_type IN ('extension', 'operator', 'cast', 'composite type column')
              OR c.command_tag = 'CREATE DOMAIN' AND EXISTS (SELECT FROM pgshard.conversions() WHERE target = c.objid)
              OR c.command_tag = 'ALTER TYPE' AND c.classid = 'pg_class'::regclass THEN 'everything'
            WHEN r.oid IS NOT NULL THEN 'relation'
            WHEN c.classid = 'pg_proc'::regclass THEN 'function'
            WHEN c.classid = 'pg_type'::regclass THEN 'type'
            WHEN lower(c.object_type) = 'schema' THEN 'schemas'
            ELSE 'other' END,
        coalesce(r.oid, c.objid, 0)
    FROM pg_event_trigger_ddl_commands() c,
        LATERAL (SELECT CASE c.classid
            WHEN 'pg_class'::regclass THEN c.objid
            WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = c.objid)
            WHEN 'pg_policy'::regclass THEN (SELECT polrelid FROM pg_policy WHERE oid = c.objid)
            WHEN 'pg_rewrite'::regclass THEN (SELECT ev_class FROM pg_rewrite WHERE oid = c.objid)
            WHEN 'pg_constraint'::regclass THEN (SELECT nullif(conrelid, 0) FROM pg_constraint WHERE oid = c.objid)
            END AS oid) r
    WHERE c.schema_name IS DISTINCT FROM 'pg_temp' AND c.in_extension IS NOT TRUE;
END $$;

CREATE OR REPLACE FUNCTION pgshard.log_drops() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    INSERT INTO pgshard.change (kind, object)
    SELECT DISTINCT CASE
            WHEN d.object_type IN ('extension', 'operator', 'cast', 'domain constraint') THEN 'everything'
            WHEN d.object_type = 'index' AND d.original THEN 'index'
            WHEN r.oid IS NOT NULL THEN 'relation'
            WHEN d.classid = 'pg_proc'::regclass THEN 'function'
            WHEN d.classid = 'pg_type'::regclass THEN 'type'
            WHEN d.object_type = 'schema' THEN 'schemas'
            ELSE 'other' END,
        coalesce(r.oid, d.objid)
    FROM pg_event_trigger_dropped_objects() d,
        LATERAL (SELECT CASE
            WHEN d.classid = 'pg_class'::regclass THEN d.objid
            WHEN d.object_type IN ('trigger', 'policy', 'rule', 'table constraint', 'default value')
                THEN to_regclass(format('%I.%I', d.address_names[1], d.address_names[2]))::oid
            END AS oid) r
    WHERE NOT d.is_temporary AND coalesce(d.address_names[1], '') !~ '^pg_(toast|temp)';

    IF FOUND THEN
        DELETE FROM pgshard.placement WHERE relation IN (
            SELECT objid FROM pg_event_trigger_dropped_objects() WHERE object_type = 'table');
    END IF;
END $$;

-- A rewrite of columns can change keys without any fence seeing it.
CREATE OR REPLACE FUNCTION pgshard.log_rewrite() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    column_rewrite CONSTANT integer := 4;
BEGIN
    INSERT INTO pgshard.change (kind, object)
    SELECT 'rewrite', oid FROM pg_class
    WHERE oid = pg_event_trigger_table_rewrite_oid() AND relpersistence <> 't'
      AND pg_event_trigger_table_rewrite_reason() & column_rewrite <> 0;
END $$;

DO $$
DECLARE
    t record;
BEGIN
    FOR t IN SELECT * FROM (VALUES ('ddl_command_end', 'log_commands'), ('sql_drop', 'log_drops'),
                                   ('table_rewrite', 'log_rewrite')) v (event, action)
             WHERE NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'pgshard_' || action)
    LOOP
        EXECUTE format('CREATE EVENT TRIGGER %I ON %I EXECUTE FUNCTION pgshard.%I()', 'pgshard_' || t.action, t.event, t.action);
        EXECUTE format('ALTER EVENT TRIGGER %I ENABLE ALWAYS', 'pgshard_' || t.action);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pgshard.log_change(args jsonb) RETURNS json
LANGUAGE sql
AS $$ INSERT INTO pgshard.change (kind) VALUES (args #>> '{}') RETURNING NULL::json $$;

-- Gives an epoch to the changes that have been committed since the last call.
CREATE OR REPLACE FUNCTION pgshard.advance() RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    epochs_kept CONSTANT integer := 1000;
    fingerprint text := (SELECT count(*) || ' ' || sum(xmin::text::bigint) FROM (
        SELECT xmin FROM pg_authid UNION ALL SELECT xmin FROM pg_auth_members
        UNION ALL SELECT xmin FROM pg_database WHERE datname = current_database()) versions);
    reached bigint;
BEGIN
    IF EXISTS (SELECT FROM pgshard.epoch WHERE roles <> fingerprint) THEN
        INSERT INTO pgshard.change (kind, upkeep) VALUES ('schemas', false);
    END IF;
    IF NOT EXISTS (SELECT FROM pgshard.change WHERE epoch IS NULL) THEN
        RETURN;
    END IF;
    SELECT epoch + 1 INTO reached FROM pgshard.epoch FOR UPDATE;
    UPDATE pgshard.change SET epoch = reached WHERE epoch IS NULL;
    IF FOUND THEN
        UPDATE pgshard.epoch SET epoch = reached, roles = fingerprint;
        DELETE FROM pgshard.change WHERE epoch < reached - epochs_kept;
        NOTIFY pgshard_epoch;
    END IF;
END $$;

-- What has been committed since the epoch in args. If the log no longer says,
-- that is everything, and a switch that no proxy knows.
CREATE OR REPLACE FUNCTION pgshard.changes_since(args jsonb) RETURNS json
LANGUAGE plpgsql
AS $$
DECLARE
    since bigint := args;
    -- A switch counts as over only if it was so before the changes are read.
    ended integer := (SELECT serial FROM pgshard.move WHERE pg_xact_status(xid) IS DISTINCT FROM 'in progress');
BEGIN
    PERFORM pgshard.advance();
    RETURN (SELECT json_build_object(
        'position', e.epoch,
        'held', EXISTS (SELECT FROM pgshard.notice WHERE expires > now()),
        'switch', (SELECT serial FROM pgshard.move WHERE xid IS NOT NULL AND serial IS DISTINCT FROM ended),
        'readable', (SELECT readable FROM pgshard.move),
        'changes', CASE
            WHEN since = e.epoch THEN NULL
            WHEN since > 0 AND EXISTS (SELECT FROM pgshard.change WHERE epoch = since + 1)
                THEN (SELECT json_agg(c) FROM (SELECT DISTINCT kind, object::bigint FROM pgshard.change WHERE epoch > since) c)
            ELSE '[{"kind": "everything"}, {"kind": "switch", "object": 2147483647}]' END)
        FROM pgshard.epoch e);
END $$;

-- What this transaction has changed after the log entry in args.
CREATE OR REPLACE FUNCTION pgshard.own_changes(args jsonb) RETURNS json
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN (SELECT json_build_object('position', coalesce(max(id), args::bigint),
                                     'changes', json_agg(json_build_object('kind', kind, 'object', object::bigint)))
            FROM pgshard.change WHERE epoch IS NULL AND id > args::bigint AND xid = pg_current_xact_id());
END $$;

-- Posts a notice for args.seconds, or withdraws it if they are 0.
CREATE OR REPLACE FUNCTION pgshard.set_notice(args jsonb) RETURNS json
LANGUAGE plpgsql
AS $$
BEGIN
    DELETE FROM pgshard.notice WHERE id = args ->> 'id' OR expires < now();
    INSERT INTO pgshard.notice SELECT args ->> 'id', now() + make_interval(secs => (args -> 'seconds')::float8)
    WHERE (args -> 'seconds')::float8 > 0;
    INSERT INTO pgshard.change (kind) VALUES ('notice');
    PERFORM pgshard.advance();
    RETURN NULL;
END $$;
