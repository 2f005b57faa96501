# SPDX-License-Identifier: BSD-3-Clause
# The back ends, and the layers under them.
noinst_LTLIBRARIES += libchime-nic.la
libchime_nic_la_LIBADD = $(RDMA_LIBS) $(UCS_LIBS)
libchime_nic_la_SOURCES = \
	src/base/barrier.h src/base/bits.h src/base/clock.h src/base/compiler.h src/base/copy.h \
	src/base/mmio.c src/base/mmio.h src/base/pages.c src/base/pages.h src/base/step.h \
	src/base/thread.h src/base/userfault.h \
	src/rdma/address.c src/rdma/address.h src/rdma/cm.c src/rdma/cm.h \
	src/rdma/device.c src/rdma/device.h src/rdma/locality.c src/rdma/locality.h \
	src/rdma/quirks.c src/rdma/quirks.h \
	src/rdma/route.c src/rdma/route.h src/rdma/source_gids.c src/rdma/source_gids.h \
	src/rdma/uverbs.c src/rdma/uverbs.h \
	src/nic/budget.c src/nic/budget.h \
	src/nic/control.c src/nic/control.h src/nic/direct.c src/nic/direct.h src/nic/nic.h \
	src/nic/qp_table.c src/nic/qp_table.h src/nic/release.c src/nic/release.h \
	src/nic/report.c src/nic/report.h src/nic/reader.c src/nic/reader.h src/nic/table.h \
	src/nic/verbs/data_path.h src/nic/verbs/setup.c src/nic/verbs/stop.c

libchime_nic_la_SOURCES += \
	src/nic/erdma/abi.h src/nic/erdma/format.h src/nic/erdma/data_path.c src/nic/erdma/data_path.h \
	src/nic/erdma/push.c src/nic/erdma/setup.c

libchime_nic_la_SOURCES += \
	src/nic/irdma/abi.h src/nic/irdma/format.h src/nic/irdma/data_path.c src/nic/irdma/data_path.h \
	src/nic/irdma/setup.c src/nic/irdma/wqe.h

libchime_nic_la_SOURCES += \
	src/nic/mana/abi.h src/nic/mana/format.h src/nic/mana/data_path.c src/nic/mana/data_path.h \
	src/nic/mana/setup.c

libchime_nic_la_SOURCES += \
	src/nic/qedr/format.h src/nic/qedr/data_path.c src/nic/qedr/data_path.h src/nic/qedr/push.c \
	src/nic/qedr/setup.c

libchime_nic_la_SOURCES += \
	src/rdma/av.c src/rdma/av.h src/nic/ah.c src/nic/ah.h src/nic/irdma/datagram.c \
	src/nic/verbs/datagram.c
