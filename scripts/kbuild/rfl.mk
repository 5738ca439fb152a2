# SPDX-License-Identifier: GPL-2.0
#
# Rust for Linux: each crate is one of the module's objects, made by the kernel's own rule.

$(module)-y += src/ko2iblnd.o src/driver/lib.o src/proto/lib.o src/sys/lib.o bindings/lib.o

library = --crate-name $(1) --emit=metadata=$(obj)/lib$(1).rmeta
uses_bindings := -L $(obj) --extern bindings=$(obj)/libo2ib_bindings.rmeta
uses_core := -L $(obj) --extern proto=$(obj)/libproto.rmeta --extern sys=$(obj)/libo2ib_sys.rmeta

RUSTFLAGS_src/proto/lib.o := $(call library,proto) $(rust_settings)
RUSTFLAGS_bindings/lib.o := $(call library,o2ib_bindings)
RUSTFLAGS_src/sys/lib.o := $(call library,o2ib_sys) $(uses_bindings) $(rust_settings)
RUSTFLAGS_src/driver/lib.o := $(call library,o2ib_driver) $(uses_core)
RUSTFLAGS_src/ko2iblnd.o := $(uses_bindings) $(uses_core) $(rust_settings) \
	--extern driver=$(obj)/libo2ib_driver.rmeta

$(obj)/src/proto/lib.o: $(obj)/probed.h
$(obj)/bindings/lib.o: $(obj)/bindings/generated.rs
$(obj)/src/sys/lib.o: $(obj)/bindings/lib.o
$(obj)/src/driver/lib.o: $(obj)/src/proto/lib.o $(obj)/src/sys/lib.o
$(obj)/src/ko2iblnd.o: $(obj)/src/driver/lib.o
