/* When a search may take processor time from the loader. */
#include "cache/predict/search_gate.h"

#include "base/clock.h"
#include "tests/unit/check.h"

/* Of 1,000 reviews, at 400 reads a second, after how many the gate is open. */
static unsigned open_reviews(unsigned waiting_percent, uint64_t file_count)
{
	const uint64_t review_ns = 100 * NS_PER_MS;
	struct search_gate gate = {0};
	struct read_counters counters = {0};
	unsigned open = 0;

	for (uint64_t review = 1; review <= 1000; review++) {
		counters.reads += 40;
		counters.wait_ns += review_ns * waiting_percent / 100;
		search_gate_review(&gate, &counters, file_count, review * review_ns);
		open += search_gate_is_open(&gate, review * review_ns);
	}
	return open;
}

static void no_search_runs_while_no_reader_waits(void)
{
	CHECK(open_reviews(0, 1000000) == 0);
}

static void a_loader_that_mostly_waits_gets_a_search(void)
{
	CHECK(open_reviews(90, 1000) == 1000);
}

static void short_waits_add_up_over_a_long_epoch(void)
{
	CHECK(open_reviews(20, 1000000) == 1000);
}

static void short_waits_in_a_short_epoch_buy_only_a_trickle(void)
{
	CHECK(open_reviews(20, 5000) == 10);
}

TEST_MAIN(CASE(no_search_runs_while_no_reader_waits),
          CASE(a_loader_that_mostly_waits_gets_a_search),
          CASE(short_waits_add_up_over_a_long_epoch),
          CASE(short_waits_in_a_short_epoch_buy_only_a_trickle))
