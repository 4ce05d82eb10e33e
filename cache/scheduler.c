#include "cache/scheduler.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

#define MAX_FLIGHTS 64
/* Enough to keep an arm moving, and few enough that a reader is not queued for long. */
#define MAX_SEEKING_FLIGHTS 8
#define SEEKING_FETCH_BYTES (2 * MIB)
#define SEEKING_FLIGHT_BYTES (3 * SEEKING_FETCH_BYTES)

/* A reader whose block is on its way costs two seeks. It gets one part in this many of the time. */
#define PATIENT_READER_SHARE 150
/* Reads by others that may come between two pages of one row. */
#define RESUMING_READS 64
#define FILL_PAUSE_NS (10 * NS_PER_S)

void scheduler_init(struct scheduler *scheduler, uint64_t image_bytes, bool remote)
{
	*scheduler = (struct scheduler){0};
	shelf_init(&scheduler->shelf, image_bytes);
	storage_profile_init(&scheduler->storage, remote);
	forecast_init(&scheduler->forecast, &scheduler->shelf, &scheduler->storage);
	list_init(&scheduler->waiting);
}

void scheduler_destroy(struct scheduler *scheduler)
{
	forecast_destroy(&scheduler->forecast);
	shelf_destroy(&scheduler->shelf);
}

void scheduler_set_memory(struct scheduler *scheduler, uint64_t bytes)
{
	struct shelf *shelf = &scheduler->shelf;
	uint64_t deep_bytes = CLAMP(bytes / 16, SEEKING_FLIGHT_BYTES,
	                            scheduler->storage.remote ? 128 * MIB : 16 * MIB);

	scheduler->flight_limit_bytes =
		scheduler->storage.seek_bound ? SEEKING_FLIGHT_BYTES : deep_bytes;
	shelf->capacity_bytes =
		MAX(bytes, 2 * scheduler->flight_limit_bytes) - scheduler->flight_limit_bytes;

	/* Room for what several workers are in the middle of reading. */
	shelf->recent_limit_bytes =
		MIN(MAX(8 * scheduler->demand_bytes, CLAMP(bytes / 128, 2 * MIB, 8 * MIB)),
	            shelf->capacity_bytes / 4);
	forecast_balance(&scheduler->forecast);
}

static void start_waiting(struct scheduler *scheduler, struct demand *demand, uint64_t now_ns)
{
	if (list_is_empty(&scheduler->waiting))
		scheduler->waiting_since_ns = now_ns;
	list_append(&scheduler->waiting, &demand->link);
	demand->start_ns = now_ns;
}

static void stop_waiting(struct scheduler *scheduler, struct demand *demand, uint64_t now_ns)
{
	list_remove(&demand->link);
	scheduler->counters.reader_wait_ns += now_ns - demand->start_ns;
	scheduler->last_read_ns = now_ns;
	if (list_is_empty(&scheduler->waiting))
		scheduler->counters.wait_ns += now_ns - scheduler->waiting_since_ns;

	/* The leader's next read follows at once. Any other request would cost it two seeks. */
	if (demand->reader.process == scheduler->leader.process &&
	    scheduler->leader.reads < scheduler->leader.allowance &&
	    !(demand->plan && demand->plan->sequential))
		scheduler->leader.expected_until_ns =
			now_ns + storage_profile_seek_ns(&scheduler->storage);
}

static bool needs_any(const struct demand *demand, enum entry_state state)
{
	for (unsigned i = 0; i < demand->needed; i++)
		if (demand->entries[i] && demand->entries[i]->state == state)
			return true;
	return false;
}

static bool is_served(const struct demand *demand)
{
	return demand->status < 0 ||
	       !(needs_any(demand, ENTRY_ABSENT) || needs_any(demand, ENTRY_LOADING));
}

/* A DataLoader's first batch comes from its first worker, which has the lowest pid. */
static void follow_leader(struct scheduler *scheduler, uint32_t process)
{
	if (scheduler->leader.allowance && scheduler->leader.reads > scheduler->leader.allowance)
		return;
	if (process != scheduler->leader.process) {
		if (process > scheduler->leader.process && scheduler->leader.reads &&
		    ++scheduler->leader.reads_by_others < 8)
			return;
		scheduler->leader.process = process;
		scheduler->leader.reads = 0;
	}
	scheduler->leader.reads++;
	scheduler->leader.reads_by_others = 0;
	scheduler->leader.expected_until_ns = 0;
}

