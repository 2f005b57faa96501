# SPDX-License-Identifier: BSD-3-Clause
AC_PREREQ([2.69])
AC_INIT([chime], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([build-aux/m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
# Only the tests are C++, and optimizing them takes longer than running them.
: "${CXXFLAGS=-g1}"
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

AS_CASE([$host_cpu], [x86_64|aarch64], [],
        [AC_MSG_ERROR([chime has memory barriers for x86-64 and aarch64 only, not for $host_cpu])])

AC_ARG_ENABLE([debug], [AS_HELP_STRING([--enable-debug], [check chime's invariants as it runs])])
AS_IF([test "$enable_debug" = yes], [CPPFLAGS="$CPPFLAGS -DCHIME_DEBUG"])

AC_ARG_WITH([ucx],
    [AS_HELP_STRING([--with-ucx=DIR], [build for the UCX installed under DIR])],
    [AS_IF([test ! -f "$withval/include/uct/api/uct.h"],
           [AC_MSG_ERROR([--with-ucx: $withval has no include/uct/api/uct.h])])
     export PKG_CONFIG_PATH="$withval/lib/pkgconfig:$withval/lib64/pkgconfig:$PKG_CONFIG_PATH"])

# uct/compat/private.h knows each release's private layouts, and a build serves one minor version.
PKG_CHECK_MODULES([UCX], [ucx])
UCX_VERSION=`$PKG_CONFIG --modversion ucx`
AC_SUBST([UCX_VERSION])
# The traits decide the site settings and what chime-run sets:
#   scan      it looks for plugins in UCX_PLUGIN_PATH     preload   it does not
#   warns     of a transport that UCX_TLS leaves out
AS_CASE([$UCX_VERSION.],
        [1.1[[3-7]].*], [UCX_TRAITS='preload warns'],
        [1.1[[89]].*|1.2[[01]].*], [UCX_TRAITS=preload],
        [1.22.*], [UCX_TRAITS=scan],
        [AC_MSG_ERROR([chime knows UCX 1.13 to 1.22, not $UCX_VERSION; choose another with --with-ucx])])
AC_MSG_NOTICE([building for UCX $UCX_VERSION])
AC_SUBST([UCX_TRAITS])
AC_DEFINE_UNQUOTED([UCX_TRAITS], ["$UCX_TRAITS"], [How the UCX of this build differs from others.])
AS_CASE([$UCX_VERSION.], [1.1[[3-6]].*], [setting_prefix=], [setting_prefix=CHIME_])
AC_DEFINE_UNQUOTED([UCX_SETTING_PREFIX], ["$setting_prefix"],
                   [What uct_config_modify() wants before the name of one of chime's settings.])
AM_CONDITIONAL([UCX_FINDS_PLUGINS], [test "$UCX_TRAITS" = scan])

PKG_CHECK_MODULES([UCS], [ucx-ucs])
PKG_CHECK_MODULES([UCT], [ucx-uct])
PKG_CHECK_MODULES([RDMA], [libibverbs >= 1.14.44 librdmacm hwloc >= 2.1])

# Only the tests and benchmarks need these.
PKG_CHECK_MODULES([GTEST], [gtest], [], [AC_MSG_WARN([no GoogleTest: "make check" will fail])])
PKG_CHECK_MODULES([MPI], [ompi-c], [], [AC_MSG_WARN([no Open MPI: "make check" will fail])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
