/* Several stores as one. Each keeps its own disk cache, which so stays valid whatever joins it. */
#pragma once

#include "store/store.h"

struct joined_part {
	struct store *store; /* must outlive the whole */
	uint64_t start;      /* a multiple of STORE_ALIGNMENT, three of them past the part before */
	uint64_t bytes;      /* of that store, from its beginning */
};

/* It takes after the first part, which starts at 0. */
int joined_store_open(const struct joined_part *parts, size_t count, struct store **out,
                      struct error *error);
