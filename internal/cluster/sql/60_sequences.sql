-- The home node's sequence is the only source of values. On every other node a
-- sequence is sealed, so that nextval fails, or else confined to a block of
-- values that were drawn for it on the home node.

-- A sequence's own options, kept while sealing or a lease overrides them.
CREATE TABLE IF NOT EXISTS pgshard.sequence_bounds (
    sequence oid PRIMARY KEY,
    minimum bigint NOT NULL,
    maximum bigint NOT NULL,
    start bigint NOT NULL
);

-- seal_sequence makes the next step leave the sequence's range. Its bounds stay
-- the real ones, so that DDL does here what it does on the home node.
CREATE OR REPLACE FUNCTION pgshard.seal_sequence(sealed regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET pgshard.sealing = on SET pgshard.installing = on
AS $$
DECLARE
    own pgshard.sequence_bounds;
    direction bigint := sign(seqincrement) FROM pg_sequence WHERE seqrelid = sealed;
BEGIN
    DELETE FROM pgshard.sequence_bounds WHERE sequence = sealed RETURNING * INTO own;
    IF NOT FOUND THEN
        SELECT seqrelid, seqmin, seqmax, seqstart INTO own FROM pg_sequence WHERE seqrelid = sealed;
    END IF;
    EXECUTE format('ALTER SEQUENCE %s INCREMENT %s MINVALUE %s MAXVALUE %s START %s RESTART NO CYCLE',
        sealed, direction * 9223372036854775807, own.minimum, own.maximum, own.start);
    PERFORM setval(sealed, CASE
        WHEN sign(own.start) = direction THEN own.start
        ELSE least(greatest(2 * direction, own.minimum), own.maximum) END);
END $$;

-- seal_sequences seals those of the given relations that are users' sequences.
CREATE OR REPLACE FUNCTION pgshard.seal_sequences(relations oid[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
AS $$
    SELECT count(pgshard.seal_sequence(c.oid)) FROM pg_class c
    WHERE c.oid = ANY (relations) AND c.relkind = 'S' AND c.relpersistence <> 't'
        AND c.relnamespace <> 'pgshard'::regnamespace
        AND (SELECT node <> home FROM pgshard.identity)
$$;

-- seal_restarted_sequences follows TRUNCATE … RESTART IDENTITY, which fires no event trigger.
CREATE OR REPLACE FUNCTION pgshard.seal_restarted_sequences() RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
    SELECT pgshard.seal_sequences(array_agg(relation)) FROM pg_locks
    WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock'
$$;

CREATE OR REPLACE FUNCTION pgshard.seal_on_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF current_setting('pgshard.sealing', true) = 'on' THEN
        RETURN;
    ELSIF tg_event = 'ddl_command_end' THEN
        PERFORM pgshard.seal_sequences(array_agg(objid)) FROM pg_event_trigger_ddl_commands()
        WHERE classid = 'pg_class'::regclass;
    ELSIF tg_tag = 'ALTER SEQUENCE' OR current_query() ~* '\m(restart|minvalue|maxvalue|start|type)\M' THEN
        -- The statement may check its options against the bounds that a lease has changed.
        PERFORM pgshard.seal_sequences(array_agg(sequence)) FROM pgshard.sequence_bounds;
    END IF;
END $$;

DROP EVENT TRIGGER IF EXISTS pgshard_seal_before;
CREATE EVENT TRIGGER pgshard_seal_before ON ddl_command_start WHEN TAG IN ('ALTER SEQUENCE', 'ALTER TABLE')
    EXECUTE FUNCTION pgshard.seal_on_ddl();
DROP EVENT TRIGGER IF EXISTS pgshard_seal_after;
CREATE EVENT TRIGGER pgshard_seal_after ON ddl_command_end EXECUTE FUNCTION pgshard.seal_on_ddl();
ALTER EVENT TRIGGER pgshard_seal_before ENABLE ALWAYS;
ALTER EVENT TRIGGER pgshard_seal_after ENABLE ALWAYS;

-- reserve_block draws a block on the home node: 100,000 values, or a 256th of those that are left.
CREATE OR REPLACE FUNCTION pgshard.reserve_block(source regclass, OUT first bigint, OUT last bigint, OUT step bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms'
SET pgshard.sealing = on SET pgshard.installing = on
AS $$
DECLARE
    size      integer;
    cache     bigint;
    direction bigint;
BEGIN
    SELECT seqincrement, sign(seqincrement), seqcache, least(100000, 1 + div(
        CASE WHEN seqincrement > 0 THEN seqmax ELSE seqmin END::numeric - coalesce(pg_sequence_last_value(source), seqstart),
        seqincrement::numeric * 256))
    INTO step, direction, cache, size FROM pg_sequence WHERE seqrelid = source;
    BEGIN
        -- This changes nothing, and is the only way to lock a sequence.
        EXECUTE format('ALTER SEQUENCE %s CACHE %s', source, cache);
        first := nextval(source);
        last := setval(source, first + (size - 1) * step);
    EXCEPTION WHEN lock_not_available THEN
        -- An open transaction has drawn from it, so take the longest unbroken run of values.
        SELECT min(value * direction) * direction, max(value * direction) * direction INTO first, last
        FROM (SELECT n, nextval(source) AS value FROM generate_series(1, size) AS n) AS drawn
        GROUP BY value - n::numeric * step ORDER BY count(*) DESC LIMIT 1;
    END;
END $$;

-- grant_block confines a sequence to a block from reserve_block.
CREATE OR REPLACE FUNCTION pgshard.grant_block(leased regclass, first bigint, last bigint, step bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET pgshard.sealing = on SET pgshard.installing = on
AS $$
BEGIN
    PERFORM pgshard.seal_sequence(leased);
    INSERT INTO pgshard.sequence_bounds SELECT seqrelid, seqmin, seqmax, seqstart FROM pg_sequence WHERE seqrelid = leased;
    -- The bounds must differ, so the near one lies just before the block.
    EXECUTE format('ALTER SEQUENCE %s INCREMENT %s MINVALUE %s MAXVALUE %s START %5$s RESTART',
        leased, step, least(first - sign(step)::bigint, last), greatest(first - sign(step)::bigint, last), first);
END $$;

-- needs_block reports whether less than a quarter of a block is left.
CREATE OR REPLACE FUNCTION pgshard.needs_block(leased regclass) RETURNS boolean
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms'
AS $$
    SELECT b.sequence IS NULL
        OR abs(coalesce(pg_sequence_last_value(leased), seqstart)::numeric - seqstart) >= 0.75 * (seqmax - seqmin - 1)
    FROM pg_sequence LEFT JOIN pgshard.sequence_bounds b ON b.sequence = seqrelid WHERE seqrelid = leased
$$;

-- lock_for_block waits for those who are drawing, and reports whether a block is still needed.
CREATE OR REPLACE FUNCTION pgshard.lock_for_block(leased regclass) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '250ms'
SET pgshard.sealing = on SET pgshard.installing = on
AS $$
BEGIN
    EXECUTE format('ALTER SEQUENCE %s NO CYCLE', leased);
    RETURN pgshard.needs_block(leased);
END $$;

-- end_leases uses up every block. A sequence that DDL has locked is sealed by that DDL.
CREATE OR REPLACE FUNCTION pgshard.end_leases() RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp
AS $$
    SELECT count(setval(seqrelid, CASE WHEN seqincrement > 0 THEN seqmax ELSE seqmin END))
    FROM pg_sequence JOIN pgshard.sequence_bounds b ON b.sequence = seqrelid
    WHERE NOT EXISTS (SELECT FROM pg_locks WHERE relation = seqrelid AND granted AND mode LIKE ANY ('{ShareRow%,AccessExclusive%}'))
$$;

REVOKE ALL ON FUNCTION pgshard.seal_sequence, pgshard.seal_sequences, pgshard.reserve_block,
    pgshard.grant_block, pgshard.needs_block, pgshard.lock_for_block, pgshard.end_leases FROM PUBLIC;

SELECT pgshard.seal_sequences(array_agg(seqrelid)) FROM pg_catalog.pg_sequence;

-- draw_identity draws for an identity column. As in Postgres, that takes the
-- right to write the column and none on its sequence.
CREATE OR REPLACE FUNCTION pgshard.draw_identity(source regclass, count integer) RETURNS SETOF bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    caller name := coalesce(nullif(current_setting('role'), 'none'), session_user);
BEGIN
    PERFORM FROM pg_depend d JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
    WHERE (d.classid, d.objid, d.deptype) = ('pg_class'::regclass, source, 'i')
        AND has_column_privilege(caller, a.attrelid, a.attnum, 'INSERT, UPDATE');
    IF NOT FOUND THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied for the table of sequence %s', source);
    END IF;
    RETURN QUERY SELECT nextval(source) FROM generate_series(1, count);
END $$;
