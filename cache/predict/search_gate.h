/*
 * Decides when a predictor's search may run. Its low priority is not enough, since that counts
 * only within the daemon's own session or cgroup, and a loader that decodes needs every core.
 */
#pragma once

#include "cache/stats.h"

/* All zeros is ready for use. */
struct search_gate {
	uint64_t reviewed_ns;
	struct read_counters reviewed;
	double recent_ns, recent_wait_ns, recent_reads;
	uint64_t credit_ns;
	uint64_t open_until_ns;
};

/* Call it several times a second. */
void search_gate_review(struct search_gate *gate, const struct read_counters *counters,
                        uint64_t file_count, uint64_t now_ns);

static inline bool search_gate_is_open(const struct search_gate *gate, uint64_t now_ns)
{
	return now_ns < gate->open_until_ns;
}
