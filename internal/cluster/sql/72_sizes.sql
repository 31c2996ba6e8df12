-- Namesakes of Postgres's size functions that also count the other nodes' files.

-- This node's files of each user table and index.
CREATE OR REPLACE FUNCTION pgshard.file_sizes() RETURNS json
LANGUAGE sql SET search_path = pg_catalog, pg_temp
AS $$
    SELECT coalesce(json_agg(json_build_object(
        'relation', json_build_object('schema', n.nspname, 'name', c.relname),
        'table', json_build_object('schema', n.nspname, 'name', coalesce(t.relname, c.relname)),
        'parts', json_build_object(
            'main', pg_relation_size(c.oid, 'main'), 'fsm', pg_relation_size(c.oid, 'fsm'), 'vm', pg_relation_size(c.oid, 'vm'),
            'table', pg_table_size(c.oid), 'indexes', pg_indexes_size(c.oid)))), '[]')
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN pg_index i ON i.indexrelid = c.oid LEFT JOIN pg_class t ON t.oid = i.indrelid
    WHERE c.relkind IN ('r', 'i') AND n.nspname !~ '^(pg_|(pgshard|information_schema)$)'
$$;

-- The proxy sets a list such as " 16384main=8192 16384vm=0", which is searched without being parsed.
CREATE OR REPLACE FUNCTION pgshard.elsewhere(relation oid, part text) RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$
    SELECT coalesce(nullif(split_part(split_part(current_setting('pgshard.files', true),
        format(' %s%s=', relation, part), 2), ' ', 1), '')::bigint, 0)
$$;

CREATE OR REPLACE FUNCTION pgshard.pg_relation_size(regclass, text DEFAULT 'main') RETURNS bigint
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp
AS $$ SELECT pg_relation_size($1, $2) + pgshard.elsewhere($1, $2) $$;

CREATE OR REPLACE FUNCTION pgshard.pg_table_size(regclass) RETURNS bigint
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp
AS $$ SELECT pg_table_size($1) + pgshard.elsewhere($1, 'table') $$;

CREATE OR REPLACE FUNCTION pgshard.pg_indexes_size(regclass) RETURNS bigint
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp
AS $$ SELECT pg_indexes_size($1) + pgshard.elsewhere($1, 'indexes') $$;

CREATE OR REPLACE FUNCTION pgshard.pg_total_relation_size(regclass) RETURNS bigint
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp
AS $$ SELECT pgshard.pg_table_size($1) + pgshard.pg_indexes_size($1) $$;

CREATE OR REPLACE FUNCTION pgshard.pg_database_size(name) RETURNS bigint
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp
AS $$ SELECT pg_database_size($1) + CASE WHEN $1 = current_database() THEN pgshard.elsewhere(0, 'database') ELSE 0 END $$;

CREATE OR REPLACE FUNCTION pgshard.pg_database_size(oid) RETURNS bigint
LANGUAGE sql STRICT SET search_path = pg_catalog, pg_temp
AS $$ SELECT pgshard.pg_database_size(datname) FROM pg_database WHERE oid = $1 $$;
