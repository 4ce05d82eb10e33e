#include "cache/predict/search_gate.h"

#include "base/clock.h"

#define RECENT_NS NS_PER_S
/* About what a whole search costs. */
#define WORTHWHILE_EPOCH_WAIT_NS (10.0 * NS_PER_S)
/* Otherwise it gets one part in this many of the waiting, which covers the cheap guesses. */
#define TRICKLE 20
#define TURN_NS (100 * NS_PER_MS)

void search_gate_review(struct search_gate *gate, const struct read_counters *counters,
                        uint64_t file_count, uint64_t now_ns)
{
	uint64_t passed_ns = now_ns - gate->reviewed_ns;
	uint64_t wait_ns = counters->wait_ns - gate->reviewed.wait_ns;
	double kept = 1 - MIN((double)passed_ns / RECENT_NS, 1);

	gate->recent_ns = gate->recent_ns * kept + (double)MIN(passed_ns, RECENT_NS);
	gate->recent_wait_ns = gate->recent_wait_ns * kept + (double)wait_ns;
	gate->recent_reads =
		gate->recent_reads * kept + (double)(counters->reads - gate->reviewed.reads);
	gate->reviewed_ns = now_ns;
	gate->reviewed = *counters;
	if (!wait_ns)
		return;

	double epoch_wait_ns =
		gate->recent_wait_ns / MAX(gate->recent_reads, 1) * (double)file_count;

	gate->credit_ns += wait_ns / TRICKLE;
	if (gate->recent_wait_ns > gate->recent_ns / 2 ||
	    epoch_wait_ns > WORTHWHILE_EPOCH_WAIT_NS) {
		gate->open_until_ns = now_ns + RECENT_NS;
		gate->credit_ns = 0;
	} else if (gate->credit_ns >= TURN_NS) {
		gate->open_until_ns = MAX(gate->open_until_ns, now_ns + TURN_NS);
		gate->credit_ns = 0;
	}
}
