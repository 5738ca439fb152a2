# SPDX-License-Identifier: GPL-2.0
#
# Five crates and a little C make one module. scripts/kbuild/run calls this with:
#
# LUSTRE_TREE  a built Lustre tree. Without one, the upper layer is the generator instead of LNet.
# OFED_TREE    an out-of-tree RDMA stack, if any.
# BACKEND      the back end of the crate sys: rfl or standalone.

module := $(if $(LUSTRE_TREE),ko2iblnd,o2ib_loadgen)
c_objects := bindings/helpers.o bindings/options.o bindings/trace.o
probes := $(src)/bindings/probes/kernel.c

obj-m := $(module).o
$(module)-y := $(c_objects)

# Only Rust calls the helpers, so they have no prototypes.
CFLAGS_bindings/helpers.o := -Wno-missing-prototypes -Wno-missing-declarations
CFLAGS_bindings/trace.o := -I$(src)/bindings

c_settings := -I$(obj) -DO2IB_BACKEND='"$(BACKEND)"' $(if $(filter standalone,$(BACKEND)),-DO2IB_STANDALONE)
rust_settings := --cfg 'backend="$(BACKEND)"' @$(obj)/probed.cfg
export O2IB_MODULE := $(module)

ifneq ($(LUSTRE_TREE),)
# After the kernel's folders: older releases have stand-ins for some of its headers.
c_settings += $(addprefix -I,$(wildcard $(addprefix $(LUSTRE_TREE)/, libcfs/include \
	libcfs/include/libcfs lnet/include/uapi lnet/include lustre/include/uapi lustre/include \
	include/uapi include)))
c_settings += -DO2IB_LNET -include $(LUSTRE_TREE)/config.h
rust_settings += --cfg lnet
probes += $(src)/bindings/probes/lnet.c

# The module refuses to load beside any other LNet. The --cfg makes a change rebuild it.
lnet_info = $(shell PATH="$$PATH:/usr/sbin" modinfo -F $(1) $(LUSTRE_TREE)/lnet/lnet/lnet.ko)
export O2IB_LNET_VERSION := $(call lnet_info,version)
export O2IB_LNET_SRCVERSION := $(call lnet_info,srcversion)
rust_settings += --cfg 'lnet_build="$(O2IB_LNET_VERSION) $(O2IB_LNET_SRCVERSION)"'
c_settings += -DO2IB_LNET_BUILD='"$(O2IB_LNET_VERSION) $(O2IB_LNET_SRCVERSION)"'
endif

# These flags come before the kernel's own folders.
ifneq ($(OFED_TREE),)
NOSTDINC_FLAGS += -I$(OFED_TREE)/include -I$(OFED_TREE)/include/uapi
c_settings += $(addprefix -include ,$(wildcard $(OFED_TREE)/include/linux/compat-2.6.h))
endif

ccflags-y += $(c_settings) -include $(obj)/probed.h

ifneq ($(FAULTS),)
include $(src)/tests/faults/Kbuild.include
endif

include $(src)/scripts/kbuild/$(BACKEND).mk

# The flags that can change a declaration or a layout. libclang does not know all the others.
declaration_flags = $(NOSTDINC_FLAGS) $(LINUXINCLUDE) \
	-include $(srctree)/include/linux/compiler_types.h $(c_settings) $(modname_flags) \
	$(filter -D% -std=% -fshort-wchar -funsigned-char -fms-% --target=%, \
		$(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS) $(KBUILD_CFLAGS_MODULE))

quiet_cmd_probe = PROBE   $@
      cmd_probe = $(src)/scripts/kbuild/probe $(basename $@) $(probes) -- \
	$(CC) $(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS) $(declaration_flags)

$(obj)/probed.h: $(probes) $(objtree)/Module.symvers \
		$(addsuffix /Module.symvers,$(LUSTRE_TREE) $(OFED_TREE)) FORCE
	$(call if_changed,probe)

quiet_cmd_options = GEN     $@
      cmd_options = sed -nEf $(src)/scripts/kbuild/options.sed $< >$@

$(obj)/option-list.h: $(src)/src/proto/options/list.rs $(src)/scripts/kbuild/options.sed FORCE
	$(call if_changed,options)

$(addprefix $(obj)/,$(c_objects) $(fault_objects)): $(obj)/probed.h $(obj)/option-list.h

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = $(BINDGEN) $< $(shell grep -v '^[^-]' $(src)/bindings/allowlist) -o $@ -- \
	-Wp,-MMD,$(depfile) $(declaration_flags) -include $(obj)/probed.h \
	--target=$(if $(CONFIG_ARM64),aarch64,x86_64)-linux-gnu -fno-builtin -w -D__BINDGEN__

$(obj)/bindings/generated.rs: $(src)/bindings/helpers.c $(src)/bindings/allowlist \
		$(obj)/probed.h $(obj)/option-list.h FORCE
	$(call if_changed_dep,bindgen)

export O2IB_GENERATED := $(abspath $(obj))/bindings/generated.rs
targets += probed.h option-list.h bindings/generated.rs
