/* Only fs/fuse/ includes libfuse, and only through here. */
#pragma once

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>
