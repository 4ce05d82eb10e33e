/* Paces the streaming of wanted ranges into the disk cache, on a thread of its own. */
#pragma once

#include "store/disk_cache/cache_file.h"
#include "store/store.h"

struct cache_fill;

/* The fill's thread calls these without a lock held. */
struct cache_fill_host {
	/* The first run in @span that is neither held nor coming. It ends past @span's start. */
	struct page_span (*find_gap)(void *context, struct page_span span);
	/* Starts a fetch, which ends with cache_fill_fetched(). */
	void (*fetch)(void *context, struct page_span gap);
	void *context;
};

/* Borrows @file. Returns 0 or a negative errno. Any thread may call the rest. */
int cache_fill_create(struct cache_file *file, bool is_remote, const struct cache_fill_host *host,
                      struct cache_fill **out);

/* Waits for its fetches. */
void cache_fill_destroy(struct cache_fill *fill);

void cache_fill_want(struct cache_fill *fill, struct page_span span);

/* Sets disk_cache_pending_bytes and disk_cache_status. */
void cache_fill_count(struct cache_fill *fill, struct store_counters *counters);

/* A negative @status ends the fill until more is wanted. @cause is logged, unless it is NULL. */
void cache_fill_fetched(struct cache_fill *fill, struct page_span gap, int status,
                        const char *cause);

/* Tells of a reader's miss. If the fill gives way to it, cache_fill_go_on() must follow. */
bool cache_fill_give_way(struct cache_fill *fill, size_t miss_bytes);
void cache_fill_go_on(struct cache_fill *fill);