/*
 * A long stream would keep the user from seeing training start. So one batch is read first, seek
 * by seek. Its size is unknown: allow the power of two that costs about a tenth of the stream.
 */
static void allow_first_batch(struct scheduler *scheduler, uint64_t stream_bytes)
{
	double stream_ns = (double)stream_bytes / (double)scheduler->storage.bytes_per_s * NS_PER_S;
	double reads = stream_ns / 10 / (double)storage_profile_seek_ns(&scheduler->storage);

	if (scheduler->leader.allowance)
		return;
	scheduler->leader.allowance = stream_ns < 1.5 * NS_PER_S ? 1 : 64;
	while (scheduler->leader.allowance > 1 && scheduler->leader.allowance < 1024 &&
	       2 * scheduler->leader.allowance <= reads)
		scheduler->leader.allowance *= 2;
}

void scheduler_note_open(struct scheduler *scheduler, uint64_t offset, struct access *access)
{
	const struct entry *entry = shelf_find(&scheduler->shelf, offset);
	struct reader reader = {access->process, access->parent};

	scheduler->counters.opens++;
	access->missed = offset != NO_OFFSET && (!entry || entry->state != ENTRY_READY);
	access->predicted = entry && (forecast_expects(entry, reader) ||
	                              (entry->rack == RACK_RECENT && entry->expected));
}

static struct entry *hold_block(struct scheduler *scheduler, struct demand *demand, unsigned i)
{
	const struct block *block = &demand->pieces[i].block;

	if (block->codec == CODEC_HOLE)
		return NULL;

	struct entry *entry = shelf_get(&scheduler->shelf, block->offset, block->stored_bytes);

	if (!entry || entry->bytes != block->stored_bytes) {
		demand->status = entry ? -EIO : -ENOMEM;
		return NULL;
	}
	entry->holds++;
	return entry;
}

static void note_read(struct scheduler *scheduler, struct demand *demand, struct entry *entry)
{
	bool rested = entry->rack == RACK_SPARE || entry->rack == RACK_PROVEN;

	/* A second read of part of a block counts as its first did. */
	bool repeated = entry->rack == RACK_RECENT;
	bool resumes = demand->offset > 0 && entry->reader == demand->reader.process &&
	               (uint32_t)scheduler->counters.reads - entry->read_number < RESUMING_READS;

	entry->reader = demand->reader.process;
	entry->read_number = scheduler->counters.reads;

	shelf_settle(&scheduler->shelf, entry);

	struct plan *plan = forecast_redeem(&scheduler->forecast, entry, demand->reader, resumes);

	if (plan) {
		demand->plan = plan;
		entry->expected = true;
		entry->proven = false;
	} else if (!repeated && !resumes) {
		entry->expected = false;
		entry->proven |= rested;
	}
	demand->predicted |= entry->expected;
	scheduler->shelf.now += repeated ? 0 : entry->bytes;
}

void scheduler_begin_demand(struct scheduler *scheduler, struct demand *demand, uint64_t now_ns)
{
	uint64_t bytes = 0;

	demand->status = 0;
	demand->predicted = false;
	demand->exact = demand->fresh;
	demand->plan = NULL;
	list_init(&demand->link);
	for (unsigned i = 0; i < demand->needed; i++) {
		demand->entries[i] = hold_block(scheduler, demand, i);
		if (demand->entries[i])
			note_read(scheduler, demand, demand->entries[i]);
	}
	demand->missed = !is_served(demand);
	if (!demand->missed || demand->plan)
		demand->count = demand->needed;
	for (unsigned i = demand->needed; i < demand->count; i++) {
		demand->entries[i] = hold_block(scheduler, demand, i);
		if (demand->entries[i])
			shelf_settle(&scheduler->shelf, demand->entries[i]);
		bytes += demand->pieces[i].block.stored_bytes;
	}

	scheduler->last_read_ns = now_ns;
	scheduler->counters.reads++;
	scheduler->counters.read_bytes += demand->length;
	scheduler->counters.hits += !demand->missed;
	scheduler->counters.predicted_reads += demand->predicted;
	scheduler->demand_bytes =
		MAX(bytes, scheduler->demand_bytes - scheduler->demand_bytes / 1024);
	if (demand->missed) {
		follow_leader(scheduler, demand->reader.process);
		start_waiting(scheduler, demand, now_ns);
	}
}

