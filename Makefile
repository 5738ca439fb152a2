# SPDX-License-Identifier: GPL-2.0
#
# LUSTRE=   a built Lustre tree, or "none". Default: the cache's link for the kernel.
# KDIR=     a kernel's headers or tree. Default: the build root's, for KERNEL_SERIES.
# OFED=     an out-of-tree RDMA stack, or "none". Default: the one that Lustre was built with.
# BACKEND=  rfl or standalone. Default: rfl, which is Rust for Linux, if the kernel's Rust is usable.
# RUSTC=, BINDGEN=  those programs.

.DEFAULT_GOAL := all
MAKEFLAGS += --no-print-directory
RUSTC ?= rustc
BINDGEN ?= bindgen
export KDIR LUSTRE OFED BACKEND RUSTC BINDGEN

tasks := all modules loadgen lnet faults print-out selftest test test-long test-matrix test-install \
	soak lint bench

ifndef O2IB_READY
test-debug:
	@KO2IBLND_DEBUG=1 scripts/buildroot run python3 -m pytest -v tests/guest -m 'not long' $(ARGS)

test-siw:
	@PROVIDER=siw scripts/buildroot run python3 -m pytest -v tests/guest \
		-m 'not long and not debug and not other_kernels' $(ARGS)

test-stress:
	@KO2IBLND_DEBUG=1 scripts/buildroot run python3 -m pytest -sv tests/guest \
		-m long -k random_faults --minutes 60 $(ARGS)

test-suites:
	@scripts/buildroot io-tools
	@scripts/buildroot run python3 -m pytest -sv tests/suites $(ARGS)

test-fs:
	@scripts/buildroot io-tools
	@scripts/buildroot run python3 -m pytest -v tests/fs $(ARGS)

# Settle LUSTRE and KDIR, entering the build root if need be, and start again.
$(tasks):
	@scripts/buildroot run $(MAKE) O2IB_READY=1 $@
MAKEOVERRIDES := $(filter-out LUSTRE=% KDIR=%,$(MAKEOVERRIDES))
else

tree := $(filter-out none,$(LUSTRE))
ulps := loadgen $(if $(tree),lnet)
OFED := $(or $(OFED),$(if $(tree),$(shell scripts/find-ofed $(tree) || echo unknown),none))
stack := $(abspath $(filter-out none,$(OFED)))
release := $(shell cut -sd'"' -f2 $(KDIR)/include/generated/utsrelease.h 2>/dev/null)
variants := $(filter standalone,$(BACKEND)) $(if $(stack),ofed) \
	$(if $(filter-out rustc,$(RUSTC)),rustc-$(word 2,$(shell $(RUSTC) --version 2>/dev/null)))
out := build/$(subst $() ,+,$(strip $(release) $(variants)))
python := PYTHONPATH=scripts python3

ifeq ($(filter selftest test test-long test-matrix test-install bench,$(MAKECMDGOALS)),)
MAKEFLAGS += -j$(shell nproc)
endif

# $(1) is the upper layer, $(2) the build folder.
lustre_for = $(if $(filter lnet,$(1)),$(tree))
kbuild = MAKE='$(MAKE)' scripts/kbuild/run $(2) LUSTRE_TREE=$(call lustre_for,$(1)) OFED_TREE=$(stack) \
	KBUILD_EXTRA_SYMBOLS='$(addsuffix /Module.symvers,$(call lustre_for,$(1)) $(stack))'

all: $(lastword $(ulps))
ifeq ($(tree),)
	@cp $(out)/loadgen/o2ib_loadgen.ko .
	@echo "No Lustre tree, so this is the traffic generator, not the LND: o2ib_loadgen.ko."
	@echo "For ko2iblnd.ko, run: make LUSTRE=/path/to/built/lustre"
else
	@cp $(out)/lnet/ko2iblnd.ko .
	@echo "Built ko2iblnd.ko for $(tree)."
endif

modules: $(ulps)

loadgen lnet: trees
	$(if $(filter $@,$(ulps)),,$(error ko2iblnd.ko needs a built Lustre tree; name one with LUSTRE=))
	+@$(call kbuild,$@,$(out)/$@)

faults: trees
	+@$(call kbuild,loadgen,$(out)/$@) FAULTS=1 KCFLAGS=-Werror

print-out:
	@echo $(out)

trees:
	@scripts/check-trees

selftest bench:
	@$(python) -m rig.$@ $(ARGS)

test:
	@scripts/test

test-long:
	@python3 -m pytest -v tests/guest -m 'long and not debug' $(ARGS)

test-matrix:
	@$(python) -m rig.matrix $(ARGS)

test-install:
	@python3 -m pytest -v tests/install

soak:
	@cargo run --quiet --profile soak --example simulate -- soak $(ARGS)

lint: $(addprefix clippy-,$(ulps)) clippy-standalone
	cargo fmt --all --check
	rustfmt --check src/ko2iblnd.rs src/sys/linux/mod.rs src/sys/linux/rfl.rs src/sys/linux/standalone/mod.rs \
		bindings/lib.rs bindings/probes/rfl.rs
	cargo clippy --quiet --workspace --all-targets -- -D warnings
	shellcheck $$(grep -rlE '^(#!.*sh$$|# shellcheck shell=)' .ci scripts src tests)
	ruff check --quiet
	ruff format --quiet --check
	mypy

strict := CLIPPY=1 KRUSTFLAGS=-Dwarnings KCFLAGS=-Werror

lint test test-long test-matrix: export STRICT := 1

clippy-%: trees
	+@$(call kbuild,$*,$(out)/$@) $(strict)

# The upper layers do not differ between the back ends, so one will do.
clippy-standalone: trees
	+@BACKEND=standalone $(call kbuild,loadgen,$(out)/$@) $(strict)

.PHONY: trees clippy-standalone
endif

# These use this machine's own cargo, with cargo-fuzz and cargo-mutants.
fuzz:
	@scripts/fuzz $(ARGS)

mutants:
	@scripts/plant-bugs
	@scripts/mutants $(ARGS)

clean:
	rm -rf $(filter-out build/cluster,$(wildcard build/*)) target *.ko

.PHONY: $(tasks) test-debug test-siw test-stress test-suites test-fs fuzz mutants clean

include scripts/packaging.mk
