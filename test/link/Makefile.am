# SPDX-License-Identifier: BSD-3-Clause
EXTRA_DIST += test/link/fuzz test/link/fuzz.c

# pair.c stands in for the connection manager, so the linker leaves the library's own out.
check_PROGRAMS += test/link/credits
test_link_credits_SOURCES = test/link/credits.c test/link/pair.c test/link/pair.h
test_link_credits_LDADD = libchime-link.la
EXTRA_DIST += test/link/connections.pml