void scheduler_end_demand(struct scheduler *scheduler, struct demand *demand, uint64_t now_ns)
{
	if (demand_is_waiting(demand))
		stop_waiting(scheduler, demand, now_ns);
	for (unsigned i = 0; i < demand->count; i++) {
		struct entry *entry = demand->entries[i];

		if (entry) {
			entry->holds--;
			entry->touched = entry->state != ENTRY_ABSENT;
			shelf_settle(&scheduler->shelf, entry);
		}
	}
}

static void stop_fill(struct scheduler *scheduler, int status)
{
	LIST_FOR_EACH(link, &scheduler->shelf.queue) {
		struct entry *entry = CONTAINER_OF(link, struct entry, link);

		shelf_unqueue(&scheduler->shelf, entry);
		shelf_settle(&scheduler->shelf, entry);
	}
	scheduler->fill = FILL_OFF;
	scheduler->fill_has_more = false;
	scheduler->fill_status = status;
}

void scheduler_add_plan(struct scheduler *scheduler, struct plan *plan)
{
	if (!plan->sequential || plan->is_certain) {
		if (scheduler->fill == FILL_FOR_EPOCH)
			stop_fill(scheduler, 0);
		allow_first_batch(scheduler, scheduler->shelf.capacity_bytes);
	}
	forecast_add(&scheduler->forecast, plan);
}

void scheduler_remove_plan(struct scheduler *scheduler, struct plan *plan)
{
	LIST_FOR_EACH(link, &scheduler->waiting) {
		struct demand *demand = CONTAINER_OF(link, struct demand, link);

		if (demand->plan == plan)
			demand->plan = NULL;
	}
	scheduler->counters.wrong_orders += plan->outcome == PLAN_WRONG;
	forecast_remove(&scheduler->forecast, plan);
	if (plan->followed) {
		memmove(scheduler->ended + 1, scheduler->ended,
		        sizeof(scheduler->ended) - sizeof(scheduler->ended[0]));
		scheduler->ended[0] = plan_describe(plan);
	}
}

void scheduler_start_fill(struct scheduler *scheduler, enum fill_state fill,
                          uint64_t expected_bytes)
{
	stop_fill(scheduler, 0);
	scheduler->fill = fill;
	scheduler->fill_has_more = true;
	if (fill == FILL_ON_REQUEST)
		scheduler->shelf.now += scheduler->shelf.stale_after;
	else
		allow_first_batch(scheduler, MIN(expected_bytes, scheduler->shelf.capacity_bytes));
}

bool scheduler_fill_wants(const struct scheduler *scheduler, bool urgent)
{
	uint64_t enough_bytes = scheduler->flight_limit_bytes * (urgent ? 2 : 3) / 2;

	return scheduler->fill_has_more && scheduler->shelf.queued_bytes < enough_bytes;
}

bool scheduler_is_filling(const struct scheduler *scheduler, uint64_t now_ns)
{
	if (scheduler->fill == FILL_FOR_EPOCH)
		return !list_is_empty(&scheduler->waiting) ||
		       now_ns - scheduler->last_read_ns < FILL_PAUSE_NS;
	return scheduler->fill == FILL_ON_REQUEST;
}

bool scheduler_needs_planner(const struct scheduler *scheduler)
{
	return scheduler_fill_wants(scheduler, true) ||
	       forecast_needs_tending(&scheduler->forecast);
}

static void fetch_fill(struct scheduler *scheduler, struct fetch *fetch)
{
	struct shelf *shelf = &scheduler->shelf;

	while (!list_is_empty(&shelf->queue)) {
		struct entry *entry = CONTAINER_OF(shelf->queue.next, struct entry, link);

		if (!fetch_can_take(fetch, entry))
			return;
		if (!shelf_make_room_from_stale(shelf, entry->bytes) ||
		    !fetch_take(fetch, shelf, entry)) {
			stop_fill(scheduler, -ENOSPC);
			return;
		}
		/* Laps begin here, so that they come last to what the fill has brought. */
		if (!scheduler->forecast.laps.heap.count)
			scheduler->forecast.laps.arm = fetch->offset + fetch->length;
	}
}

static bool has_room_in_flight(const struct scheduler *scheduler, uint64_t bytes)
{
	return scheduler->flights == 0 ||
	       (scheduler->flights < MAX_FLIGHTS &&
	        scheduler->flight_bytes + bytes <= scheduler->flight_limit_bytes);
}

