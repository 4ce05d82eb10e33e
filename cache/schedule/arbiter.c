#include "cache/schedule/arbiter.h"

#include "base/clock.h"
#include "cache/schedule/prefetch.h"

#define MAX_FLIGHTS 64
/* Each brings one file, and S3 allows a prefix 5,500 a second. */
#define MAX_LOOSE_REMOTE_FLIGHTS 128
#define MAX_SEEKING_FLIGHTS 8
/* Enough to keep an arm moving, and little enough that a reader is not queued for long. */
#define SEEKING_FETCH_BYTES (2 * MIB)
#define SEEKING_FLIGHT_BYTES (3 * SEEKING_FETCH_BYTES)

#define FILL_PAUSE_NS (10 * NS_PER_S)
/* Quicker storage would be done before the read came, which would hide the miss from the planner.
 */
#define LEAST_HIDDEN_REQUEST_NS (NS_PER_MS / 2)

#define COPY_FETCH_BYTES (4 * MIB)
/* Reads pay for the copy, so that a glance at a huge image does not download it. */
#define COPIED_PER_BYTE_READ 32

uint64_t arbiter_set_memory(struct arbiter *arbiter, const struct budget *budget)
{
	uint64_t bytes = budget->scheduler_bytes;
	const struct storage_profile *storage = arbiter->storage;
	uint64_t deep_bytes = CLAMP(MIN(bytes / 16, budget->buffer_bytes), SEEKING_FLIGHT_BYTES,
	                            storage->remote ? 128 * MIB : 16 * MIB);

	arbiter->flight_limit_bytes = storage->seek_bound ? SEEKING_FLIGHT_BYTES : deep_bytes;

	uint64_t buffer_bytes = arbiter_buffer_bytes(arbiter);

	return MAX(bytes, buffer_bytes + arbiter->flight_limit_bytes) - buffer_bytes;
}

static uint64_t copy_limit_bytes(const struct arbiter *arbiter)
{
	if (arbiter->fill->progress.tiers != TIER_DISK)
		return 0;
	return COPY_FETCH_BYTES * (arbiter->storage->remote ? 4 : 2);
}

uint64_t arbiter_buffer_bytes(const struct arbiter *arbiter)
{
	return arbiter->flight_limit_bytes + copy_limit_bytes(arbiter);
}

static unsigned flights_ahead(const struct arbiter *arbiter)
{
	return arbiter->flights[FETCH_PLANNED].count + arbiter->flights[FETCH_FILL].count;
}

unsigned arbiter_flight_count(const struct arbiter *arbiter)
{
	unsigned count = 0;

	for (enum fetch_purpose purpose = 0; purpose < FETCH_PURPOSES; purpose++)
		count += arbiter->flights[purpose].count;
	return count;
}

bool arbiter_wants_fill(const struct arbiter *arbiter, bool urgent)
{
	return fill_wants_pieces(arbiter->fill,
	                         arbiter_buffer_bytes(arbiter) * (urgent ? 2 : 3) / 2);
}

bool arbiter_is_filling(const struct arbiter *arbiter, uint64_t now_ns)
{
	const struct fill *fill = arbiter->fill;

	return fill->progress.tiers & TIER_MEMORY && (fill->has_more || fill->queued_bytes) &&
	       (fill->is_warm || demands_idle_ns(arbiter->demands, now_ns) < FILL_PAUSE_NS);
}

static bool has_room_in_flight(const struct arbiter *arbiter, uint64_t bytes)
{
	const struct flights *flights = arbiter->flights;
	unsigned count = flights[FETCH_DEMAND].count + flights_ahead(arbiter);
	unsigned most = arbiter->is_loose && arbiter->storage->remote ? MAX_LOOSE_REMOTE_FLIGHTS
	                                                              : MAX_FLIGHTS;

	bytes += flights[FETCH_DEMAND].bytes + flights[FETCH_PLANNED].bytes +
	         flights[FETCH_FILL].bytes;
	return count == 0 || (count < most && bytes <= arbiter->flight_limit_bytes);
}

