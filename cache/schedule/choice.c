#include "cache/schedule/choice.h"

#include "cache/schedule/prefetch.h"

#define MAX_FLIGHTS 64
#define MAX_SEEKING_FLIGHTS 8

/* A reader whose block is on its way costs two seeks. It gets one part in this many of the time. */
#define PATIENT_READER_SHARE 150

static void fetch_fill(struct scheduler *scheduler, struct fetch *fetch)
{
	struct block_table *blocks = &scheduler->blocks;

	while (!list_is_empty(&blocks->queue)) {
		struct block_entry *entry =
			CONTAINER_OF(blocks->queue.next, struct block_entry, link);

		if (!fetch_can_take(fetch, entry))
			return;
		if (!block_table_make_room_from_stale(blocks, entry->bytes) ||
		    !fetch_take(fetch, blocks, entry)) {
			scheduler_stop_fill(scheduler, -ENOSPC);
			return;
		}
		/* Laps begin here, so that they come last to what the fill has brought. */
		if (!scheduler->plans.laps.heap.count)
			scheduler->plans.laps.arm = fetch->offset + fetch->length;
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
			prefetch_windows(&scheduler->plans, fetch);
		else if (source == 1)
			prefetch_laps(&scheduler->plans, fetch);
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
	fetch->max_length = storage_profile_is_measuring(&scheduler->storage)
	                            ? storage_profile_probe(&scheduler->storage)
	                            : WHOLE_FILE_BYTES;
	fetch->fresh = demand->fresh;
	for (unsigned i = 0; i < count; i++) {
		struct block_entry *entry = demand->entries[i];

		if (!entry || entry->state != ENTRY_ABSENT)
			continue;
		if (!fetch_can_take(fetch, entry))
			break;
		if (!block_table_make_room(&scheduler->blocks, entry->bytes) && i >= demand->needed)
			break;
		if (!fetch_take(fetch, &scheduler->blocks, entry))
			break;
	}
	scheduler->bytes_since_reader = 0;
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
	    first_batch_includes(&scheduler->first_batch, demand->reader))
		return false;
	return demand->plan ||
	       (scheduler->fill == FILL_FOR_EPOCH && scheduler_is_filling(scheduler, now_ns));
}

static struct demand *first_demand(struct scheduler *scheduler, bool or_patient, uint64_t now_ns)
{
	LIST_FOR_EACH(link, &scheduler->waiting) {
		struct demand *demand = CONTAINER_OF(link, struct demand, link);

		if (demand_needs_any(demand, ENTRY_ABSENT) &&
		    (or_patient || !is_patient(scheduler, demand, now_ns)))
			return demand;
	}
	return NULL;
}

/* Whether the arm should stay where the readers have it. */
static bool readers_have_the_arm(const struct scheduler *scheduler, uint64_t now_ns)
{
	return now_ns < scheduler->first_batch.expected_until_ns ||
	       (scheduler->reader_flights && first_batch_is_running(&scheduler->first_batch));
}

void choice_make(struct scheduler *scheduler, struct fetch *fetch, uint64_t now_ns)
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
	    scheduler_fill_wants(scheduler, true) || prefetch_awaits_claims(&scheduler->plans))
		return;
	demand = first_demand(scheduler, true, now_ns);
	if (demand)
		fetch_demand(scheduler, demand, fetch);
}
