# SPDX-License-Identifier: BSD-3-Clause
check_PROGRAMS += test/ucp/kills
test_ucp_kills_LDADD = $(UCX_LIBS)

check_PROGRAMS += test/ucp/threads
test_ucp_threads_LDADD = $(UCX_LIBS)

check_PROGRAMS += test/ucp/twins
test_ucp_twins_LDADD = $(UCX_LIBS)

check_PROGRAMS += test/ucp/forks
test_ucp_forks_LDADD = $(UCX_LIBS)

check_PROGRAMS += test/ucp/churn
test_ucp_churn_LDADD = $(UCX_LIBS) -ldl

check_PROGRAMS += test/ucp/hits
test_ucp_hits_LDADD = $(UCX_LIBS)

check_PROGRAMS += test/ucp/random
test_ucp_random_LDADD = $(UCX_LIBS)

EXTRA_DIST += test/ucp/payload.h test/ucp/require.h
