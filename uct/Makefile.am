# SPDX-License-Identifier: BSD-3-Clause
# UCX loads a module only if its name ends as its own libraries do, in .so.0.
ucxmoduledir = $(libdir)/ucx
ucxmodule_LTLIBRARIES = libuct_chime.la
# Packing a WQE's fields into vector registers takes more instructions than storing them.
libuct_chime_la_CFLAGS = $(AM_CFLAGS) -fno-tree-slp-vectorize
libuct_chime_la_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/uct
libuct_chime_la_LIBADD = libchime-link.la $(UCT_LIBS)
# It is never unloaded, because UCX's memory hooks and fork() keep its handlers.
libuct_chime_la_LDFLAGS = -module -version-info 0:0:0 -Wl,-z,nodelete
libuct_chime_la_SOURCES = \
	uct/address.c uct/auxiliary.c uct/auxiliary.h uct/bounce.c uct/bounce.h uct/component.c \
	uct/data_path.c uct/ep.c uct/ep.h uct/iface.c uct/iface.h uct/md.c uct/md.h uct/number.c \
	uct/number.h uct/operations.h uct/pending.c uct/report.c uct/report.h uct/settings.c \
	uct/settings.h uct/trace.c uct/trace.h

libuct_chime_la_SOURCES += \
	uct/mem/cache.c uct/mem/cache.h uct/mem/hooks.c uct/mem/hooks.h uct/mem/mappings.c \
	uct/mem/mappings.h uct/mem/memory.c uct/mem/memory.h uct/mem/monitor.c uct/mem/monitor.h \
	uct/mem/pin.c uct/mem/pin.h

libuct_chime_la_SOURCES += \
	uct/compat/compat.c uct/compat/private.h

if !UCX_FINDS_PLUGINS
ucxmodule_LTLIBRARIES += libchime-preload.la
libchime_preload_la_LDFLAGS = -module -avoid-version
libchime_preload_la_SOURCES = uct/compat/preload.c
endif
