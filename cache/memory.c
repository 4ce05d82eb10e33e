/* Keeps the daemon's real memory in step with a budget that follows what is free. */
#include <inttypes.h>
#include <malloc.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/size.h"
#include "cache/private.h"

#define TRIM_INTERVAL_NS (100 * NS_PER_MS)
#define USUAL_READING_BYTES (2 * MIB)

/*
 * Blocks are allocated by one thread and freed by another, so arenas of their own would each keep
 * their holes. A fixed threshold keeps large buffers, libfuse's too, out from among the blocks.
 */
void memory_prepare_allocator(void)
{
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MXFAST, 0); /* millions of small frees, merged all at once, would stall readers */
	mallopt(M_MMAP_THRESHOLD, MAPPED_BUFFER_BYTES);
	mallopt(M_TRIM_THRESHOLD, 4 * MIB);
	mallopt(M_TOP_PAD, MIB);
}

uint64_t memory_resident_bytes(void)
{
	FILE *stream = fopen("/proc/self/statm", "re");
	uint64_t pages = 0;

	if (!stream)
		return 0;
	if (fscanf(stream, "%*u %" SCNu64, &pages) != 1)
		pages = 0;
	fclose(stream);
	return pages * sysconf(_SC_PAGESIZE);
}

/* What a crowd of readers takes beyond the daemon's usual size. It is given back over a minute. */
static uint64_t crowd_bytes(struct cache *cache)
{
	pthread_mutex_lock(&cache->lock);
	uint64_t bytes = cache->most_reading_bytes;

	cache->most_reading_bytes = MAX(bytes - bytes / 256, cache->reading_bytes);
	pthread_mutex_unlock(&cache->lock);
	return bytes - MIN(bytes, USUAL_READING_BYTES);
}

static struct budget next_budget(struct cache *cache, uint64_t resident_bytes)
{
	const struct index_summary *summary = index_summary(cache->image->index);
	struct memory_state memory = memory_measure();
	struct budget last = cache_budget(cache);
	uint64_t total_bytes = budget_total(cache->memory_setting_bytes, memory, resident_bytes);
	bool kernel_holds_data = last.kernel_holds_data;

	/* Free memory flickers, and a budget that followed it would keep refetching its margin. */
	if (total_bytes != cache->memory_setting_bytes &&
	    MAX(total_bytes, last.total_bytes) - MIN(total_bytes, last.total_bytes) <
	            last.total_bytes / 16)
		total_bytes = last.total_bytes;

	/* The kernel's copy gives way by itself, so it may stay for as long as it fits at all. */
	if (kernel_holds_data && !budget_holds_footprint(summary, total_bytes) &&
	    budget_footprint(summary) > memory.available_bytes + resident_bytes) {
		log_notice("memory has become short: going on with %s",
		           size_format(total_bytes).text);
		kernel_holds_data = false;
	}
	struct store_counters storage;

	store_count(cache->image->store, &storage);
	return budget_divide(summary, total_bytes, kernel_holds_data,
	                     planner_memory_bytes(cache->planner) + crowd_bytes(cache) +
	                             cache->unfreed_bytes +
	                             MIN(storage.disk_cache_pending_bytes, STORE_KEEP_BYTES));
}

/*
 * Small blocks that go at random leave few whole pages free. So where memory is really short,
 * what a trim leaves above the limit is taken from the cache, until enough pages have come free.
 */
static void trim_heap(struct cache *cache, const struct budget *budget, uint64_t allowed_bytes)
{
	uint64_t start_ns = clock_now_ns();

	malloc_trim(0);
	cache->next_trim_ns = start_ns + MAX(TRIM_INTERVAL_NS, 20 * (clock_now_ns() - start_ns));

	uint64_t resident_bytes = memory_resident_bytes();

	if (!budget->kernel_holds_data && budget->total_bytes != cache->memory_setting_bytes)
		cache->unfreed_bytes = MIN(cache->unfreed_bytes + resident_bytes -
		                                   MIN(allowed_bytes, resident_bytes),
		                           budget->total_bytes);
}

void memory_review_memory(struct cache *cache)
{
	uint64_t resident_bytes = memory_resident_bytes();
	struct budget budget = next_budget(cache, resident_bytes);
	uint64_t now_ns = clock_now_ns();

	index_set_memory_limit(cache->image->index, budget.index_bytes);
	planner_set_budget(cache->planner, &budget);

	pthread_mutex_lock(&cache->lock);
	bool has_shrunk = budget.total_bytes < cache->budget.total_bytes;

	cache->budget = budget;
	if (!budget.kernel_holds_data && cache->handoff.records) {
		handoff_stop(&cache->handoff);
		pthread_cond_broadcast(&cache->fetch_ended);
	}
	scheduler_set_memory(&cache->scheduler, budget.scheduler_bytes);

	if (now_ns - cache->scheduler.last_read_ns > NS_PER_S && !cache->scheduler.flights)
		buffers_trim(&cache->buffers, 0);

	uint64_t used_bytes = cache->scheduler.blocks.used_bytes + cache->buffers.mapped_bytes;
	/* A stream that passes through to the kernel would fault each freed page in again. */
	uint64_t streaming_bytes =
		cache->scheduler.fill_flights
			? budget.total_bytes - MIN(cache->handoff.kernel_bytes, budget.total_bytes)
			: 0;

	pthread_mutex_unlock(&cache->lock);

	/* Holes in the heap are worth keeping while we may fill them: fresh pages fault. */
	uint64_t allowed_bytes =
		budget.kernel_holds_data
			? MAX(used_bytes + index_memory_bytes(cache->image->index) + 32 * MIB,
	                      streaming_bytes)
			: budget.total_bytes - budget.kernel_bytes;

	if (resident_bytes <= allowed_bytes)
		cache->unfreed_bytes -=
			MIN(cache->unfreed_bytes, (allowed_bytes - resident_bytes) / 8);
	else if (has_shrunk || now_ns >= cache->next_trim_ns)
		trim_heap(cache, &budget, allowed_bytes);
}
