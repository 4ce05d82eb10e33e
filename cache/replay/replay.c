#include "cache/replay/replay.h"

#include "cache/predict/planner.h"

#define READERS 64
#define SEARCH_STEP_NS (10 * NS_PER_MS)

/* Processes that share one take turns, which with this many is seldom. */
struct reader {
	struct demand demand;
	bool is_reading, is_served;
	uint64_t free_at_ns;
};

struct modelled_fetch {
	struct model_request request;
	struct fetch fetch;
};

/* The host of the scheduler and the planner. Its threads are events, each with its next time. */
struct replay {
	struct index *index;
	struct replay_options options;
	struct scheduler *scheduler;
	struct planner *planner;
	struct storage_model storage;
	struct model_request *in_service;
	struct search *running_search;
	bool search_is_over;

	uint64_t now_ns, planner_due_ns, budget_due_ns, search_due_ns;
	uint64_t unaided_ns, peak_bytes;
	struct reader readers[READERS];
};

static uint64_t host_now_ns(void *context)
{
	return ((struct replay *)context)->now_ns;
}

static int host_submit(void *context, const struct fetch *fetch, UNUSED bool data_fit)
{
	struct replay *replay = context;
	struct modelled_fetch *modelled = malloc(sizeof(*modelled));

	if (!modelled)
		return -ENOMEM;
	*modelled = (struct modelled_fetch){
		{.offset = fetch->offset, .length = fetch->length, .arrival_ns = replay->now_ns},
		*fetch};
	storage_model_submit(&replay->storage, &modelled->request);
	return 0;
}

static void host_wake_planner(void *context, uint64_t due_ns)
{
	struct replay *replay = context;

	replay->planner_due_ns = MIN(replay->planner_due_ns, MAX(due_ns, replay->now_ns));
}

static bool host_run_search(void *context, struct search *search, bool may_run)
{
	struct replay *replay = context;
	bool is_over = replay->search_is_over;

	if (!replay->running_search)
		replay->search_due_ns = replay->now_ns + SEARCH_STEP_NS;
	replay->running_search = may_run && replay->options.search && !is_over ? search : NULL;
	replay->search_is_over = false;
	return !is_over;
}

/* The index's own I/O is not simulated. */
static void host_preload_index(UNUSED void *context)
{
}

static bool host_has_ended(UNUSED uint32_t process)
{
	return false;
}

static void divide_budget(struct replay *replay)
{
	struct budget budget =
		budget_divide(index_summary(replay->index), replay->options.memory_bytes, false,
	                      planner_memory_bytes(replay->planner));

	scheduler_set_budget(replay->scheduler, &budget);
	replay->budget_due_ns = replay->now_ns + REVIEW_NS;
}

struct replay *replay_new(struct index *index, const struct replay_options *options)
{
	AUTO_FREE struct replay *replay = calloc(1, sizeof(*replay));

	if (!replay)
		return NULL;
	replay->index = index;
	replay->options = *options;
	storage_model_init(&replay->storage, options->storage);
	replay->scheduler = scheduler_new(
		&(struct scheduler_options){.image = index_summary(index),
	                                    .is_remote = options->storage == STORAGE_OBJECT_STORE,
	                                    .check_interval = options->check_interval},
		&(struct scheduler_host){replay, host_now_ns, host_submit, host_wake_planner});
	if (!replay->scheduler)
		return NULL;
	replay->planner = planner_new(
		&(struct planner_options){index, .scheduler = replay->scheduler, .predict = true},
		&(struct planner_host){replay, host_run_search, host_preload_index,
	                               host_has_ended});
	if (!replay->planner) {
		scheduler_free(replay->scheduler);
		return NULL;
	}
	divide_budget(replay);
	return TAKE(replay);
}

static struct model_request *in_service(struct replay *replay)
{
	if (!replay->in_service)
		replay->in_service = storage_model_start_next(&replay->storage);
	return replay->in_service;
}

static void end_fetch(struct replay *replay)
{
	AUTO_FREE struct modelled_fetch *modelled =
		CONTAINER_OF(TAKE(replay->in_service), struct modelled_fetch, request);

	scheduler_end_fetch(replay->scheduler, &modelled->fetch, &(struct fetch_result){0});
}

void replay_free(struct replay *replay)
{
	if (!replay)
		return;
	scheduler_stop(replay->scheduler);
	while (in_service(replay))
		end_fetch(replay);
	planner_free(replay->planner);
	scheduler_free(replay->scheduler);
	free(replay);
}

static void note_served(struct demand *demand)
{
	CONTAINER_OF(demand, struct reader, demand)->is_served = true;
}

