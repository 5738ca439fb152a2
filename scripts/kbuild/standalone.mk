# SPDX-License-Identifier: GPL-2.0
#
# Without the kernel's Rust: the crates and core are linked, with LTO, into one of the module's
# objects. SYSROOT is from scripts/kbuild/sysroot.

$(module)-y += rust.o

# The kernel's own lints, as far as cargo's build of the core has them too.
lints := -Dunsafe_op_in_unsafe_fn -Wmissing_docs -Wrust_2018_idioms -Wunreachable_pub \
	$(addprefix -Wclippy::,as_underscore cast_lossless ignored_unit_patterns undocumented_unsafe_blocks)

compile = RUSTC_BOOTSTRAP=1 $(if $(CLIPPY),clippy-driver,$(RUSTC)) @$(SYSROOT)/flags --edition=2021 \
	-Zcrate-attr=no_std -Zallow-features= $(lints) -L $(obj) $(KRUSTFLAGS)
sources = $(sort $(shell find $(addprefix $(src)/,$(1)) -name '*.rs')) $(SYSROOT)/libcore.rlib

quiet_cmd_rlib = RUSTC L $@
      cmd_rlib = $(compile) $(settings) --crate-type rlib -Clinker-plugin-lto \
	--crate-name $(patsubst lib%.rlib,%,$(@F)) --out-dir $(obj) $<

$(obj)/libproto.rlib: private settings := $(rust_settings)
$(obj)/libproto.rlib: $(src)/src/proto/lib.rs $(call sources,src/proto) $(obj)/probed.h FORCE
	$(call if_changed,rlib)

$(obj)/libbindings.rlib: $(src)/bindings/lib.rs $(obj)/bindings/generated.rs $(SYSROOT)/libcore.rlib FORCE
	$(call if_changed,rlib)

$(obj)/libsys.rlib: private settings := --extern bindings $(rust_settings)
$(obj)/libsys.rlib: $(src)/src/sys/lib.rs $(call sources,src/sys) $(obj)/libbindings.rlib FORCE
	$(call if_changed,rlib)

$(obj)/libdriver.rlib: private settings := --extern proto --extern sys
$(obj)/libdriver.rlib: $(src)/src/driver/lib.rs $(call sources,src/driver) \
		$(obj)/libproto.rlib $(obj)/libsys.rlib FORCE
	$(call if_changed,rlib)

# Without objtool there would be no ORC data, and no list of the return and retpoline sites. Its
# command is empty where it runs later or never, and opens with a semicolon on some kernels.
# The archive is not used, but newer compilers do no LTO unless they link.
quiet_cmd_rust = RUSTC   $@
      cmd_rust = $(compile) $(rust_settings) $(addprefix --extern ,bindings driver proto sys) \
	--crate-type staticlib -Clto=fat --out-dir $(obj) --emit=link,obj=$@ $< \
	$(if $(strip $(cmd_objtool)),; $(patsubst ;%,%,$(cmd_objtool)))

$(obj)/rust.o: $(src)/src/ko2iblnd.rs $(call sources,src/lnd src/lnet src/loadgen src/os src/rdma) \
		$(src)/src/service.rs $(obj)/libdriver.rlib FORCE
	$(call if_changed,rust)

targets += libproto.rlib libbindings.rlib libsys.rlib libdriver.rlib
