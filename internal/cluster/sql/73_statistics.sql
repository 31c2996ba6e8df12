-- Postgres's statistics about tables and indexes, added up over the nodes.

-- The column of pg_class or of a statistics view that says which relation a row is about.
CREATE OR REPLACE FUNCTION pgshard.subject_column(view text) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp
AS $$ SELECT CASE WHEN view = 'pg_class' THEN 'oid' WHEN view LIKE '%indexes' THEN 'indexrelid' ELSE 'relid' END $$;

-- This node's figures in such a view, in the form of pgshard.file_sizes.
CREATE OR REPLACE FUNCTION pgshard.statistics(view text) RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    figures json;
BEGIN
    EXECUTE format($query$
        SELECT coalesce(json_agg(json_build_object(
            'relation', json_build_object('schema', n.nspname, 'name', c.relname),
            'table', json_build_object('schema', n.nspname, 'name', coalesce(t.relname, c.relname)),
            'parts', f.parts, 'reads', f.reads)), '[]')
        FROM pg_catalog.%I v JOIN pg_class c ON c.oid = v.%I JOIN pg_namespace n ON n.oid = c.relnamespace
            LEFT JOIN pg_index i ON i.indexrelid = c.oid LEFT JOIN pg_class t ON t.oid = i.indrelid,
            LATERAL (SELECT json_object_agg(key, figure) FILTER (WHERE key ~ '^(n_|rel)') AS parts,
                            json_object_agg(key, figure) FILTER (WHERE key !~ '^(n_|rel)') AS reads
                     FROM (SELECT key, greatest(value::numeric, 0)::bigint AS figure FROM jsonb_each_text(to_jsonb(v))
                           WHERE key ~ '^(n_|seq_|idx_|reltuples|relpages)|_blks_' OFFSET 0) figures
                     WHERE figure > 0) f
        WHERE n.nspname !~ '^(pg_|(pgshard|information_schema)$)'
    $query$, view, pgshard.subject_column(view)) INTO figures;
    RETURN figures;
END $$;

-- The rows of the view whose type is given. The proxy has put the other nodes'
-- figures, by OID, into a setting that is named after the view.
CREATE OR REPLACE FUNCTION pgshard.summed(of_view anyelement) RETURNS SETOF anyelement
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    view text := pg_typeof(of_view);
BEGIN
    RETURN QUERY EXECUTE format($query$
        SELECT r.* FROM pg_catalog.%I v LEFT JOIN jsonb_each($1) elsewhere ON elsewhere.key = v.%I::text,
            jsonb_populate_record(v, (
                SELECT coalesce(jsonb_object_agg(key, greatest((to_jsonb(v) ->> key)::numeric, 0) + value::numeric), '{}')
                FROM jsonb_each_text(elsewhere.value))) r
        WHERE to_jsonb(v) ->> 'schemaname' IS DISTINCT FROM 'pgshard'
    $query$, view, pgshard.subject_column(view))
    USING nullif(current_setting('pgshard.' || view, true), '')::jsonb;
END $$;
