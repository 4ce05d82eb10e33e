#include "cache/replay/replay.h"

#include "cache/predict/planner.h"

#define SEARCH_STEP_NS (10 * NS_PER_MS)

struct reader {
	struct demand demand;
	struct replay *replay;
	struct list link; /* among those that have been served */
	bool is_reading;
};

struct modelled_fetch {
	struct model_request request;
	struct fetch fetch;
	struct reader *unaided_reader;
};

struct device {
	struct storage_model model;
	struct model_request *in_service;
};

/* The host of the scheduler and the planner. Its threads are events, each with its next time. */
struct replay {
	struct index *index;
	struct replay_options options;
	struct scheduler *scheduler;
	struct planner *planner;
	struct device storage, scratch;
	struct search *running_search;
	bool search_is_over;

	uint64_t now_ns, planner_due_ns, budget_due_ns, search_due_ns;
	uint64_t unaided_ns, peak_bytes;
	struct reader readers[REPLAY_READERS];
	struct list served;
	unsigned reading_count;
	uint64_t last_io_ns;
};

static uint64_t host_now_ns(void *context)
{
	return ((struct replay *)context)->now_ns;
}

/* The time that writing to the scratch file takes is not simulated. */
static int submit(struct replay *replay, const struct fetch *fetch, struct reader *unaided_reader)
{
	struct device *device =
		fetch->terms.purpose == FETCH_UNSPILL ? &replay->scratch : &replay->storage;
	struct modelled_fetch *modelled = malloc(sizeof(*modelled));

	if (!modelled)
		return -ENOMEM;
	*modelled = (struct modelled_fetch){
		{.offset = fetch->offset, .length = fetch->length, .arrival_ns = replay->now_ns},
		*fetch,
		unaided_reader};
	storage_model_submit(&device->model, &modelled->request);
	return 0;
}

static int host_submit(void *context, const struct fetch *fetch, UNUSED bool data_fit)
{
	return submit(context, fetch, NULL);
}

static void host_wake_planner(void *context, uint64_t due_ns)
{
	struct replay *replay = context;

	replay->planner_due_ns = MIN(replay->planner_due_ns, MAX(due_ns, replay->now_ns));
}

