# SPDX-License-Identifier: BSD-3-Clause
ACLOCAL_AMFLAGS = -I build-aux/m4

WARNINGS = -Wall -Wextra -Wno-unused-parameter -Wshadow
AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/src \
	$(patsubst -I%,-isystem %,$(UCX_CFLAGS) $(RDMA_CFLAGS))
AM_CFLAGS = -std=gnu11 -pthread -fvisibility=hidden $(WARNINGS) -Wmissing-prototypes
AM_CXXFLAGS = -std=gnu++17 -pthread $(WARNINGS)

dist_man_MANS = docs/man/chime-info.1 docs/man/chime-run.1

# Each folder's Makefile.am adds to these.
bin_PROGRAMS =
check_PROGRAMS =
noinst_LTLIBRARIES =
EXTRA_DIST = \
	LICENSE README.md autogen.sh contrib/chime.spec contrib/conda contrib/debian \
	contrib/environment.yml contrib/quickstart docs CHANGELOG.md

include src/nic/Makefile.am
include src/link/Makefile.am
include uct/Makefile.am
include src/softnic/Makefile.am
include src/tools/Makefile.am
include contrib/site/Makefile.am
include src/tools/info/Makefile.am
include test/Makefile.am
include contrib/bench/Makefile.am
