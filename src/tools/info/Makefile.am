# SPDX-License-Identifier: BSD-3-Clause
bin_PROGRAMS += chime-info
chime_info_LDADD = libchime-nic.la $(UCX_LIBS) $(UCT_LIBS)
chime_info_SOURCES = \
	src/tools/info/check.c src/tools/info/check.h src/tools/info/counters.c \
	src/tools/info/counters.h src/tools/info/describe.c \
	src/tools/info/exercise.c src/tools/info/listeners.c \
	src/tools/info/main.c src/tools/info/open_mpi.c \
	src/tools/info/output.c src/tools/info/output.h src/tools/info/partner.c \
	src/tools/info/partner.h src/tools/info/selftest.c src/tools/info/survey.c \
	src/tools/info/survey.h src/tools/info/trial.h
