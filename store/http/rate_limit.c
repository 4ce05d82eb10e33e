#include "store/http/rate_limit.h"

#include <math.h>

#include "base/macros.h"

/* S3 answers SlowDown from about 5,000 requests a second for one key, which 512 machines share. */
#define MAX_RATE 3500
#define MIN_RATE 5
#define BURST_NS (100 * NS_PER_MS)
/* A smaller share of refusals may have nothing to do with our rate. */
#define THROTTLED_ONE_IN 6

static double rate_of(const struct rate_limit *limit)
{
	return limit->rate > 0 ? limit->rate : MAX_RATE;
}

void rate_limit_count_start(struct rate_limit *limit, uint64_t now_ns)
{
	limit->next_start_ns = CLAMP(limit->next_start_ns, now_ns - MIN(now_ns, BURST_NS), now_ns) +
	                       (uint64_t)(NS_PER_S / rate_of(limit));
}

static void adapt_rate(struct rate_limit *limit)
{
	double rate = fmax(rate_of(limit) - limit->throttled, 0);

	/* We may have sent far fewer than the limit allows. */
	if (limit->throttled > MAX((limit->accepted + limit->throttled) / THROTTLED_ONE_IN, 4))
		rate = fmin(rate, limit->accepted);
	limit->rate = CLAMP(rate + rate / 8 + sqrt(rate), MIN_RATE, MAX_RATE);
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
