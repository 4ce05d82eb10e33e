#include "cache/schedule/scheduler.h"

#include <pthread.h>

#include "base/clock.h"
#include "cache/schedule/arbiter.h"

#define ACCESS_BATCH 128
/* If the planner is stuck on the index for this many accesses, later ones go unseen. */
#define MAX_PENDING_ACCESSES 32768

struct scheduler {
	struct scheduler_options options;
	struct scheduler_host host;

	pthread_mutex_t lock;
	pthread_cond_t changed; /* a push is ready or none will be, or the last fetch has ended */
	bool is_stopped, stops_pushes, awaits_push;
	struct budget budget;
	access_array accesses;
	uint64_t unchecked_steps;

	struct storage_profile storage;
	struct plan_set plans;
	struct demands demands;
	struct deadlines deadlines;
	struct fill fill;
	struct handoff handoff;
	struct arbiter arbiter;
	struct block_table blocks;
};

static void check(const struct scheduler *scheduler)
{
	uint64_t claims = 0, counted_claims = 0;

	FOR_EACH_PLAN(plan, &scheduler->plans)
		claims += plan_check(plan, &counted_claims);
	block_table_check(&scheduler->blocks,
	                  claims * CLAIM_OVERHEAD_BYTES + fill_charged_bytes(&scheduler->fill),
	                  counted_claims);
	demands_check(&scheduler->demands);
}

/* Read under the lock, so that it never goes back. */
static uint64_t now(const struct scheduler *scheduler)
{
	return scheduler->host.now_ns(scheduler->host.context);
}

static void end_fetch(struct scheduler *scheduler, struct fetch *fetch,
                      const struct fetch_result *result, uint64_t now_ns)
{
	arbiter_end_fetch(&scheduler->arbiter, fetch, now_ns);
	fetch_end(fetch, &scheduler->blocks, &scheduler->storage, result, now_ns);
	if (fetch->terms.purpose == FETCH_FILL || fetch->terms.purpose == FETCH_COPY)
		fill_note_fetch(&scheduler->fill, fetch, result);
	demands_note_fetch(&scheduler->demands, fetch, result, now_ns);
}

static void submit(struct scheduler *scheduler, struct fetch *fetch, uint64_t now_ns)
{
	static const struct error no_memory = {"out of memory"};
	const struct scheduler_host *host = &scheduler->host;

	if (host->submit(host->context, fetch, scheduler->budget.data_fit) < 0)
		end_fetch(scheduler, fetch,
		          &(struct fetch_result){.status = -ENOMEM, .error = &no_memory}, now_ns);
}

/* Ends a step: the one loop that starts fetches, and the wake-ups that the step has earned. */
static void dispatch(struct scheduler *scheduler, uint64_t now_ns)
{
	const struct scheduler_host *host = &scheduler->host;
	struct arbiter *arbiter = &scheduler->arbiter;
	struct fetch fetch;

	while (!scheduler->is_stopped && arbiter_begin_fetch(arbiter, &fetch, now_ns))
		submit(scheduler, &fetch, now_ns);

	bool needs_planner = arbiter_wants_fill(arbiter, true) ||
	                     fill_is_drained(&scheduler->fill) ||
	                     plan_set_needs_planner(&scheduler->plans);
	uint64_t due_ns = needs_planner ? 0 : arbiter_deadline_ns(arbiter, now_ns);

	if (due_ns != NEVER_NS)
		host->wake_planner(host->context, due_ns);
	if (scheduler->is_stopped ||
	    (scheduler->awaits_push && handoff_next_push(&scheduler->handoff, &scheduler->blocks)))
		pthread_cond_broadcast(&scheduler->changed);
	if (++scheduler->unchecked_steps == scheduler->options.check_interval) {
		scheduler->unchecked_steps = 0;
		check(scheduler);
	}
}

void scheduler_dispatch(struct scheduler *scheduler)
{
	AUTO_LOCK(&scheduler->lock);
	dispatch(scheduler, now(scheduler));
}

