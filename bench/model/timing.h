/*
 * When a modelled device finishes each request. It never reads a clock: a request starts when the
 * one before it was due, however late the caller noticed, so wake-up jitter does not add up.
 */
#pragma once

#include <stdint.h>

#include "base/list.h"

enum timing_kind {
	TIMING_NONE,
	TIMING_HARD_DISK, /* one arm, 180 MB/s, 8 ms a seek, one-way elevator */
	TIMING_NETWORK,   /* 1 ms a request, any number at once */
};

struct timing_request {
	struct list link;
	uint64_t offset;
	uint64_t length;
	uint64_t arrival_ns;
	uint64_t due_ns; /* set by timing_start_next() */
};

struct timing {
	enum timing_kind kind;
	struct list waiting; /* in order of arrival */
	uint64_t arm_offset;
	uint64_t free_at_ns;

	uint64_t requests;
	uint64_t seeks; /* a gap that the arm passes over in less time is not one */
	uint64_t bytes;
	uint64_t busy_ns;
};

void timing_init(struct timing *timing, enum timing_kind kind);
void timing_submit(struct timing *timing, struct timing_request *request);

/* Takes the request that finishes next, or gives NULL. Call it once the previous one is due. */
struct timing_request *timing_start_next(struct timing *timing);
