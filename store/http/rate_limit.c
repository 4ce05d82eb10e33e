#include "store/http/rate_limit.h"

#include "base/macros.h"

/* S3 answers SlowDown from about 5,000 requests a second for one key. */
#define MIN_INTERVAL_NS (NS_PER_S / 3500)
#define MAX_INTERVAL_NS (NS_PER_S / 20)
#define BURST_NS (100 * NS_PER_MS)
/* A smaller share of refusals may have nothing to do with our rate. */
#define THROTTLED_ONE_IN 6

void rate_limit_count_start(struct rate_limit *limit, uint64_t now_ns)
{
	limit->next_start_ns = CLAMP(limit->next_start_ns, now_ns - MIN(now_ns, BURST_NS), now_ns) +
	                       MIN_INTERVAL_NS + limit->extra_interval_ns;
}

static void adapt_rate(struct rate_limit *limit)
{
	uint64_t interval_ns = (MIN_INTERVAL_NS + limit->extra_interval_ns) * 4 / 5;

	if (limit->throttled > MAX((limit->accepted + limit->throttled) / THROTTLED_ONE_IN, 4))
		interval_ns = NS_PER_S / MAX(limit->accepted, 1);
	limit->extra_interval_ns =
		CLAMP(interval_ns, MIN_INTERVAL_NS, MAX_INTERVAL_NS) - MIN_INTERVAL_NS;
}

void rate_limit_count_reply(struct rate_limit *limit, uint64_t now_ns, bool is_throttled,
                            uint64_t pause_ns)
{
	if (now_ns >= limit->window_start_ns + NS_PER_S) {
		adapt_rate(limit);
		limit->window_start_ns = now_ns;
		limit->accepted = limit->throttled = 0;
	}
	limit->throttled += is_throttled;
	limit->accepted += !is_throttled;
	if (pause_ns > 0)
		limit->next_start_ns = MAX(limit->next_start_ns, now_ns + pause_ns);
}
