AC_INIT([stridefs], [0.2.0])
AC_CONFIG_SRCDIR([cli/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
AC_PROG_RANLIB

PKG_CHECK_MODULES([FUSE], [fuse3 >= 3.10])
PKG_CHECK_MODULES([LIBRARIES], [libzstd libxxhash >= 0.8 liburing libarchive zlib
	libcurl >= 7.74 libcrypto jansson expat])
PKG_CHECK_MODULES([SQUASHFUSE], [squashfuse])

AC_SEARCH_LIBS([pthread_create], [pthread])
AC_CHECK_FUNCS([pthread_cond_clockwait])
# Where GNU libiconv is installed, its header hides glibc's.
AC_CHECK_DECL([_LIBICONV_VERSION], [LIBS="-liconv $LIBS"], [], [#include <iconv.h>])

AC_ARG_ENABLE([werror],
	[AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "x$enable_werror" = xyes], [AC_SUBST([WERROR], [-Werror])])

AC_ARG_ENABLE([debug],
	[AS_HELP_STRING([--enable-debug], [check the costly invariants too])])
AS_IF([test "x$enable_debug" = xyes],
	[AC_DEFINE([STRIDEFS_DEBUG], [1], [Define to check the costly invariants too.])])

AC_ARG_VAR([PYTHON], [Python with pytest and PyTorch, for `make check'])
: "${PYTHON:=/usr/bin/python3}"

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
