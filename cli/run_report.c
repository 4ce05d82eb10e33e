#include "cli/run_report.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "fs/control.h"

#define GROWTH(field) (after->field - before->field)

int run_snapshot_take(int control, struct run_snapshot *snapshot, struct error *error)
{
	struct control_message message = {.command = CONTROL_COUNTERS};
	int status =
		control_ask(control, &message, &snapshot->cache, sizeof(snapshot->cache), error);

	if (status < 0)
		return status;
	message = control_hint(HINT_STATUS, 0, "", 0);
	return control_ask(control, &message, &snapshot->hints, sizeof(snapshot->hints), error);
}

static bool reads_are_scattered(const struct run_snapshot *before, const struct run_snapshot *after)
{
	/* A worker's first sample may import modules, and makes hundreds of calls for that. */
	return GROWTH(hints.scattered_samples) >= 2 &&
	       GROWTH(hints.scattered_samples) * 3 > GROWTH(hints.watched_samples) * 2;
}

static bool hook_was_heard(const struct run_snapshot *before, const struct run_snapshot *after)
{
	return GROWTH(hints.watched_samples) + GROWTH(hints.announced_samples) +
	       GROWTH(hints.explanations);
}

static const char *advice_on_foresight(const struct run_snapshot *before,
                                       const struct run_snapshot *after)
{
	if (!hook_was_heard(before, after))
		return "most reads were not foreseen, and no DataLoader reported its order (python -I, "
		       "-E and -S skip the hook); pass each epoch's paths to 'stridefs announce', or set "
		       "cache_dir on a local SSD";
	/* A sample that was cached shows no reads, so a quarter is enough. */
	if (GROWTH(hints.row_samples) > GROWTH(hints.watched_samples) / 4)
		return "most reads were not foreseen; the samples are parts of a large file, so keep "
		       "them as rows of one size (.npy, or HDF5 without chunks) in an image of their own";
	return "most reads were not foreseen; keep the samples' paths in a list on the dataset "
	       "object, or pass each epoch's paths to stridefs_hook.announce()";
}

const char *run_report_advice(const struct run_snapshot *before, const struct run_snapshot *after,
                              bool shuffled_extents)
{
	const struct cache_stats *cache = &after->cache;

	if (GROWTH(cache.counters.failed_reads) > 0)
		return "some reads failed; the mount's log names them all, and 'stridefs verify' checks an image";
	if (reads_are_scattered(before, after))
		return "that is the sign of badly shaped HDF5 chunks, which no file system can make up for: "
		       "rechunk to one sample a chunk (see the troubleshooting page)";
	if (cache->counters.reads == 0)
		return "nothing was read from the mount; does the command look for its data there?";
	if (GROWTH(cache.counters.wait_ns) < GROWTH(cache.uptime_ns) / 10 ||
	    GROWTH(hints.waited_ns) < GROWTH(hints.busy_ns) / 20)
		return "storage is not what holds this job up; if loading is slow, add DataLoader "
		       "workers or make decoding cheaper";
	if (cache->packing_gain > 0)
		return "each loose file costs a request, and an image from 'stridefs pack' would load at least twice as fast";
	if (cache->data_fit)
		return "the data fit in memory, so only their first reading waits; to pay for it once, "
		       "leave the image mounted between runs, or set cache_dir on a faster disk";
	if (GROWTH(cache.counters.predicted_reads) < GROWTH(cache.counters.reads) / 2)
		return advice_on_foresight(before, after);
	if (cache->seek_bound && !shuffled_extents)
		return "the order was known, but the data exceed memory and the disk has to seek; try "
		       "--shuffle extents, or set cache_dir on a local SSD";
	return "the order was known, and the storage's own speed is the limit; set cache_dir on a "
	       "local SSD";
}

static void print_pace(const struct run_snapshot *before, const struct run_snapshot *after,
                       double elapsed_s)
{
	double samples = (double)GROWTH(cache.counters.samples);
	double ahead_bytes = GROWTH(cache.counters.ahead_bytes_sum) / MAX(samples, 1);
	double bytes_per_s = (double)MAX(GROWTH(cache.counters.read_bytes), 1) / elapsed_s;

	/* The longest wait is the mount's, and may have been an earlier job's. */
	log_notice("pace %.0f samples a second, with %.1f s fetched ahead on average; the longest "
	           "wait was %s%.2f s",
	           samples / elapsed_s, ahead_bytes / bytes_per_s,
	           before->cache.counters.longest_wait_ns && !GROWTH(cache.counters.longest_wait_ns)
	                   ? "at most "
	                   : "",
	           (double)after->cache.counters.longest_wait_ns / NS_PER_S);
}

/* Ranks say the same, and so may epochs. */
static void print_explanations(int control, uint64_t first, uint64_t end)
{
	char lines[HINT_KEPT_EXPLANATIONS][HINT_EXPLANATION_BYTES];
	size_t count = 0;

	for (uint64_t number = end - MIN(end - first, ARRAY_SIZE(lines)); number < end; number++) {
		struct control_message message =
			control_hint(HINT_EXPLANATION, 0, &number, sizeof(number));
		bool is_new = control_ask(control, &message, lines[count], sizeof(lines[count]),
		                          &(struct error){0}) == 0;

		for (size_t i = 0; is_new && i < count; i++)
			is_new = strcmp(lines[i], lines[count]) != 0;
		if (is_new)
			log_notice("%s", lines[count++]);
	}
}

void run_report_print(int control, const struct run_snapshot *before,
                      const struct run_snapshot *after, bool shuffled_extents)
{
	uint64_t reads = GROWTH(cache.counters.reads);
	double waited_s = (double)GROWTH(cache.counters.wait_ns) / NS_PER_S;
	double elapsed_s = (double)GROWTH(cache.uptime_ns) / NS_PER_S;

	if (GROWTH(hints.busy_ns))
		log_notice("training was busy %.1f%% of the time, and otherwise waited for a batch",
		           100.0 * GROWTH(hints.busy_ns) /
		                   (GROWTH(hints.busy_ns) + GROWTH(hints.waited_ns) + 1.0));
	if (reads > 0) {
		log_notice("readers waited %.1f s of %.1f s for data; hit rate %.1f%% of %" PRIu64
		           " reads, %.1f%% foreseen",
		           waited_s, elapsed_s, 100.0 * GROWTH(cache.counters.hits) / reads, reads,
		           100.0 * GROWTH(cache.counters.predicted_reads) / reads);
		print_pace(before, after, elapsed_s);
	}
	if (reads_are_scattered(before, after))
		log_notice("a sample takes about %" PRIu64 " read calls",
		           GROWTH(hints.scattered_calls) / GROWTH(hints.scattered_samples));
	if (shuffled_extents && !hook_was_heard(before, after))
		log_warning("--shuffle extents changed no order, since no DataLoader reported one "
		            "(python -I, -E and -S skip the hook)");
	if (!after->cache.data_fit && GROWTH(cache.counters.predicted_reads) < reads - reads / 20)
		print_explanations(control, before->hints.explanations, after->hints.explanations);
	if (GROWTH(cache.counters.failed_reads) && after->cache.failure[0])
		log_error("cannot read %s", after->cache.failure);
	log_notice("%s", run_report_advice(before, after, shuffled_extents));
	if (GROWTH(cache.refused_writes))
		log_notice(
			"a write to %s was refused, since the dataset is read-only; with -o changes=DIR, writes land in DIR",
			after->cache.refused_path);
}
