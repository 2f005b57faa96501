# SPDX-License-Identifier: BSD-3-Clause
noinst_LTLIBRARIES += libchime-link.la
libchime_link_la_LIBADD = libchime-nic.la
libchime_link_la_SOURCES = \
	src/link/background.c src/link/background.h src/link/events.c src/link/events.h \
	src/link/link.c src/link/link.h src/link/liveness.c src/link/operations.c \
	src/link/operations.h src/link/ownership.c src/link/ownership.h src/link/peer.c \
	src/link/peer.h src/link/peer_table.c src/link/progress.c src/link/progress.h \
	src/link/trace.c src/link/trace.h

libchime_link_la_SOURCES += \
	src/link/cm/accept.c src/link/cm/cm.c src/link/cm/cm.h src/link/cm/connect.c \
	src/link/cm/cq_set.c src/link/cm/cq_set.h src/link/cm/liveness.c src/link/cm/qp.c \
	src/link/cm/qp_cache.c src/link/cm/state.h

libchime_link_la_SOURCES += \
	src/link/rc/lifetime.c src/link/rc/lifetime.h src/link/rc/order.c src/link/rc/order.h \
	src/link/rc/post.h src/link/rc/receive.c src/link/rc/receive.h src/link/rc/rma.c \
	src/link/rc/rma.h src/link/rc/send.c src/link/rc/send.h src/link/rc/stream.h \
	src/link/rc/window.c src/link/rc/window.h

libchime_link_la_SOURCES += \
	src/link/ud/endpoint.c src/link/ud/qp.c src/link/ud/receive.c src/link/ud/send.c \
	src/link/ud/setup.c src/link/ud/state.h src/link/ud/ud.c src/link/ud/ud.h src/link/ud/wire.h

libchime_link_la_SOURCES += \
	src/link/common/conn.c src/link/common/conn.h src/link/common/events.c \
	src/link/common/events.h src/link/common/list.h src/link/common/message.h \
	src/link/common/pool.c src/link/common/pool.h src/link/common/queue.c \
	src/link/common/queue.h src/link/common/state.h src/link/common/statistics.c \
	src/link/common/statistics.h src/link/common/timer.c src/link/common/timer.h \
	src/link/common/wire.c src/link/common/wire.h
