# SPDX-License-Identifier: GPL-2.0
#
# Three crates and a little C make one module. LUSTRE_TREE chooses the host:
# LNet if it is set, and the built-in generator if not.

module := $(if $(LUSTRE_TREE),ko2iblnd,o2ib_loadgen)

obj-m := $(module).o
$(module)-y := src/ko2iblnd.o src/proto/lib.o bindings/lib.o
$(module)-y += bindings/helpers.o bindings/options.o bindings/trace.o

# Only Rust calls the helpers, so they have no prototypes.
CFLAGS_bindings/helpers.o := -Wno-missing-prototypes -Wno-missing-declarations
CFLAGS_bindings/trace.o := -I$(src)/bindings

ifneq ($(LUSTRE_TREE),)
NOSTDINC_FLAGS += $(addprefix -I$(LUSTRE_TREE)/,lnet/include lustre/include include/uapi include)
ccflags-y += -DO2IB_LNET -include $(LUSTRE_TREE)/config.h
rustflags-y += --cfg lnet

# The module refuses to load beside any other LNet. The --cfg makes a change rebuild it.
lnet_info = $(shell PATH="$$PATH:/usr/sbin" modinfo -F $(1) $(LUSTRE_TREE)/lnet/lnet/lnet.ko)
export O2IB_LNET_VERSION := $(call lnet_info,version)
export O2IB_LNET_SRCVERSION := $(call lnet_info,srcversion)
rustflags-y += --cfg 'lnet_build="$(O2IB_LNET_VERSION) $(O2IB_LNET_SRCVERSION)"'
endif

ifneq ($(FAULTS),)
include $(src)/tests/faults/Kbuild.include
endif

library = --crate-name $(1) --emit=metadata=$(obj)/lib$(1).rmeta
RUSTFLAGS_src/proto/lib.o := $(call library,proto)
RUSTFLAGS_bindings/lib.o := $(call library,o2ib_bindings) --extern ffi
RUSTFLAGS_src/ko2iblnd.o := --extern proto=$(obj)/libproto.rmeta \
	--extern bindings=$(obj)/libo2ib_bindings.rmeta

$(obj)/src/ko2iblnd.o: $(obj)/src/proto/lib.o $(obj)/bindings/lib.o
$(obj)/bindings/lib.o: $(obj)/bindings/generated.rs
export O2IB_GENERATED := $(abspath $(obj))/bindings/generated.rs

# libclang does not know every GCC flag, so it gets only those that can change
# a declaration or a layout.
bindgen_c_flags = -Wp,-MMD,$(depfile) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) \
	-include $(srctree)/include/linux/compiler_types.h $(ccflags-y) \
	$(filter -D% -std=% -fshort-wchar -funsigned-char -fms-%, \
		$(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS) $(KBUILD_CFLAGS_MODULE)) \
	$(modname_flags) -fms-extensions -fno-builtin -w -D__BINDGEN__

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = $(BINDGEN) $< $(shell grep -v '^\#' $(src)/bindings/allowlist) \
	-o $@ -- $(bindgen_c_flags)

$(obj)/bindings/generated.rs: $(src)/bindings/helpers.c $(src)/bindings/allowlist FORCE
	$(call if_changed_dep,bindgen)

targets += bindings/generated.rs
