#include "cache/cache.h"

#include <semaphore.h>
#include <signal.h>

#include "base/log.h"
#include "base/thread.h"
#include "cache/decoder.h"
#include "cache/fetcher.h"
#include "cache/memory.h"
#include "cache/predict/trace.h"
#include "cache/searcher.h"

#define ABANDON_CHECK_NS (200 * NS_PER_MS)
/* The stack and request buffer of the thread that a read occupies. */
#define THREAD_BYTES (64 * KIB)

/* At which an image is taken to stream. */
#define DISK_BYTES_PER_S 150e6
#define PARALLEL_BYTES_PER_S 400e6

#ifdef STRIDEFS_DEBUG
#define CHECK_INTERVAL 1
#else
#define CHECK_INTERVAL 0
#endif

struct cache {
	struct image *image;
	uint64_t start_ns;
	FILE *trace;

	struct scheduler *scheduler;
	struct planner *planner;
	struct fetcher fetcher;
	struct decoder decoder;
	struct memory_monitor memory;
	struct searcher searcher;
	struct background planner_thread, preload_thread;
};

static uint64_t host_now_ns(UNUSED void *context)
{
	return clock_now_ns();
}

static int host_submit(void *context, const struct fetch *fetch, bool data_fit)
{
	return fetcher_submit(&((struct cache *)context)->fetcher, fetch, data_fit);
}

static void host_wake_planner(void *context, uint64_t due_ns)
{
	background_wake(&((struct cache *)context)->planner_thread, due_ns);
}

static bool host_run_search(void *context, struct search *search, enum search_pace pace)
{
	return searcher_run(&((struct cache *)context)->searcher, search, pace);
}

static void host_preload_index(void *context)
{
	background_wake(&((struct cache *)context)->preload_thread, 0);
}

static bool host_has_ended(uint32_t process)
{
	return process <= INT32_MAX && kill((pid_t)process, 0) < 0 && errno == ESRCH;
}

static uint64_t plan(void *context)
{
	struct cache *cache = context;
	uint64_t due_ns = planner_step(cache->planner, clock_now_ns());

	fetcher_review_scratch(&cache->fetcher);
	return due_ns;
}

static uint64_t preload(void *index)
{
	index_preload(index);
	return NEVER_NS;
}

static int start(struct cache *cache, const struct cache_options *options)
{
	struct index *index = cache->image->index;
	struct store *store = cache->image->store;
	struct budget budget = memory_first_budget(index_summary(index), options->memory_bytes,
	                                           options->may_hand_off);

	cache->scheduler = scheduler_new(
		&(struct scheduler_options){.image = index_summary(index),
	                                    .is_remote = store_is_remote(store),
	                                    .storage = options->storage,
	                                    .hands_off = budget.kernel_holds_data,
	                                    .check_interval = CHECK_INTERVAL},
		&(struct scheduler_host){cache, host_now_ns, host_submit, host_wake_planner});
	if (!cache->scheduler)
		return -ENOMEM;
	cache->planner = planner_new(
		&(struct planner_options){
			.index = index,
			.store = store_has_disk_cache(store) ? store : NULL,
			.scheduler = cache->scheduler,
			.predict = options->predict,
			.usual_cache_bytes = budget_usual_cache_bytes(
				index_summary(index), options->memory_bytes, memory_measure()),
			.trace = cache->trace},
		&(struct planner_host){cache, host_run_search, host_preload_index, host_has_ended});
	if (!cache->planner)
		return -ENOMEM;
	cache->fetcher = (struct fetcher){.image = cache->image, .scheduler = cache->scheduler};
	cache->decoder = (struct decoder){.index = index};
	cache->searcher = (struct searcher){.planner = &cache->planner_thread};
	cache->memory = (struct memory_monitor){.index = index,
	                                        .scheduler = cache->scheduler,
	                                        .planner = cache->planner,
	                                        .buffers = &cache->fetcher.buffers,
	                                        .setting_bytes = options->memory_bytes};

	int status = background_start(&cache->planner_thread, "planner", plan, cache);

	if (status == 0)
		status = background_start(&cache->preload_thread, "index preload", preload, index);
	if (status == 0)
		status = memory_monitor_start(&cache->memory, &budget);
	if (status == 0)
		background_wake(&cache->planner_thread, 0);
	return status;
}

