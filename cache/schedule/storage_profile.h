/* Learns what kind of storage lies below from the timing of the cache's own requests. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define LONE_SAMPLES 9

struct storage_profile {
	/* Distant requests take turns, as on a hard disk. Assumed until shown otherwise. */
	bool seek_bound;
	uint64_t request_ns; /* a distant small request on its own; 0 until measured */
	uint64_t bytes_per_s;

	bool remote;
	unsigned in_flight;
	unsigned large_in_flight;
	uint64_t submitted;
	uint64_t large_submitted;
	uint64_t last_end;
	uint64_t last_finish_ns;

	unsigned probes;
	uint64_t lone_ns[LONE_SAMPLES];
	uint64_t lone_count;
	/* Decaying sums over distant small requests that overlapped, and over large ones. */
	double overlapped_count, overlapped_busy_ns, overlapped_latency_ns;
	double large_bytes, large_busy_ns;
	double cached_share; /* of the latest requests */
};

/* What must be remembered of a request between its start and its end. */
struct request_timing {
	uint64_t start_ns;
	uint64_t bytes;
	uint64_t number;
	uint64_t large_number;
	bool distant;
	bool alone;
	bool beside_large;
};

void storage_profile_init(struct storage_profile *profile, bool remote);
struct request_timing storage_profile_start(struct storage_profile *profile, uint64_t offset,
                                            uint64_t bytes, uint64_t now_ns);

/* @was_cached: a page cache or a disk cache answered. */
void storage_profile_finish(struct storage_profile *profile, const struct request_timing *timing,
                            bool was_cached, uint64_t now_ns);

/* True for the readers' first few requests, which should go one at a time to be timed. */
bool storage_profile_is_measuring(const struct storage_profile *profile);

/* Counts such a request, and gives its greatest length: a longer one would hide the latency. */
uint64_t storage_profile_probe(struct storage_profile *profile);

uint64_t storage_profile_seek_ns(const struct storage_profile *profile);

/* The longest gap that is cheaper to read through than to skip. */
uint64_t storage_profile_gap_bytes(const struct storage_profile *profile);
