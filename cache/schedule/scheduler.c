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
	*scheduler = (struct scheduler){.first_batch.image_bytes = image_bytes};
	block_table_init(&scheduler->blocks, image_bytes);
	storage_profile_init(&scheduler->storage, remote);
	plan_set_init(&scheduler->plans, &scheduler->blocks, &scheduler->storage);
	list_init(&scheduler->waiting);
}

void scheduler_destroy(struct scheduler *scheduler)
{
	plan_set_destroy(&scheduler->plans);
	block_table_destroy(&scheduler->blocks);
}

void scheduler_set_memory(struct scheduler *scheduler, uint64_t bytes)
{
	struct block_table *blocks = &scheduler->blocks;
	uint64_t deep_bytes = CLAMP(bytes / 16, SEEKING_FLIGHT_BYTES,
	                            scheduler->storage.remote ? 128 * MIB : 16 * MIB);

	scheduler->flight_limit_bytes =
		scheduler->storage.seek_bound ? SEEKING_FLIGHT_BYTES : deep_bytes;
	blocks->capacity_bytes =
		MAX(bytes, 2 * scheduler->flight_limit_bytes) - scheduler->flight_limit_bytes;

	/* Room for what several workers are in the middle of reading. */
	blocks->recent_limit_bytes =
		MIN(MAX(8 * scheduler->demand_bytes, CLAMP(bytes / 128, 2 * MIB, 8 * MIB)),
	            blocks->capacity_bytes / 4);
	plan_set_balance(&scheduler->plans);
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
		first_batch_note_served(&scheduler->first_batch, demand->reader.process,
		                        now_ns + storage_profile_seek_ns(&scheduler->storage));
}

static bool is_served(const struct demand *demand)
{
	return demand->status < 0 ||
	       !(demand_needs_any(demand, ENTRY_ABSENT) || demand_needs_any(demand, ENTRY_LOADING));
}

void scheduler_note_open(struct scheduler *scheduler, uint64_t offset, struct access *access)
{
	const struct block_entry *entry = block_table_find(&scheduler->blocks, offset);
	struct requester reader = {access->process, access->parent};

	scheduler->counters.opens++;
	access->missed = offset != NO_OFFSET && (!entry || entry->state != ENTRY_READY);
	access->predicted = entry && (plan_set_expects(entry, reader) ||
	                              (entry->rack == RACK_RECENT && entry->expected));
}

/* A read goes where its claim is, or else where the data are. */
static int appeal(struct block_table *blocks, const struct piece *piece, struct requester reader)
{
	const struct block_entry *entry = block_table_find(blocks, piece_key(piece));

	return !entry ? 0 : plan_set_expects(entry, reader) ? 2 : entry->state != ENTRY_ABSENT;
}

static bool prefers_slices(struct block_table *blocks, const struct demand *demand,
                           const struct piece *whole)
{
	if (!blocks->slice_count || !piece_can_be_sliced(whole))
		return false;

	uint64_t end = MIN(piece_end(whole), demand->offset + demand->length);
	int whole_appeal = appeal(blocks, whole, demand->reader);

	for (uint64_t at = MAX(whole->offset, demand->offset); at < end;) {
		struct piece slice = piece_slice(whole, at);

		if (appeal(blocks, &slice, demand->reader) > whole_appeal)
			return true;
		at = piece_end(&slice);
	}
	return false;
}

static struct block_entry *hold_piece(struct scheduler *scheduler, struct demand *demand,
                                      unsigned i)
{
	const struct piece *piece = &demand->pieces[i];

	if (piece->block.codec == CODEC_HOLE)
		return NULL;

	struct block_entry *entry = block_table_get(&scheduler->blocks, piece);

	if (!entry || !entry_holds(entry, piece)) {
		demand->status = entry ? -EIO : -ENOMEM;
		return NULL;
	}
	entry->holds++;
	return entry;
}

