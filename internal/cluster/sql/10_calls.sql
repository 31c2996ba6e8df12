-- How the proxy calls operations: functions that take jsonb and return json.

CREATE OR REPLACE FUNCTION pgshard.whoami() RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT cluster || '/' || encode(convert_to(node, 'UTF8'), 'hex') FROM pgshard.identity $$;

-- Runs an operation with the caller's rights, under settings that fix how SQL is deparsed.
CREATE OR REPLACE FUNCTION pgshard.run(operation text, args jsonb) RETURNS json
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET TimeZone = 'UTC'
SET extra_float_digits = 3 SET bytea_output = hex SET standard_conforming_strings = on
SET quote_all_identifiers = off SET row_security = off SET jit = off SET client_min_messages = error
AS $$
DECLARE
    answer json;
BEGIN
    EXECUTE format('SELECT pgshard.%I($1)', operation) INTO answer USING args;
    RETURN coalesce(answer, 'null');
END $$;

-- The same for a client's connection. Base64 keeps its encoding out of the way.
CREATE OR REPLACE FUNCTION pgshard.call(operation text, args text) RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp
AS $$
    SELECT encode(convert_to(pgshard.run(operation, convert_from(decode(args, 'base64'), 'UTF8')::jsonb)::text, 'UTF8'), 'base64')
$$;

-- The same with a superuser's rights. The signature covers the request and the
-- transaction, so a client that sees one can neither alter it nor use it later.
CREATE OR REPLACE FUNCTION pgshard.call_signed(operation text, args text, signature text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    request bytea := convert_to(pg_current_xact_id() || ' ' || operation || ' ' || args, 'UTF8');
BEGIN
    IF NOT EXISTS (SELECT FROM pgshard.identity
                   WHERE sha256(sha256(secret || sha256(secret || request))) = sha256(decode(signature, 'hex'))) THEN
        RAISE insufficient_privilege USING MESSAGE = 'only the proxy may change the pgshard catalog';
    END IF;
    RETURN pgshard.call(operation, args);
END $$;

CREATE OR REPLACE FUNCTION pgshard.oids(list jsonb) RETURNS oid[]
LANGUAGE sql IMMUTABLE
AS $$ SELECT ARRAY(SELECT jsonb_array_elements_text(nullif(list, 'null'))::oid) $$;

-- A value as text that reads back the same under any client's settings.
CREATE OR REPLACE FUNCTION pgshard.carry(anyelement) RETURNS text
LANGUAGE sql STABLE STRICT PARALLEL SAFE
SET DateStyle = 'ISO, YMD' SET IntervalStyle = 'iso_8601' SET extra_float_digits = 3 SET bytea_output = 'hex'
AS $$ SELECT pg_catalog.format('%s', $1) $$;
