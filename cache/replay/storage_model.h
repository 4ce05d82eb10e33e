/*
 * When modelled storage finishes each request, for `replay` and for the benchmark's slow files. It
 * never reads a clock: a request starts when the one before it was due, however late the caller
 * noticed, so wake-up jitter does not add up.
 */
#pragma once

#include <stdint.h>

#include "base/list.h"

enum storage_kind {
	STORAGE_HARD_DISK,    /* one arm, 180 MB/s, 8 ms a seek, a one-way elevator */
	STORAGE_NETWORK,      /* 1 ms a request, any number at once */
	STORAGE_OBJECT_STORE, /* 30 ms a request, any number at once, 1 GB/s */
	STORAGE_FAR_NETWORK,  /* 5 ms a request, any number at once, 1 GB/s */
	STORAGE_SSD,          /* 0.1 ms a request, any number at once, 1 GB/s */
	STORAGE_INSTANT,
};

struct model_request {
	struct list link;
	uint64_t offset;
	uint64_t length;
	uint64_t arrival_ns;
	uint64_t due_ns; /* set by storage_model_start_next() */
};

struct storage_model {
	enum storage_kind kind;
	struct list waiting; /* in order of arrival */
	uint64_t arm_offset;
	uint64_t free_at_ns;

	uint64_t requests;
	uint64_t seeks; /* a gap that the arm passes over in less time is not one */
	uint64_t bytes;
	uint64_t busy_ns;
};

void storage_model_init(struct storage_model *model, enum storage_kind kind);
void storage_model_submit(struct storage_model *model, struct model_request *request);

/* Takes the request that finishes next, or gives NULL. Call it once the previous one is due. */
struct model_request *storage_model_start_next(struct storage_model *model);

/* What one request takes that is far from the one before and has the storage to itself. */
uint64_t storage_model_lone_ns(const struct storage_model *model, uint64_t bytes);
