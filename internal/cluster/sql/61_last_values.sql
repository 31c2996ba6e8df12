-- currval and lastval belong to a client, which may be on another connection by
-- the time it asks. The proxy keeps the values, and passes them in a setting.

CREATE OR REPLACE FUNCTION pgshard.sequence_key(sequence regclass) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
AS $$ SELECT encode(convert_to(sequence::text, 'UTF8'), 'hex') $$;

-- What this connection has drawn from the named sequences, or from any if names is NULL.
CREATE OR REPLACE FUNCTION pgshard.last_values(names text[]) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    sequence regclass;
    drawn    jsonb := '{}';
BEGIN
    FOR sequence IN
        SELECT to_regclass(name) FROM unnest(names) AS name
        UNION ALL SELECT oid FROM pg_class WHERE names IS NULL AND relkind = 'S' AND relpersistence <> 't'
    LOOP
        BEGIN
            drawn := drawn || jsonb_build_object(coalesce(pgshard.sequence_key(sequence), ''), currval(sequence));
        EXCEPTION WHEN object_not_in_prerequisite_state OR insufficient_privilege THEN
        END;
    END LOOP;
    BEGIN
        RETURN jsonb_strip_nulls(drawn || jsonb_build_object('last', lastval()));
    EXCEPTION WHEN object_not_in_prerequisite_state OR insufficient_privilege THEN
        RETURN jsonb_strip_nulls(drawn);
    END;
END $$;

CREATE OR REPLACE FUNCTION pgshard.kept_value(key text) RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$ SELECT (nullif(current_setting('pgshard.last_values', true), '')::jsonb ->> key)::bigint $$;

CREATE OR REPLACE FUNCTION pgshard.currval(sequence regclass) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN currval(sequence);
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    RETURN coalesce(pgshard.kept_value(pgshard.sequence_key(sequence)), currval(sequence));
END $$;

CREATE OR REPLACE FUNCTION pgshard.lastval() RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN lastval();
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    RETURN coalesce(pgshard.kept_value('last'), lastval());
END $$;
