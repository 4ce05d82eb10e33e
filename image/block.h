/* Checking and unpacking a block's stored bytes. Any thread may call. */
#pragma once

#include "image/index.h"

/* True also where the index has no checksums. */
bool block_is_intact(const struct index *index, const struct block *block, const void *stored);

/*
 * Unpacks the whole of a compressed block into @unpacked, which holds MAX_UNPACKED_BYTES.
 * Returns the length, which covers skip_bytes + bytes, or -EIO.
 */
int block_unpack(const struct block *block, const void *stored, void *unpacked);
