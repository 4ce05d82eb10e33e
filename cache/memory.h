/*
 * The memory monitor keeps the budget in step with what is free, and the daemon's real memory
 * within it. Its thread waits for no storage and no lock that is held across I/O: a job that grows
 * during an outage must still find the cache giving way.
 */
#pragma once

#include "base/background.h"
#include "cache/buffers.h"
#include "cache/predict/planner.h"

/* Set the first five fields, and leave the rest zero. */
struct memory_monitor {
	struct index *index;
	struct scheduler *scheduler;
	struct planner *planner;
	struct buffers *buffers;
	uint64_t setting_bytes;           /* 0: follow the memory that is free */
	_Atomic uint64_t front_end_bytes; /* cache_charge() writes it */

	struct background thread;
	struct budget budget;
	uint64_t next_trim_ns;
	uint64_t unfreed_bytes;        /* holes in the heap that a trim has not given back */
	_Atomic uint64_t needed_bytes; /* by our own count */
	_Atomic uint64_t reading_bytes, most_reading_bytes;
};

/* Also sets up the allocator. */
struct budget memory_first_budget(const struct index_summary *summary, uint64_t setting_bytes,
                                  bool may_hand_off);

/* Applies @budget, and starts the thread. Returns 0 or a negative errno. */
int memory_monitor_start(struct memory_monitor *monitor, const struct budget *budget);
void memory_monitor_stop(struct memory_monitor *monitor);

/* Counts what a read holds beside its blocks, or with negative @bytes no longer. Any thread. */
void memory_monitor_charge(struct memory_monitor *monitor, int64_t bytes);

/* The process's memory, or where it has several caches this one's part of that. */
uint64_t memory_monitor_resident_bytes(const struct memory_monitor *monitor);
