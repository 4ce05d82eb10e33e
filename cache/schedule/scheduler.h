/*
 * Keeps track of waiting readers, plans, the fill and the fetches in flight.
 *
 * It has no I/O, no threads and no clock. The mount calls it under one lock, and a replay calls it
 * from a loop.
 */
#pragma once

#include "cache/schedule/demand.h"
#include "cache/schedule/fetch.h"
#include "cache/schedule/first_batch.h"
#include "cache/stats.h"

enum fill_state {
	FILL_OFF,
	FILL_FOR_EPOCH, /* it pauses when the readers do */
	FILL_ON_REQUEST,
};

#define ENDED_LOADERS 8

struct scheduler {
	struct block_table blocks;
	struct plan_set plans;
	struct storage_profile storage;
	struct read_counters counters;
	struct loader_stats ended[ENDED_LOADERS]; /* the latest first */
	uint64_t flight_limit_bytes;

	struct list waiting;
	uint64_t waiting_since_ns;
	uint64_t last_read_ns;
	uint64_t demand_bytes; /* of a large recent demand */

	uint64_t flight_bytes;
	unsigned flights;
	unsigned reader_flights;
	unsigned fill_flights;
	uint64_t bytes_since_reader; /* fetched ahead since a reader last had the device */
	unsigned turn;

	enum fill_state fill;
	bool fill_has_more; /* blocks are still to be queued */
	int fill_status;    /* why it stopped early: -ENOSPC, or an error of the storage */

	struct first_batch first_batch;
};

void scheduler_init(struct scheduler *scheduler, uint64_t image_bytes, bool remote);
void scheduler_destroy(struct scheduler *scheduler);

/* @bytes covers the blocks, their bookkeeping and the buffers of requests in flight. */
void scheduler_set_memory(struct scheduler *scheduler, uint64_t bytes);

/* Says whether the open of a file that begins with the block at @offset is predicted or missed. */
void scheduler_note_open(struct scheduler *scheduler, uint64_t offset, struct access *access);

/* Holds the demand's blocks until scheduler_end_demand(), which is due whatever its status. */
void scheduler_begin_demand(struct scheduler *scheduler, struct demand *demand, uint64_t now_ns);
void scheduler_end_demand(struct scheduler *scheduler, struct demand *demand, uint64_t now_ns);

void scheduler_add_plan(struct scheduler *scheduler, struct plan *plan);
void scheduler_remove_plan(struct scheduler *scheduler, struct plan *plan);

/* The caller then queues about @expected_bytes on the blocks, as scheduler_fill_wants() allows. */
void scheduler_start_fill(struct scheduler *scheduler, enum fill_state fill,
                          uint64_t expected_bytes);
void scheduler_stop_fill(struct scheduler *scheduler, int status);
bool scheduler_fill_wants(const struct scheduler *scheduler, bool urgent);
bool scheduler_is_filling(const struct scheduler *scheduler, uint64_t now_ns);

bool scheduler_needs_planner(const struct scheduler *scheduler);

/* Call it until it gives false after any change, and again at scheduler_deadline_ns(). */
bool scheduler_next_fetch(struct scheduler *scheduler, struct fetch *fetch, uint64_t now_ns);
uint64_t scheduler_deadline_ns(const struct scheduler *scheduler, uint64_t now_ns);

/* On success, the caller has given each of the fetch's entries its data. */
void scheduler_end_fetch(struct scheduler *scheduler, struct fetch *fetch, int status,
                         uint64_t now_ns);

struct read_counters scheduler_counters(const struct scheduler *scheduler, uint64_t now_ns);
