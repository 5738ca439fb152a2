# SPDX-License-Identifier: GPL-2.0
#
# LUSTRE=  a built Lustre tree, or "none". Default: the "lustre" link in the cache.
# KDIR=    a Rust-enabled kernel tree. Default: the build root's.

.DEFAULT_GOAL := all
MAKEFLAGS += --no-print-directory
export KDIR LUSTRE

tasks := all modules lnet faults selftest test test-long test-install soak lint bench deb

ifndef O2IB_READY
test-debug:
	@KO2IBLND_DEBUG=1 scripts/buildroot run python3 -m pytest -v tests/guest -m 'not long' $(ARGS)

# Settle LUSTRE and KDIR, entering the build root if need be, and start again.
$(tasks):
	@scripts/buildroot run $(MAKE) O2IB_READY=1 $@
MAKEOVERRIDES := $(filter-out LUSTRE=% KDIR=%,$(MAKEOVERRIDES))
else

tree := $(filter-out none,$(LUSTRE))
hosts := loadgen $(if $(tree),lnet)
out := build$(if $(KO2IBLND_DEBUG),/debug)
python := PYTHONPATH=scripts python3

ifeq ($(filter selftest test test-long test-install bench,$(MAKECMDGOALS)),)
MAKEFLAGS += -j$(shell nproc)
endif

# $(1) is the host, $(2) the build folder.
kbuild = mkdir -p $(2) && $(MAKE) -C $(KDIR) M=$(CURDIR) MO=$(CURDIR)/$(2) \
	$(if $(filter lnet,$(1)),LUSTRE_TREE=$(tree) KBUILD_EXTRA_SYMBOLS=$(tree)/Module.symvers)

all: $(lastword $(hosts))
ifeq ($(tree),)
	@cp $(out)/loadgen/o2ib_loadgen.ko .
	@echo "No Lustre tree, so this is the traffic generator, not the LND: o2ib_loadgen.ko."
	@echo "For ko2iblnd.ko, run: make LUSTRE=/path/to/built/lustre"
else
	@cp $(out)/lnet/ko2iblnd.ko .
	@echo "Built ko2iblnd.ko for $(tree)."
endif

modules: $(hosts)

loadgen lnet: trees
	$(if $(filter $@,$(hosts)),,$(error ko2iblnd.ko needs a built Lustre tree; name one with LUSTRE=))
	+@$(call kbuild,$@,$(out)/$@) modules

faults: trees
	+@$(call kbuild,loadgen,$(out)/$@) FAULTS=1 KCFLAGS=-Werror modules

trees:
	@scripts/check-trees

selftest bench:
	@$(python) -m rig.$@ $(ARGS)

test:
	@scripts/test

test-long:
	@python3 -m pytest -v tests/guest -m long $(ARGS)

test-install:
	@python3 -m pytest -v tests/install

soak:
	@cargo run --quiet --profile soak --example simulate -- soak $(ARGS)

deb:
	@scripts/debian/build

lint: $(addprefix clippy-,$(hosts))
	cargo fmt --all --check
	rustfmt --check src/ko2iblnd.rs bindings/lib.rs
	cargo clippy --quiet --workspace --all-targets -- -D warnings
	shellcheck $$(grep -rlE '^(#!.*sh$$|# shellcheck shell=)' .ci scripts tests)
	ruff check --quiet
	ruff format --quiet --check
	mypy

clippy-%: trees
	+@$(call kbuild,$*,build/clippy-$*) CLIPPY=1 KRUSTFLAGS=-Dwarnings KCFLAGS=-Werror modules

.PHONY: loadgen trees
endif

# These two act on this machine, so they never run in the build root.
install: lnet
	@scripts/install add build/lnet/ko2iblnd.ko

uninstall:
	@scripts/install remove

# These use this machine's own cargo, with cargo-fuzz and cargo-mutants.
fuzz:
	@scripts/fuzz $(ARGS)

mutants:
	@scripts/plant-bugs
	@scripts/mutants $(ARGS)

clean:
	rm -rf $(filter-out build/cluster,$(wildcard build/*)) target *.ko

.PHONY: $(tasks) test-debug fuzz mutants install uninstall clean
