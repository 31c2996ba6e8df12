# Prometheus alert rules. Scrape /metrics on Caddy's admin endpoint.
groups:
  - name: pgshard
    rules:
      - alert: PgshardNodeDown
        expr: caddy_pgshard_node_up == 0
        for: 30s
        annotations:
          summary: "Node {{ $labels.node }} of {{ $labels.cluster }} is out of service. `caddy pgshard status` says why."
      - alert: PgshardTransactionInDoubt
        expr: caddy_pgshard_transactions_in_doubt > 0
        for: 1m
        annotations:
          summary: "A prepared transaction in {{ $labels.cluster }} holds its locks until its deciding node answers."
      - alert: PgshardMoveStuck
        expr: caddy_pgshard_move_stuck == 1
        for: 5m
        annotations:
          summary: "{{ $labels.cluster }} cannot reach its layout. `caddy pgshard status` says why."
      - alert: PgshardPoolExhausted
        expr: rate(caddy_pgshard_pool_wait_seconds_total[5m]) > 5
        for: 5m
        annotations:
          summary: "On average over five clients of {{ $labels.role }} wait for a connection to {{ $labels.node }}."
      - alert: PgshardMostStatementsCrossNodes
        expr: >
          sum by (cluster) (rate(caddy_pgshard_statements_total{strategy!="single"}[15m]))
            / sum by (cluster) (rate(caddy_pgshard_statements_total[15m])) > 0.5
        for: 1h
        annotations:
          summary: "Most statements in {{ $labels.cluster }} name no key. `caddy pgshard status` lists them."
      - alert: PgshardRefusals
        expr: increase(caddy_pgshard_refusals_total[10m]) > 0
        annotations:
          summary: "{{ $labels.cluster }} has refused statements with SQLSTATE 0A000."
