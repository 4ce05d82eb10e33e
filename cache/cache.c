/* A cache's life, and what the control channel asks of it. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/size.h"
#include "base/thread.h"
#include "cache/predict/trace.h"
#include "cache/private.h"

static int set_first_budget(struct cache *cache, struct error *error)
{
	const struct index_summary *summary = index_summary(cache->image->index);
	uint64_t setting_bytes = cache->memory_setting_bytes;
	uint64_t total_bytes =
		budget_total(setting_bytes, memory_measure(), memory_resident_bytes());

	if (total_bytes < setting_bytes)
		log_warning("memory is set to %s, but only %s is free: using that for now",
		            size_format(setting_bytes).text, size_format(total_bytes).text);

	/* A trace must see every access, which it would not if the kernel answered them. */
	bool kernel_holds_data = !cache->trace && budget_holds_footprint(summary, total_bytes);

	if (kernel_holds_data && handoff_init(&cache->handoff, summary->block_count) < 0)
		return error_no_memory(error);
	cache->budget = budget_divide(summary, total_bytes, kernel_holds_data, 0);
	memory_review_memory(cache);
	return 0;
}

int cache_open(struct image *image, const struct cache_options *options, struct cache **out,
               struct error *error)
{
	AUTO(cache) cache = malloc(sizeof(*cache));

	if (!cache)
		return error_no_memory(error);
	memory_prepare_allocator();
	*cache = (struct cache){
		.image = image,
		.unpacker = unpacker_new(),
		.memory_setting_bytes = options->memory_bytes,
		.start_ns = clock_now_ns(),
		.planner_lock = PTHREAD_MUTEX_INITIALIZER,
		.planner = planner_new(image->index, image->store, options->predict),
		.reviewed_ns = clock_now_ns(),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.planning_wanted = PTHREAD_COND_INITIALIZER,
		.fetch_ended = PTHREAD_COND_INITIALIZER,
	};
	list_init(&cache->waiters);
	scheduler_init(&cache->scheduler, index_summary(image->index)->data_end,
	               store_is_remote(image->store));
	if (!cache->unpacker || !cache->planner)
		return error_no_memory(error);

	if (options->trace_file) {
		cache->trace = fopen(options->trace_file, "we");
		if (!cache->trace)
			return error_set(error, -errno, "cannot write %s", options->trace_file);
		trace_write_header(cache->trace, image->index);
	}

	int status = set_first_budget(cache, error);

	if (status < 0)
		return status;
	status = thread_start(&cache->planning_thread, "planner", planning_run, cache);
	if (status < 0)
		return error_set(error, status, "cannot start a thread");
	cache->planning_started = true;
	*out = TAKE(cache);
	return 0;
}

void cache_close(struct cache *cache)
{
	if (!cache)
		return;
	image_cancel(cache->image);
	pthread_mutex_lock(&cache->lock);
	cache->closing = true;
	pthread_cond_signal(&cache->planning_wanted);
	while (cache->scheduler.flights)
		pthread_cond_wait(&cache->fetch_ended, &cache->lock);
	pthread_mutex_unlock(&cache->lock);
	if (cache->planning_started)
		pthread_join(cache->planning_thread, NULL);

	if (cache->trace && (ferror(cache->trace) | fclose(cache->trace)))
		log_error("the trace could not be written in full");
	if (cache->planner)
		planner_withdraw(cache->planner, &cache->scheduler);
	planner_free(cache->planner);
	handoff_stop(&cache->handoff);
	buffers_trim(&cache->buffers, 0);
	scheduler_destroy(&cache->scheduler);
	unpacker_free(cache->unpacker);
	free(cache->accesses.items);
	free(cache->observed.items);
	free(cache);
}

struct budget cache_budget(struct cache *cache)
{
	pthread_mutex_lock(&cache->lock);
	struct budget budget = cache->budget;

	pthread_mutex_unlock(&cache->lock);
	return budget;
}

int cache_hint(struct cache *cache, void *payload, size_t length, size_t capacity, uint32_t process)
{
	pthread_mutex_lock(&cache->planner_lock);
	/* The reads so far belong to the order before. */
	planning_catch_up(cache);

	int status = planner_hint(cache->planner, payload, length, capacity, process);

	planning_catch_up(cache);
	pthread_mutex_unlock(&cache->planner_lock);
	return status;
}

int cache_warm(struct cache *cache, const struct node *scope)
{
	pthread_mutex_lock(&cache->planner_lock);
	int status = planner_warm(cache->planner, scope);

	planning_catch_up(cache);
	pthread_mutex_unlock(&cache->planner_lock);
	return status;
}

struct warm_progress cache_warm_progress(struct cache *cache)
{
	struct store_counters storage;

	store_count(cache->image->store, &storage);
	pthread_mutex_lock(&cache->lock);
	struct warm_progress progress = cache->warm;

	progress.finished &= cache->handoff.next_offer == cache->handoff.offers.count;
	pthread_mutex_unlock(&cache->lock);
	progress.disk_cache_pending_bytes = storage.disk_cache_pending_bytes;
	progress.disk_cache_status = storage.disk_cache_status;
	return progress;
}
