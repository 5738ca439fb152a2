# SPDX-License-Identifier: GPL-2.0
#
# LUSTRE=  a built Lustre tree, or "none". Default: the "lustre" link in the cache.
# KDIR=    a Rust-enabled kernel tree. Default: the build root's.

.DEFAULT_GOAL := all
MAKEFLAGS += --no-print-directory
export KDIR LUSTRE

tasks := all modules selftest test lint bench

ifndef O2IB_READY
# Settle LUSTRE and KDIR, entering the build root if need be, and start again.
$(tasks):
	@scripts/buildroot run $(MAKE) O2IB_READY=1 $@
MAKEOVERRIDES := $(filter-out LUSTRE=% KDIR=%,$(MAKEOVERRIDES))
else

tree := $(filter-out none,$(LUSTRE))
hosts := loadgen $(if $(tree),lnet)
python := PYTHONPATH=scripts python3

# $(1) is the host, $(2) the build folder.
kbuild = mkdir -p $(2) && $(MAKE) -j$$(nproc) -C $(KDIR) M=$(CURDIR) MO=$(CURDIR)/$(2) \
	$(if $(filter lnet,$(1)),LUSTRE_TREE=$(tree) KBUILD_EXTRA_SYMBOLS=$(tree)/Module.symvers)

all: $(lastword $(hosts))
ifeq ($(tree),)
	@cp build/loadgen/o2ib_loadgen.ko .
	@echo "No Lustre tree, so this is the traffic generator, not the LND: o2ib_loadgen.ko."
	@echo "For ko2iblnd.ko, run: make LUSTRE=/path/to/built/lustre"
else
	@cp build/lnet/ko2iblnd.ko .
	@echo "Built ko2iblnd.ko for $(tree)."
endif

modules: $(hosts)

loadgen lnet: trees
	@$(call kbuild,$@,build/$@) modules

trees:
	@scripts/check-trees

selftest bench:
	@$(python) -m rig.$@ $(ARGS)

test:
	@scripts/test

lint: $(addprefix clippy-,$(hosts))
	cargo fmt --all --check
	rustfmt --check src/ko2iblnd.rs bindings/lib.rs
	cargo clippy --quiet --workspace --all-targets -- -D warnings
	shellcheck $$(grep -rlE '^(#!.*sh$$|# shellcheck shell=)' .ci scripts tests)
	ruff check --quiet
	ruff format --quiet --check
	mypy

clippy-%: trees
	@$(call kbuild,$*,build/clippy-$*) CLIPPY=1 KRUSTFLAGS=-Dwarnings KCFLAGS=-Werror modules

.PHONY: loadgen lnet trees
endif

clean:
	rm -rf $(filter-out build/cluster,$(wildcard build/*)) target *.ko

.PHONY: $(tasks) clean