static bool host_run_search(void *context, struct search *search, enum search_pace pace)
{
	struct replay *replay = context;
	bool is_over = replay->search_is_over;

	if (!replay->running_search)
		replay->search_due_ns = replay->now_ns + SEARCH_STEP_NS;
	replay->running_search =
		pace != SEARCH_PAUSED && replay->options.search && !is_over ? search : NULL;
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
	list_init(&replay->served);
	storage_model_init(&replay->storage.model, options->storage);
	storage_model_init(&replay->scratch.model, STORAGE_SSD);
	replay->scheduler = scheduler_new(
		&(struct scheduler_options){.image = index_summary(index),
	                                    .is_remote = options->storage == STORAGE_OBJECT_STORE,
	                                    .storage = options->setting,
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
	scheduler_set_scratch(replay->scheduler, options->scratch_bytes);
	return TAKE(replay);
}

static uint64_t due_ns(struct device *device)
{
	if (!device->in_service)
		device->in_service = storage_model_start_next(&device->model);
	return device->in_service ? device->in_service->due_ns : NEVER_NS;
}

static struct device *first_due(struct replay *replay)
{
	return due_ns(&replay->scratch) < due_ns(&replay->storage) ? &replay->scratch
	                                                           : &replay->storage;
}

static void note_served(struct demand *demand)
{
	struct reader *reader = CONTAINER_OF(demand, struct reader, demand);

	list_append(&reader->replay->served, &reader->link);
}

static void end_fetch(struct replay *replay, struct device *device)
{
	AUTO_FREE struct modelled_fetch *modelled =
		CONTAINER_OF(TAKE(device->in_service), struct modelled_fetch, request);

	replay->last_io_ns = replay->now_ns;
	if (modelled->unaided_reader)
		note_served(&modelled->unaided_reader->demand);
	else
		scheduler_end_fetch(replay->scheduler, &modelled->fetch, &(struct fetch_result){0});
}

void replay_free(struct replay *replay)
{
	if (!replay)
		return;
	scheduler_stop(replay->scheduler);
	while (due_ns(first_due(replay)) != NEVER_NS)
		end_fetch(replay, first_due(replay));
	planner_free(replay->planner);
	scheduler_free(replay->scheduler);
	free(replay);
}

static void end_reads(struct replay *replay)
{
	while (!list_is_empty(&replay->served)) {
		struct reader *reader = CONTAINER_OF(replay->served.next, struct reader, link);

		list_remove(&reader->link);
		if (!replay->options.is_unaided)
			scheduler_end_read(replay->scheduler, &reader->demand,
			                   reader->demand.status, false);
		reader->is_reading = false;
		replay->reading_count--;
	}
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

void replay_advance(struct replay *replay, uint64_t limit_ns)
{
	struct device *device = first_due(replay);
	uint64_t fetch_due_ns = due_ns(device);
	uint64_t search_due_ns = replay->running_search ? replay->search_due_ns : NEVER_NS;
	uint64_t review_due_ns = MIN(replay->planner_due_ns, replay->budget_due_ns);

	/* While a reader waits, the storage idles only in the hope of an urgent reader's next read.
	 */
	assert(!replay->reading_count || fetch_due_ns != NEVER_NS ||
	       replay->now_ns <= replay->last_io_ns + REVIEW_NS / 2);
	replay->now_ns = MIN(MIN(fetch_due_ns, search_due_ns), MIN(review_due_ns, limit_ns));
	if (replay->now_ns == fetch_due_ns) {
		end_fetch(replay, device);
		end_reads(replay);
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

bool replay_is_reading(const struct replay *replay, uint32_t process)
{
	return replay->readers[process % REPLAY_READERS].is_reading;
}

uint64_t replay_now_ns(const struct replay *replay)
{
	return replay->now_ns;
}

int replay_hint(struct replay *replay, void *payload, size_t length, size_t capacity,
                uint32_t process)
{
	return planner_hint(replay->planner, payload, length, capacity,
	                    (struct hint_sender){.process = process});
}

static void wait_for_reader(struct replay *replay, const struct reader *reader)
{
	while (reader->is_reading)
		replay_advance(replay, NEVER_NS);
}

static int begin_read(struct replay *replay, struct reader *reader, const struct node *file,
                      const struct access *read)
{
	struct demand *demand = &reader->demand;
	int status = demand_init(demand, replay->index, file, read, note_served);

	if (status < 0)
		return status;
	reader->replay = replay;
	if (replay->options.is_unaided) {
		status = submit(replay,
		                &(struct fetch){.offset = demand->pieces[0].block.offset,
		                                .length = read->length},
		                reader);
		if (status < 0)
			return status;
	} else {
		scheduler_begin_read(replay->scheduler, demand, false);
		if (!demand->access.missed)
			note_served(demand);
		status = demand->status;
	}
	reader->is_reading = true;
	replay->reading_count++;
	replay->last_io_ns = replay->now_ns;
	replay->unaided_ns += storage_model_lone_ns(&replay->storage.model, read->length);
	end_reads(replay);
	return status;
}

static void note_open(struct replay *replay, const struct node *file, const struct access *open)
{
	struct opening opening;

	opening_init(&opening, replay->index, file, open);
	scheduler_note_open(replay->scheduler, &opening);
}

int replay_access(struct replay *replay, const struct access *access)
{
	struct reader *reader = &replay->readers[access->process % REPLAY_READERS];
	struct node file;
	int status = index_node(replay->index, access->node, &file);

	wait_for_reader(replay, reader);

	if (status == 0 && access->kind == ACCESS_READ)
		status = begin_read(replay, reader, &file, access);
	else if (status == 0 && !replay->options.is_unaided)
		note_open(replay, &file, access);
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

	for (size_t i = 0; i < REPLAY_READERS; i++)
		wait_for_reader(replay, &replay->readers[i]);
	scheduler_describe(replay->scheduler, &stats);
	return (struct replay_result){
		.elapsed_ns = replay->now_ns,
		.unaided_ns = replay->unaided_ns,
		.counters = stats.counters,
		.requests = replay->storage.model.requests,
		.seeks = replay->storage.model.seeks,
		.bytes = replay->storage.model.bytes,
		.scratch_written_bytes = stats.scratch_written_bytes,
		.capacity_bytes = stats.capacity_bytes,
		.peak_bytes = replay->peak_bytes,
		.seek_bound = stats.seek_bound,
	};
}
