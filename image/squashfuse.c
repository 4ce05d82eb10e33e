#include "image/squashfuse.h"

#include <squashfuse/squashfuse.h>

int squashfuse_unpack(enum codec codec, const void *stored, size_t stored_bytes, void *unpacked,
                      size_t capacity)
{
	sqfs_decompressor unpack = sqfs_decompressor_get(codec);

	if (!unpack || unpack((void *)stored, stored_bytes, unpacked, &capacity) != SQFS_OK)
		return -EIO;
	return capacity;
}
