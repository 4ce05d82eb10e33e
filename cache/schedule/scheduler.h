/*
 * The one entry to schedule/, which decides what to fetch and what to keep.
 *
 *   demand.h     waiting readers          arbiter.h           who gets the storage next
 *   plan_set.h   predicted reads          block_table.h       what is in memory
 *   fill.h       the background fill      eviction.h          what to give up first
 *   handoff.h    what the kernel has      storage_profile.h   what the device is like
 *   deadlines.h  who cannot wait          scratch.h           the room in the scratch file
 *
 * One lock guards them all. Any thread may call, and no call waits for I/O. There is no clock, no
 * thread and no I/O here: a mount and a replay each bring their own, as the host.
 */
#pragma once

#include "base/clock.h"
#include "cache/budget.h"
#include "cache/schedule/demand.h"
#include "cache/schedule/fill.h"

struct scheduler;

/* These are called with the lock held. */
struct scheduler_host {
	void *context;
	uint64_t (*now_ns)(void *context);
	/* Starts a copy of the fetch. Unless it gives -ENOMEM, scheduler_end_fetch() follows. */
	int (*submit)(void *context, const struct fetch *fetch, bool data_fit);
	/* Has planner_step() called at @due_ns at the latest. */
	void (*wake_planner)(void *context, uint64_t due_ns);
};

struct scheduler_options {
	const struct index_summary *image;
	bool is_remote;
	enum storage_setting storage;
	bool hands_off;          /* as in the first budget: kernel_holds_data */
	unsigned check_interval; /* all invariants are asserted after this many steps; 0: never */
};

/* NULL if out of memory. scheduler_set_budget() must follow. */
struct scheduler *scheduler_new(const struct scheduler_options *options,
                                const struct scheduler_host *host);

/* It starts no more fetches. */
void scheduler_stop(struct scheduler *scheduler);

/* Waits for the fetches in flight. It must have no readers or plans. */
void scheduler_free(struct scheduler *scheduler);

void scheduler_set_budget(struct scheduler *scheduler, const struct budget *budget);
struct budget scheduler_budget(struct scheduler *scheduler);

/* From now on the host can keep this much of the laps' blocks in a scratch file. */
void scheduler_set_scratch(struct scheduler *scheduler, uint64_t bytes);

/* How often the planner and the memory monitor look at the status. */
#define REVIEW_NS (100 * NS_PER_MS)
#define IDLE_REVIEW_NS NS_PER_S
#define IDLE_AFTER_NS (10 * NS_PER_S)

struct scheduler_status {
	struct budget budget;
	struct read_counters counters;
	uint64_t idle_ns;      /* since anything was read or fetched */
	uint64_t used_bytes;   /* by the blocks and their bookkeeping */
	uint64_t buffer_bytes; /* that the fetches in flight may need */
	uint64_t kernel_bytes; /* handed off */
	uint64_t lap_bytes;    /* the part of the image that laps cover, if they are here to stay */
	bool is_streaming;     /* the fill is fetching for memory */
	bool is_storage_slow;
	bool has_pushes;
	bool has_room_to_fill;
};

struct scheduler_status scheduler_status(struct scheduler *scheduler);

/* Fills in what it knows of @stats. */
void scheduler_describe(struct scheduler *scheduler, struct cache_stats *stats);

/* For readers. */

void scheduler_note_open(struct scheduler *scheduler, struct opening *opening);

/* Holds the blocks until scheduler_end_read(), which is due whatever the demand's status. */
void scheduler_begin_read(struct scheduler *scheduler, struct demand *demand, bool implies_open);

/* As demands_end(). */
void scheduler_end_read(struct scheduler *scheduler, struct demand *demand, int status,
                        bool kernel_keeps_it);

/* For the host. On success, it has put each of the fetch's blocks where it belongs. */
void scheduler_end_fetch(struct scheduler *scheduler, struct fetch *fetch,
                         const struct fetch_result *result);

/* For the thread that pushes pieces to the kernel. It has no descriptors, so nothing is fetched. */

struct push {
	struct piece piece;
	struct block_entry *entry; /* held; NULL before the first and after the last */
};

/* Ends @push, and waits for the next. False once nothing more will be handed off. */
bool scheduler_next_push(struct scheduler *scheduler, struct push *push, bool was_taken);
void scheduler_stop_pushes(struct scheduler *scheduler);

/* For the planner, which calls scheduler_dispatch() after any of these. */

typedef ARRAY(struct access) access_array;

/* Exchanges the empty @accesses for those that have come since the last call. */
void scheduler_take_accesses(struct scheduler *scheduler, access_array *accesses);

/* As deadlines_note_steps(). */
void scheduler_note_steps(struct scheduler *scheduler, uint32_t process, uint64_t samples,
                          uint64_t busy_ns);

struct plan_feedback {
	enum plan_outcome outcome;
	uint64_t wanted; /* blocks to look up next */
	uint64_t last_read;
	bool is_active;
};

/* NULL if out of memory. The planner keeps at most MAX_PLANS, and never looks inside one. */
struct plan *scheduler_add_plan(struct scheduler *scheduler, const struct plan_source *source);
struct plan_feedback scheduler_feed_plan(struct scheduler *scheduler, struct plan *plan,
                                         const struct plan_source *source,
                                         const struct planned_read *reads, size_t count);
enum plan_outcome scheduler_remove_plan(struct scheduler *scheduler, struct plan *plan);

/* Replaces the fill, unless this one would not pay. */
bool scheduler_start_fill(struct scheduler *scheduler, struct fill_request request);

/* Returns whether more pieces are wanted now. */
bool scheduler_feed_fill(struct scheduler *scheduler, const struct piece *pieces, size_t count,
                         bool has_more, struct fill_progress *progress);

/* Starts the fetches that are due. */
void scheduler_dispatch(struct scheduler *scheduler);
