/* All that we take from libsquashfuse. */
#pragma once

#include "image/index.h"

/* Returns the unpacked length, or -EIO. Any thread may call. */
int squashfuse_unpack(enum codec codec, const void *stored, size_t stored_bytes, void *unpacked,
                      size_t capacity);
