#include "cache/schedule/storage_profile.h"

#include <math.h>

#include "base/clock.h"
#include "base/macros.h"

/* An ordinary hard disk, assumed until there are measurements. */
#define ASSUMED_SEEK_NS (8 * NS_PER_MS)
#define ASSUMED_BYTES_PER_S 150e6

/* No disk arm is this quick, and no SSD this slow. */
#define SLOWEST_SOLID_STATE_NS (2 * NS_PER_MS)
/* Nor does an arm take this long: it is a stall, which says nothing about seeking. */
#define SLOWEST_SEEK_NS (30 * NS_PER_MS)
#define PROBE_BYTES (256 * KIB)
#define MAX_PROBES 24
#define DECAY 0.97
#define LARGE_BYTES (512 * KIB)
#define DISTANT_BYTES (2 * MIB)

/* Where requests run side by side, a skipped gap is free: only the request rate is at stake. */
#define PARALLEL_GAP_BYTES (16 * KIB)

void storage_profile_init(struct storage_profile *profile, bool remote)
{
	*profile = (struct storage_profile){
		.remote = remote,
		.seek_bound = !remote,
		.bytes_per_s = ASSUMED_BYTES_PER_S,
	};
}

struct request_timing storage_profile_start(struct storage_profile *profile, uint64_t offset,
                                            uint64_t bytes, uint64_t now_ns)
{
	uint64_t distance = MAX(offset, profile->last_end) - MIN(offset, profile->last_end);
	struct request_timing timing = {
		.start_ns = now_ns,
		.bytes = bytes,
		.number = ++profile->submitted,
		.large_number = profile->large_submitted,
		.distant = distance > DISTANT_BYTES,
		.alone = profile->in_flight == 0,
		.beside_large = profile->large_in_flight > 0,
	};

	profile->last_end = offset + bytes;
	profile->in_flight++;
	profile->large_in_flight += bytes >= LARGE_BYTES;
	profile->large_submitted += bytes >= LARGE_BYTES;
	return timing;
}

/* The median, since a busy processor delays some completions by far more than a seek. */
static void add_lone_sample(struct storage_profile *profile, uint64_t ns)
{
	profile->lone_ns[profile->lone_count++ % LONE_SAMPLES] = ns;

	size_t count = MIN(profile->lone_count, LONE_SAMPLES);

	profile->request_ns = UINT64_MAX;
	for (size_t i = 0; i < count; i++) {
		size_t not_above = 0;

		for (size_t j = 0; j < count; j++)
			not_above += profile->lone_ns[j] <= profile->lone_ns[i];
		if (2 * not_above >= count)
			profile->request_ns = MIN(profile->request_ns, profile->lone_ns[i]);
	}
}

/*
 * With d requests in flight, storage that works in parallel finishes one every request_ns / d,
 * and a disk one every request_ns, less what its elevator saves. The line is drawn between them.
 */
static bool is_seek_bound(const struct storage_profile *profile)
{
	if (profile->overlapped_count < 6)
		return storage_profile_seek_ns(profile) >= SLOWEST_SOLID_STATE_NS;

	double interval_ns = profile->overlapped_busy_ns / profile->overlapped_count;
	double depth = profile->overlapped_latency_ns / MAX(profile->overlapped_busy_ns, 1);

	if (interval_ns < SLOWEST_SOLID_STATE_NS)
		return false;
	return depth < 1.5 ? storage_profile_seek_ns(profile) >= SLOWEST_SOLID_STATE_NS
	                   : interval_ns > (double)storage_profile_seek_ns(profile) / sqrt(depth);
}

static void add_large_sample(struct storage_profile *profile, uint64_t bytes, uint64_t busy_ns)
{
	profile->large_bytes = profile->large_bytes * DECAY + (double)bytes;
	profile->large_busy_ns = profile->large_busy_ns * DECAY + (double)busy_ns;
	if (profile->large_bytes > 8 * MIB)
		profile->bytes_per_s =
			profile->large_bytes * NS_PER_S / MAX(profile->large_busy_ns, 1) + 1;
}

static void add_overlapped_sample(struct storage_profile *profile, uint64_t latency_ns,
                                  uint64_t busy_ns)
{
	profile->overlapped_count = profile->overlapped_count * DECAY + 1;
	profile->overlapped_busy_ns =
		profile->overlapped_busy_ns * DECAY + (double)MIN(busy_ns, SLOWEST_SEEK_NS);
	profile->overlapped_latency_ns =
		profile->overlapped_latency_ns * DECAY + (double)latency_ns;
}

void storage_profile_finish(struct storage_profile *profile, const struct request_timing *timing,
                            bool was_cached, uint64_t now_ns)
{
	uint64_t latency_ns = now_ns - timing->start_ns;
	uint64_t busy_ns = now_ns - MIN(now_ns, MAX(timing->start_ns, profile->last_finish_ns));
	bool is_large = timing->bytes >= LARGE_BYTES;
	bool beside_large =
		timing->beside_large || timing->large_number != profile->large_submitted;

	profile->in_flight--;
	profile->large_in_flight -= is_large;
	profile->cached_share = profile->cached_share * 0.8 + was_cached * 0.2;
	if (!was_cached) {
		profile->last_finish_ns = now_ns;
		if (is_large && !(timing->distant && profile->seek_bound))
			add_large_sample(profile, timing->bytes, busy_ns);
		else if (timing->distant && !beside_large && timing->alone &&
		         timing->number == profile->submitted)
			add_lone_sample(profile, MAX(latency_ns, 1));
		else if (timing->distant && !beside_large)
			add_overlapped_sample(profile, latency_ns, busy_ns);
	}
	profile->seek_bound =
		!profile->remote && profile->cached_share < 0.9 && is_seek_bound(profile);
}

bool storage_profile_is_measuring(const struct storage_profile *profile)
{
	return !profile->remote && profile->lone_count < 3 && profile->probes < MAX_PROBES;
}

uint64_t storage_profile_probe(struct storage_profile *profile)
{
	profile->probes++;
	return PROBE_BYTES;
}

uint64_t storage_profile_seek_ns(const struct storage_profile *profile)
{
	return profile->request_ns ? profile->request_ns : ASSUMED_SEEK_NS;
}

uint64_t storage_profile_gap_bytes(const struct storage_profile *profile)
{
	double seek_s = (double)storage_profile_seek_ns(profile) / NS_PER_S;
	uint64_t seek_bytes = seek_s * (double)profile->bytes_per_s;

	return profile->seek_bound ? CLAMP(seek_bytes, 256 * KIB, DISTANT_BYTES)
	                           : PARALLEL_GAP_BYTES;
}
