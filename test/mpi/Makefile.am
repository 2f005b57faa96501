# SPDX-License-Identifier: BSD-3-Clause
MPI_CPPFLAGS = $(patsubst -I%,-isystem %,$(MPI_CFLAGS))

check_PROGRAMS += test/mpi/exchange
test_mpi_exchange_SOURCES = test/mpi/exchange.c test/mpi/verify.h
test_mpi_exchange_CPPFLAGS = $(MPI_CPPFLAGS)
test_mpi_exchange_LDADD = $(MPI_LIBS)

check_PROGRAMS += test/mpi/alltoall
test_mpi_alltoall_SOURCES = test/mpi/alltoall.c test/mpi/verify.h
test_mpi_alltoall_CPPFLAGS = $(MPI_CPPFLAGS)
test_mpi_alltoall_LDADD = $(MPI_LIBS)

check_PROGRAMS += test/mpi/hello
test_mpi_hello_SOURCES = test/mpi/hello.c test/mpi/verify.h
test_mpi_hello_CPPFLAGS = $(MPI_CPPFLAGS)
test_mpi_hello_LDADD = $(MPI_LIBS)

check_PROGRAMS += test/mpi/replace
test_mpi_replace_SOURCES = test/mpi/replace.c test/mpi/verify.h
test_mpi_replace_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CPPFLAGS)
test_mpi_replace_LDADD = $(MPI_LIBS)

check_PROGRAMS += test/mpi/skew
test_mpi_skew_SOURCES = test/mpi/skew.c test/mpi/verify.h
test_mpi_skew_CPPFLAGS = $(MPI_CPPFLAGS)
test_mpi_skew_LDADD = $(MPI_LIBS)

check_PROGRAMS += test/mpi/threads
test_mpi_threads_SOURCES = test/mpi/threads.c test/mpi/verify.h
test_mpi_threads_CPPFLAGS = $(MPI_CPPFLAGS)
test_mpi_threads_LDADD = $(MPI_LIBS)
EXTRA_DIST += test/mpi/two-sockets.xml
EXTRA_DIST += test/mpi/tsan.supp

check_PROGRAMS += test/mpi/random
test_mpi_random_SOURCES = test/mpi/random.c test/mpi/verify.h test/draw.h
test_mpi_random_CPPFLAGS = $(MPI_CPPFLAGS)
test_mpi_random_LDADD = $(MPI_LIBS)

check_PROGRAMS += test/mpi/contained
test_mpi_contained_SOURCES = test/mpi/contained.c test/seccomp.h

check_PROGRAMS += test/mpi/module.so
test_mpi_module_so_SOURCES = test/mpi/module.c
test_mpi_module_so_CFLAGS = -fPIC
test_mpi_module_so_LDFLAGS = -XCClinker -shared
