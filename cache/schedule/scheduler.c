#include "cache/schedule/scheduler.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cache/schedule/choice.h"

/* Enough to keep an arm moving, and little enough that a reader is not queued for long. */
#define SEEKING_FETCH_BYTES (2 * MIB)
#define SEEKING_FLIGHT_BYTES (3 * SEEKING_FETCH_BYTES)

/* Reads by others that may come between two pages of one row. */
#define RESUMING_READS 64
#define FILL_PAUSE_NS (10 * NS_PER_S)

void scheduler_init(struct scheduler *scheduler, uint64_t image_bytes, bool remote)
{
	*scheduler = (struct scheduler){.leaders.image_bytes = image_bytes};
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
	if (!(demand->plan && demand->plan->sequential))
		leaders_note_served(&scheduler->leaders, demand->reader.process,
		                    now_ns + storage_profile_seek_ns(&scheduler->storage));
}

static bool is_served(const struct demand *demand)
{
	return demand->status < 0 ||
	       !(demand_needs_any(demand, ENTRY_ABSENT) || demand_needs_any(demand, ENTRY_LOADING));
}

void scheduler_note_open(struct scheduler *scheduler, uint64_t offset, struct access *access)
{
	const struct entry *entry = shelf_find(&scheduler->shelf, offset);
	struct requester reader = {access->process, access->parent};

	scheduler->counters.opens++;
	access->missed = offset != NO_OFFSET && (!entry || entry->state != ENTRY_READY);
	access->predicted = entry && (forecast_expects(entry, reader) ||
	                              (entry->rack == RACK_RECENT && entry->expected));
}

/* A read goes where its claim is, or else where the data are. */
static int appeal(struct shelf *shelf, const struct piece *piece, struct requester reader)
{
	const struct entry *entry = shelf_find(shelf, piece_key(piece));

	return !entry ? 0 : forecast_expects(entry, reader) ? 2 : entry->state != ENTRY_ABSENT;
}

static bool prefers_slices(struct shelf *shelf, const struct demand *demand,
                           const struct piece *whole)
{
	if (!shelf->slice_count || !piece_can_be_sliced(whole))
		return false;

	uint64_t end = MIN(piece_end(whole), demand->offset + demand->length);
	int whole_appeal = appeal(shelf, whole, demand->reader);

	for (uint64_t at = MAX(whole->offset, demand->offset); at < end;) {
		struct piece slice = piece_slice(whole, at);

		if (appeal(shelf, &slice, demand->reader) > whole_appeal)
			return true;
		at = piece_end(&slice);
	}
	return false;
}

static struct entry *hold_piece(struct scheduler *scheduler, struct demand *demand, unsigned i)
{
	const struct piece *piece = &demand->pieces[i];

	if (piece->block.codec == CODEC_HOLE)
		return NULL;

	struct entry *entry = shelf_get(&scheduler->shelf, piece);

	if (!entry || !entry_holds(entry, piece)) {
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
		if (prefers_slices(&scheduler->shelf, demand, &demand->pieces[i]))
			demand_slice(demand, i);
		demand->entries[i] = hold_piece(scheduler, demand, i);
		if (demand->entries[i])
			note_read(scheduler, demand, demand->entries[i]);
	}
	demand->missed = !is_served(demand);
	if (!demand->missed || demand->plan)
		demand->count = demand->needed;
	for (unsigned i = demand->needed; i < demand->count; i++) {
		demand->entries[i] = hold_piece(scheduler, demand, i);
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
		leaders_note_miss(&scheduler->leaders, demand->reader);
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

void scheduler_stop_fill(struct scheduler *scheduler, int status)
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
	if (plan_is_lasting(plan)) {
		if (scheduler->fill == FILL_FOR_EPOCH)
			scheduler_stop_fill(scheduler, 0);
		leaders_allow_batch(&scheduler->leaders, &scheduler->storage,
		                    scheduler->shelf.capacity_bytes);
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
	scheduler_stop_fill(scheduler, 0);
	scheduler->fill = fill;
	scheduler->fill_has_more = true;
	if (fill == FILL_ON_REQUEST)
		scheduler->shelf.now += scheduler->shelf.stale_after;
	else
		leaders_allow_batch(&scheduler->leaders, &scheduler->storage,
		                    MIN(expected_bytes, scheduler->shelf.capacity_bytes));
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
			    entry_start(entry) - fetch->offset >= fetch->length)
				continue;
			if (general || (demand->exact && fetch->purpose == FETCH_EXACT))
				demand->status = status;
			demand->exact = true;
			break;
		}
	}
	if (fetch->purpose == FETCH_FILL && general)
		scheduler_stop_fill(scheduler, status);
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
			forecast_note_activity(&scheduler->forecast, plan);
	}
	if (!scheduler->fill_has_more && list_is_empty(&scheduler->shelf.queue))
		scheduler->fill = FILL_OFF;

	if (scheduler->shelf.used_bytes > scheduler->shelf.capacity_bytes)
		forecast_balance(&scheduler->forecast);
	choice_make(scheduler, fetch, now_ns);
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
	uint64_t until_ns = scheduler->leaders.expected_until_ns;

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
