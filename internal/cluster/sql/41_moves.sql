-- The operations of a move.

-- Names the tables that are being moved, and perhaps the transaction that now
-- switches some of their rows.
CREATE OR REPLACE FUNCTION pgshard.set_move(args jsonb) RETURNS json
LANGUAGE plpgsql
AS $$
DECLARE
    was pgshard.move;
BEGIN
    SELECT * INTO was FROM pgshard.move FOR UPDATE;
    IF pg_xact_status(was.xid) = 'in progress' AND was.xid::text IS DISTINCT FROM args ->> 'xid' THEN
        RAISE lock_not_available USING MESSAGE = 'another switch is under way';
    END IF;
    UPDATE pgshard.move SET tables = args -> 'tables', xid = (args ->> 'xid')::xid8,
        readable = (args -> 'readable')::boolean, serial = was.serial + 1;
    INSERT INTO pgshard.change (kind) VALUES (CASE WHEN was.tables = args -> 'tables' THEN 'notice' ELSE 'roster' END);
    PERFORM pgshard.advance();
    RETURN NULL;
END $$;

-- The bytes that each named table has on this node, without its indexes.
CREATE OR REPLACE FUNCTION pgshard.sizes(args jsonb) RETURNS json
LANGUAGE sql
AS $$
    SELECT json_agg(coalesce(pg_relation_size(c.oid), 0) + coalesce(pg_relation_size(reltoastrelid), 0) ORDER BY n)
    FROM jsonb_array_elements_text(args) WITH ORDINALITY t (name, n) LEFT JOIN pg_class c ON c.oid = to_regclass(name)
$$;

-- The stored expressions that reading or writing a table can evaluate.
CREATE OR REPLACE FUNCTION pgshard.expressions(relation oid) RETURNS SETOF text
LANGUAGE sql STABLE
AS $$
    WITH RECURSIVE types (oid) AS (
        SELECT atttypid FROM pg_attribute WHERE attrelid = relation
        UNION SELECT unnest(ARRAY[typbasetype, typelem]
            || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid)
            || ARRAY(SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)))
        FROM types JOIN pg_type t USING (oid)),
    own (tree) AS (
        SELECT conbin::text FROM pg_constraint WHERE conrelid = relation OR contypid IN (SELECT oid FROM types WHERE oid <> 0)
        UNION ALL SELECT concat(indexprs, indpred) FROM pg_index WHERE indrelid = relation
        UNION ALL SELECT stxexprs::text FROM pg_statistic_ext WHERE stxrelid = relation
        UNION ALL SELECT partexprs::text FROM pg_partitioned_table WHERE partrelid IN (SELECT pg_partition_ancestors(relation))
        UNION ALL SELECT adbin::text FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
            WHERE adrelid = relation AND attgenerated <> '')
    SELECT tree FROM own
    -- A cast to one domain can lead to any other.
    UNION ALL SELECT conbin::text FROM pg_constraint
    WHERE contypid >= 16384 AND EXISTS (SELECT FROM own WHERE tree ~ '\{COERCE(TODOMAIN|VIAIO)')
$$;

-- Why one of the listed tables cannot be moved, or null. Rows are moved by a
-- superuser, so no code that the table's owner chose may do more than compute.
CREATE OR REPLACE FUNCTION pgshard.obstacle(args jsonb) RETURNS json
LANGUAGE sql STABLE
AS $$
    WITH tables AS (SELECT oid, relowner FROM pg_class WHERE oid = ANY (pgshard.oids(args))),
    superusers AS (SELECT oid FROM pg_authid WHERE rolsuper)
    SELECT json_build_object(
        'message', format('%s cannot be moved: its constraints, indexes or generated columns call %s', t.oid::regclass, p.oid::regprocedure),
        'hint', 'A superuser would run that function. Drop what calls it for the move, or have a superuser own the table or, unless it is volatile, the function.')
    FROM tables t, pgshard.expressions(t.oid) tree, regexp_matches(tree, ':(?:op)?funcid (\d+)', 'g') called, pg_proc p
    WHERE p.oid = called[1]::oid AND t.relowner NOT IN (SELECT oid FROM superusers)
      AND (p.proowner NOT IN (SELECT oid FROM superusers) OR p.provolatile = 'v' OR p.proname ~ '_to_xml')
    UNION ALL
    SELECT json_build_object(
        'message', format('%s cannot be moved: trigger or rule %I would fire for each moved row', relation::regclass, name),
        'hint', 'Enable it in the ordinary way for the move, not as ALWAYS or REPLICA.')
    FROM (SELECT tgrelid, tgname, tgenabled FROM pg_trigger UNION ALL SELECT ev_class, rulename, ev_enabled FROM pg_rewrite) f (relation, name, enabled)
    WHERE relation IN (SELECT oid FROM tables) AND enabled IN ('A', 'R')
    LIMIT 1
$$;

-- Marks the calling transaction as the switch that is under way.
CREATE OR REPLACE FUNCTION pgshard.log_switch(args jsonb) RETURNS json
LANGUAGE sql
AS $$ INSERT INTO pgshard.change (kind, object) SELECT 'switch', serial FROM pgshard.move RETURNING NULL::json $$;
