export LAKESYNC_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/lakesync-tools
export AWS_EC2_METADATA_DISABLED = true

provision = integration/provision.sh
python = $(LAKESYNC_TOOLS)/python/bin
units = $(shell go list ./... | grep -v /integration)

.PHONY: build install dist audit dameng demo test core interop race soak check lint bench docs fuzz

# Stripping leaves the tables by which a panic names its lines. Closer functions save 1.3 MB. The tags drop what only writes man pages and traces gRPC.
BUILD_FLAGS = -trimpath -ldflags='-s -funcalign=16' -tags=urfave_cli_no_docs,grpcnotrace
GO_BUILD = CGO_ENABLED=0 go build $(BUILD_FLAGS)
BINARY = bin/lakesync
build: # a static binary
	$(GO_BUILD) -o $(BINARY) .

install: # the same, into $GOBIN or ~/go/bin
	CGO_ENABLED=0 go install $(BUILD_FLAGS) .

dist: # release archives for Linux and macOS, with their checksums
	$(provision) go-licenses
	integration/release/dist.sh

audit: # the dependencies' licences, and their known vulnerabilities
	$(provision) go-licenses govulncheck
	integration/release/licences.sh check --allowed_licenses=Apache-2.0,MIT,BSD-2-Clause,BSD-3-Clause,ISC,MPL-2.0
	$(LAKESYNC_TOOLS)/govulncheck/govulncheck .

dameng: # a binary with your copy of Dameng's driver, whose directory DRIVER names
	integration/release/with-dameng.sh "$(DRIVER)" $(MAKE) build

demo: build # sync a small shop from a throw-away server
	@server=$$($(provision) any-server) && CGO_ENABLED=0 go run -trimpath ./integration/demo "$$server"

test: core interop race # against real servers; ARGS=-full runs every case on each

# Run in their own directory, the tests print their seed also when they pass.
core: # the sources and the engine, on a local disk
	$(provision) mysql-8.4 mysql-5.7 mysql-8.0 mysql-9 mariadb percona-toolkit mongodb toxiproxy python prometheus prometheus-alertmanager kafka debezium postgresql postgresql-14.12 postgresql-18
	go test -count=1 $(units)
	go test -C integration -count=1 -parallel=4 -timeout=90m -skip '^TestInterop' $(ARGS)

interop: # the other catalogs, stores and readers
	$(provision) mysql-8.4 mysql-9 mongodb kafka curl python minio azurite fake-gcs postgresql postgresql-18 hadoop hive rest spark trino clickhouse
	go test -C integration -count=1 -parallel=4 -timeout=60m -run '^TestInterop' $(ARGS)

# Instrumented, these libraries would take a second of every start, and most of each test's time.
# None may use sync.Map: the linker could take its copy, and the detector would then see false races.
unraced = github.com/klauspost github.com/apache/arrow-go/v18/parquet github.com/goccy/go-yaml github.com/antlr4-go github.com/substrait-io
RACED = ConformanceWritesDuringTheCopy|KafkaWorkersShareTheTopics|MySQLVerifiesAndRepairsUnderWrites|MySQLTagsOfAJobAreOneInstant|InteropMinIOWithARole

race: export GOFLAGS += $(unraced:%=-gcflags=%/...=-race=false)
race: # the tests that RACED matches, with the race detector in the binary under test
	$(provision) mysql-8.4 mysql-5.7 mysql-8.0 mysql-9 mariadb python kafka minio postgresql postgresql-18
	go test -C integration -race -count=1 -parallel=2 -timeout=90m -run '$(RACED)' $(ARGS)

KILLS ?= 1000
soak: # the fault harness at length, and a transaction of over 4 GiB
	$(provision) mysql-8.4 toxiproxy python
	go test -v -count=1 -parallel=4 -timeout=3h ./integration -run 'RandomFaults|HugeTransaction|LogMinerLarge' -soak -kills $(KILLS) $(ARGS)

check: # the tests that need no server, for the inner loop
	go vet ./...
	go test $(units)

lint:
	$(provision) linter python debezium hadoop hive kafka paimon rest spark
	go vet ./...
	$(LAKESYNC_TOOLS)/golangci-lint/golangci-lint run
	cd integration/reader && $(python)/ruff check --no-cache && $(python)/ruff format --no-cache --check && \
		$(python)/mypy --cache-dir=$(LAKESYNC_TOOLS)/mypy .
	$(python)/shellcheck $(provision) integration/release/*.sh .ci/run

bench: build # every benchmark, or those that ARGS names
	$(provision) mysql-8.4 mysql-8.0 python minio debezium kafka paimon postgresql-18 mongodb
	CGO_ENABLED=0 go run -trimpath ./integration/bench $(ARGS)

docs: # write docs/reference.md and docs/pipeline.schema.json from the declarations of the flags
	go test ./factory -run 'TestReferencePage|TestPipelineSchema' -rewrite

FUZZTIME ?= 10m
fuzz:
	go test ./cdc/mysql -run '^$$' -fuzz FuzzRowEvents -fuzztime $(FUZZTIME)
	go test ./cdc/mysql/ddl -run '^$$' -fuzz FuzzStatements -fuzztime $(FUZZTIME)
	go test ./cdc/kafka -run '^$$' -fuzz FuzzMessages -fuzztime $(FUZZTIME)
	go test ./cdc/kafka/formats -run '^$$' -fuzz FuzzAvro -fuzztime $(FUZZTIME)
	go test ./cdc/logminer/redo -run '^$$' -fuzz FuzzRedo -fuzztime $(FUZZTIME)
	go test ./schema/expression -run '^$$' -fuzz FuzzExpressions -fuzztime $(FUZZTIME)
	go test ./schema/join -run '^$$' -fuzz FuzzQueries -fuzztime $(FUZZTIME)
	go test ./factory -run '^$$' -fuzz FuzzPipeline -fuzztime $(FUZZTIME)
