#include "cache/replay/replay.h"

#include "base/clock.h"
#include "cache/predict/planner.h"

#define SEATS 64
#define SEARCH_STEP_NS (10 * NS_PER_MS)
#define ACCESS_BATCH 128

/* Processes that share a seat take turns, which with this many is seldom. */
struct seat {
	struct demand demand;
	bool is_reading;
	uint64_t free_at_ns;
};

struct replay {
	struct index *index;
	struct replay_options options;
	struct planner *planner;
	struct scheduler scheduler;
	struct handoff handoff; /* unused: the kernel is not simulated */
	struct device device;
	struct search *search;
	uint64_t next_step_ns;
	uint64_t now_ns;
	uint64_t unaided_ns, peak_bytes;

	struct access accesses[ACCESS_BATCH];
	size_t access_count;
	bool planning_is_due;
	struct seat slots[SEATS];
};

static void divide_budget(struct replay *replay)
{
	struct budget budget =
		budget_divide(index_summary(replay->index), replay->options.memory_bytes, false,
	                      planner_memory_bytes(replay->planner));

	planner_set_budget(replay->planner, &budget);
	scheduler_set_memory(&replay->scheduler, budget.scheduler_bytes);
}

struct replay *replay_new(struct index *index, const struct replay_options *options)
{
	struct replay *replay = calloc(1, sizeof(*replay));

	if (!replay || !(replay->planner = planner_new(index, NULL, true))) {
		free(replay);
		return NULL;
	}
	replay->index = index;
	replay->options = *options;
	replay->device.kind = options->device;
	scheduler_init(&replay->scheduler, index_summary(index)->data_end,
	               options->device == DEVICE_OBJECT_STORE);
	divide_budget(replay);
	return replay;
}

void replay_free(struct replay *replay)
{
	if (!replay)
		return;
	if (replay->search)
		replay->search->release(replay->search);
	for (size_t i = 0; i < replay->device.queue.count; i++)
		free(replay->device.queue.items[i].entries.items);
	free(replay->device.queue.items);
	planner_withdraw(replay->planner, &replay->scheduler);
	planner_free(replay->planner);
	scheduler_destroy(&replay->scheduler);
	free(replay);
}

static void plan(struct replay *replay)
{
	planner_observe(replay->planner, replay->accesses, replay->access_count);
	replay->access_count = 0;
	replay->planning_is_due = false;
	divide_budget(replay);
	while (planner_exchange(replay->planner, &replay->scheduler, &replay->handoff))
		planner_prepare(replay->planner);
	if (replay->options.search && !replay->search &&
	    (replay->search = planner_take_search(replay->planner)))
		replay->next_step_ns = replay->now_ns + SEARCH_STEP_NS;
}

static void start_fetches(struct replay *replay)
{
	struct scheduler *scheduler = &replay->scheduler;
	struct fetch fetch;

	do {
		if (replay->planning_is_due)
			plan(replay);
		while (scheduler_next_fetch(scheduler, &fetch, replay->now_ns))
			if (device_submit(&replay->device, &fetch) < 0)
				scheduler_end_fetch(scheduler, &fetch, -ENOMEM, replay->now_ns);
		replay->planning_is_due = scheduler_needs_planner(scheduler);
	} while (replay->planning_is_due);
	replay->peak_bytes = MAX(replay->peak_bytes, scheduler->blocks.used_bytes);
}

static void finish_read(struct replay *replay, struct seat *seat)
{
	if (!seat->is_reading || demand_is_waiting(&seat->demand))
		return;
	scheduler_end_demand(&replay->scheduler, &seat->demand, replay->now_ns);
	seat->is_reading = false;
	seat->free_at_ns = replay->now_ns;
}

/* Moves on to the next event, or to @limit_ns if that comes first. */
static void advance(struct replay *replay, uint64_t limit_ns)
{
	uint64_t end_ns = device_next_end_ns(&replay->device);
	uint64_t step_ns = replay->search ? replay->next_step_ns : UINT64_MAX;
	uint64_t deadline_ns = scheduler_deadline_ns(&replay->scheduler, replay->now_ns);

	replay->now_ns = MIN(MIN(end_ns, step_ns), MIN(deadline_ns, limit_ns));
	assert(replay->now_ns != UINT64_MAX && "a reader waits, and nothing is being fetched");

	if (replay->now_ns == end_ns) {
		struct fetch fetch = device_take_ended(&replay->device);

		scheduler_end_fetch(&replay->scheduler, &fetch, 0, replay->now_ns);
		for (struct seat *seat = replay->slots; seat < replay->slots + SEATS; seat++)
			finish_read(replay, seat);
	} else if (replay->search && replay->now_ns == step_ns) {
		replay->next_step_ns += SEARCH_STEP_NS;
		if (!replay->search->step(replay->search)) {
			replay->search->release(replay->search);
			replay->search = NULL;
			replay->planning_is_due = true;
		}
	}
	start_fetches(replay);
}

static int begin_read(struct replay *replay, struct seat *seat, const struct node *file,
                      struct access *access)
{
	int status =
		demand_look_up(&seat->demand, replay->index, file, access->offset, access->length);

	if (status < 0)
		return status;
	seat->demand.reader = (struct requester){access->process, access->parent};
	seat->is_reading = true;
	scheduler_begin_demand(&replay->scheduler, &seat->demand, replay->now_ns);
	*access = demand_access(&seat->demand);
	replay->unaided_ns += device_lone_request_ns(replay->options.device, access->length);
	finish_read(replay, seat);
	return seat->demand.status;
}

int replay_access(struct replay *replay, const struct access *access)
{
	struct seat *seat = &replay->slots[access->process % SEATS];
	uint64_t pause_ns = access->kind == ACCESS_OPEN ? replay->options.sample_ns : 0;
	struct access seen = *access;
	struct node file;
	int status = index_node(replay->index, access->node, &file);

	while (seat->is_reading)
		advance(replay, UINT64_MAX);
	while (replay->now_ns < seat->free_at_ns + pause_ns)
		advance(replay, seat->free_at_ns + pause_ns);
	seat->free_at_ns = replay->now_ns;

	if (status == 0 && access->kind == ACCESS_OPEN)
		scheduler_note_open(&replay->scheduler, demand_first_offset(replay->index, &file),
		                    &seen);
	else if (status == 0)
		status = begin_read(replay, seat, &file, &seen);
	if (status < 0)
		return status;

	replay->accesses[replay->access_count++] = seen;
	replay->planning_is_due |=
		replay->access_count == ACCESS_BATCH || planner_wants_at_once(&seen, false);
	if (seen.kind == ACCESS_READ || replay->planning_is_due)
		start_fetches(replay);
	return 0;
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
	while (!list_is_empty(&replay->scheduler.waiting))
		advance(replay, UINT64_MAX);
	return (struct replay_result){
		.elapsed_ns = replay->now_ns,
		.unaided_ns = replay->unaided_ns,
		.counters = scheduler_counters(&replay->scheduler, replay->now_ns),
		.requests = replay->device.requests,
		.seeks = replay->device.seeks,
		.bytes = replay->device.bytes,
		.capacity_bytes = replay->scheduler.blocks.capacity_bytes,
		.peak_bytes = replay->peak_bytes,
		.seek_bound = replay->scheduler.storage.seek_bound,
	};
}
