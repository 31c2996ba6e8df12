-- The views that show clients the recorded layout, and pgshard.node_of.

-- The placement of each table that the client may read from. Partitions count with their parent.
CREATE OR REPLACE VIEW pgshard.readable WITH (security_barrier) AS
SELECT c.oid::regclass AS relation, n.nspname::text AS schema_name, c.relname::text AS table_name,
    coalesce(p.record, jsonb_build_object('policy', 'global', 'targets',
        (SELECT 2::numeric ^ m.id FROM pgshard.member m JOIN pgshard.identity i ON m.name = i.home))) AS record
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace LEFT JOIN pgshard.placement p ON p.relation = c.oid
WHERE c.relkind IN ('r', 'p', 'm') AND c.relpersistence <> 't'
  AND n.nspname NOT IN ('pg_catalog', 'information_schema', 'pgshard')
  AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
  AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT');

-- This node's rows and bytes of each readable table. Rows are counted in small
-- tables and estimated in large ones; under row security only visible ones count.
CREATE OR REPLACE FUNCTION pgshard.measure() RETURNS json
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    counted_bytes CONSTANT bigint := 64 * 1024 * 1024;
    t     record;
    sizes json[] := '{}';
BEGIN
    FOR t IN
        SELECT r.relation, r.schema_name, r.table_name, sum(pg_total_relation_size(c.oid))::bigint AS bytes,
            sum(c.reltuples / c.relpages * pg_relation_size(c.oid) / current_setting('block_size')::int)
                FILTER (WHERE c.relpages > 0 AND c.reltuples >= 0)::bigint AS rows,
            bool_and(c.relispopulated) AND sum(pg_relation_size(c.oid)) > 0 AS filled
        FROM pgshard.readable r, pgshard.family(r.relation) member JOIN pg_class c ON c.oid = member
        GROUP BY 1, 2, 3
    LOOP
        IF NOT t.filled THEN
            t.rows := 0;
        ELSIF t.bytes <= counted_bytes OR t.rows IS NULL OR row_security_active(t.relation) THEN
            EXECUTE format('SELECT count(*) FROM %s', t.relation) INTO t.rows;
        END IF;
        sizes := sizes || json_build_object('schema_name', t.schema_name, 'table_name', t.table_name, 'rows', t.rows, 'bytes', t.bytes);
    END LOOP;
    RETURN to_json(sizes);
END $$;

-- The proxy puts every node's measures in this setting before a statement that reads them.
CREATE OR REPLACE VIEW pgshard.sizes AS
SELECT n.key AS node, s.*
FROM jsonb_each(nullif(current_setting('pgshard.sizes', true), '')::jsonb) n,
    jsonb_to_recordset(n.value) s (schema_name text, table_name text, rows bigint, bytes bigint);

CREATE OR REPLACE VIEW pgshard.nodes AS
SELECT m.name, m.spec ->> 'address' AS address, m.name = (SELECT home FROM pgshard.identity) AS home,
    coalesce((m.spec -> 'drain')::boolean, false) AS draining,
    ARRAY(SELECT key FROM jsonb_each((SELECT layout -> 'groups' FROM pgshard.layout ORDER BY serial DESC LIMIT 1)) WHERE value ? m.name
          UNION SELECT g.name FROM pgshard.node_group g WHERE g.nodes ? m.name ORDER BY 1) AS groups,
    s.rows, s.bytes
FROM pgshard.member m
    LEFT JOIN (SELECT node, sum(rows)::bigint AS rows, sum(bytes)::bigint AS bytes FROM pgshard.sizes GROUP BY node) s ON s.node = m.name
ORDER BY m.id;

-- Each series of neighbouring partitions with one owner, and each pinned key.
CREATE OR REPLACE VIEW pgshard.shares AS
SELECT r.relation, r.schema_name, r.table_name, m.name AS node, s.first, s.count, s.pin, s.hash
FROM pgshard.readable r,
    LATERAL (
        SELECT node, sum(count) OVER (ORDER BY n)::int - count, count, NULL::text[], NULL::bigint
        FROM ROWS FROM (jsonb_to_recordset(r.record -> 'runs') AS (node int, count int)) WITH ORDINALITY run (node, count, n)
        UNION ALL
        SELECT node, NULL, NULL, key, hash FROM jsonb_to_recordset(r.record -> 'pins') AS pin (node int, key text[], hash bigint)
    ) s (node, first, count, pin, hash)
    JOIN pgshard.member m ON m.id = s.node;

