/* What the files behind cache.h share: the locks and threads around the scheduler and planner. */
#pragma once

#include <pthread.h>

#include "cache/buffers.h"
#include "cache/cache.h"
#include "cache/predict/planner.h"
#include "cache/predict/search_gate.h"
#include "cache/predict/searcher.h"
#include "cache/unpacker.h"

typedef ARRAY(struct access) access_array;

struct waiter {
	struct demand demand;
	struct list link;
	pthread_cond_t served;
};

struct cache {
	struct image *image;
	struct unpacker *unpacker;
	uint64_t memory_setting_bytes;
	uint64_t start_ns;
	pthread_t planning_thread;
	bool planning_started;

	/* Taken before `lock`, and held across index I/O. */
	pthread_mutex_t planner_lock;
	struct planner *planner;
	struct searcher *searcher;
	struct search_gate search_gate;
	access_array observed;
	FILE *trace;
	uint64_t next_trim_ns;
	uint64_t unfreed_bytes; /* holes in the heap that a trim has not given back */
	uint64_t reviewed_ns;

	/* Never held across I/O. */
	pthread_mutex_t lock;
	struct scheduler scheduler;
	struct handoff handoff;
	struct buffers buffers;
	struct budget budget;
	struct list waiters;
	uint64_t reading_bytes, most_reading_bytes; /* held by reads, beside their blocks */
	access_array accesses;
	struct error storage_error; /* the latest */
	struct warm_progress warm;
	char advice[sizeof(((struct cache_stats *)0)->advice)];
	bool searching;
	bool planning_is_due;
	bool offering_stopped;
	bool closing;
	pthread_cond_t planning_wanted;
	pthread_cond_t fetch_ended;
};

/* All of these need `lock` held. */

/* Submits what the scheduler wants fetched, and wakes the planner if it is needed. */
void transfers_start(struct cache *cache);

void planning_request(struct cache *cache);
void planning_note(struct cache *cache, const struct access *access);

/* These need `planner_lock` held, and take `lock`. */

/* Brings the scheduler up to date with the accesses and the orders so far. */
void planning_catch_up(struct cache *cache);

/* Adapts the budget to the memory that is free. */
void memory_review_memory(struct cache *cache);

/* These need no lock. */

void *planning_run(void *argument);
void memory_prepare_allocator(void);
uint64_t memory_resident_bytes(void);
