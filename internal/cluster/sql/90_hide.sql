-- Keeps schema pgshard out of dumps. pg_dump neither dumps nor locks the members
-- of a built-in extension, so the objects are made members of plpgsql. That
-- also stops a DROP of any of them.
CREATE OR REPLACE FUNCTION pgshard.set_hidden(hidden boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET pgshard.installing = on
AS $$
DECLARE
    o record;
BEGIN
    FOR o IN
        SELECT i.type, i.identity FROM (
            SELECT 'pg_namespace'::regclass::oid, 'pgshard'::regnamespace::oid
            UNION SELECT classid, objid FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'pgshard'::regnamespace
            UNION SELECT tableoid, e.oid FROM pg_event_trigger e
                WHERE evtfoid IN (SELECT oid FROM pg_proc WHERE pronamespace = 'pgshard'::regnamespace)
        ) own (class, object), pg_identify_object(class, object, 0) i
        WHERE hidden <> EXISTS (SELECT FROM pg_depend WHERE classid = class AND objid = object AND deptype = 'e')
    LOOP
        EXECUTE format('ALTER EXTENSION plpgsql %s %s %s', CASE WHEN hidden THEN 'ADD' ELSE 'DROP' END, o.type, o.identity);
    END LOOP;
END $$;

-- Row security with no policy also shuts out pg_read_all_data and pg_write_all_data.
DO $$
DECLARE
    t regclass;
BEGIN
    FOR t IN SELECT oid FROM pg_class WHERE relnamespace = 'pgshard'::regnamespace AND relkind = 'r' AND NOT relrowsecurity LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', t);
    END LOOP;
END $$;

SELECT pgshard.set_hidden(true);
