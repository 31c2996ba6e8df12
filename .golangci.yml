version: "2"

run:
  build-tags: [bench, clients]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign

  settings:
    errcheck:
      # Closing a connection is the last thing done with it, whatever the outcome.
      exclude-functions:
        - (*github.com/jackc/pgx/v5.Conn).Close
        - (*github.com/jackc/pgx/v5/pgconn.PgConn).Close
        - (github.com/jackc/pgx/v5.Tx).Rollback
        # It returns the error that it has already checked.
        - github.com/caddy-pgshard/caddy-pgshard/integration/harness.WantError

    nolintlint:
      require-explanation: true
      require-specific: true

    revive:
      rules:
        - name: context-as-argument
          arguments: [{ allow-types-before: "*testing.T,testing.TB" }]
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disable-stuttering-check, disable-checks-on-constants]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: var-naming

    depguard:
      rules:
        caddy:
          files: [$all, "!${base-path}/module/**", "!${base-path}/cmd/**", "!${base-path}/*.go", "!$test"]
          deny:
            - pkg: github.com/caddyserver
              desc: only module/ and cmd/ know Caddy, so the rest builds and tests without it
            - pkg: github.com/mholt/caddy-l4
              desc: only module/ and cmd/ know Caddy, so the rest builds and tests without it
            - pkg: github.com/caddy-pgshard/caddy-pgshard/module
              desc: module/ is the top layer, and imports run downward
        parser:
          files: [$all, "!${base-path}/routing/*.go"]
          deny:
            - pkg: github.com/pganalyze/pg_query_go
              desc: only routing parses SQL, so a newer grammar is a small change
        encoder:
          files: [$all, "!${base-path}/pgwire/*.go"]
          deny:
            - pkg: github.com/jackc/pgproto3/v2
              desc: its decoders panic on bad input, so only pgwire holds it, and only to encode
        handlers:
          files: ["${base-path}/pgwire/**", "${base-path}/routing/**", "${base-path}/merge/**", "${base-path}/txn/**"]
          deny:
            - pkg: github.com/caddy-pgshard/caddy-pgshard/internal/session
              desc: the session calls these packages, and imports run downward
            - pkg: github.com/caddy-pgshard/caddy-pgshard/internal/cluster
              desc: the cluster owns these packages' state, and imports run downward
            - pkg: github.com/caddy-pgshard/caddy-pgshard/internal/move
              desc: moves are built on these packages, and imports run downward
        no-routing:
          files: ["${base-path}/pgwire/**", "${base-path}/merge/**", "${base-path}/txn/**"]
          deny:
            - pkg: github.com/caddy-pgshard/caddy-pgshard/routing$
              desc: plans meet connections only in internal/session; routing/catalog has the shared values
        no-pgwire:
          files: ["${base-path}/routing/**", "${base-path}/txn/**"]
          deny:
            - pkg: github.com/caddy-pgshard/caddy-pgshard/pgwire
              desc: routing does no I/O, and txn reaches nodes through interfaces
        no-merge:
          files: ["${base-path}/pgwire/**", "${base-path}/routing/**", "${base-path}/txn/**"]
          deny:
            - pkg: github.com/caddy-pgshard/caddy-pgshard/merge
              desc: answers are combined only at the request of internal/session
        no-txn:
          files: ["${base-path}/pgwire/**", "${base-path}/routing/**", "${base-path}/merge/**"]
          deny:
            - pkg: github.com/caddy-pgshard/caddy-pgshard/txn
              desc: statements meet transactions only in internal/session
        test-support:
          files: [$all, "!$test", "!${base-path}/integration/**"]
          deny:
            - pkg: github.com/caddy-pgshard/caddy-pgshard/integration
              desc: the product holds no test code
            - pkg: github.com/caddy-pgshard/caddy-pgshard/internal/localpg/pgtest
              desc: the product holds no test code

  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/caddy-pgshard/caddy-pgshard]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
