/* Says what the cache is doing, and why. */
#include "base/clock.h"
#include "cache/private.h"

struct activity {
	const char *name;
	const char *reason;
};

static struct activity find_activity(const struct cache *cache, uint64_t now_ns)
{
	const struct scheduler *scheduler = &cache->scheduler;
	bool is_read = !list_is_empty(&scheduler->waiting) ||
	               (scheduler->last_read_ns && now_ns - scheduler->last_read_ns < 2 * NS_PER_S);

	if (scheduler->fill == FILL_ON_REQUEST)
		return (struct activity){"warming", "loading what `stridefs warm` asked for"};
	if (scheduler_is_filling(scheduler, now_ns))
		return (struct activity){
			"streaming",
			cache->budget.data_fit
				? "the reads look like an epoch, and the data fit"
				: "the order is unknown, so a fixed part is loaded and kept"};
	if (!is_read)
		return (struct activity){"idle",
		                         cache->handoff.kernel_bytes
		                                 ? "the kernel's page cache answers any reads"
		                                 : "nothing is being read"};
	if (scheduler->plans.lapping_plans)
		return (struct activity){
			"sweeping", "the order is known, and what is due is read in disk order"};
	FOR_EACH_PLAN(plan, &scheduler->plans)
		if (plan->active)
			return (struct activity){
				"prefetching",
				"the order is known, and is read ahead of the loader"};
	if (cache->searching)
		return (struct activity){
			"inferring",
			"searching for the seed of a shuffle; until then each miss waits"};
	return (struct activity){"serving",
	                         cache->budget.data_fit
	                                 ? "the data fit, and are kept as they are read"
	                                 : "the order is unknown, so each miss waits for storage"};
}

static void describe_loaders(const struct scheduler *scheduler, struct cache_stats *stats)
{
	FOR_EACH_PLAN(plan, &scheduler->plans)
		if (stats->loader_count < MAX_REPORTED_LOADERS)
			stats->loaders[stats->loader_count++] = plan_describe(plan);
	for (int i = 0; i < ENDED_LOADERS && scheduler->ended[i].followed; i++)
		if (stats->loader_count < MAX_REPORTED_LOADERS)
			stats->loaders[stats->loader_count++] = scheduler->ended[i];
}

void cache_describe(struct cache *cache, struct cache_stats *stats)
{
	const struct index_summary *summary = index_summary(cache->image->index);
	const struct scheduler *scheduler = &cache->scheduler;

	*stats = (struct cache_stats){
		.daemon_bytes = memory_resident_bytes(),
		.data_bytes = summary->data_end,
		.footprint_bytes = budget_footprint(summary),
	};
	store_count(cache->image->store, &stats->storage);
	snprintf(stats->engine, sizeof(stats->engine), "%s", store_engine(cache->image->store));

	pthread_mutex_lock(&cache->lock);
	uint64_t now_ns = clock_now_ns();
	struct activity activity = find_activity(cache, now_ns);

	stats->uptime_ns = now_ns - cache->start_ns;
	stats->counters = scheduler_counters(scheduler, now_ns);
	stats->seek_bound = scheduler->storage.seek_bound;
	stats->request_ns = scheduler->storage.request_ns;
	stats->bytes_per_s = scheduler->storage.bytes_per_s;
	stats->budget_bytes = cache->budget.total_bytes;
	stats->capacity_bytes = scheduler->blocks.capacity_bytes;
	stats->held_bytes = scheduler->blocks.data_bytes;
	stats->kernel_bytes = cache->handoff.kernel_bytes;
	stats->data_fit = cache->budget.data_fit;
	stats->kernel_holds_data = cache->budget.kernel_holds_data;
	snprintf(stats->activity, sizeof(stats->activity), "%s", activity.name);
	snprintf(stats->reason, sizeof(stats->reason), "%s", activity.reason);
	snprintf(stats->advice, sizeof(stats->advice), "%s", cache->advice);
	describe_loaders(scheduler, stats);
	pthread_mutex_unlock(&cache->lock);
}