struct scheduler *scheduler_new(const struct scheduler_options *options,
                                const struct scheduler_host *host)
{
	AUTO_FREE struct scheduler *scheduler = calloc(1, sizeof(*scheduler));

	if (!scheduler || (options->hands_off &&
	                   handoff_init(&scheduler->handoff, options->image->block_count) < 0))
		return NULL;

	struct block_table *blocks = &scheduler->blocks;

	scheduler->options = *options;
	scheduler->host = *host;
	block_table_init(blocks, options->image);
	storage_profile_init(&scheduler->storage, options->image->data_end, options->is_remote,
	                     options->storage);
	plan_set_init(&scheduler->plans, blocks, &scheduler->storage);
	scheduler->deadlines = (struct deadlines){.storage = &scheduler->storage,
	                                          .blocks = blocks,
	                                          .handoff = &scheduler->handoff,
	                                          .image_bytes = options->image->stored_bytes};
	scheduler->fill = (struct fill){.blocks = blocks, .handoff = &scheduler->handoff};
	scheduler->demands = (struct demands){.blocks = blocks,
	                                      .plans = &scheduler->plans,
	                                      .handoff = &scheduler->handoff,
	                                      .deadlines = &scheduler->deadlines};
	demands_init(&scheduler->demands);
	scheduler->arbiter = (struct arbiter){.blocks = blocks,
	                                      .plans = &scheduler->plans,
	                                      .demands = &scheduler->demands,
	                                      .fill = &scheduler->fill,
	                                      .deadlines = &scheduler->deadlines,
	                                      .storage = &scheduler->storage,
	                                      .is_loose = options->image->is_loose};
	return TAKE(scheduler);
}

void scheduler_stop(struct scheduler *scheduler)
{
	AUTO_LOCK(&scheduler->lock);
	scheduler->is_stopped = true;
}

void scheduler_free(struct scheduler *scheduler)
{
	if (!scheduler)
		return;
	pthread_mutex_lock(&scheduler->lock);
	while (arbiter_flight_count(&scheduler->arbiter))
		pthread_cond_wait(&scheduler->changed, &scheduler->lock);
	pthread_mutex_unlock(&scheduler->lock);
	fill_stop(&scheduler->fill, TIER_MEMORY | TIER_DISK);
	handoff_stop(&scheduler->handoff);
	plan_set_destroy(&scheduler->plans);
	block_table_destroy(&scheduler->blocks);
	free(scheduler->accesses.items);
	free(scheduler);
}

void scheduler_set_budget(struct scheduler *scheduler, const struct budget *budget)
{
	AUTO_LOCK(&scheduler->lock);
	uint64_t now_ns = now(scheduler), bytes = budget->scheduler_bytes;
	uint64_t capacity_bytes = arbiter_set_memory(&scheduler->arbiter, budget);
	/* Room for what several workers are in the middle of reading. */
	uint64_t recent_bytes =
		MAX(8 * scheduler->demands.rest_bytes, CLAMP(bytes / 128, 2 * MIB, 8 * MIB));

	scheduler->budget = *budget;
	if (!budget->kernel_holds_data && scheduler->handoff.records) {
		handoff_stop(&scheduler->handoff);
		pthread_cond_broadcast(&scheduler->changed);
	}
	block_table_set_capacity(&scheduler->blocks, capacity_bytes);
	eviction_set_recent_limit(&scheduler->blocks.eviction,
	                          MIN(recent_bytes, capacity_bytes / 4));
	plan_set_balance(&scheduler->plans);
	dispatch(scheduler, now_ns);
}

struct budget scheduler_budget(struct scheduler *scheduler)
{
	AUTO_LOCK(&scheduler->lock);
	return scheduler->budget;
}

void scheduler_set_scratch(struct scheduler *scheduler, uint64_t bytes)
{
	AUTO_LOCK(&scheduler->lock);
	scratch_set_capacity(&scheduler->blocks.scratch, bytes);
	plan_set_balance(&scheduler->plans);
	dispatch(scheduler, now(scheduler));
}

struct scheduler_status scheduler_status(struct scheduler *scheduler)
{
	AUTO_LOCK(&scheduler->lock);
	uint64_t now_ns = now(scheduler);
	const struct arbiter *arbiter = &scheduler->arbiter;
	uint64_t low_offset, high_offset;

	plan_set_find_lap(&scheduler->plans, &low_offset, &high_offset);
	return (struct scheduler_status){
		.budget = scheduler->budget,
		.counters = demands_counters(&scheduler->demands, now_ns),
		.idle_ns = arbiter_flight_count(arbiter)
	                           ? 0
	                           : demands_idle_ns(&scheduler->demands, now_ns),
		.used_bytes = scheduler->blocks.used_bytes,
		.buffer_bytes = arbiter_buffer_bytes(arbiter),
		.kernel_bytes = scheduler->handoff.kernel_bytes,
		.lap_bytes = storage_profile_surely_seeks(&scheduler->storage)
	                             ? high_offset - low_offset
	                             : 0,
		.is_streaming = arbiter->flights[FETCH_FILL].count > 0,
		.is_storage_slow = storage_profile_is_slow(&scheduler->storage),
		.has_pushes = piece_queue_peek(&scheduler->handoff.pushes) != NULL,
		.has_room_to_fill = block_table_has_room_to_fill(&scheduler->blocks),
	};
}

