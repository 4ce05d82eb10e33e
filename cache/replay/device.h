/* Simulated storage: when would these fetches end? */
#pragma once

#include "base/array.h"
#include "cache/schedule/fetch.h"

enum device_kind {
	DEVICE_HARD_DISK,    /* one arm, 8 ms a seek, 180 MB/s, a one-way elevator */
	DEVICE_NETWORK,      /* 1 ms a request, any number at once, 1 GB/s */
	DEVICE_OBJECT_STORE, /* 30 ms a request, any number at once, 1 GB/s */
};

struct device {
	enum device_kind kind;
	uint64_t requests, seeks, bytes;

	ARRAY(struct fetch) queue;
	bool is_serving; /* the first of the queue */
	uint64_t free_at_ns;
	uint64_t arm;
};

int device_submit(struct device *device, const struct fetch *fetch);

/* When the next fetch ends, or UINT64_MAX if there is none. */
uint64_t device_next_end_ns(struct device *device);
struct fetch device_take_ended(struct device *device);

/* What one request takes that is far from the one before and has the storage to itself. */
uint64_t device_lone_request_ns(enum device_kind kind, uint64_t bytes);