/* Windows, laps and the fill take turns of several fetches, so that seeks between them are few. */
static void fetch_ahead(struct arbiter *arbiter, struct fetch *fetch, uint64_t now_ns)
{
	const unsigned sources = 3, fetches_per_turn = 8;
	struct elevator *laps = &arbiter->plans->laps;

	for (unsigned tried = 0; tried < sources; tried++) {
		unsigned source = arbiter->turn / fetches_per_turn % sources;

		fetch->terms.purpose = source == 2 ? FETCH_FILL : FETCH_PLANNED;
		if (source == 0)
			prefetch_windows(arbiter->plans, fetch);
		else if (source == 1)
			prefetch_laps(arbiter->plans, fetch);
		else if (arbiter_is_filling(arbiter, now_ns))
			fill_take(arbiter->fill, fetch);

		/* Laps begin here, so that they come last to what the fill has brought. */
		if (source == 2 && fetch->length && !laps->heap.count)
			elevator_move(laps, fetch->offset + fetch->length);
		if (fetch->length) {
			arbiter->turn++;
			return;
		}
		arbiter->turn = (source + 1) * fetches_per_turn;
	}
}

static void fetch_demand(struct arbiter *arbiter, const struct demand *demand, struct fetch *fetch)
{
	unsigned count = demand->is_exact ? demand->needed : demand->count;

	fetch->terms.purpose = FETCH_DEMAND;
	fetch->terms.is_exact = demand->is_exact;
	fetch->terms.is_retry = demand->is_retry;
	fetch->terms.max_length = storage_profile_is_measuring(arbiter->storage)
	                                  ? storage_profile_time_read(arbiter->storage)
	                                  : WHOLE_FILE_BYTES;
	for (unsigned i = 0; i < count; i++) {
		struct block_entry *entry = demand->entries[i];

		if (!entry || entry->state != BLOCK_ABSENT)
			continue;
		if (!fetch_can_take(fetch, entry))
			break;
		if (!block_table_make_room(arbiter->blocks, entry->bytes) && i >= demand->needed)
			break;
		if (!fetch_take(fetch, arbiter->blocks, entry, false))
			break;
	}
}

static const struct demand *first_demand(const struct arbiter *arbiter, enum block_state state)
{
	LIST_FOR_EACH(link, &arbiter->demands->waiting)
		if (demand_needs_any(WAITING_DEMAND(link), state))
			return WAITING_DEMAND(link);
	return NULL;
}

static void fetch_from_scratch(struct arbiter *arbiter, struct fetch *fetch)
{
	const struct demand *demand =
		arbiter->blocks->scratch.used_pages ? first_demand(arbiter, BLOCK_SPILLED) : NULL;

	fetch->terms.purpose = FETCH_UNSPILL;
	for (unsigned i = 0; demand && i < demand->needed; i++) {
		struct block_entry *entry = demand->entries[i];

		if (entry && entry->state == BLOCK_SPILLED) {
			block_table_make_room(arbiter->blocks, entry->bytes);
			fetch_take(fetch, arbiter->blocks, entry, false);
		}
	}
}

static bool follows_disk(const struct demand *demand)
{
	return demand->plan && demand->plan->source.sequential;
}

/* Whether the arm of a hard disk is on its way to what the reader needs. */
static bool is_on_its_way(const struct arbiter *arbiter, const struct demand *demand,
                          uint64_t now_ns)
{
	if (!arbiter->storage->seek_bound || demand->is_exact)
		return false;
	return follows_disk(demand) ||
	       (!storage_profile_is_measuring(arbiter->storage) &&
	        (demand->plan || (!arbiter->fill->is_warm && arbiter_is_filling(arbiter, now_ns))));
}

/* The first reader who is to have a request of its own. The arm stays with an urgent one. */
static const struct demand *choose_demand(struct arbiter *arbiter, bool *keeps_arm, uint64_t now_ns)
{
	LIST_FOR_EACH(link, &arbiter->demands->waiting) {
		const struct demand *demand = WAITING_DEMAND(link);

		if (!demand_needs_any(demand, BLOCK_ABSENT))
			continue;
		*keeps_arm = arbiter->storage->seek_bound && !follows_disk(demand) &&
		             deadlines_is_urgent(arbiter->deadlines, demand->worker, now_ns);
		if (*keeps_arm || !is_on_its_way(arbiter, demand, now_ns))
			return demand;
		deadlines_note_deferral(arbiter->deadlines, now_ns);
	}
	return NULL;
}

