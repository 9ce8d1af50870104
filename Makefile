MODULES := $(sort $(dir $(shell find . -name go.mod)))
each = @set -e; for module in $(MODULES); do echo "== $$module: $(1)"; (cd $$module && $(1)); done

.PHONY: test lint cross

# Every module's tests, under the race detector.
test:
	$(call each,go test -race ./...)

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