static void note_read(struct scheduler *scheduler, struct demand *demand, struct block_entry *entry)
{
	bool rested = entry->rack == RACK_SPARE || entry->rack == RACK_PROVEN;

	/* A second read of part of a block counts as its first did. */
	bool repeated = entry->rack == RACK_RECENT;
	bool resumes = demand->offset > 0 && entry->reader == demand->reader.process &&
	               (uint32_t)scheduler->counters.reads - entry->read_number < RESUMING_READS;

	entry->reader = demand->reader.process;
	entry->read_number = scheduler->counters.reads;

	block_table_settle(&scheduler->blocks, entry);

	struct plan *plan = plan_set_consume(&scheduler->plans, entry, demand->reader, resumes);

	if (plan) {
		demand->plan = plan;
		entry->expected = true;
		entry->proven = false;
	} else if (!repeated && !resumes) {
		entry->expected = false;
		entry->proven |= rested;
	}
	demand->predicted |= entry->expected;
	scheduler->blocks.now += repeated ? 0 : entry->bytes;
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
		if (prefers_slices(&scheduler->blocks, demand, &demand->pieces[i]))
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
			block_table_settle(&scheduler->blocks, demand->entries[i]);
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
		first_batch_note_miss(&scheduler->first_batch, demand->reader);
		start_waiting(scheduler, demand, now_ns);
	}
}

void scheduler_end_demand(struct scheduler *scheduler, struct demand *demand, uint64_t now_ns)
{
	if (demand_is_waiting(demand))
		stop_waiting(scheduler, demand, now_ns);
	for (unsigned i = 0; i < demand->count; i++) {
		struct block_entry *entry = demand->entries[i];

		if (entry) {
			entry->holds--;
			entry->touched = entry->state != ENTRY_ABSENT;
			block_table_settle(&scheduler->blocks, entry);
		}
	}
}

void scheduler_stop_fill(struct scheduler *scheduler, int status)
{
	LIST_FOR_EACH(link, &scheduler->blocks.queue) {
		struct block_entry *entry = CONTAINER_OF(link, struct block_entry, link);

		block_table_unqueue(&scheduler->blocks, entry);
		block_table_settle(&scheduler->blocks, entry);
	}
	scheduler->fill = FILL_OFF;
	scheduler->fill_has_more = false;
	scheduler->fill_status = status;
}

void scheduler_add_plan(struct scheduler *scheduler, struct plan *plan)
{
	if (plan_spans_epoch(plan)) {
		if (scheduler->fill == FILL_FOR_EPOCH)
			scheduler_stop_fill(scheduler, 0);
		first_batch_begin(&scheduler->first_batch, &scheduler->storage,
		                  scheduler->blocks.capacity_bytes);
	}
	plan_set_add(&scheduler->plans, plan);
}

void scheduler_remove_plan(struct scheduler *scheduler, struct plan *plan)
{
	LIST_FOR_EACH(link, &scheduler->waiting) {
		struct demand *demand = CONTAINER_OF(link, struct demand, link);

		if (demand->plan == plan)
			demand->plan = NULL;
	}
	scheduler->counters.wrong_orders += plan->outcome == PLAN_WRONG;
	plan_set_remove(&scheduler->plans, plan);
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
		scheduler->blocks.now += scheduler->blocks.stale_after;
	else
		first_batch_begin(&scheduler->first_batch, &scheduler->storage,
		                  MIN(expected_bytes, scheduler->blocks.capacity_bytes));
}

bool scheduler_fill_wants(const struct scheduler *scheduler, bool urgent)
{
	uint64_t enough_bytes = scheduler->flight_limit_bytes * (urgent ? 2 : 3) / 2;

	return scheduler->fill_has_more && scheduler->blocks.queued_bytes < enough_bytes;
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
	return scheduler_fill_wants(scheduler, true) || plan_set_needs_tending(&scheduler->plans);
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
			const struct block_entry *entry = demand->entries[i];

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
			plan_set_note_activity(&scheduler->plans, plan);
	}
	if (!scheduler->fill_has_more && list_is_empty(&scheduler->blocks.queue))
		scheduler->fill = FILL_OFF;

	if (scheduler->blocks.used_bytes > scheduler->blocks.capacity_bytes)
		plan_set_balance(&scheduler->plans);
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
	uint64_t until_ns = scheduler->first_batch.expected_until_ns;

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
		struct block_entry *entry = fetch->entries.items[i];

		entry->state = ENTRY_READY;
		if (status < 0)
			block_table_drop_data(&scheduler->blocks, entry);
		block_table_settle(&scheduler->blocks, entry);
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
