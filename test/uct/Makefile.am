# SPDX-License-Identifier: BSD-3-Clause
check_PROGRAMS += test/uct/suite
test_uct_suite_SOURCES = \
	test/uct/connections.cc test/uct/fixture.cc test/uct/fixture.h test/uct/messages.cc \
	test/uct/failures.cc test/uct/ordering.cc test/uct/regions.cc test/uct/revocable.cc \
	test/uct/rma.cc test/uct/bounce.cc test/uct/settings.cc test/uct/sleeping.cc \
	test/uct/eviction.cc test/uct/background.cc
test_uct_suite_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_uct_suite_LDADD = $(UCT_LIBS) $(RDMA_LIBS) $(GTEST_LIBS) -lgtest_main -ldl
test_uct_suite_LDFLAGS = -no-install -export-dynamic

check_PROGRAMS += test/uct/memory
test_uct_memory_SOURCES = \
	test/uct/cache.cc test/uct/drain.cc test/uct/fixture.cc test/uct/regions.cc test/uct/regions.h \
	test/uct/limits.cc test/uct/rights.cc
test_uct_memory_CXXFLAGS = $(test_uct_suite_CXXFLAGS)
test_uct_memory_LDADD = $(test_uct_suite_LDADD)
test_uct_memory_LDFLAGS = -no-install

check_PROGRAMS += test/uct/placement
test_uct_placement_SOURCES = test/uct/fixture.cc test/uct/fixture.h test/uct/placement.cc
test_uct_placement_CXXFLAGS = $(test_uct_suite_CXXFLAGS)
test_uct_placement_LDADD = $(test_uct_suite_LDADD)
test_uct_placement_LDFLAGS = -no-install

check_PROGRAMS += test/uct/faults
test_uct_faults_SOURCES = test/uct/faults.cc test/uct/fixture.cc test/uct/regions.cc
test_uct_faults_CXXFLAGS = $(test_uct_suite_CXXFLAGS)
test_uct_faults_LDADD = $(test_uct_suite_LDADD)
test_uct_faults_LDFLAGS = -no-install -export-dynamic

check_PROGRAMS += test/uct/datagrams
test_uct_datagrams_SOURCES = test/uct/crowd.cc test/uct/datagrams.cc test/uct/fixture.cc \
	test/uct/remote.cc test/uct/remote.h test/uct/stopped.cc
test_uct_datagrams_CXXFLAGS = $(test_uct_suite_CXXFLAGS)
test_uct_datagrams_LDADD = $(test_uct_suite_LDADD)
test_uct_datagrams_LDFLAGS = -no-install
EXTRA_DIST += test/uct/leaks.supp
