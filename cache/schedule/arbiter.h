/*
 * Who gets the storage next, and how much may be in flight. In order:
 *
 *   1. a waiting reader, unless it can wait for the arm of a hard disk to come by (deadlines.h)
 *   2. in turns: the plans' windows, their laps, and the fill of memory
 *   3. the copy to the disk cache, which has an allowance of its own
 */
#pragma once

#include "cache/budget.h"
#include "cache/schedule/demand.h"
#include "cache/schedule/fill.h"

/* Set the pointers, and leave the rest zero. */
struct arbiter {
	struct block_table *blocks;
	struct plan_set *plans;
	struct demands *demands;
	struct fill *fill;
	struct deadlines *deadlines;
	struct storage_profile *storage;
	bool is_loose; /* each file takes a request of its own */

	struct flights {
		unsigned count;
		uint64_t bytes;
	} flights[FETCH_PURPOSES];
	uint64_t flight_limit_bytes; /* for all but the copy */
	uint64_t arm_kept_until_ns;  /* for an urgent reader, whose next read may follow at once */
	uint64_t copied_bytes;       /* unasked, since mounting */
	unsigned turn;
};

/* Returns the scheduler's share, less the buffers of the fetches in flight. */
uint64_t arbiter_set_memory(struct arbiter *arbiter, const struct budget *budget);

/* The most that the fetches in flight can need at present. */
uint64_t arbiter_buffer_bytes(const struct arbiter *arbiter);
unsigned arbiter_flight_count(const struct arbiter *arbiter);

/* Whether the fill should be given pieces. With @urgent, only if it is running short. */
bool arbiter_wants_fill(const struct arbiter *arbiter, bool urgent);

/* Whether memory is being filled. That pauses when the readers do, unless it was asked for. */
bool arbiter_is_filling(const struct arbiter *arbiter, uint64_t now_ns);

/* False if it is better to fetch nothing now. Ask again after any change, and at the deadline. */
bool arbiter_begin_fetch(struct arbiter *arbiter, struct fetch *fetch, uint64_t now_ns);

/* As that, for a file that is about to be read, if a head start on that read is worth having. */
bool arbiter_begin_opened(struct arbiter *arbiter, struct fetch *fetch,
                          const struct opening *opening, uint64_t now_ns);
uint64_t arbiter_deadline_ns(const struct arbiter *arbiter, uint64_t now_ns);
void arbiter_end_fetch(struct arbiter *arbiter, const struct fetch *fetch, uint64_t now_ns);