/* A window is no further ahead than it needs to be, so its reader is as urgent as any. */
static bool is_arm_kept(const struct arbiter *arbiter, uint64_t now_ns)
{
	LIST_FOR_EACH(link, &arbiter->demands->waiting)
		if (follows_disk(WAITING_DEMAND(link)))
			return false;
	return now_ns < arbiter->arm_kept_until_ns;
}

/* Whether a probe has the storage, which it is worth only while there is anything to decide. */
static bool fetch_probe(struct arbiter *arbiter, struct fetch *fetch, uint64_t now_ns)
{
	if (!storage_profile_wants_probe(arbiter->storage, now_ns) ||
	    !(arbiter->flights[FETCH_PROBE].count || arbiter->plans->epoch_plans ||
	      arbiter_is_filling(arbiter, now_ns)))
		return arbiter->flights[FETCH_PROBE].count;
	if (!flights_ahead(arbiter)) {
		uint64_t offset = storage_profile_take_probe(arbiter->storage);

		fetch->terms.purpose = FETCH_PROBE;
		fetch->terms.is_in_order = false;
		fetch_cover(fetch, offset, offset + PROBE_BYTES);
	}
	return true;
}

static void fetch_for_memory(struct arbiter *arbiter, struct fetch *fetch, uint64_t now_ns)
{
	bool keeps_arm;
	const struct demand *demand = choose_demand(arbiter, &keeps_arm, now_ns);
	unsigned flights = arbiter_flight_count(arbiter) - arbiter->flights[FETCH_UNSPILL].count;

	if (demand) {
		if (has_room_in_flight(arbiter, 0) &&
		    !(flights && storage_profile_is_measuring(arbiter->storage)))
			fetch_demand(arbiter, demand, fetch);
		if (fetch->length && keeps_arm)
			arbiter->arm_kept_until_ns = NEVER_NS;
		return;
	}
	if (fetch_probe(arbiter, fetch, now_ns) ||
	    (arbiter->storage->seek_bound &&
	     (flights >= MAX_SEEKING_FLIGHTS || is_arm_kept(arbiter, now_ns))) ||
	    !has_room_in_flight(arbiter, fetch->terms.max_length))
		return;
	fetch_ahead(arbiter, fetch, now_ns);

	/* With nothing to fetch ahead, now or in a moment, deferring serves no purpose. */
	if (fetch->length || flights_ahead(arbiter) || prefetch_awaits_claims(arbiter->plans) ||
	    (arbiter_is_filling(arbiter, now_ns) && arbiter_wants_fill(arbiter, true)))
		return;
	demand = first_demand(arbiter, BLOCK_ABSENT);
	if (demand)
		fetch_demand(arbiter, demand, fetch);
}

static void fetch_for_disk(struct arbiter *arbiter, struct fetch *fetch, uint64_t now_ns)
{
	const struct read_counters *counters = &arbiter->demands->counters;
	const struct flights *copies = &arbiter->flights[FETCH_COPY];
	uint64_t read_bytes = MAX(counters->read_bytes, counters->reads * BLOCK_BYTES);
	bool seek_bound = arbiter->storage->seek_bound, is_warm = arbiter->fill->is_warm;

	if (copies->bytes + COPY_FETCH_BYTES > copy_limit_bytes(arbiter) ||
	    copies->count >= (seek_bound ? MAX_SEEKING_FLIGHTS : MAX_FLIGHTS) / 2 ||
	    (!is_warm && arbiter->copied_bytes / COPIED_PER_BYTE_READ >= read_bytes))
		return;
	if (first_demand(arbiter, BLOCK_ABSENT) ||
	    (seek_bound && (flights_ahead(arbiter) || now_ns < arbiter->arm_kept_until_ns)))
		return;
	fetch->terms.purpose = FETCH_COPY;
	fetch->terms.max_length = COPY_FETCH_BYTES;
	fill_take(arbiter->fill, fetch);
	arbiter->copied_bytes += is_warm ? 0 : fetch->length;
}

