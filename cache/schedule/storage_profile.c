#include "cache/schedule/storage_profile.h"

#include "base/clock.h"
#include "base/macros.h"

/* An ordinary hard disk, assumed until there are measurements. */
#define ASSUMED_SEEK_NS (8 * NS_PER_MS)
#define ASSUMED_BYTES_PER_S 150e6

/* No disk arm is this quick, and no SSD this slow. */
#define SLOWEST_SOLID_STATE_NS (2 * NS_PER_MS)
#define TIMED_READ_BYTES (256 * KIB)
#define MAX_TIMED_READS 24
#define DECAY 0.97
#define LARGE_BYTES (512 * KIB)
#define DISTANT_BYTES (2 * MIB)

/* On a hard disk that costs 0.2% of the time. A new verdict is checked sooner. */
#define PROBE_INTERVAL_NS (30 * NS_PER_S)
#define SECOND_OPINION_NS NS_PER_S

/* Where requests run side by side, a skipped gap is free: only the request rate is at stake. */
#define PARALLEL_GAP_BYTES (16 * KIB)

static bool is_seek_bound(const struct storage_profile *profile)
{
	if (profile->setting != STORAGE_AUTO)
		return profile->setting == STORAGE_IS_DISK;
	if (profile->remote || profile->cached_share >= 0.9)
		return false;
	return profile->probe.has_verdict ? profile->probe.took_turns
	                                  : storage_profile_is_slow(profile);
}

void storage_profile_init(struct storage_profile *profile, uint64_t image_bytes, bool remote,
                          enum storage_setting setting)
{
	*profile = (struct storage_profile){.remote = remote,
	                                    .setting = setting,
	                                    .image_bytes = image_bytes,
	                                    .bytes_per_s = ASSUMED_BYTES_PER_S};
	profile->seek_bound = is_seek_bound(profile);
}

struct request_timing storage_profile_start(struct storage_profile *profile, uint64_t offset,
                                            uint64_t bytes, uint64_t now_ns)
{
	uint64_t distance = MAX(offset, profile->last_end) - MIN(offset, profile->last_end);
	bool is_ahead = offset >= profile->last_end;

	profile->last_end = offset + bytes;
	return (struct request_timing){
		.start_ns = now_ns,
		.bytes = bytes,
		.passed_bytes = is_ahead && profile->seek_bound ? distance : 0,
		.number = ++profile->submitted,
		.distant = distance > DISTANT_BYTES,
		.alone = profile->in_flight++ == 0,
	};
}

/* A busy processor delays some completions by far more than a seek, which would spoil a mean. */
static uint64_t median(const uint64_t *values, size_t count)
{
	uint64_t least = UINT64_MAX;

	for (size_t i = 0; i < count; i++) {
		size_t not_above = 0;

		for (size_t j = 0; j < count; j++)
			not_above += values[j] <= values[i];
		if (2 * not_above >= count)
			least = MIN(least, values[i]);
	}
	return least;
}

static void add_lone_sample(struct storage_profile *profile, uint64_t ns)
{
	profile->lone_ns[profile->lone_count++ % LONE_SAMPLES] = ns;
	profile->request_ns = median(profile->lone_ns, MIN(profile->lone_count, LONE_SAMPLES));
}

static void add_large_sample(struct storage_profile *profile, uint64_t bytes, uint64_t busy_ns)
{
	profile->large_bytes = profile->large_bytes * DECAY + (double)bytes;
	profile->large_busy_ns = profile->large_busy_ns * DECAY + (double)busy_ns;
	if (profile->large_bytes > 8 * MIB)
		profile->bytes_per_s =
			profile->large_bytes * NS_PER_S / MAX(profile->large_busy_ns, 1) + 1;
}

