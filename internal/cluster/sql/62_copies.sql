-- Lets the proxy overwrite rows in a copy of a replicated table, as the client,
-- without firing triggers a second time. It is allowed only while a superuser's
-- session holds the advisory lock that names this backend: unlike a signature,
-- that cannot be used again later in the transaction.
CREATE OR REPLACE FUNCTION pgshard.set_replication_role(role text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    PERFORM FROM pg_locks l, pg_stat_get_activity(l.pid) a JOIN pg_roles r ON r.oid = a.usesysid
    WHERE l.locktype = 'advisory' AND l.granted AND r.rolsuper
      AND (l.classid, l.objid, l.objsubid) = ('pgshard'::regnamespace::oid, pg_backend_pid()::oid, 2);
    IF NOT FOUND THEN
        RAISE insufficient_privilege USING MESSAGE = 'only the proxy may suspend triggers';
    END IF;
    PERFORM set_config('session_replication_role', role, true);
END $$;
