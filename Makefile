# SPDX-License-Identifier: MIT

PREFIX ?= /usr/local
LIB ?= lib
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
DEBS := $(or $(CARGO_TARGET_DIR),target)/deb
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
export PATH := $(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin

SCRIPTS := $(filter-out .ci/tests,$(wildcard .ci/* .ci/tests/*)) \
	scripts/setup fuzz/run fastio/core/model/check fastio/core/proof/check fastio/client/tests/installed \
	fastio/netmap/tests/build-programs cli/tests/pvio/cni/mock-ipam cli/tests/stored/record cli/tests/upgrade/run \
	cli/tests/vm/evpn-checks $(addprefix cli/tests/vm/systemd/,checks init make-root) \
	packaging/make-deb $(wildcard packaging/tests/* builder/tests/*) \
	$(filter-out %/scenarios,$(wildcard lab/guest/root/* lab/guest/root/scenarios/*)) lab/guest/vm/init builder/qemu/backported
CHECK_C := $(CC) -O2 -Wall -Wextra -Werror -Ifastio/core -Ifastio/core/include -Ifastio/client/include -Ifastio/netmap/include -S -o /dev/null
include fastio/core/flags.mk
CHECK_BODY := $(CHECK_C) $(BODY_BASE) $(BODY_WARNINGS) $(BODY_FREESTANDING)
BINDGEN := cargo run --locked --quiet --profile tool --package pvio-bindgen --features generate --
NETMAP = $(MAKE) --no-print-directory -C fastio/netmap OUT="$(abspath $(RELEASE))" LIBPVIO="$(abspath $(RELEASE))/libpvio.so"
SANITIZED := cargo test --locked --workspace --features pvio-core/sanitize --test body --

# The labs' builds alone take twenty minutes, so most boots are left to `make test-lab ALL=1`.
ifndef ALL
IOSUP_WORKLOADS := --quick
SAFETY_CASES := stress,grants-intel,controls,reuse,dma-intel,dma-amd,dma-relaxed,stock-linux,stock-xen,xen-option-off,no-xen --kernel small
FASTIO_BOOTS := --only nic,life,rings,igb
endif

# The labs share the trees in one cache, and cargo uses every core by itself.
.NOTPARALLEL:
.PHONY: all run test proof fuzz faults test-vm lab test-lab lint bench install deb test-deb clean
.PHONY: test-netmap test-sanitize test-upgrade test-install test-ci model test-lab-iosup test-lab-fastio lint-kernel

all:
	@scripts/setup build
	cargo build --release --locked
	@$(NETMAP)

run: all
	$(RELEASE)/pvio demo

# This is run after every edit, so a check that needs another build gets a target of its own.
test:
	@scripts/setup test
	cargo test --locked --workspace

test-sanitize:
	@scripts/setup test
	$(SANITIZED) --skip stepping::

test-install: all
	@scripts/setup test
	fastio/client/tests/installed

test-netmap:
	@scripts/setup netmap
	cargo test --locked --workspace --test pvio -- --ignored netmap_programs::

test-ci:
	.ci/tests/if-changed

model:
	@scripts/setup model
	fastio/core/model/check

proof:
	@scripts/setup proof
	fastio/core/proof/check

fuzz:
	@scripts/setup fuzz
	fuzz/run $(FUZZ_FLAGS)

faults:
	@scripts/setup test
	PVIO_FAULTS=10000 cargo test --locked --workspace --test pvio -- --nocapture fault_run
	$(SANITIZED) stepping::

test-vm:
	@scripts/setup vm
	cargo build --locked --workspace
	cargo test --locked --package pvio --test vm -- --test-threads 2

test-upgrade:
	@scripts/setup upgrade
	cli/tests/upgrade/run

lab: all
	@scripts/setup lab
	$(RELEASE)/pvio lab iosup $(LAB_FLAGS)
	$(RELEASE)/pvio lab fastio $(LAB_FLAGS)

test-lab: test-lab-iosup test-lab-fastio lint-kernel

test-lab-iosup: all
	@scripts/setup lab
	$(RELEASE)/pvio lab iosup --strict --report $(RELEASE)/iosup.html $(IOSUP_WORKLOADS)
	$(RELEASE)/pvio lab iosup --safety $(SAFETY_CASES)
	builder/tests/series $(RELEASE)/pvio xen-4.20 linux
ifdef ALL
	$(RELEASE)/pvio lab iosup --xen 4.17 --safety
	builder/tests/series $(RELEASE)/pvio xen-4.17
	builder/tests/bad-input $(RELEASE)/pvio
endif

test-lab-fastio: all
	@scripts/setup lab
	$(RELEASE)/pvio lab fastio --strict --report $(RELEASE)/fastio.html $(FASTIO_BOOTS)
	$(RELEASE)/pvio lab fastio --strict --report $(RELEASE)/fastio-xeon.html --cpu sapphire_rapids --only stock,hostile
	builder/tests/series $(RELEASE)/pvio kvm
ifdef ALL
	$(RELEASE)/pvio lab fastio --strict --report $(RELEASE)/fastio-ryzen.html --cpu ryzen
	$(RELEASE)/pvio lab fastio --strict --report $(RELEASE)/fastio-6.18.html --cpu sapphire_rapids --linux 6.18 --only life,hostile
	$(RELEASE)/pvio lab fastio --strict --report $(RELEASE)/selftests-6.18.html --linux 6.18 --only selftests
	builder/tests/series $(RELEASE)/pvio kvm-6.18
endif

lint-kernel: all
	@scripts/setup lab
	$(RELEASE)/pvio lab lint

lint:
	@scripts/setup lint
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets --features pvio-fuzz/libfuzzer,pvio-bindgen/generate -- --deny warnings
	RUSTDOCFLAGS='--deny warnings' cargo doc --locked --workspace --no-deps --quiet
	shellcheck $(SCRIPTS)
	$(BINDGEN) --check
	for file in fastio/core/body/*/*.c fastio/core/host/*.c fastio/core/search/*.c; do \
		$(CHECK_BODY) $(BODY_PLAIN) $$file && $(CHECK_BODY) $(BODY_AVX2) $$file || exit; \
	done
	for file in examples/*.c bench/src/sections/*.c cli/tests/vm/*.c cli/tests/pvio/*.c fastio/client/tests/*.c fastio/kvm/tests/*.c lab/qemu/*.c \
		lab/guest/workload/*.c lab/guest/exercise/*.c lab/guest/host/*.c lab/guest/hostile/*.c lab/guest/netmap/*.c; do \
		$(CHECK_C) $$file || exit; \
	done

.PHONY: bindings
bindings:
	@scripts/setup bindings
	$(BINDGEN)

bench: all
	@scripts/setup bench
	$(RELEASE)/pvio bench $(BENCH_FLAGS)

# It does not build, so that it can run under sudo after a plain make.
install:
	@test -x $(RELEASE)/pvio && test -x $(RELEASE)/pvio-lab || { echo "Run make first." >&2; exit 1; }
	install -D -t "$(DESTDIR)$(PREFIX)/bin" $(RELEASE)/pvio $(RELEASE)/pvio-lab
	install -d "$(DESTDIR)$(PREFIX)/lib/cni"
	ln -sf ../../bin/pvio "$(DESTDIR)$(PREFIX)/lib/cni/pvio"
	$(RELEASE)/pvio manual "$(DESTDIR)$(PREFIX)/share"
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/pvio/monitoring" packaging/monitoring/alerts.yml packaging/monitoring/dashboard.json
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/include" fastio/client/include/pvio.h
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/include/pvio" fastio/core/include/pvio/*.h
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/$(LIB)" $(RELEASE)/libpvio.a
	install -m 644 $(RELEASE)/libpvio.so "$(DESTDIR)$(PREFIX)/$(LIB)/libpvio.so.1"
	ln -sf libpvio.so.1 "$(DESTDIR)$(PREFIX)/$(LIB)/libpvio.so"
	install -d "$(DESTDIR)$(PREFIX)/$(LIB)/pkgconfig"
	sed 's|@PREFIX@|$(PREFIX)|; s|@VERSION@|$(VERSION)|; s|/lib$$|/$(LIB)|' fastio/client/pvio.pc.in \
		>"$(DESTDIR)$(PREFIX)/$(LIB)/pkgconfig/pvio.pc"
	$(NETMAP) install PREFIX="$(abspath $(PREFIX))" LIB="$(LIB)" DESTDIR="$(abspath $(DESTDIR))" VERSION=$(VERSION)
	@if [ -z "$(DESTDIR)" ] && [ "$(PREFIX)" = /usr/local ] && [ -w /etc ]; then ldconfig; fi

deb: all
	@scripts/setup deb
	packaging/make-deb $(VERSION) $(DEBS)

test-deb: deb
	@scripts/setup test-deb
	packaging/tests/run $(DEBS)

clean:
	cargo clean
