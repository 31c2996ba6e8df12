-- The operations that record members and placements, and fence tables.

CREATE OR REPLACE FUNCTION pgshard.roster(args jsonb) RETURNS json
LANGUAGE sql STABLE
AS $$
    SELECT json_build_object(
        'members', (SELECT json_agg(m ORDER BY id) FROM pgshard.member m),
        'groups', (SELECT json_object_agg(name, nodes) FROM pgshard.node_group),
        'moving', tables, 'digest', digest, 'layout', layout, 'approved', approved)
    FROM pgshard.move LEFT JOIN (SELECT * FROM pgshard.layout ORDER BY serial DESC LIMIT 1) newest ON true
$$;

-- Puts a layout in force. One that was in force before comes back only with args.insist.
CREATE OR REPLACE FUNCTION pgshard.declare_layout(args jsonb) RETURNS json
LANGUAGE sql
AS $$
    WITH declared AS (
        INSERT INTO pgshard.layout (digest, layout, approved) VALUES (args ->> 'digest', args -> 'layout', (args -> 'approved')::boolean)
        ON CONFLICT (digest) DO UPDATE SET serial = excluded.serial, approved = excluded.approved WHERE (args -> 'insist')::boolean
        RETURNING 1)
    INSERT INTO pgshard.change (kind) SELECT 'roster' FROM declared RETURNING NULL::json
$$;

-- Adds a member in the lowest free slot, or updates one.
CREATE OR REPLACE FUNCTION pgshard.set_member(args jsonb) RETURNS json
LANGUAGE sql
AS $$
    LOCK pgshard.member IN EXCLUSIVE MODE;
    INSERT INTO pgshard.member AS m
    SELECT min(slot), args ->> 'name', args -> 'spec', (args -> 'installed')::boolean
    FROM generate_series(0, 64) slot WHERE slot NOT IN (SELECT id FROM pgshard.member)
    ON CONFLICT (name) DO UPDATE SET spec = excluded.spec, installed = m.installed OR excluded.installed;
    SELECT pgshard.log_change('"roster"');
$$;

CREATE OR REPLACE FUNCTION pgshard.drop_member(args jsonb) RETURNS json
LANGUAGE sql
AS $$
    DELETE FROM pgshard.member WHERE name = args #>> '{}';
    SELECT pgshard.log_change('"roster"');
$$;

-- Creates a group, or drops it if args has no nodes.
CREATE OR REPLACE FUNCTION pgshard.set_group(args jsonb) RETURNS json
LANGUAGE sql
AS $$
    DELETE FROM pgshard.node_group WHERE name = args ->> 'name' AND NOT args ? 'nodes';
    INSERT INTO pgshard.node_group SELECT args ->> 'name', args -> 'nodes' WHERE args ? 'nodes';
    SELECT pgshard.log_change('"roster"');
$$;

-- Replaces each listed table's record, if it is still as it was. Either may be null.
CREATE OR REPLACE FUNCTION pgshard.set_records(args jsonb) RETURNS json
LANGUAGE plpgsql
AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM jsonb_to_recordset(args) AS (relation oid, was jsonb, now jsonb) LOOP
        EXECUTE format('LOCK ONLY %s IN ROW SHARE MODE', r.relation::regclass);
        IF r.was IS NULL THEN
            INSERT INTO pgshard.placement VALUES (r.relation, r.now) ON CONFLICT DO NOTHING;
        ELSIF r.now IS NULL THEN
            DELETE FROM pgshard.placement WHERE relation = r.relation AND record = r.was;
        ELSE
            UPDATE pgshard.placement SET record = r.now WHERE relation = r.relation AND record = r.was;
        END IF;
        IF NOT FOUND THEN
            RAISE serialization_failure USING HINT = 'Run the transaction again.',
                MESSAGE = format('the placement of %s was changed by another transaction', r.relation::regclass);
        END IF;
        INSERT INTO pgshard.change (kind, object) VALUES ('relation', r.relation);
    END LOOP;
    RETURN NULL;
END $$;

-- The fence's action. Its arguments are a digest of its condition, then the key columns.
CREATE OR REPLACE FUNCTION pgshard.refuse_row() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    key     text;
    missing boolean;
BEGIN
    FOREACH key IN ARRAY tg_argv[1:] LOOP
        EXECUTE format('SELECT ($1).%I IS NULL', key) INTO missing USING new;
        IF missing THEN
            RAISE not_null_violation USING
                MESSAGE = format('null value in column "%s" of relation "%s" violates not-null constraint', key, tg_table_name),
                DETAIL = 'The column is part of the distribution key.', HINT = 'Give the key a value.',
                SCHEMA = tg_table_schema, TABLE = tg_table_name, COLUMN = key;
        END IF;
    END LOOP;
    RAISE feature_not_supported USING
        MESSAGE = format('node %s does not own this row of relation "%s"', (SELECT node FROM pgshard.identity), tg_table_name),
        HINT = 'Write through the proxy, and do not let a trigger or function change the distribution key.',
        SCHEMA = tg_table_schema, TABLE = tg_table_name;
