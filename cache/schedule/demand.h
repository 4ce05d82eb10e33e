/*
 * Demand reads: the blocks that each needs, and the readers who wait for them.
 *
 * A demand holds its entries from its beginning to its end. It is on the waiting list exactly
 * while some block that it needs is not ready and no fetch has failed it.
 */
#pragma once

#include "cache/schedule/deadlines.h"
#include "cache/schedule/fetch.h"
#include "cache/schedule/handoff.h"
#include "cache/schedule/plan_set.h"

/* The blocks of a foreign image can be as small as 4 KiB. */
#define MAX_DEMAND_BLOCKS (MAX_READ_BYTES / 4096 + 1)

/* One read. The reader needs the first blocks, and would like the others. */
struct demand {
	struct access access;
	unsigned needed;
	unsigned count;
	struct piece pieces[MAX_DEMAND_BLOCKS];
	struct block_entry *entries[MAX_DEMAND_BLOCKS]; /* NULL for a hole */

	/* After a miss, called once the blocks are ready or have failed. The lock is held. */
	void (*on_served)(struct demand *demand);
	int status;
	struct error error;

	bool is_retry; /* it has ended on damage, so this is its second attempt */
	bool is_exact; /* that, or a larger fetch has failed it */
	struct plan *plan;
	uint64_t position; /* in that plan if it is scattered, or else NO_PLACE */
	struct job_worker *worker;
	struct list link; /* among the waiting */
	uint64_t start_ns;
};

/* The read must lie in the file, and be at most MAX_READ_BYTES. May block on the index. */
int demand_init(struct demand *demand, struct index *index, const struct node *file,
                const struct access *read, void (*on_served)(struct demand *demand));

/* An open, and the blocks that a read will need first: all of a small file's, or else one. */
struct opening {
	struct access access;
	unsigned count;
	bool is_whole;
	struct piece pieces[4];
};

/* May block on the index. */
void opening_init(struct opening *opening, struct index *index, const struct node *file,
                  const struct access *open);

/* The rest need the scheduler's lock. */

bool demand_needs_any(const struct demand *demand, enum block_state state);

/* Set the pointers, and call demands_init(). */
struct demands {
	struct block_table *blocks;
	struct plan_set *plans;
	struct handoff *handoff;
	struct deadlines *deadlines;

	struct list waiting;
	uint64_t waiting_since_ns;
	uint64_t last_read_ns;
	unsigned trusted_opens; /* earned by reads that nothing foresaw */
	uint64_t rest_bytes;    /* what a large recent demand would like beyond its need */
	struct read_counters counters;
	struct pace_mark {
		uint64_t at_ns, samples, read_bytes;
	} marks[2]; /* the counters of a few seconds ago, the older first */
};

#define WAITING_DEMAND(pointer) CONTAINER_OF(pointer, struct demand, link)

void demands_init(struct demands *demands);

/* Notes in its access what was found. Returns whether a read is likely to miss all of the file. */
bool demands_note_open(struct demands *demands, struct opening *opening);

void demands_begin(struct demands *demands, struct demand *demand, uint64_t now_ns);

/* @status is the read's: -EBADMSG for damage, -EINTR if it was abandoned. */
void demands_end(struct demands *demands, struct demand *demand, int status, bool kernel_keeps_it,
                 uint64_t now_ns);

/* Wakes the readers that this fetch has served or failed. */
void demands_note_fetch(struct demands *demands, const struct fetch *fetch,
                        const struct fetch_result *result, uint64_t now_ns);

void demands_forget_plan(struct demands *demands, const struct plan *plan);

/* For how long nothing has been read. */
uint64_t demands_idle_ns(const struct demands *demands, uint64_t now_ns);
struct read_counters demands_counters(const struct demands *demands, uint64_t now_ns);

/* Fills in the counters, the readers' pace and how far ahead of them the plans are. */
void demands_describe(const struct demands *demands, struct cache_stats *stats, uint64_t now_ns);
void demands_check(const struct demands *demands);