static enum activity find_activity(const struct scheduler *scheduler, uint64_t now_ns)
{
	if (scheduler->fill.is_warm && scheduler->fill.progress.is_running)
		return ACTIVITY_WARMING;
	if (arbiter_is_filling(&scheduler->arbiter, now_ns))
		return ACTIVITY_STREAMING;
	if (!scheduler->demands.counters.reads ||
	    demands_idle_ns(&scheduler->demands, now_ns) >= 2 * NS_PER_S)
		return ACTIVITY_IDLE;
	if (scheduler->plans.lapping_plans)
		return ACTIVITY_SWEEPING;
	FOR_EACH_PLAN(plan, &scheduler->plans)
		if (plan_is_active(plan))
			return ACTIVITY_PREFETCHING;
	return ACTIVITY_SERVING;
}

void scheduler_describe(struct scheduler *scheduler, struct cache_stats *stats)
{
	AUTO_LOCK(&scheduler->lock);
	uint64_t now_ns = now(scheduler);

	stats->activity = find_activity(scheduler, now_ns);
	demands_describe(&scheduler->demands, stats, now_ns);
	stats->seek_bound = scheduler->storage.seek_bound;
	stats->request_ns = scheduler->storage.request_ns;
	stats->bytes_per_s = scheduler->storage.bytes_per_s;
	stats->budget_bytes = scheduler->budget.total_bytes;
	stats->capacity_bytes = scheduler->blocks.capacity_bytes;
	stats->held_bytes = scheduler->blocks.data_bytes;
	stats->scratch_bytes = scheduler->blocks.scratch.data_bytes;
	stats->scratch_written_bytes = scheduler->blocks.scratch.written_bytes;
	stats->kernel_bytes = scheduler->handoff.kernel_bytes;
	stats->data_fit = scheduler->budget.data_fit;
	stats->kernel_holds_data = scheduler->budget.kernel_holds_data;
	stats->loader_count = plan_set_describe(&scheduler->plans, stats->loaders);
}

/* The planner sees at once a read that may begin an order or a fill, and others in batches. */
static void note_access(struct scheduler *scheduler, const struct access *access)
{
	bool is_news = access->kind == ACCESS_READ && !access->predicted &&
	               (access->missed || !scheduler->budget.data_fit);

	if (scheduler->accesses.count < MAX_PENDING_ACCESSES)
		array_push(&scheduler->accesses, *access);
	if (is_news || scheduler->accesses.count == ACCESS_BATCH)
		scheduler->host.wake_planner(scheduler->host.context, 0);
}

void scheduler_note_open(struct scheduler *scheduler, struct opening *opening)
{
	struct fetch fetch;

	AUTO_LOCK(&scheduler->lock);
	if (demands_note_open(&scheduler->demands, opening) && !scheduler->is_stopped &&
	    arbiter_begin_opened(&scheduler->arbiter, &fetch, opening, now(scheduler)))
		submit(scheduler, &fetch, now(scheduler));
	note_access(scheduler, &opening->access);
}

void scheduler_begin_read(struct scheduler *scheduler, struct demand *demand, bool implies_open)
{
	AUTO_LOCK(&scheduler->lock);
	uint64_t now_ns = now(scheduler);

	demands_begin(&scheduler->demands, demand, now_ns);
	if (!demand->is_retry) {
		struct access open = demand->access;

		open.kind = ACCESS_OPEN;
		if (implies_open && open.offset == 0)
			note_access(scheduler, &open);
		note_access(scheduler, &demand->access);
	}
	if (demand->access.missed)
		dispatch(scheduler, now_ns);
}

void scheduler_end_read(struct scheduler *scheduler, struct demand *demand, int status,
                        bool kernel_keeps_it)
{
	AUTO_LOCK(&scheduler->lock);
	uint64_t now_ns = now(scheduler);

	demands_end(&scheduler->demands, demand, status, kernel_keeps_it, now_ns);
	dispatch(scheduler, now_ns);
}

void scheduler_end_fetch(struct scheduler *scheduler, struct fetch *fetch,
                         const struct fetch_result *result)
{
	AUTO_LOCK(&scheduler->lock);
	uint64_t now_ns = now(scheduler);

	end_fetch(scheduler, fetch, result, now_ns);
	dispatch(scheduler, now_ns);
}

