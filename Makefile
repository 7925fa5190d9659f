# docs/development.md describes the targets.

export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 0
# The lab builds with the same flags (e2e/lab/build.go), so that nothing is compiled twice.
# The linker drops DWARF, so the compiler need not spend a tenth of its time on it.
export GOFLAGS := -buildvcs=false -trimpath -tags=urfave_cli_no_docs -gcflags=all=-dwarf=false

ifndef VERSION
VERSION := $(shell packaging/version.sh)
endif
export VERSION

PREFIX ?= /usr/local
BENCH ?= .

COMMANDS := lanyard lanyard-hub
ARCHES := amd64 arm64
OPERATOR_PLATFORMS := darwin-amd64 darwin-arm64 windows-amd64
# What tests outside the lab run. Scenarios install their own. Debian's npm conflicts with other builds of Node.js.
TEST_PACKAGES := haproxy openssh-client postgresql tinyproxy-bin chromium $(if $(shell command -v npm),,npm)

BUILD := go build -ldflags '-s -w -X lanyard.dev/lanyard/internal/version.Version=$(VERSION)'
LAB := go run ./e2e/cmd/lab
ROOT := $(filter 0,$(shell id -u))
UNITS = $$(go list ./... | grep -v /e2e/)
# Pinned tools are built into Go's cache.
tool = $$(go -C tools/$(1) tool -n $(2))

.PHONY: build install test test-units test-lab scenarios-alone scenarios-together test-programs lab-programs bench soak demo demo-hub reference lint add-release packages image dist clean FORCE
.NOTPARALLEL:

build:
	$(BUILD) -o bin/ $(COMMANDS:%=./cmd/%)
	ln -sf lanyard bin/kubectl-lanyard

install: build
	packaging/install.sh bin "$(PREFIX)" "$(DESTDIR)"

test: test-units test-lab

test-programs:
	$(if $(ROOT),$(LAB) install $(TEST_PACKAGES))

lab-programs:
	$(LAB) prepare

test-units: test-programs
	go test $(TESTFLAGS) $(UNITS)

# Without root, each scenario says why it is skipped.
test-lab:
	$(if $(ROOT),$(LAB) with) $(MAKE) --keep-going scenarios-alone scenarios-together

# A scenario that changes the whole lab waits for all others to end, so its package runs by itself.
ALONE = $(sort $(dir $(shell grep -lE '\b(StopAPI|Borrow|Firewall)\b' ./e2e/*/*_test.go)))
SCENARIOS = go test -v -count 1 -timeout 30m $(TESTFLAGS)

scenarios-alone:
	$(SCENARIOS) -p 1 $(ALONE)

scenarios-together:
	$(SCENARIOS) -p 2 $(filter-out $(ALONE),$(sort $(dir $(wildcard ./e2e/*/*_test.go ./e2e/*/*/*_test.go))))

bench: test-programs
	$(if $(ROOT),$(LAB) with) go test -run '^$$' -bench '$(BENCH)' -p 1 -timeout 60m $(TESTFLAGS) ./...

CUTS ?= 1000
SEED ?= 1
soak:
	go test -v -count 1 -timeout 2h -run PowerCuts ./e2e/soak -cuts $(CUTS) -seed $(SEED)

# Each builds what it needs while it starts the lab.
demo demo-hub:
	export DEMO_STARTED=$$(date +%s); go build -o bin/tools/ ./e2e/cmd/$@ && bin/tools/$@

reference:
	go test $(COMMANDS:%=./cmd/%) -run '^TestReference$$' -update

lint:
	go mod tidy -diff
	go vet ./...
	go -C tools/image vet .
	lint=$(call tool,lint,golangci-lint) && "$$lint" run ./... && cd tools/image && "$$lint" run .

# Lists the commit as released, has it write its fixtures, and holds the checkout to it.
add-release: RELEASES := e2e/release/releases.txt
add-release: test-programs
	$(if $(COMMIT),,$(error name the release, as in: make add-release COMMIT=v1.2.3))
	commit=$$(git rev-parse --verify '$(COMMIT)^{commit}') && { grep -qx $$commit $(RELEASES) || echo $$commit >>$(RELEASES); }
	$(LAB) with go test -count 1 -timeout 30m ./e2e/release -record

bin/linux-%: FORCE
	GOOS=linux GOARCH=$* $(BUILD) -o $@/ $(COMMANDS:%=./cmd/%)

$(OPERATOR_PLATFORMS:%=bin/%): bin/%: FORCE
	GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) $(BUILD) -o $@/ ./cmd/lanyard

# Older packages go first, so that dist/lanyard_*.deb names one version.
packages: build $(ARCHES:%=bin/linux-%)
	rm -f dist/*.deb dist/*.rpm
	set -e; NFPM=$(call tool,nfpm,nfpm); export NFPM; \
	for name in $(COMMANDS); do for format in deb rpm; do for arch in $(ARCHES); do \
		NATIVE=bin/$$name packaging/package.sh $$name $$format $$arch bin/linux-$$arch/$$name dist; \
	done; done; done

image: $(ARCHES:%=bin/linux-%)
	mkdir -p dist
	go -C tools/image build -o ../../bin/tools/image .
	set -e; for name in $(COMMANDS); do \
		PACKER=bin/tools/image packaging/image.sh $$name dist/$$name-image.tar $(foreach arch,$(ARCHES),$(arch)=bin/linux-$(arch)/$$name); \
	done

dist: RELEASED := $(ARCHES:%=bin/linux-%) $(OPERATOR_PLATFORMS:%=bin/%)
dist: packages image $(OPERATOR_PLATFORMS:%=bin/%)
	rm -f dist/*.tar.gz dist/*.tgz dist/SHA256SUMS
	set -e; for platform in $(ARCHES:%=linux-%) $(OPERATOR_PLATFORMS); do \
		packaging/archive.sh bin/$$platform dist/lanyard-$(VERSION)-$$platform.tar.gz; \
	done
	packaging/krew.sh dist $(RELEASED) >dist/lanyard.yaml
	packaging/installers.sh dist
	packaging/thirdparty.sh notices $(RELEASED:%=%/*) >dist/THIRD-PARTY-NOTICES
	packaging/thirdparty.sh sbom $(RELEASED:%=%/*) >dist/lanyard.cdx.json
	cd dist && sha256sum *.deb *.rpm *.tar *.tar.gz *.tgz lanyard.yaml lanyard.cdx.json THIRD-PARTY-NOTICES >SHA256SUMS

clean:
	rm -rf bin dist
