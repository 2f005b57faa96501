# SPDX-License-Identifier: BSD-3-Clause
# The engine and the models, which need a host around them: see engine/host.h.
noinst_LTLIBRARIES += libsoftnic-engine.la
libsoftnic_engine_la_SOURCES = \
	src/softnic/counters.h src/softnic/model.h src/softnic/softnic.h \
	src/softnic/options.c src/softnic/options.h \
	src/softnic/engine/cq.c src/softnic/engine/engine.h src/softnic/engine/fabric.c \
	src/softnic/engine/host.h src/softnic/engine/lock.c src/softnic/engine/lock.h \
	src/softnic/engine/memory.c src/softnic/engine/objects.c \
	src/softnic/engine/progress.c src/softnic/engine/qp.c src/softnic/engine/requester.c \
	src/softnic/engine/responder.c src/softnic/engine/table.c src/softnic/engine/table.h \
	src/softnic/engine/wire.c src/softnic/engine/wire.h src/softnic/engine/datagram.c \
	src/base/pages.c

libsoftnic_engine_la_SOURCES += \
	src/softnic/erdma/device.h src/softnic/erdma/direct.c src/softnic/erdma/doorbell.c \
	src/softnic/erdma/driver.c src/softnic/erdma/erdma.h src/softnic/erdma/format.h \
	src/softnic/erdma/queues.c src/softnic/erdma/av.c

libsoftnic_engine_la_SOURCES += \
	src/softnic/irdma/cqe.c src/softnic/irdma/device.h src/softnic/irdma/driver.c \
	src/softnic/irdma/irdma.h src/softnic/irdma/models.c src/softnic/irdma/push.c \
	src/softnic/irdma/wqe.c

libsoftnic_engine_la_SOURCES += \
	src/softnic/mana/completion.c src/softnic/mana/driver.c src/softnic/mana/mana.h \
	src/softnic/mana/work.c

libsoftnic_engine_la_SOURCES += \
	src/softnic/qedr/cqe.c src/softnic/qedr/doorbell.c src/softnic/qedr/driver.c \
	src/softnic/qedr/memory.c src/softnic/qedr/push.c src/softnic/qedr/qedr.h src/softnic/qedr/wqe.c

# The preloaded library, whose host stands in for the kernel.
pkglib_LTLIBRARIES = libchime-softnic.la
# One hook that calls another must not go back through a sanitizer that stands in front.
libchime_softnic_la_LDFLAGS = -module -avoid-version -Wl,-z,defs -Wl,-z,nodelete \
	-Wl,-Bsymbolic-functions
libchime_softnic_la_LIBADD = libsoftnic-engine.la -ldl
libchime_softnic_la_SOURCES = \
	src/softnic/kernel/cm.c src/softnic/kernel/cm.h src/softnic/kernel/connection.c \
	src/softnic/kernel/file.c src/softnic/kernel/hooks.c src/softnic/kernel/kernel.h \
	src/softnic/kernel/netlink.c src/softnic/kernel/pages.c src/softnic/kernel/pin.c \
	src/softnic/kernel/process.c src/softnic/kernel/provider.c src/softnic/kernel/route.c \
	src/softnic/kernel/store.c src/softnic/kernel/store.h src/softnic/kernel/sysfs.c \
	src/softnic/kernel/trap.c src/softnic/kernel/uverbs.c src/softnic/kernel/uverbs.h \
	src/softnic/kernel/uverbs_objects.c src/softnic/kernel/uverbs_qp.c \
	src/softnic/kernel/uverbs_srq.c src/softnic/kernel/uverbs_ah.c src/softnic/kernel/aliases.c \
	src/softnic/kernel/limits.c
