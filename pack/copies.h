/*
 * Recognises files with the same bytes by a 128-bit digest, since what an upload has taken cannot
 * be read back and compared. Files are numbered in the order of their arrival.
 */
#pragma once

#include <xxhash.h>

#include "base/array.h"
#include "pack/lookup.h"

struct copies {
	uint64_t seed;
	ARRAY(XXH128_hash_t) digests;
	struct lookup originals;
};

void copies_init(struct copies *copies);
void copies_release(struct copies *copies);

/* Any thread may call this one. */
XXH128_hash_t copies_digest(const struct copies *copies, const void *data, size_t length);

/* The digest of a file is a chain over the digests of its parts. */
XXH128_hash_t copies_chain(const struct copies *copies, XXH128_hash_t so_far, XXH128_hash_t part);

bool copies_find(const struct copies *copies, XXH128_hash_t digest, uint32_t *original);

/* Notes the next file, and gives the first with its digest. Returns 0 or -ENOMEM. */
int copies_add(struct copies *copies, XXH128_hash_t digest, uint32_t *original);