int cache_open(struct image *image, const struct cache_options *options, struct cache **out,
               struct error *error)
{
	AUTO(cache) cache = calloc(1, sizeof(*cache));

	if (!cache)
		return error_no_memory(error);
	cache->image = image;
	cache->start_ns = clock_now_ns();
	if (options->trace_file) {
		cache->trace = fopen(options->trace_file, "we");
		if (!cache->trace)
			return error_set(error, -errno, "cannot write %s", options->trace_file);
		trace_write_header(cache->trace, image->index);
	}

	int status = start(cache, options);

	if (status < 0)
		return error_set(error, status, "cannot start the cache");
	*out = TAKE(cache);
	return 0;
}

void cache_close(struct cache *cache)
{
	if (!cache)
		return;
	image_cancel(cache->image);
	if (cache->scheduler)
		scheduler_stop(cache->scheduler);
	memory_monitor_stop(&cache->memory);
	background_stop(&cache->planner_thread);
	background_stop(&cache->preload_thread);
	searcher_stop(&cache->searcher);

	planner_free(cache->planner);
	scheduler_free(cache->scheduler);
	fetcher_destroy(&cache->fetcher);
	decoder_destroy(&cache->decoder);
	if (cache->trace && (ferror(cache->trace) | fclose(cache->trace)))
		log_error("the trace could not be written in full");
	free(cache);
}

struct budget cache_budget(struct cache *cache)
{
	return scheduler_budget(cache->scheduler);
}

void cache_note_open(struct cache *cache, const struct node *file, struct requester reader)
{
	struct access open = {.kind = ACCESS_OPEN,
	                      .node = file->number,
	                      .process = reader.process,
	                      .parent = reader.parent};
	struct opening opening;

	opening_init(&opening, cache->image->index, file, &open);
	scheduler_note_open(cache->scheduler, &opening);
}

struct waiter {
	struct demand demand;
	sem_t served;
};

static void wake_waiter(struct demand *demand)
{
	sem_post(&CONTAINER_OF(demand, struct waiter, demand)->served);
}

static int wait_for_blocks(struct waiter *waiter, const struct cache_read *read,
                           struct error *error)
{
	if (waiter->demand.access.missed)
		thread_may_wait();
	while (waiter->demand.access.missed) {
		struct timespec deadline = clock_real_time(clock_now_ns() + ABANDON_CHECK_NS);

		if (sem_timedwait(&waiter->served, &deadline) == 0)
			break;
		if (read->is_abandoned(read->context))
			return -EINTR;
	}
	if (waiter->demand.status < 0)
		*error = waiter->demand.error;
	return waiter->demand.status;
}

static int deliver(struct decoder *decoder, const struct demand *demand,
                   const struct cache_read *read, struct error *error)
{
	struct iovec parts[MAX_DEMAND_BLOCKS];
	AUTO_FREE uint8_t *spare = NULL;
	int status = 0;

	/* All are checked, so that only the damaged ones are fetched again. */
	for (unsigned i = 0; i < demand->needed; i++)
		if (!decoder_verify(decoder, &demand->pieces[i], demand->entries[i]))
			status = -EBADMSG;

	for (size_t i = 0, done = 0; status == 0 && i < demand->needed;
	     done += parts[i++].iov_len) {
		const struct piece *piece = &demand->pieces[i];

		if (!spare && decoder_needs_spare(piece))
			spare = malloc(read->length);
		status = decoder_lend(decoder, piece, demand->entries[i],
		                      piece_overlap(piece, read->offset, read->length),
		                      spare ? spare + done : NULL, &parts[i]);
	}
	if (status < 0)
		return error_say(error, status,
		                 status == -EBADMSG ? "its data are damaged" : "out of memory");
	read->deliver(read->context, parts, (int)demand->needed);
	return 0;
}

static int attempt_read(struct cache *cache, struct waiter *waiter, const struct cache_read *read,
                        struct error *error)
{
	scheduler_begin_read(cache->scheduler, &waiter->demand, read->implies_open);

	int status = wait_for_blocks(waiter, read, error);

	if (status == 0)
		status = deliver(&cache->decoder, &waiter->demand, read, error);
	scheduler_end_read(cache->scheduler, &waiter->demand, status, read->is_cached);
	return status;
}

