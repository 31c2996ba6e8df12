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
    name  text;
    drawn jsonb := '{}';
BEGIN
    FOR name IN
        SELECT unnest(names)
        UNION ALL SELECT oid::regclass::text FROM pg_class WHERE names IS NULL AND relkind = 'S' AND relpersistence <> 't'
    LOOP
        BEGIN
            drawn := drawn || jsonb_build_object(pgshard.sequence_key(name), currval(name));
        EXCEPTION WHEN object_not_in_prerequisite_state OR insufficient_privilege OR undefined_table OR invalid_schema_name THEN
        END;
    END LOOP;
    BEGIN
        RETURN drawn || jsonb_build_object('last', lastval());
    EXCEPTION WHEN object_not_in_prerequisite_state OR insufficient_privilege THEN
        RETURN drawn;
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
