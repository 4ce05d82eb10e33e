/*
 * One image in the disk cache, format 1. docs/s3.md explains it.
 *
 *   CACHE_DIR/stridefs-UID/IDENTITY-SIZE.v1:   a checksum for each page | padding | the pages
 *
 * The file is sparse. A page is held if its checksum is not zero, and believed if that matches, so
 * the writes need no order and no sync to survive a crash.
 */
#pragma once

#include <inttypes.h>

#include "base/endian.h"
#include "base/macros.h"

#define CACHE_PAGE_BYTES 4096
#define CACHE_CHECKSUM_BYTES sizeof(le64)

/* The identity's high and low halves, and the image's size. */
#define CACHE_NAME_FORMAT "%016" PRIx64 "%016" PRIx64 "-%" PRIu64 ".v1"

/* A random number. Every release counts such a file, and removes it once it is not in use. */
#define SCRATCH_SUFFIX "-0.v0"
#define SCRATCH_NAME_FORMAT "%016" PRIx64 SCRATCH_SUFFIX

/* The identity of a folder or prefix. Its index, which every release counts and may evict. */
#define LISTING_NAME_FORMAT "%016" PRIx64 "-1.v0"

/* Where page 0 lies. No folio of the checksums, which are buffered, reaches into the pages. */
static inline uint64_t cache_pages_offset(uint64_t image_bytes)
{
	return ROUND_UP(DIVIDE_UP(image_bytes, CACHE_PAGE_BYTES) * CACHE_CHECKSUM_BYTES, 2 * MIB);
}