static void end_read(struct replay *replay, struct reader *reader)
{
	if (!reader->is_reading || !reader->is_served)
		return;
	scheduler_end_read(replay->scheduler, &reader->demand, reader->demand.status, false);
	reader->is_reading = false;
	reader->free_at_ns = replay->now_ns;
}

static void run_planner(struct replay *replay)
{
	while (replay->planner_due_ns <= replay->now_ns) {
		replay->planner_due_ns = NEVER_NS;
		host_wake_planner(replay, planner_step(replay->planner, replay->now_ns));
		replay->peak_bytes =
			MAX(replay->peak_bytes, scheduler_status(replay->scheduler).used_bytes);
	}
}

/* Moves on to the next event, or to @limit_ns if that comes first. */
static void advance(struct replay *replay, uint64_t limit_ns)
{
	uint64_t fetch_due_ns = in_service(replay) ? replay->in_service->due_ns : NEVER_NS;
	uint64_t search_due_ns = replay->running_search ? replay->search_due_ns : NEVER_NS;
	uint64_t review_due_ns = MIN(replay->planner_due_ns, replay->budget_due_ns);

	replay->now_ns = MIN(MIN(fetch_due_ns, search_due_ns), MIN(review_due_ns, limit_ns));
	if (replay->now_ns == fetch_due_ns) {
		end_fetch(replay);
		for (size_t i = 0; i < READERS; i++)
			end_read(replay, &replay->readers[i]);
	} else if (replay->running_search && replay->now_ns == search_due_ns) {
		replay->search_due_ns += SEARCH_STEP_NS;
		replay->search_is_over = !replay->running_search->step(replay->running_search);
		if (replay->search_is_over)
			host_wake_planner(replay, 0);
	} else if (replay->now_ns == replay->budget_due_ns) {
		divide_budget(replay);
	}
	run_planner(replay);
}

static void wait_for_reader(struct replay *replay, const struct reader *reader)
{
	while (reader->is_reading) {
		/* Only the first batch's wait for its next read leaves the storage idle. */
		assert(in_service(replay) ||
		       replay->now_ns <= MAX(replay->storage.free_at_ns, reader->demand.start_ns) +
		                                 REVIEW_NS / 2);
		advance(replay, NEVER_NS);
	}
}

int replay_access(struct replay *replay, const struct access *access)
{
	struct reader *reader = &replay->readers[access->process % READERS];
	uint64_t pause_ns = access->kind == ACCESS_OPEN ? replay->options.sample_ns : 0;
	struct node file;
	int status = index_node(replay->index, access->node, &file);

	wait_for_reader(replay, reader);
	while (replay->now_ns < reader->free_at_ns + pause_ns)
		advance(replay, reader->free_at_ns + pause_ns);
	reader->free_at_ns = replay->now_ns;

	if (status == 0 && access->kind == ACCESS_OPEN) {
		scheduler_note_open(replay->scheduler, *access,
		                    demand_first_offset(replay->index, &file));
	} else if (status == 0 && (status = demand_init(&reader->demand, replay->index, &file,
	                                                access, note_served)) == 0) {
		scheduler_begin_read(replay->scheduler, &reader->demand, false);
		reader->is_reading = true;
		reader->is_served = !reader->demand.access.missed;
		replay->unaided_ns += storage_model_lone_ns(&replay->storage, access->length);
		status = reader->demand.status;
		end_read(replay, reader);
	}
	run_planner(replay);
	return status;
}

int replay_file(struct replay *replay, uint32_t node, uint32_t process, uint32_t parent)
{
	struct access access = {
		.kind = ACCESS_OPEN, .node = node, .process = process, .parent = parent};
	struct node file;
	int status = index_node(replay->index, node, &file);

	if (status == 0)
		status = replay_access(replay, &access);
	for (access.kind = ACCESS_READ; status == 0 && access.offset < file.size;) {
		access.length = MIN(file.size - access.offset, MAX_READ_BYTES);
		status = replay_access(replay, &access);
		access.offset += access.length;
	}
	return status;
}

struct replay_result replay_settle(struct replay *replay)
{
	struct cache_stats stats;

	for (size_t i = 0; i < READERS; i++)
		wait_for_reader(replay, &replay->readers[i]);
	scheduler_describe(replay->scheduler, &stats);
	return (struct replay_result){
		.elapsed_ns = replay->now_ns,
		.unaided_ns = replay->unaided_ns,
		.counters = stats.counters,
		.requests = replay->storage.requests,
		.seeks = replay->storage.seeks,
		.bytes = replay->storage.bytes,
		.capacity_bytes = stats.capacity_bytes,
		.peak_bytes = replay->peak_bytes,
		.seek_bound = stats.seek_bound,
	};
}