int cache_read(struct cache *cache, const struct cache_read *read, struct error *error)
{
	struct access access = {.kind = ACCESS_READ,
	                        .node = read->file->number,
	                        .process = read->reader.process,
	                        .parent = read->reader.parent,
	                        .offset = read->offset,
	                        .length = read->length};
	int64_t held_bytes = THREAD_BYTES + read->length;
	struct waiter waiter;
	int status =
		demand_init(&waiter.demand, cache->image->index, read->file, &access, wake_waiter);

	if (status < 0)
		return error_set(error, status, "cannot find its blocks in the index");
	sem_init(&waiter.served, 0, 0);
	memory_monitor_charge(&cache->memory, held_bytes);
	status = attempt_read(cache, &waiter, read, error);

	/* The damage may have happened on the way, or in a cache. */
	if (status == -EBADMSG)
		status = attempt_read(cache, &waiter, read, error);
	memory_monitor_charge(&cache->memory, -held_bytes);
	sem_destroy(&waiter.served);
	return status;
}

void cache_push(struct cache *cache,
                bool (*give)(void *context, uint32_t inode, uint64_t offset,
                             const struct iovec *data),
                void *context)
{
	AUTO_FREE uint8_t *spare = malloc(BLOCK_BYTES);
	struct push push = {0};
	struct iovec data;

	for (bool was_taken = false; scheduler_next_push(cache->scheduler, &push, was_taken);) {
		const struct piece *piece = &push.piece;
		struct piece_range whole = {0, piece->block.bytes};

		was_taken = decoder_verify(&cache->decoder, piece, push.entry) &&
		            decoder_lend(&cache->decoder, piece, push.entry, whole, spare, &data) ==
		                    0 &&
		            give(context, piece->inode, piece->offset, &data);
	}
}

void cache_stop_pushing(struct cache *cache)
{
	scheduler_stop_pushes(cache->scheduler);
}

void cache_charge(struct cache *cache, int64_t bytes)
{
	cache->memory.front_end_bytes += bytes;
}

int cache_hint(struct cache *cache, void *payload, size_t length, size_t capacity,
               struct hint_sender sender)
{
	return planner_hint(cache->planner, payload, length, capacity, sender);
}

int cache_warm(struct cache *cache, const struct node *scope, uint32_t process)
{
	int status = fill_planner_warm(planner_fill(cache->planner), scope, process);

	background_wake(&cache->planner_thread, 0);
	return status;
}

struct warm_progress cache_warm_progress(struct cache *cache)
{
	return fill_planner_warm_progress(planner_fill(cache->planner));
}

/* 0 unless the wait for loose files has been long, and an image would at least halve it. */
static double estimate_packing_gain(const struct cache_stats *stats)
{
	double wait_s = (double)stats->counters.wait_ns / NS_PER_S;
	double share =
		stats->data_fit ? 1 : MIN(2.0 * stats->capacity_bytes / stats->data_bytes, 1);
	double image_bytes_per_s =
		stats->seek_bound ? DISK_BYTES_PER_S * share : PARALLEL_BYTES_PER_S;

	/* Beyond memory, an image on parallel storage takes a request for each file too. */
	if (wait_s < 1 || stats->storage.requests < 100 || !(stats->seek_bound || stats->data_fit))
		return 0;

	double gain = image_bytes_per_s * wait_s / (double)MAX(stats->storage.bytes, 1);

	return gain >= 2 ? gain : 0;
}

void cache_describe(struct cache *cache, struct cache_stats *stats)
{
	const struct index_summary *summary = index_summary(cache->image->index);

	*stats = (struct cache_stats){
		.uptime_ns = clock_now_ns() - cache->start_ns,
		.daemon_bytes = memory_monitor_resident_bytes(&cache->memory),
		.data_bytes = summary->stored_bytes,
		.footprint_bytes = budget_footprint(summary),
	};
	store_count(cache->image->store, &stats->storage);
	snprintf(stats->engine, sizeof(stats->engine), "%s", store_engine(cache->image->store));
	scheduler_describe(cache->scheduler, stats);
	planner_describe(cache->planner, stats);
	stats->packing_gain = summary->is_loose ? estimate_packing_gain(stats) : 0;
}
