#include "cli/run_report.h"

#include "tests/unit/check.h"

/* An earlier job on the same mount waited all the time, and failed reads. */
static const struct run_snapshot before = {
	.cache = {.uptime_ns = 1000,
                  .counters = {.reads = 1000, .wait_ns = 1000, .failed_reads = 5}},
	.hints = {.watched_samples = 50, .scattered_samples = 50},
};

static bool advises(const struct run_snapshot *after, bool extents, const char *words)
{
	return strstr(run_report_advice(&before, after, extents), words) != NULL;
}

static void the_advice_follows_the_cause(void)
{
	struct run_snapshot after = before;

	after.cache.uptime_ns += 1000;
	after.cache.counters.reads += 1000;
	after.cache.counters.wait_ns += 50;
	CHECK(advises(&after, false, "storage is not what holds this job up"));
	after.cache.counters.wait_ns += 700;
	after.hints.busy_ns += 990;
	after.hints.waited_ns += 10;
	CHECK(advises(&after, false, "storage is not what holds this job up"));
	after.hints.waited_ns += 200;
	CHECK(advises(&after, false, "no DataLoader reported"));
	after.hints.watched_samples += 30;
	CHECK(advises(&after, false, "keep the samples' paths in a list"));
	after.hints.row_samples += 20;
	CHECK(advises(&after, false, "rows of one size"));
	after.cache.counters.predicted_reads += 900;
	CHECK(advises(&after, false, "the storage's own speed"));
	after.cache.seek_bound = true;
	CHECK(advises(&after, false, "--shuffle extents"));
	CHECK(advises(&after, true, "the storage's own speed"));
	after.cache.data_fit = true;
	CHECK(advises(&after, false, "the data fit"));
	after.hints.scattered_samples += 8;
	CHECK(advises(&after, false, "the data fit"));
	after.hints.scattered_samples += 20;
	CHECK(advises(&after, false, "rechunk"));
	after.cache.counters.failed_reads++;
	CHECK(advises(&after, false, "some reads failed"));
}

static void an_untouched_mount_is_pointed_out(void)
{
	const struct run_snapshot fresh = {0}, after = {.cache.uptime_ns = 1000};

	CHECK(strstr(run_report_advice(&fresh, &after, false), "nothing was read"));
}

TEST_MAIN(CASE(the_advice_follows_the_cause), CASE(an_untouched_mount_is_pointed_out))
