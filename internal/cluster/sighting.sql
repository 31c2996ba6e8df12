-- The prepared transactions are listed before the position is read.
SELECT standby, system_identifier,
    CASE WHEN standby THEN greatest((SELECT received_tli FROM pg_stat_wal_receiver),
                                    (pg_control_recovery()).min_recovery_end_timeline, (pg_control_checkpoint()).timeline_id)
         ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::integer END,
    (CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END - '0/0')::bigint,
    CASE WHEN standby THEN false ELSE pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn() END,
    coalesce(clock_timestamp() - oldest, '0')
FROM pg_is_in_recovery() standby, pg_control_system(),
    (SELECT min(prepared) FROM pg_prepared_xacts WHERE database = current_database() AND starts_with(gid, $1)) p (oldest)