/* Windows, laps and the fill take turns of several fetches, so that seeks between them are few. */
static void fetch_ahead(struct scheduler *scheduler, struct fetch *fetch, uint64_t now_ns)
{
	const unsigned sources = 3, fetches_per_turn = 8;

	for (unsigned tried = 0; tried < sources; tried++) {
		unsigned source = scheduler->turn / fetches_per_turn % sources;

		fetch->purpose = source == 2 ? FETCH_FILL : FETCH_PLANNED;
		if (source == 0)
			forecast_fetch_windows(&scheduler->forecast, fetch);
		else if (source == 1)
			forecast_fetch_laps(&scheduler->forecast, fetch);
		else if (scheduler_is_filling(scheduler, now_ns))
			fetch_fill(scheduler, fetch);

		if (fetch->length) {
			scheduler->turn++;
			scheduler->bytes_since_reader += MAX(fetch->length, fetch->max_gap);
			return;
		}
		scheduler->turn = (source + 1) * fetches_per_turn;
	}
}

static void fetch_demand(struct scheduler *scheduler, struct demand *demand, struct fetch *fetch)
{
	unsigned count = demand->exact ? demand->needed : demand->count;

	fetch->purpose = demand->exact ? FETCH_EXACT : FETCH_FOR_READER;
	fetch->max_length = WHOLE_FILE_BYTES;
	fetch->fresh = demand->fresh;
	for (unsigned i = 0; i < count; i++) {
		struct entry *entry = demand->entries[i];

		if (!entry || entry->state != ENTRY_ABSENT)
			continue;
		if (!fetch_can_take(fetch, entry))
			break;
		if (!shelf_make_room(&scheduler->shelf, entry->bytes) && i >= demand->needed)
			break;
		if (!fetch_take(fetch, &scheduler->shelf, entry))
			break;
	}
	scheduler->bytes_since_reader = 0;
}

static bool leader_has_priority(const struct scheduler *scheduler)
{
	return scheduler->leader.reads <= scheduler->leader.allowance;
}

/* Whether a reader had better wait for the arm to come by than pull it away. */
static bool is_patient(const struct scheduler *scheduler, const struct demand *demand,
                       uint64_t now_ns)
{
	if (!scheduler->storage.seek_bound || demand->exact)
		return false;
	if (demand->plan && demand->plan->sequential)
		return true;
	if (storage_profile_is_measuring(&scheduler->storage) ||
	    (demand->reader.process == scheduler->leader.process && leader_has_priority(scheduler)))
		return false;
	return demand->plan ||
	       (scheduler->fill == FILL_FOR_EPOCH && scheduler_is_filling(scheduler, now_ns));
}

static struct demand *first_demand(struct scheduler *scheduler, bool or_patient, uint64_t now_ns)
{
	LIST_FOR_EACH(link, &scheduler->waiting) {
		struct demand *demand = CONTAINER_OF(link, struct demand, link);

		if (needs_any(demand, ENTRY_ABSENT) &&
		    (or_patient || !is_patient(scheduler, demand, now_ns)))
			return demand;
	}
	return NULL;
}

/* Whether the arm should stay where the readers have it. */
static bool readers_have_the_arm(const struct scheduler *scheduler, uint64_t now_ns)
{
	return now_ns < scheduler->leader.expected_until_ns ||
	       (scheduler->reader_flights && leader_has_priority(scheduler));
}

static void choose_fetch(struct scheduler *scheduler, struct fetch *fetch, uint64_t now_ns)
{
	bool seek_bound = scheduler->storage.seek_bound;
	uint64_t patient_turn_bytes = 2 * fetch->max_gap * PATIENT_READER_SHARE;
	struct demand *demand = first_demand(scheduler, false, now_ns);

	if (demand && scheduler->flights && storage_profile_is_measuring(&scheduler->storage))
		return;
	if (!demand && scheduler->bytes_since_reader >= patient_turn_bytes)
		demand = first_demand(scheduler, true, now_ns);
	if (demand) {
		if (has_room_in_flight(scheduler, 0))
			fetch_demand(scheduler, demand, fetch);
		return;
	}

	if (seek_bound &&
	    (scheduler->flights >= MAX_SEEKING_FLIGHTS || readers_have_the_arm(scheduler, now_ns)))
		return;
	if (!has_room_in_flight(scheduler, fetch->max_length))
		return;
	fetch_ahead(scheduler, fetch, now_ns);

	/* With nothing to fetch ahead, now or in a moment, patience serves no purpose. */
	if (fetch->length || scheduler->flights > scheduler->reader_flights ||
	    scheduler_fill_wants(scheduler, true) || forecast_awaits_claims(&scheduler->forecast))
		return;
	demand = first_demand(scheduler, true, now_ns);
	if (demand)
		fetch_demand(scheduler, demand, fetch);
}

