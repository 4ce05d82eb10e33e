#pragma once

#include <stdint.h>
#include <string.h>
#include <xxhash.h>

/* Stands for an ETag, as a listing or a header gives it. 0 for an empty one. */
static inline uint32_t etag_stamp(const char *etag)
{
	const char *start = strchr(etag, '"') ? strchr(etag, '"') + 1 : etag;

	return *etag ? (uint32_t)XXH3_64bits(start, strcspn(start, "\"")) | 1 : 0;
}
