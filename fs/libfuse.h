/* Only fs/ includes libfuse, and only through here. */
#pragma once

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>

static inline fuse_ino_t inode_number(uint32_t node)
{
	return (fuse_ino_t)node + FUSE_ROOT_ID;
}
