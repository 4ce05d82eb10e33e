/*
 * The one entry to cache/: serves an image's files within a memory budget, fetching ahead. Any
 * thread may call.
 *
 *   predict/    what will be read          schedule/   what to fetch when, and what to evict
 *   replay/     both on simulated storage
 *
 * The files beside this one give those two what they lack: threads, a clock, a store and memory.
 */
#pragma once

#include <sys/uio.h>

#include "cache/budget.h"
#include "cache/predict/hint.h"
#include "cache/stats.h"
#include "cache/storage_setting.h"
#include "image/image.h"

struct cache;

struct cache_options {
	uint64_t memory_bytes; /* 0: follow the memory that is free */
	enum storage_setting storage;
	bool predict;
	bool may_hand_off; /* the kernel can cache the files in our place */
	const char *trace_file;
};

/* Starts threads. The image must outlive the cache. */
int cache_open(struct image *image, const struct cache_options *options, struct cache **out,
               struct error *error);

/* No other call may be running. Cancels the image's requests. */
void cache_close(struct cache *cache);
DEFINE_AUTO(cache, cache_close);

/* It changes as free memory does. Once kernel_holds_data is false, it stays so. */
struct budget cache_budget(struct cache *cache);

void cache_note_open(struct cache *cache, const struct node *file, struct requester reader);

struct cache_read {
	const struct node *file;
	uint64_t offset;
	uint32_t length; /* above 0, at most MAX_READ_BYTES, and within the file */
	struct requester reader;
	bool implies_open; /* the kernel does not tell us of opens */
	bool is_cached;    /* the kernel will keep what it is given */

	void *context;
	/* The bytes are lent for the length of this call. */
	void (*deliver)(void *context, const struct iovec *parts, int count);
	/* Asked a few times a second during a wait. */
	bool (*is_abandoned)(void *context);
};

/* Waits for the bytes, checks them and delivers them, or else returns a negative errno. */
int cache_read(struct cache *cache, const struct cache_read *read, struct error *error);

/*
 * While the kernel holds the data, pushes to it each block that a fill brings, ahead of any read.
 * @give returns whether it was taken. Runs until cache_stop_pushing().
 */
void cache_push(struct cache *cache,
                bool (*give)(void *context, uint32_t inode, uint64_t offset,
                             const struct iovec *data),
                void *context);
void cache_stop_pushing(struct cache *cache);

/* Counts memory that the front end holds and the kernel cannot reclaim; or, if negative, no longer.
 */
void cache_charge(struct cache *cache, int64_t bytes);

/* As hint_receive(). */
int cache_hint(struct cache *cache, void *payload, size_t length, size_t capacity,
               struct hint_sender sender);

/* Loads a file or folder for as long as @process lives. Gives -EBUSY during an earlier request. */
int cache_warm(struct cache *cache, const struct node *scope, uint32_t process);
struct warm_progress cache_warm_progress(struct cache *cache);

void cache_describe(struct cache *cache, struct cache_stats *stats);