bool scheduler_next_push(struct scheduler *scheduler, struct push *push, bool was_taken)
{
	struct handoff *handoff = &scheduler->handoff;

	AUTO_LOCK(&scheduler->lock);
	if (was_taken)
		handoff_note(handoff, &push->piece, push->entry,
		             (struct piece_range){0, push->piece.block.bytes});
	if (push->entry)
		block_release(&scheduler->blocks, TAKE(push->entry));

	scheduler->awaits_push = true;
	while (!scheduler->stops_pushes && handoff->records &&
	       !(push->entry = handoff_next_push(handoff, &scheduler->blocks)))
		pthread_cond_wait(&scheduler->changed, &scheduler->lock);
	scheduler->awaits_push = false;
	if (push->entry) {
		push->piece = handoff_take_push(handoff);
		block_hold(&scheduler->blocks, push->entry);
	}
	return push->entry != NULL;
}

void scheduler_stop_pushes(struct scheduler *scheduler)
{
	AUTO_LOCK(&scheduler->lock);
	scheduler->stops_pushes = true;
	pthread_cond_broadcast(&scheduler->changed);
}

void scheduler_take_accesses(struct scheduler *scheduler, access_array *accesses)
{
	access_array empty = *accesses;

	assert(empty.count == 0);
	AUTO_LOCK(&scheduler->lock);
	*accesses = scheduler->accesses;
	scheduler->accesses = empty;
}

void scheduler_note_steps(struct scheduler *scheduler, uint32_t process, uint64_t samples,
                          uint64_t busy_ns)
{
	AUTO_LOCK(&scheduler->lock);
	deadlines_note_steps(&scheduler->deadlines, process, samples, busy_ns, now(scheduler));
}

struct plan *scheduler_add_plan(struct scheduler *scheduler, const struct plan_source *source)
{
	struct plan *plan = plan_new(source, &scheduler->blocks);

	if (!plan)
		return NULL;
	AUTO_LOCK(&scheduler->lock);
	if (plan_spans_epoch(source) && !scheduler->fill.is_warm)
		fill_stop(&scheduler->fill, TIER_MEMORY);
	plan_set_add(&scheduler->plans, plan);
	return plan;
}

struct plan_feedback scheduler_feed_plan(struct scheduler *scheduler, struct plan *plan,
                                         const struct plan_source *source,
                                         const struct planned_read *reads, size_t count)
{
	AUTO_LOCK(&scheduler->lock);
	plan_extend(plan, source, reads, count,
	            !scheduler->budget.data_fit && plan_set_is_lapping(&scheduler->plans, plan));

	return (struct plan_feedback){
		.outcome = plan->outcome,
		.wanted = plan_set_claims_wanted(&scheduler->plans, plan, false),
		.last_read = plan->share.last_read,
		.is_active = plan_is_active(plan),
	};
}

enum plan_outcome scheduler_remove_plan(struct scheduler *scheduler, struct plan *plan)
{
	AUTO_FREE struct plan *removed = plan;

	AUTO_LOCK(&scheduler->lock);
	demands_forget_plan(&scheduler->demands, removed);
	plan_set_remove(&scheduler->plans, removed);
	return removed->outcome;
}

/* Once the kernel has been given everything, a fill could only bring back what it has dropped. */
static bool is_worth_filling(struct scheduler *scheduler, struct fill_request request)
{
	const struct storage_profile *storage = &scheduler->storage;
	double stream_s =
		(double)scheduler->options.image->stored_bytes / (double)storage->bytes_per_s;
	double misses = stream_s * NS_PER_S / (double)storage_profile_seek_ns(storage);

	return !(request.tiers & TIER_MEMORY) || !scheduler->handoff.records ||
	       handoff_review(&scheduler->handoff, request.is_warm ? 0 : misses) ||
	       request.is_warm || !request.is_refill;
}

bool scheduler_start_fill(struct scheduler *scheduler, struct fill_request request)
{
	AUTO_LOCK(&scheduler->lock);
	bool starts = is_worth_filling(scheduler, request);

	if (starts)
		fill_start(&scheduler->fill, request);
	return starts;
}

bool scheduler_feed_fill(struct scheduler *scheduler, const struct piece *pieces, size_t count,
                         bool has_more, struct fill_progress *progress)
{
	AUTO_LOCK(&scheduler->lock);
	fill_feed(&scheduler->fill, pieces, count, has_more);
	*progress = scheduler->fill.progress;

	return arbiter_wants_fill(&scheduler->arbiter, false);
}
