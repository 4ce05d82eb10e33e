/* What is asked of a store, and what it counts. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/workers.h"

/* A request's buffer is aligned to this, and has twice this to spare, for direct I/O. */
#define STORE_ALIGNMENT 4096

enum store_flag {
	/* The caller keeps these bytes, so a copy in the image's page cache can go. */
	STORE_SOLE_COPY = 1 << 0,
	/* An earlier copy failed its checksum: go past every cache. */
	STORE_FRESH = 1 << 1,
	/* The storage has to seek, so these should reach it in the order of their submission. */
	STORE_IN_ORDER = 1 << 2,
};

/* The caller owns a request, and leaves it alone from store_submit() until done() is called. */
struct store_request {
	uint64_t offset;
	size_t length;
	unsigned flags;
	uint8_t *buffer;
	/*
	 * Runs on one of the store's threads, never inside store_submit(). It may submit more, but
	 * not wait for them, and other requests may be held up while it runs.
	 */
	void (*done)(struct store_request *request);

	/*
	 * All the bytes at @data, inside the buffer, or a negative errno: -ETIMEDOUT once patience
	 * has run out, -ESTALE if the image was replaced, -ECANCELED after store_cancel().
	 */
	int status;
	const uint8_t *data;
	bool was_cached;       /* the storage was spared, so the time taken says nothing about it */
	int disk_cache_status; /* why the disk cache did not keep them: -ENOSPC if full. Else 0 */
	struct error error;

	/* The store's. */
	struct store *store;
	struct job job;
};

struct store_counters {
	uint64_t requests; /* that reached the storage itself, retries included */
	uint64_t bytes;
	uint64_t retries;
	uint64_t page_cache_bytes; /* found in the image's page cache */
	uint64_t disk_cache_bytes; /* found in the disk cache */
	uint64_t disk_cache_held_bytes;
	uint64_t range_cache_bytes; /* the part of @bytes that came through it */
	uint64_t range_cache_failures;
};
