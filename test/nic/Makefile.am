# SPDX-License-Identifier: BSD-3-Clause
check_PROGRAMS += test/nic/gtest
test_nic_gtest_CPPFLAGS = $(AM_CPPFLAGS) $(patsubst -I%,-isystem %,$(GTEST_CFLAGS))
test_nic_gtest_LDADD = libchime-nic.la $(GTEST_LIBS)
test_nic_gtest_SOURCES = \
	test/nic/backend.cc test/nic/main.cc test/nic/pair.cc test/nic/pair.h test/nic/provider.cc \
	test/nic/rig.cc test/nic/rig.h test/nic/traffic.cc test/nic/traffic.h \
	test/nic/witness.cc test/nic/witness.h

test_nic_gtest_SOURCES += test/nic/erdma.cc
test_nic_gtest_SOURCES += test/nic/mana.cc
test_nic_gtest_SOURCES += test/nic/qedr.cc
test_nic_gtest_SOURCES += test/nic/irdma.cc test/nic/irdma_datagram.cc test/nic/irdma_push.cc
test_nic_gtest_SOURCES += test/nic/irdma_datagrams.cc test/nic/av.cc
test_nic_gtest_SOURCES += test/nic/datagram_qp.h test/nic/source_gids.cc
