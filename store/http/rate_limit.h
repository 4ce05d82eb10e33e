/*
 * Spaces out the starts of requests. After a second in which the server turned many away, the rate
 * falls to what it accepted; after any other it grows by a quarter.
 */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

/* All zeros is ready for use. */
struct rate_limit {
	uint64_t next_start_ns;
	uint64_t extra_interval_ns; /* between starts, beyond that of the highest rate */
	uint64_t window_start_ns;
	unsigned accepted, throttled; /* replies in the window */
};

/* A request may start before next_start_ns, and then it ends any pause. */
void rate_limit_count_start(struct rate_limit *limit, uint64_t now_ns);

void rate_limit_count_reply(struct rate_limit *limit, uint64_t now_ns, bool is_throttled,
                            uint64_t pause_ns);