CREATE OR REPLACE VIEW pgshard.partitions AS
SELECT schema_name, table_name, partition, node, pin
FROM pgshard.shares LEFT JOIN generate_series(first, first + count - 1) partition ON true;

CREATE OR REPLACE VIEW pgshard.tables AS
SELECT r.schema_name, r.table_name, r.record ->> 'policy' AS policy,
    (SELECT string_agg(quote_ident(a.attname), ', ' ORDER BY k.n)
     FROM jsonb_array_elements(r.record -> 'key') WITH ORDINALITY k (number, n)
        JOIN pg_attribute a ON a.attrelid = r.relation AND a.attnum = k.number::int) AS key,
    m.name AS node,
    (SELECT sum(count)::int FROM jsonb_to_recordset(r.record -> 'runs') run (node int, count int) WHERE run.node = m.id) AS partitions,
    s.rows, s.bytes
FROM pgshard.readable r
    JOIN pgshard.member m ON CASE r.record ->> 'policy'
        WHEN 'hash' THEN jsonb_path_exists(r.record, '$.*[*] ? (@.node == $id)', jsonb_build_object('id', m.id))
        ELSE mod(div((r.record -> 'targets')::numeric, 2::numeric ^ m.id), 2) = 1 END
    LEFT JOIN pgshard.sizes s ON (s.node, s.schema_name, s.table_name) = (m.name, r.schema_name, r.table_name)
ORDER BY r.schema_name, r.table_name, m.id;

GRANT SELECT ON pgshard.readable, pgshard.shares, pgshard.nodes, pgshard.tables, pgshard.partitions TO PUBLIC;

CREATE OR REPLACE FUNCTION pgshard.node_of(relation regclass, VARIADIC key text[]) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp
AS $$
#variable_conflict use_variable
DECLARE
    placed  jsonb;
    columns text[];
    hashed  bigint;
BEGIN
    relation := coalesce(pg_partition_root(relation), relation);
    IF NOT has_any_column_privilege(relation, 'SELECT') THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied for table %s', relation),
            HINT = 'Ask its owner for SELECT on it.';
    END IF;
    SELECT r.record INTO placed FROM pgshard.readable r WHERE r.relation = relation;
    IF placed ->> 'policy' IS DISTINCT FROM 'hash' THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table that is distributed by hash', relation),
            HINT = 'pgshard.tables shows where its rows are.';
    END IF;
    SELECT array_agg(format('$1[%s]::%s', k.n, format_type(a.atttypid, a.atttypmod)) ORDER BY k.n) INTO columns
    FROM jsonb_array_elements(placed -> 'key') WITH ORDINALITY k (number, n)
        JOIN pg_attribute a ON a.attrelid = relation AND a.attnum = k.number::int;
    IF cardinality(key) <> cardinality(columns) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the key of %s has %s columns', relation, cardinality(columns)),
            HINT = 'Give one value for each.';
    ELSIF array_position(key, NULL) IS NOT NULL THEN
        RETURN NULL;
    END IF;
    EXECUTE format('SELECT hash_record_extended(ROW(%s), 0)', array_to_string(columns, ', ')) INTO hashed USING key;
    RETURN (SELECT node
            FROM (SELECT *, (hashed >> 32 & 4294967295) * sum(count) OVER () >> 32 AS partition
                  FROM pgshard.shares s WHERE s.relation = relation) shares
            WHERE hash = hashed OR partition >= first AND partition < first + count
            ORDER BY hash NULLS LAST LIMIT 1);
END $$;

-- The proxy listens for its clients, and says here on which channels.
CREATE OR REPLACE FUNCTION pgshard.pg_listening_channels() RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$ SELECT json_array_elements_text(current_setting('pgshard.channels')::json) $$;
