MODULES := $(sort $(dir $(shell find . -name go.mod)))
each = @set -e; for module in $(MODULES); do echo "== $$module: $(1)"; (cd $$module && $(1)); done

SOAK ?= 2m

.PHONY: test soak lint cross bench bench-all bench-autosize

# Every module's tests, under the race detector.
test:
	$(call each,go test -race -timeout 30m ./...)

# The chaos tests for SOAK at full speed, then under the race detector on 1, 2 and
# 16 threads; the model test from a random seed; thousands of days of weather; and
# the memory tests over a million steps.
soak:
	cd test/stress && go test -v -timeout 0 -run Chaos -soak $(SOAK)
	cd test/stress && go test -v -timeout 0 -run Chaos -soak 1m -race -cpu 1,2,16
	cd test/stress && go test -v -timeout 0 -run Model -rapid.seed 0 -rapid.checks 50000
	cd test/stress && go test -timeout 0 -run Weather -weather.seeds 5000
	cd test/stress && go test -timeout 0 -run Memory -memory.steps 1000000

lint:
	$(call each,go vet ./...)
	$(call each,golangci-lint run ./...)

# Type-checks the core module and its tests for other systems.
cross:
	GOOS=windows go vet ./...
	GOOS=darwin GOARCH=arm64 go vet ./...
	GOARCH=386 go vet ./...
	GOOS=windows go build ./...
	GOOS=darwin GOARCH=arm64 go build ./...
	GOARCH=386 go build ./...

# The headline benchmark, and the README's chart. Run it on a quiet machine.
bench:
	bench/run cycle 12 -bench Cycle -benchtime 200ms
	cd bench && go run ./report -chart ../docs/benchmark.svg results/cycle.txt

# Everything else in docs/performance.md; about a quarter of an hour.
bench-all:
	bench/run paths 7 -bench 'Calls|Failures|Features|Recorded|Prepare|Rotate|Shapes|Upkeep|Watching' -benchtime 100ms
	bench/run share 5 -bench Share -benchtime 1x
	bench/run once 1 -bench 'Load|Sweep|Shrink|Memory' -benchtime 1x
	cd bench && go run ./report results/paths.txt results/share.txt results/once.txt

# AutoSize on PostgreSQL, and its chart; about five minutes.
bench-autosize:
	bench/run autosize 3 -bench AutoSize -benchtime 1x
	cd bench && go run ./autosizechart -chart ../docs/autosize.svg results/autosize.txt
