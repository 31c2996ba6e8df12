-- The statements that give another node this one's roles, and its database's
-- owner, rights and settings. They can be run again.
WITH roles AS (SELECT * FROM pg_authid WHERE rolname !~ '^pg_'),
db AS (SELECT * FROM pg_database WHERE datname = current_database()),
statements (step, sql) AS (
    SELECT 1, format('DO %L', format('BEGIN IF to_regrole(%L) IS NULL THEN CREATE ROLE %I; END IF; END', quote_ident(rolname), rolname))
    FROM roles
    UNION ALL
    -- The other node's first superuser must stay one.
    SELECT 2, format('DO %L', format(
        'BEGIN IF EXISTS (SELECT FROM pg_authid WHERE rolname = %L AND oid <> 10 AND %s <> %L) THEN ALTER ROLE %I %s; END IF; END',
        rolname, '(rolsuper, rolinherit, rolcreaterole, rolcreatedb, rolcanlogin, rolreplication, rolbypassrls, rolconnlimit, rolvaliduntil)::text',
        (rolsuper, rolinherit, rolcreaterole, rolcreatedb, rolcanlogin, rolreplication, rolbypassrls, rolconnlimit, rolvaliduntil)::text,
        rolname, concat_ws(' ',
            (SELECT string_agg(CASE WHEN has THEN word ELSE 'NO' || word END, ' ') FROM (VALUES
                (rolsuper, 'SUPERUSER'), (rolinherit, 'INHERIT'), (rolcreaterole, 'CREATEROLE'), (rolcreatedb, 'CREATEDB'),
                (rolcanlogin, 'LOGIN'), (rolreplication, 'REPLICATION'), (rolbypassrls, 'BYPASSRLS')) a (has, word)),
            'CONNECTION LIMIT ' || rolconnlimit, 'VALID UNTIL ' || quote_literal(rolvaliduntil))))
    FROM roles
    UNION ALL
    SELECT 3, format('DO %L', format(
        'BEGIN IF EXISTS (SELECT FROM pg_authid WHERE rolname = %1$L AND rolpassword IS DISTINCT FROM %2$L) THEN ALTER ROLE %1$I PASSWORD %2$L; END IF; END',
        rolname, rolpassword))
    FROM roles WHERE rolpassword IS NOT NULL
    UNION ALL
    -- Postgres 16 gave each membership options of its own, and one row for each grantor.
    SELECT 4, format('GRANT %I TO %I', pg_get_userbyid(roleid), rolname) || CASE
        WHEN bool_or(j ? 'set_option') THEN format(' WITH ADMIN %s, INHERIT %s, SET %s',
            bool_or(admin_option)::text, bool_or((j -> 'inherit_option')::boolean)::text, bool_or((j -> 'set_option')::boolean)::text)
        WHEN bool_or(admin_option) THEN ' WITH ADMIN OPTION' ELSE '' END
    FROM pg_auth_members m JOIN roles ON roles.oid = member, to_jsonb(m) j GROUP BY roleid, rolname
    UNION ALL
    SELECT 5, format('ALTER DATABASE %I OWNER TO %I', datname, pg_get_userbyid(datdba)) FROM db
    UNION ALL
    SELECT 6, format('REVOKE ALL ON DATABASE %I FROM PUBLIC', datname) FROM db WHERE datacl IS NOT NULL
    UNION ALL
    SELECT 7, format('GRANT %s ON DATABASE %I TO %s%s', privilege_type, datname,
        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM db, aclexplode(datacl)
    UNION ALL
    -- FROM CURRENT spares knowing which settings are lists.
    SELECT 8, format('DO %L', format(
        'DECLARE was text := current_setting(%1$L, true); BEGIN PERFORM set_config(%1$L, %2$L, true); ALTER ROLE %3$s %4$s SET %5$s FROM CURRENT; PERFORM set_config(%1$L, was, true); END',
        name, substr(setting, length(name) + 2), CASE setrole WHEN 0 THEN 'ALL' ELSE setrole::regrole::text END,
        CASE WHEN setdatabase <> 0 THEN format('IN DATABASE %I', datname) END, quote_ident(name)))
    FROM db, pg_db_role_setting, unnest(setconfig) setting, split_part(setting, '=', 1) name WHERE setdatabase IN (0, db.oid))
SELECT string_agg(sql, ';' ORDER BY step) FROM statements
