/* One request to storage, which covers neighbouring blocks and the gaps between them. */
#pragma once

#include "cache/schedule/block_table.h"
#include "cache/schedule/storage_profile.h"

enum fetch_purpose {
	FETCH_DEMAND, /* for a waiting reader, with perhaps the rest of its file */
	FETCH_PLANNED,
	FETCH_FILL,
	FETCH_COPY,    /* for the disk cache alone, so it has no entries */
	FETCH_PROBE,   /* only to be timed, so it has none either */
	FETCH_UNSPILL, /* for a waiting reader, from the scratch file */
	FETCH_PURPOSES,
};

/* What the arbiter lays down before any block is added. */
struct fetch_terms {
	enum fetch_purpose purpose;
	uint64_t max_length;
	uint64_t max_gap;
	unsigned fill_number;
	bool is_exact;    /* only what one reader needs, so that a failure is that reader's */
	bool is_in_order; /* as STORE_IN_ORDER */
	bool is_retry;    /* a block of it failed its checksum before */
};

struct fetched_block {
	struct block_entry *entry;
	bool spills; /* it goes to its slot in the scratch file */
};

struct fetch {
	struct fetch_terms terms;
	uint64_t offset;
	uint64_t length;
	ARRAY(struct fetched_block) blocks; /* loading: until it ends, their data are its own */
	struct request_timing timing;
};

/* How a fetch ended. Most of the fields are those of a store_request. */
struct fetch_result {
	int status;
	int disk_cache_status;
	bool scratch_failed;
	bool was_cached;
	const struct error *error;
};

/* Whether these bytes of the image lie close enough behind those that the fetch has. */
bool fetch_can_cover(const struct fetch *fetch, uint64_t start, uint64_t end);
void fetch_cover(struct fetch *fetch, uint64_t start, uint64_t end);

static inline bool fetch_can_take(const struct fetch *fetch, const struct block_entry *entry)
{
	return fetch_can_cover(fetch, block_start(entry), block_end(entry));
}

/* Starts loading an entry, as block_begin_load() does. False if out of memory. */
bool fetch_take(struct fetch *fetch, struct block_table *blocks, struct block_entry *entry,
                bool spills);

void fetch_begin(struct fetch *fetch, struct storage_profile *storage, uint64_t now_ns);

/* Makes its entries ready or spilled, or else absent. */
void fetch_end(struct fetch *fetch, struct block_table *blocks, struct storage_profile *storage,
               const struct fetch_result *result, uint64_t now_ns);
