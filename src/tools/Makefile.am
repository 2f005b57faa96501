# SPDX-License-Identifier: BSD-3-Clause

bin_PROGRAMS += chime-run
chime_run_SOURCES = src/tools/chime-run.c
chime_run_CPPFLAGS = $(AM_CPPFLAGS) \
	-DSITE_UCX_TLS='"$(SITE_UCX_TLS)"' -DSITE_FORWARDED='"$(SITE_FORWARDED)"' \
	-DSITE_OMPI_TLS='"$(SITE_OMPI_TLS)"' \
	-DLIBDIR_FROM_BINDIR="\"$$(realpath -ms --relative-to='$(bindir)' '$(libdir)')\""
chime_run_LDADD = -ldl