static bool is_for_reader(const struct fetch *fetch)
{
	return fetch->purpose == FETCH_FOR_READER || fetch->purpose == FETCH_EXACT;
}

static void fail_demands(struct scheduler *scheduler, const struct fetch *fetch, int status)
{
	/* A bad sector concerns one file. These concern them all, and have been retried enough. */
	bool general = status == -ETIMEDOUT || status == -ESTALE || status == -ECANCELED ||
	               status == -ENOMEM;

	LIST_FOR_EACH(link, &scheduler->waiting) {
		struct demand *demand = CONTAINER_OF(link, struct demand, link);

		for (unsigned i = 0; i < demand->needed; i++) {
			const struct entry *entry = demand->entries[i];

			if (!entry || entry->state != ENTRY_ABSENT ||
			    entry->offset.key - fetch->offset >= fetch->length)
				continue;
			if (general || (demand->exact && fetch->purpose == FETCH_EXACT))
				demand->status = status;
			demand->exact = true;
			break;
		}
	}
	if (fetch->purpose == FETCH_FILL && general)
		stop_fill(scheduler, status);
	else if (fetch->purpose == FETCH_FILL)
		scheduler->fill_status = status;
}

bool scheduler_next_fetch(struct scheduler *scheduler, struct fetch *fetch, uint64_t now_ns)
{
	uint64_t deep_fetch_bytes = CLAMP(scheduler->flight_limit_bytes / 16, MIB, 8 * MIB);

	*fetch = (struct fetch){
		.max_length =
			scheduler->storage.seek_bound ? SEEKING_FETCH_BYTES : deep_fetch_bytes,
		.max_gap = storage_profile_gap_bytes(&scheduler->storage),
	};

	/* A loader that is waiting for us has not paused. */
	LIST_FOR_EACH(link, &scheduler->waiting) {
		struct plan *plan = CONTAINER_OF(link, struct demand, link)->plan;

		if (plan)
			plan->last_read = scheduler->forecast.reads;
	}
	if (!scheduler->fill_has_more && list_is_empty(&scheduler->shelf.queue))
		scheduler->fill = FILL_OFF;

	if (scheduler->shelf.used_bytes > scheduler->shelf.capacity_bytes)
		forecast_balance(&scheduler->forecast);
	choose_fetch(scheduler, fetch, now_ns);
	if (!fetch->length)
		return false;

	fetch->timing =
		storage_profile_start(&scheduler->storage, fetch->offset, fetch->length, now_ns);
	scheduler->flights++;
	scheduler->flight_bytes += fetch->length;
	scheduler->reader_flights += is_for_reader(fetch);
	scheduler->fill_flights += fetch->purpose == FETCH_FILL;
	return true;
}

uint64_t scheduler_deadline_ns(const struct scheduler *scheduler, uint64_t now_ns)
{
	uint64_t until_ns = scheduler->leader.expected_until_ns;

	return scheduler->storage.seek_bound && until_ns > now_ns ? until_ns : UINT64_MAX;
}

void scheduler_end_fetch(struct scheduler *scheduler, struct fetch *fetch, int status,
                         uint64_t now_ns)
{
	scheduler->flights--;
	scheduler->flight_bytes -= fetch->length;
	scheduler->reader_flights -= is_for_reader(fetch);
	scheduler->fill_flights -= fetch->purpose == FETCH_FILL;
	storage_profile_finish(&scheduler->storage, &fetch->timing, now_ns);

	for (size_t i = 0; i < fetch->entries.count; i++) {
		struct entry *entry = fetch->entries.items[i];

		entry->state = ENTRY_READY;
		if (status < 0)
			shelf_drop_data(&scheduler->shelf, entry);
		shelf_settle(&scheduler->shelf, entry);
	}
	if (status < 0)
		fail_demands(scheduler, fetch, status);
	LIST_FOR_EACH(link, &scheduler->waiting) {
		struct demand *demand = CONTAINER_OF(link, struct demand, link);

		if (is_served(demand))
			stop_waiting(scheduler, demand, now_ns);
	}
	free(fetch->entries.items);
}

struct read_counters scheduler_counters(const struct scheduler *scheduler, uint64_t now_ns)
{
	struct read_counters counters = scheduler->counters;

	if (!list_is_empty(&scheduler->waiting))
		counters.wait_ns += now_ns - scheduler->waiting_since_ns;
	return counters;
}
