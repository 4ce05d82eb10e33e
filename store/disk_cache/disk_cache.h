/* Keeps what a store fetches from its origin, and answers from that. Any thread may call. */
#pragma once

#include "store/backend.h"
#include "store/disk_cache/scratch_file.h"

/* Fails only if cache_dir cannot be ours. After any other fault it warns, and leaves @out alone. */
int disk_cache_open(const struct store *store, const uint64_t identity[2], struct disk_cache **out,
                    struct error *error);
void disk_cache_close(struct disk_cache *cache);

/* Stands in for the store's own submit(), and calls that for what it does not hold. */
void disk_cache_submit(struct store *store, struct store_request *request);

bool disk_cache_holds(struct disk_cache *cache, uint64_t offset, uint64_t length);
uint64_t disk_cache_limit(const struct disk_cache *cache);
int64_t disk_cache_open_scratch(struct disk_cache *cache, struct scratch_file **out);
void disk_cache_count(struct disk_cache *cache, struct store_counters *counters);
