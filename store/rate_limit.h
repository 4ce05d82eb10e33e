/* Spaces out the starts of requests. All zeros is ready for use. */
#pragma once

#include "base/clock.h"
#include "base/macros.h"

/* S3 answers SlowDown from about 5,000 requests a second for one key. */
#define REQUESTS_PER_SECOND 3500
#define REQUEST_BURST_NS (100 * NS_PER_MS)

struct rate_limit {
	uint64_t booked_until_ns;
};

static inline uint64_t rate_limit_next_start_ns(const struct rate_limit *limit)
{
	return limit->booked_until_ns - MIN(limit->booked_until_ns, REQUEST_BURST_NS);
}

static inline void rate_limit_count_start(struct rate_limit *limit, uint64_t now_ns)
{
	limit->booked_until_ns =
		MAX(limit->booked_until_ns, now_ns) + NS_PER_S / REQUESTS_PER_SECOND;
}
