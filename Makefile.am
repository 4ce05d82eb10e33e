AM_CPPFLAGS = -include config.h -I$(top_srcdir) $(FUSE_CFLAGS) $(LIBRARIES_CFLAGS) \
	-DSYSCONFDIR='"$(sysconfdir)"' -DPKGDATADIR='"$(pkgdatadir)"'
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -Wshadow -Wformat=2 -Wno-format-nonliteral \
	-Wmissing-prototypes -Wstrict-prototypes -Wvla $(WERROR)
LDADD = libstridefs.a $(FUSE_LIBS) $(LIBRARIES_LIBS) $(SQUASHFUSE_LIBS) -lm

# Everything but main(), so that the unit tests link what the program links.
ARFLAGS = cr
noinst_LIBRARIES = libstridefs.a
libstridefs_a_SOURCES =
check_PROGRAMS =
EXTRA_DIST = README.md setup.cfg

include base/Makemodule.am
include image/Makemodule.am
include store/Makemodule.am
include store/disk_cache/Makemodule.am
include store/http/Makemodule.am
include store/s3/Makemodule.am
include pack/Makemodule.am
include source/Makemodule.am
include cache/Makemodule.am
include cache/predict/Makemodule.am
include cache/schedule/Makemodule.am
include fs/Makemodule.am
include fs/changes/Makemodule.am
include fs/fuse/Makemodule.am
include fs/trap/Makemodule.am
include cli/Makemodule.am
include install/Makemodule.am
include python/Makemodule.am
include bench/Makemodule.am
include scripts/Makemodule.am
include tests/Makemodule.am
