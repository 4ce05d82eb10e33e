/*
 * Spaces out the starts of requests. Each second the rate loses what the server turned away. Then
 * it grows by an eighth, which outweighs a server's stray faults, and by its square root, which
 * favours the slow: machines that share a server come to share it evenly.
 */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

/* All zeros is ready for use. */
struct rate_limit {
	uint64_t next_start_ns;
	double rate; /* in requests a second; 0 is the highest */
	uint64_t window_start_ns;
	unsigned accepted, throttled; /* replies in the window */
};

/* A request may start before next_start_ns, and then it ends any pause. */
void rate_limit_count_start(struct rate_limit *limit, uint64_t now_ns);

void rate_limit_count_reply(struct rate_limit *limit, uint64_t now_ns, bool is_throttled,
                            uint64_t pause_ns);
