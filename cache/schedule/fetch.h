/* One request to storage, which covers neighbouring blocks and the gaps between them. */
#pragma once

#include "base/array.h"
#include "cache/schedule/block_table.h"
#include "cache/schedule/storage_profile.h"

enum fetch_purpose {
	FETCH_FOR_READER, /* and perhaps the rest of its file */
	FETCH_EXACT,      /* only what a reader needs, so that a failure is that reader's */
	FETCH_PLANNED,
	FETCH_FILL,
};

struct fetch {
	uint64_t offset;
	uint64_t length;
	bool fresh; /* a block of it failed its checksum before */
	enum fetch_purpose purpose;
	ARRAY(struct block_entry *) entries; /* loading: until it ends, their data are its own */
	struct request_timing timing;

	uint64_t max_length;
	uint64_t max_gap;
};

/* Whether the block lies close enough behind those that the fetch has. */
bool fetch_can_take(const struct fetch *fetch, const struct block_entry *entry);

/* Starts loading an absent entry. False if out of memory. */
bool fetch_take(struct fetch *fetch, struct block_table *blocks, struct block_entry *entry);