/* A disk ends them a seek apart. Other storage ends them together, however long it takes. */
static void judge_probe(struct storage_profile *profile, uint64_t now_ns)
{
	struct probe *probe = &profile->probe;
	uint64_t gaps_ns[PROBE_REQUESTS];
	unsigned count = probe->end_count;

	probe->end_count = 0;
	probe->due_ns = now_ns + PROBE_INTERVAL_NS;
	if (count < PROBE_REQUESTS - 2)
		return;
	for (unsigned i = 1; i < count; i++)
		gaps_ns[i - 1] = probe->end_ns[i] - probe->end_ns[i - 1];
	probe->has_verdict = true;
	probe->took_turns =
		median(gaps_ns, count - 1) >= MAX(SLOWEST_SOLID_STATE_NS, profile->request_ns / 4);
	if (probe->took_turns != profile->seek_bound)
		probe->due_ns = now_ns + SECOND_OPINION_NS;

	/* Then some cache had answered the reads that were timed. */
	if (probe->took_turns && profile->request_ns < SLOWEST_SOLID_STATE_NS)
		profile->request_ns = profile->lone_count = profile->timed_reads = 0;
}

void storage_profile_finish(struct storage_profile *profile, const struct request_timing *timing,
                            bool was_cached, bool is_probe, uint64_t now_ns)
{
	uint64_t busy_ns = now_ns - MIN(now_ns, MAX(timing->start_ns, profile->last_finish_ns));
	struct probe *probe = &profile->probe;

	profile->in_flight--;
	profile->cached_share = profile->cached_share * 0.8 + was_cached * 0.2;
	if (!was_cached) {
		profile->last_finish_ns = now_ns;
		if (is_probe)
			probe->end_ns[probe->end_count++] = now_ns;
		else if (timing->bytes >= LARGE_BYTES && !(timing->distant && profile->seek_bound))
			add_large_sample(profile, timing->passed_bytes + timing->bytes, busy_ns);
		else if (timing->distant && timing->alone && timing->number == profile->submitted)
			add_lone_sample(profile, MAX(now_ns - timing->start_ns, 1));
	}
	if (is_probe && ++probe->ended % PROBE_REQUESTS == 0)
		judge_probe(profile, now_ns);
	profile->seek_bound = is_seek_bound(profile);
}

bool storage_profile_is_measuring(const struct storage_profile *profile)
{
	return !profile->remote && profile->setting != STORAGE_IS_PARALLEL &&
	       profile->lone_count < 3 && profile->timed_reads < MAX_TIMED_READS;
}

uint64_t storage_profile_time_read(struct storage_profile *profile)
{
	profile->timed_reads++;
	return TIMED_READ_BYTES;
}

bool storage_profile_wants_probe(const struct storage_profile *profile, uint64_t now_ns)
{
	return profile->probe.started % PROBE_REQUESTS ||
	       (now_ns >= profile->probe.due_ns && profile->setting == STORAGE_AUTO &&
	        !profile->remote && profile->submitted >= 3 && profile->cached_share < 0.25 &&
	        profile->image_bytes / PROBE_REQUESTS > 4 * DISTANT_BYTES);
}

/* One in each part of the image, and new places each time: the device may have its own cache. */
uint64_t storage_profile_take_probe(struct storage_profile *profile)
{
	uint64_t number = profile->probe.started++;
	uint64_t part_bytes = profile->image_bytes / PROBE_REQUESTS;
	uint64_t within = (number + 1) * UINT64_C(0x9e3779b97f4a7c15) % (part_bytes / 2);

	profile->probe.due_ns = NEVER_NS;
	return ROUND_DOWN(number % PROBE_REQUESTS * part_bytes + within, PROBE_BYTES);
}

uint64_t storage_profile_seek_ns(const struct storage_profile *profile)
{
	return profile->request_ns ? profile->request_ns : ASSUMED_SEEK_NS;
}

bool storage_profile_surely_seeks(const struct storage_profile *profile)
{
	return profile->seek_bound &&
	       (profile->setting == STORAGE_IS_DISK || profile->probe.has_verdict);
}

bool storage_profile_is_slow(const struct storage_profile *profile)
{
	return storage_profile_seek_ns(profile) >= SLOWEST_SOLID_STATE_NS;
}

uint64_t storage_profile_gap_bytes(const struct storage_profile *profile)
{
	double seek_s = (double)storage_profile_seek_ns(profile) / NS_PER_S;
	uint64_t seek_bytes = seek_s * (double)profile->bytes_per_s;

	return profile->seek_bound ? CLAMP(seek_bytes, 256 * KIB, DISTANT_BYTES)
	                           : PARALLEL_GAP_BYTES;
}
