-- Who waits for whom on this node. A backend is named by its pid and the start of
-- its transaction. Locks that are let go within a statement cannot deadlock.
WITH backend AS MATERIALIZED (
    SELECT pid, leader_pid, query_start, wait_event_type, wait_event, application_name,
           coalesce(xact_start, state_change, backend_start) AS since
    FROM pg_stat_get_activity(NULL)
), labelled AS (
    SELECT b.*, coalesce(l.started, 0) AS started, coalesce(l.proxy, 0) AS proxy
    FROM backend b LEFT JOIN pgshard.backend_label l USING (pid, since)
), edge AS MATERIALIZED (
    SELECT DISTINCT coalesce(leader_pid, pid) AS waiter, unnest(pg_blocking_pids(pid)) AS blocker
    FROM backend
    WHERE wait_event_type = 'Lock' AND wait_event NOT IN ('extend', 'page', 'spectoken', 'frozenid')
      AND application_name IS DISTINCT FROM $1
)
SELECT w.pid, w.since, w.started, w.proxy, coalesce(w.query_start, w.since),
       b.pid, b.since, b.started, b.proxy
FROM edge
JOIN labelled w ON w.pid = waiter
JOIN labelled b ON b.pid = blocker
