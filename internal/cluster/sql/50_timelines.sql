-- What is known of promotions.

-- The newest timeline of each node that has had one. Every node keeps a copy, so
-- a proxy can tell that a primary is an old one even while the new one is down.
CREATE TABLE IF NOT EXISTS pgshard.timeline (
    node     text,
    -- Timelines can be compared only under one system identifier.
    system   bigint,
    timeline integer NOT NULL,
    PRIMARY KEY (node, system)
);

-- Reports whether the timeline was news.
CREATE OR REPLACE FUNCTION pgshard.record_timeline(node text, system bigint, timeline integer) RETURNS boolean
LANGUAGE sql
AS $$
    SELECT set_config('synchronous_commit', 'local', true);
    INSERT INTO pgshard.timeline AS t VALUES ($1, $2, $3)
    ON CONFLICT ON CONSTRAINT timeline_pkey DO UPDATE SET timeline = $3 WHERE t.timeline < $3
    RETURNING true
$$;

-- A promoted server may lack its last epochs. It skips past them, so that no
-- epoch gets two meanings, and every proxy reads its schema again.
CREATE OR REPLACE FUNCTION pgshard.note_promotion() RETURNS void
LANGUAGE plpgsql SET lock_timeout = '1s'
AS $$
DECLARE
    epochs_skipped CONSTANT integer := 1000000;
    own integer := ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::integer;
BEGIN
    IF own > 1 AND (SELECT pgshard.record_timeline(node, system_identifier, own) FROM pgshard.identity, pg_control_system()) THEN
        UPDATE pgshard.epoch SET epoch = epoch + epochs_skipped;
        INSERT INTO pgshard.change (kind) VALUES ('everything');
    END IF;
END $$;
