VERSION ?= 0.1.$(or $(shell git rev-list --count HEAD 2>/dev/null),0)
ARCHES ?= amd64 arm64

# Settings of the guest tests; e2e/README.md describes them.
KERNELS ?= 6.1,6.12
RUN ?=
BENCH ?= .

# Where `make deps` puts the programs that Debian lacks.
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rdmad-tools
export PATH := $(PATH):/usr/sbin:$(TOOLS)/bin

comma := ,
GUEST = go test ./e2e -v -timeout 0 -run TestGuest -kernels $(KERNELS)
FABRIC = go test ./e2e -v -timeout 0 -kernels $(KERNELS)

.PHONY: build library test unit guest fabric programs soak bench generate lint package deps package-deps clean
# The guest needs both cores of a small machine.
.NOTPARALLEL:

build:
	CGO_ENABLED=0 go build -buildvcs=auto -trimpath -ldflags='-X main.version=$(VERSION)' -o bin/ ./cmd/rdmad

# The library of rdmad protect, for this machine.
library:
	$(MAKE) -C client/protect OUT=$(CURDIR)/bin

# The fabric runs on the last kernel only, which keeps CI well within 40 minutes.
test: deps unit guest
	$(MAKE) fabric KERNELS=$(lastword $(subst $(comma), ,$(KERNELS)))

unit:
	go test -race ./...
	$(MAKE) -C client/c test
	$(MAKE) -C client/protect test

guest:
	$(GUEST) -guest.run '$(value RUN)'

fabric:
	$(FABRIC) -run 'TestFabric/./($(value RUN))'

# Other people's programs under rdmad protect. The first run's downloads fill 1.2 GB.
programs:
	$(FABRIC) -run 'TestPrograms/./($(value RUN))' -programs

soak: deps
	$(MAKE) -C client/protect test SEEDS=200
	go test ./peer -v -timeout 0 -run TestFourThousandNodes -long
	$(FABRIC) -run 'TestFabric/./($(value RUN))' -guest.long
	$(GUEST) -guest.run '$(value RUN)' -guest.long -guest.timeout 3h

# NPD=PATH adds that binary of node-problem-detector as a baseline.
bench: deps
	rm -f bin/node-problem-detector
	$(if $(NPD),install -D $(NPD) bin/node-problem-detector)
	$(MAKE) -C client/protect bench
	go test -p 1 -run '^$$' -bench '$(value BENCH)' -benchmem ./...
	$(GUEST) -guest.run '^$$' -guest.bench '$(value BENCH)' -guest.timeout 2h
	$(FABRIC) -run 'TestFabric/./Latency' -guest.bench '$(value BENCH)'

# Compiles the kernel probes, whose objects are checked in.
generate: deps
	go generate ./eventsrc/probes

lint: deps
	fresh=$$(mktemp -d) && trap 'rm -r $$fresh' EXIT && PROBES_DIR=$$fresh go generate ./eventsrc/probes && \
		for file in $$(ls $$fresh); do \
			cmp $$fresh/$$file eventsrc/probes/$$file || { echo 'the probes are stale: run make generate'; exit 1; }; \
		done
	golangci-lint run --allow-serial-runners ./...
	go vet -tags guest ./...

package: package-deps
	for arch in $(ARCHES); do packaging/build.sh $(VERSION) $$arch dist || exit; done

deps:
	.ci/deps $(TOOLS) test

package-deps:
	.ci/deps $(TOOLS) package

clean:
	rm -rf bin dist