END $$;

-- Sets each listed table's fence, or removes it if it has no condition.
--
-- The trigger is marked internal, which keeps it from pg_dump, \d and
-- information_schema. Its dependencies on columns are cut so that their types
-- can be altered; the proxy sets the fence again in the same transaction.
CREATE OR REPLACE FUNCTION pgshard.set_fences(args jsonb) RETURNS json
LANGUAGE plpgsql
AS $$
DECLARE
    f     record;
    fence oid;
BEGIN
    FOR f IN SELECT * FROM jsonb_to_recordset(args) AS (relation regclass, condition text, columns text[], arguments text[]) LOOP
        UPDATE pg_trigger SET tgisinternal = false WHERE tgrelid = f.relation AND tgname = 'pgshard_fence';
        IF f.condition = '' THEN
            EXECUTE format('DROP TRIGGER IF EXISTS pgshard_fence ON %s', f.relation);
            CONTINUE;
        END IF;
        EXECUTE format('CREATE OR REPLACE TRIGGER pgshard_fence AFTER INSERT OR UPDATE %s ON %s FOR EACH ROW WHEN (%s) EXECUTE FUNCTION pgshard.refuse_row(%s)',
            (SELECT 'OF ' || string_agg(quote_ident(c), ', ') FROM unnest(f.columns) c),
            f.relation, f.condition, (SELECT string_agg(quote_literal(a), ', ') FROM unnest(f.arguments) a));
        UPDATE pg_trigger SET tgisinternal = true WHERE tgrelid = f.relation AND tgname = 'pgshard_fence' RETURNING oid INTO fence;
        DELETE FROM pg_depend WHERE classid = 'pg_trigger'::regclass AND objid = fence AND refobjsubid <> 0;
    END LOOP;
    RETURN NULL;
END $$;

-- Lists the tables that have a row which meets their condition. With
-- args.lock, each table is locked first and so stays that way.
CREATE OR REPLACE FUNCTION pgshard.find_rows(args jsonb) RETURNS json
LANGUAGE plpgsql
AS $$
DECLARE
    t       record;
    present boolean;
    tables  text[] := '{}';
BEGIN
    FOR t IN SELECT * FROM jsonb_to_recordset(args -> 'probes') AS (relation text, condition text) LOOP
        IF (args -> 'lock')::boolean THEN
            EXECUTE format('LOCK ONLY %s IN SHARE ROW EXCLUSIVE MODE', t.relation::regclass);
        END IF;
        CONTINUE WHEN coalesce(pg_relation_size(to_regclass(t.relation)), 0) = 0;
        -- An older snapshot could miss rows, so any page counts as one.
        present := current_setting('transaction_isolation') IN ('repeatable read', 'serializable');
        IF NOT present THEN
            EXECUTE format('SELECT EXISTS (SELECT FROM ONLY %s new WHERE %s)', t.relation::regclass, t.condition) INTO present;
        END IF;
        IF present THEN
            tables := tables || t.relation;
        END IF;
    END LOOP;
    RETURN to_json(tables);
END $$;

-- Hashes keys, each a list of values as text, under the types in args.
CREATE OR REPLACE FUNCTION pgshard.hash_keys(args jsonb) RETURNS json
LANGUAGE plpgsql
AS $$
DECLARE
    hashes json;
BEGIN
    EXECUTE format('SELECT json_agg(hash_record_extended(ROW(%s), 0) ORDER BY n) FROM jsonb_array_elements($1) WITH ORDINALITY k (key, n)',
        (SELECT string_agg(format('(key ->> %s)::%s', n - 1, type), ', ' ORDER BY n)
         FROM jsonb_array_elements_text(args -> 'types') WITH ORDINALITY t (type, n)))
    INTO hashes USING args -> 'keys';
    RETURN hashes;
END $$;

-- Whether the caller has the owner's rights on a table, or on the database if args is 0.
CREATE OR REPLACE FUNCTION pgshard.owns(args jsonb) RETURNS json
LANGUAGE sql STABLE
AS $$
    SELECT to_json(pg_has_role(CASE WHEN args = '0'
        THEN (SELECT datdba FROM pg_database WHERE datname = current_database())
        ELSE (SELECT relowner FROM pg_class WHERE oid = args::bigint::oid) END, 'USAGE'))
$$;
