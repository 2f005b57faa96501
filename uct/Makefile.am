# SPDX-License-Identifier: BSD-3-Clause
# UCX loads a module only if its name ends as its own libraries do, in .so.0.
ucxmoduledir = $(libdir)/ucx
ucxmodule_LTLIBRARIES = libuct_chime.la
# Packing a WQE's fields into vector registers takes more instructions than storing them.
libuct_chime_la_CFLAGS = $(AM_CFLAGS) -fno-tree-slp-vectorize
libuct_chime_la_LIBADD = libchime-link.la $(UCT_LIBS)
# It is never unloaded, because UCX's memory hooks and fork() keep its handlers.
libuct_chime_la_LDFLAGS = -module -version-info 0:0:0 -Wl,-z,nodelete
libuct_chime_la_SOURCES = \
	uct/address.c uct/compat.c uct/component.c uct/data_path.c uct/ep.c uct/ep.h uct/iface.c \
	uct/iface.h uct/md.c uct/md.h uct/operations.h uct/pending.c uct/private.h \
	uct/number.c uct/number.h uct/settings.c uct/settings.h

libuct_chime_la_SOURCES += \
	uct/cache.c uct/cache.h uct/memory.c uct/memory.h uct/pin.c uct/pin.h uct/hooks.c \
	uct/hooks.h uct/mappings.c uct/mappings.h uct/monitor.c uct/monitor.h uct/bounce.c uct/bounce.h

libuct_chime_la_SOURCES += uct/annex.c uct/annex.h
libuct_chime_la_SOURCES += uct/tally.c uct/tally.h

if !UCX_FINDS_PLUGINS
ucxmodule_LTLIBRARIES += libchime-preload.la
libchime_preload_la_LDFLAGS = -module -avoid-version
libchime_preload_la_SOURCES = uct/preload.c
endif
