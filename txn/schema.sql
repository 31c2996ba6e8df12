-- A row says that its transaction committed. There is no record of an abort.
CREATE TABLE IF NOT EXISTS pgshard.decision (
    id      bytea PRIMARY KEY,
    writers bigint NOT NULL -- a set of node ids
) WITH (vacuum_truncate = false);

-- Never holds a row: its lock is the gate between proxies.
CREATE TABLE IF NOT EXISTS pgshard.gate ();

-- One row for each proxy that may use this node. It lives while its backend does.
CREATE TABLE IF NOT EXISTS pgshard.lease (
    proxy         bigint,
    generation    bigint,
    pid           integer NOT NULL,
    backend_start timestamptz NOT NULL,
    sole          boolean NOT NULL DEFAULT false,
    epoch         bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (proxy, generation)
) WITH (vacuum_truncate = false);

-- The newest epoch that any proxy has announced here. Unlogged, so that a
-- cluster restored to an earlier epoch does not wait for this one.
CREATE UNLOGGED TABLE IF NOT EXISTS pgshard.newest_epoch (
    one   boolean PRIMARY KEY DEFAULT true,
    epoch bigint NOT NULL
) WITH (vacuum_truncate = false);

-- Names the transaction across nodes that a backend in a lock wait belongs to.
CREATE UNLOGGED TABLE IF NOT EXISTS pgshard.backend_label (
    pid     integer PRIMARY KEY,
    since   timestamptz NOT NULL,
    proxy   bigint NOT NULL,
    started bigint NOT NULL
) WITH (vacuum_truncate = false);

-- Runs in the client's transaction. Only the id is ever shown to others, and
-- the secret cannot be had from it. Names are qualified because a SET clause
-- for search_path would cost more than the insert does.
CREATE OR REPLACE PROCEDURE pgshard.decide(secret bytea, writers bigint)
LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    INSERT INTO pgshard.decision VALUES (pg_catalog.substr(pg_catalog.sha256(secret), 1, 16), writers);
    IF pg_catalog.current_setting('synchronous_commit') OPERATOR(pg_catalog.=) 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
END $$;

-- Runs in the client's transaction, which may have no right to the table.
CREATE OR REPLACE PROCEDURE pgshard.enter_gate()
LANGUAGE plpgsql SECURITY DEFINER SET lock_timeout = 0 AS $$
BEGIN
    LOCK TABLE pgshard.gate IN ROW EXCLUSIVE MODE;
END $$;

GRANT EXECUTE ON PROCEDURE pgshard.decide, pgshard.enter_gate TO PUBLIC;

-- Tells whether a transaction committed, or NULL while its decider is still
-- open. The insert waits for an open decider, which a plain read would not.
CREATE OR REPLACE FUNCTION pgshard.read_decision(id bytea, decider integer, end_decider boolean)
RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '100ms' SET search_path = pg_catalog AS $$
BEGIN
    INSERT INTO pgshard.decision VALUES (id, 0);
    RAISE 'undo the insert';
EXCEPTION
    WHEN unique_violation THEN RETURN true;
    WHEN raise_exception THEN RETURN false;
    WHEN lock_not_available THEN
        -- A transaction that began later is the connection's next user.
        PERFORM pg_terminate_backend(pid) FROM pg_stat_get_activity(decider)
        WHERE end_decider AND coalesce(xact_start, backend_start) <= now();
        RETURN NULL;
END $$;

REVOKE EXECUTE ON FUNCTION pgshard.read_decision FROM PUBLIC;
