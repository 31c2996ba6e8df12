export CGO_ENABLED := 1

# The SQL parser's C declares strchrnul, which macOS has had itself since 15.4.
ifeq ($(shell uname),Darwin)
ifeq ($(shell printf '15.4\n%s\n' "$$(sw_vers -productVersion)" | sort -V | head -1),15.4)
export CGO_CFLAGS := $(shell go env CGO_CFLAGS) -DHAVE_STRCHRNUL
endif
endif

# Runs a command with PG_BIN set, after installing Postgres if there is none.
WITH_POSTGRES := PG_BIN=$$(scripts/postgres-bin) && export PG_BIN && exec

LINT_VERSION := 2.15.0
ifeq ($(shell golangci-lint version --short 2>/dev/null),$(LINT_VERSION))
LINT := golangci-lint
else
LINT := go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)
endif

# Each target passes ARGS on, as in: make test ARGS='-run TestCases'
.PHONY: build demo test test-clients bench lint

build:
	go build -o bin/caddy $(ARGS) ./cmd/caddy

demo:
	go build -o bin/caddy ./cmd/caddy
	@$(WITH_POSTGRES) bin/caddy pgshard demo $(ARGS)

test:
	$(WITH_POSTGRES) go test -timeout 30m ./... $(ARGS)

test-clients:
	integration/clients/install
	$(WITH_POSTGRES) go test -tags clients -count 1 -v ./integration/clients $(ARGS)

bench:
	@command -v pgbouncer >/dev/null || scripts/apt-install pgbouncer || echo 'Going on without PgBouncer.'
	@go test -c -tags bench -o bin/bench.test ./integration/bench
	@$(WITH_POSTGRES) bin/bench.test $(ARGS)

lint:
	go vet -tags bench,clients ./...
	$(LINT) run $(ARGS)
