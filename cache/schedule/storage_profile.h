/*
 * Learns what kind of storage lies below. The readers' first requests are timed one by one, which
 * tells an SSD from anything slower. While anything is fetched ahead, a probe then shows now and
 * again whether requests take turns: a few small ones go out together, to distant places.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cache/storage_setting.h"

#define LONE_SAMPLES 9
#define PROBE_REQUESTS 6
#define PROBE_BYTES 4096

struct storage_profile {
	/* Distant requests take turns, as on a hard disk. Assumed until shown otherwise. */
	bool seek_bound;
	uint64_t request_ns; /* a distant small request on its own; 0 until measured */
	uint64_t bytes_per_s;

	enum storage_setting setting;
	bool remote;
	uint64_t image_bytes;
	unsigned in_flight;
	uint64_t submitted;
	uint64_t last_end;
	uint64_t last_finish_ns;

	unsigned timed_reads;
	uint64_t lone_ns[LONE_SAMPLES];
	uint64_t lone_count;
	double large_bytes, large_busy_ns; /* decaying sums */
	double cached_share;               /* of the latest requests */

	struct probe {
		uint64_t due_ns;
		uint64_t started, ended; /* requests, of all probes */
		uint64_t end_ns[PROBE_REQUESTS];
		unsigned end_count; /* of those that reached the storage */
		bool has_verdict, took_turns;
	} probe;
};

/* What must be remembered of a request between its start and its end. */
struct request_timing {
	uint64_t start_ns;
	uint64_t bytes;
	uint64_t passed_bytes; /* by an arm, on its way there */
	uint64_t number;
	bool distant;
	bool alone;
};

void storage_profile_init(struct storage_profile *profile, uint64_t image_bytes, bool remote,
                          enum storage_setting setting);
struct request_timing storage_profile_start(struct storage_profile *profile, uint64_t offset,
                                            uint64_t bytes, uint64_t now_ns);

/* @was_cached: a page cache or a disk cache answered. */
void storage_profile_finish(struct storage_profile *profile, const struct request_timing *timing,
                            bool was_cached, bool is_probe, uint64_t now_ns);

/* True for the readers' first few requests, which should go one at a time to be timed. */
bool storage_profile_is_measuring(const struct storage_profile *profile);

/* Counts such a request, and gives its greatest length: a longer one would hide the latency. */
uint64_t storage_profile_time_read(struct storage_profile *profile);

/* Whether a request of a probe is due. Other large requests would blur what it shows. */
bool storage_profile_wants_probe(const struct storage_profile *profile, uint64_t now_ns);

/* Counts that request, and gives its offset. */
uint64_t storage_profile_take_probe(struct storage_profile *profile);

uint64_t storage_profile_seek_ns(const struct storage_profile *profile);

/* Whether it is seek-bound by a probe or by the setting, and not only by assumption. */
bool storage_profile_surely_seeks(const struct storage_profile *profile);

/* Whether a request takes longer than on any SSD. */
bool storage_profile_is_slow(const struct storage_profile *profile);

/* The longest gap that is cheaper to read through than to skip. */
uint64_t storage_profile_gap_bytes(const struct storage_profile *profile);