static bool count_flight(struct arbiter *arbiter, struct fetch *fetch, uint64_t now_ns)
{
	if (!fetch->length)
		return false;
	fetch_begin(fetch, arbiter->storage, now_ns);
	arbiter->flights[fetch->terms.purpose].count++;
	arbiter->flights[fetch->terms.purpose].bytes += fetch->length;
	return true;
}

bool arbiter_begin_fetch(struct arbiter *arbiter, struct fetch *fetch, uint64_t now_ns)
{
	struct storage_profile *storage = arbiter->storage;
	uint64_t deep_fetch_bytes = CLAMP(arbiter->flight_limit_bytes / 16, MIB, 8 * MIB);

	*fetch = (struct fetch){
		.terms.max_length = storage->seek_bound ? SEEKING_FETCH_BYTES : deep_fetch_bytes,
		.terms.fill_number = arbiter->fill->number,
		.terms.max_gap = arbiter->is_loose ? 0 : storage_profile_gap_bytes(storage),
		.terms.is_in_order = storage->seek_bound,
	};

	/* A loader that is waiting for us has not paused. */
	LIST_FOR_EACH(link, &arbiter->demands->waiting)
		if (WAITING_DEMAND(link)->plan)
			plan_set_note_activity(arbiter->plans, WAITING_DEMAND(link)->plan);
	if (arbiter->blocks->used_bytes > arbiter->blocks->capacity_bytes)
		plan_set_balance(arbiter->plans);

	fetch_from_scratch(arbiter, fetch);
	if (!fetch->length)
		fetch_for_memory(arbiter, fetch, now_ns);
	if (!fetch->length)
		fetch_for_disk(arbiter, fetch, now_ns);
	return count_flight(arbiter, fetch, now_ns);
}

/* The requests between an open and its read take a tenth of a network's round trip. */
bool arbiter_begin_opened(struct arbiter *arbiter, struct fetch *fetch,
                          const struct opening *opening, uint64_t now_ns)
{
	const struct storage_profile *storage = arbiter->storage;
	struct block_table *blocks = arbiter->blocks;

	if (storage->seek_bound || storage->request_ns < LEAST_HIDDEN_REQUEST_NS ||
	    storage->remote || arbiter_is_filling(arbiter, now_ns) ||
	    !has_room_in_flight(arbiter, 0))
		return false;
	*fetch = (struct fetch){.terms = {FETCH_DEMAND, .max_length = WHOLE_FILE_BYTES}};
	for (unsigned i = 0; i < opening->count; i++) {
		struct block_entry *entry = block_table_get(blocks, &opening->pieces[i]);

		if (!entry)
			break;
		block_hold(blocks, entry);
		if (entry->state == BLOCK_ABSENT && fetch_can_take(fetch, entry) &&
		    block_table_make_room(blocks, entry->bytes))
			fetch_take(fetch, blocks, entry, false);
		block_release(blocks, entry);
	}
	return count_flight(arbiter, fetch, now_ns);
}

uint64_t arbiter_deadline_ns(const struct arbiter *arbiter, uint64_t now_ns)
{
	return arbiter->arm_kept_until_ns > now_ns ? arbiter->arm_kept_until_ns : NEVER_NS;
}

void arbiter_end_fetch(struct arbiter *arbiter, const struct fetch *fetch, uint64_t now_ns)
{
	struct flights *flights = &arbiter->flights[fetch->terms.purpose];

	assert(flights->count > 0 && flights->bytes >= fetch->length);
	flights->count--;
	flights->bytes -= fetch->length;

	/* Any other request before that read would cost it two seeks. */
	if (arbiter->arm_kept_until_ns == NEVER_NS && !arbiter->flights[FETCH_DEMAND].count)
		arbiter->arm_kept_until_ns = now_ns + storage_profile_seek_ns(arbiter->storage);
}
