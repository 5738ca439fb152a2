# SPDX-License-Identifier: GPL-2.0
#
# Installing and packaging; see Documentation/switching.md. The scripts find
# whatever the variables leave open.

# The Makefile's defaults must not hide the node's settings.
given := env $(foreach name,RUSTC BINDGEN,$(if $(filter file,$(origin $(name))),-u $(name)))

# An installation is built for this machine, but a staged one may be for the build root's kernel.
install:
	@[ -n "$$DESTDIR" ] || [ "$$(id -u)" = 0 ] || { echo "error: this needs root, or DESTDIR" >&2; exit 1; }
	@$(given) $(if $(value DESTDIR),scripts/node/run) scripts/node/build
	@scripts/install add build/node/ko2iblnd.ko

uninstall:
	@scripts/install remove

deb rpm:
	@$(given) scripts/node/run scripts/package/build $@

.PHONY: install uninstall deb rpm
