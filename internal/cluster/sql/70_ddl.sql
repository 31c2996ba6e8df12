-- What a session asks around a DDL statement.

-- A relation with its partitions and inheritance children.
CREATE OR REPLACE FUNCTION pgshard.family(relation regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$
    WITH RECURSIVE family (member) AS (
        SELECT relation UNION SELECT inhrelid::regclass FROM pg_inherits JOIN family ON inhparent = member)
    SELECT member FROM family
$$;

-- Just after a table was rewritten, it has pages only if it has rows. No policy can hide them.
CREATE OR REPLACE FUNCTION pgshard.has_pages(relation regclass) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp
AS $$ SELECT EXISTS (SELECT FROM pgshard.family(relation) member WHERE pg_relation_size(member) > 0) $$;

-- Spells a value so that it reads the same under any settings.
CREATE OR REPLACE FUNCTION pgshard.constant(value anyelement) RETURNS text
LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = iso_8601 SET extra_float_digits = 3
AS $$ SELECT format('%L::%s', value, format_type(pg_typeof(value), -1)) $$;

-- A query with the columns of a relation.
CREATE OR REPLACE FUNCTION pgshard.null_row(relation regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$
    SELECT concat('SELECT ', string_agg(format('NULL::%s%s AS %I', format_type(atttypid, atttypmod),
        ' COLLATE ' || nullif(attcollation, 0)::regcollation, attname), ', ' ORDER BY attnum))
    FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
$$;

-- NULL if the table has no such index.
CREATE OR REPLACE FUNCTION pgshard.index_is_valid(index regclass, relation regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$ SELECT indisvalid FROM pg_index WHERE indexrelid = index AND indrelid = relation $$;

-- Postgres has no statement that puts given rows into a materialized view, so
-- for the length of one INSERT the view is marked as a table. It must just have
-- been emptied, into the file args.file, so that a request works only once.
CREATE OR REPLACE FUNCTION pgshard.open_view(args jsonb) RETURNS json
LANGUAGE sql
AS $$
    UPDATE pg_class SET relkind = 'r', relispopulated = true
    WHERE oid = (args ->> 'view')::oid AND relfilenode = (args ->> 'file')::oid AND relkind = 'm' AND NOT relispopulated
    RETURNING NULL::json
$$;

CREATE OR REPLACE FUNCTION pgshard.close_view(args jsonb) RETURNS json
LANGUAGE sql
AS $$ UPDATE pg_class SET relkind = 'm' WHERE oid = (args ->> 'view')::oid RETURNING NULL::json $$;
