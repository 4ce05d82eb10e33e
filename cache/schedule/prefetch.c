#include "cache/schedule/prefetch.h"

/*
 * A block fetched in a lap waits half a lap on average, so the horizon could advance by twice the
 * cache in each. The rest absorbs chance: when memory runs out, the arm stalls.
 */
#define CACHES_PER_LAP 1.92
#define STEPS_PER_LAP 256

/* Deals with the arm's next stop. False if it has to wait, for another fetch or for room. */
static bool visit(struct plan_set *plans, struct elevator *elevator, uint64_t offset,
                  struct fetch *fetch)
{
	struct block_table *blocks = plans->blocks;
	struct block_entry *entry = block_table_find(blocks, offset);

	if (entry && entry->state == BLOCK_ABSENT && (entry->claims.due || entry->holds)) {
		/* Waiting for room for a whole fetch keeps a slow reader from making them tiny. */
		uint64_t whole_bytes = MIN(fetch->terms.max_length, blocks->capacity_bytes / 64);
		uint64_t bytes = MAX(entry->bytes, fetch->length ? 0 : whole_bytes);
		bool may_spill = elevator == &plans->laps && !entry->holds;

		if (!fetch_can_take(fetch, entry))
			return false;
		block_hold(blocks, entry);
		enum room room = plan_set_find_room(plans, entry, bytes, may_spill);
		bool taken =
			room != ROOM_NONE &&
			(room == ROOM_IN_SCRATCH || block_table_make_room(blocks, entry->bytes)) &&
			fetch_take(fetch, blocks, entry, room == ROOM_IN_SCRATCH);

		block_release(blocks, entry);
		if (!taken)
			return false;
	}
	elevator_pop(elevator);
	if (entry && entry->state != BLOCK_ABSENT)
		claims_pin(entry, blocks);
	return true;
}

void prefetch_windows(struct plan_set *plans, struct fetch *fetch)
{
	struct elevator *elevator = &plans->windows;
	uint64_t offset;

	plan_set_slide_windows(plans);
	while (elevator->heap.count) {
		if (!elevator_peek(elevator, &offset))
			elevator_wrap(elevator);
		else if (!visit(plans, elevator, offset, fetch))
			return;
	}
}

/*
 * A loader that falls behind the others must not come to hold their share. With a large scratch
 * file, the limit can also be the memory that the bookkeeping takes.
 */
static bool may_advance(const struct plan_set *plans, const struct plan *plan)
{
	const struct block_table *blocks = plans->blocks;

	if (blocks->scratch.used_pages &&
	    blocks->used_bytes - blocks->data_bytes > blocks->capacity_bytes / 4 * 3)
		return false;
	return plan_is_active(plan) && plan_set_is_lapping(plans, plan) &&
	       (plan->ahead_count || !(plan->source.is_complete || plan->source.is_starved)) &&
	       !plan_horizon_is_past_end(plan) &&
	       plan->horizon_bytes < plan->cursor_bytes + plan->share.window_bytes * 9 / 4 &&
	       plan->pinned_bytes < plan->share.window_bytes + plan->share.window_bytes / 8;
}

bool prefetch_awaits_claims(const struct plan_set *plans)
{
	FOR_EACH_PLAN(plan, plans)
		if (may_advance(plans, plan) && !plan->ahead_count)
			return true;
	return false;
}

/* The arm has covered @share of a lap. False if no horizon can move. */
static bool advance_horizons(struct plan_set *plans, double share)
{
	bool any = false;

	FOR_EACH_PLAN(plan, plans) {
		double bytes = share * CACHES_PER_LAP * (double)plan->share.window_bytes;

		if (may_advance(plans, plan)) {
			plan_advance_horizon_by(plan, bytes, &plans->laps);
			any = true;
		} else {
			plan_halt_horizon(plan);
		}
	}
	return any;
}

void prefetch_laps(struct plan_set *plans, struct fetch *fetch)
{
	struct elevator *elevator = &plans->laps;
	uint64_t low, high;

	plan_set_find_lap(plans, &low, &high);
	if (low == high)
		return;

	uint64_t step = DIVIDE_UP(high - low, STEPS_PER_LAP);

	while (!prefetch_awaits_claims(plans)) {
		uint64_t from = CLAMP(elevator->arm, low, high), offset = 0;
		bool has_stop = elevator_peek(elevator, &offset);

		if (has_stop && (offset <= from + step || from == high)) {
			if (!visit(plans, elevator, offset, fetch))
				return;
		} else if (from < high) {
			elevator_move(elevator, from + step);
		} else {
			elevator_wrap(elevator);
			from = low;
		}

		double share =
			(double)(CLAMP(elevator->arm, low, high) - from) / (double)(high - low);

		if (!advance_horizons(plans, share) && !elevator->heap.count)
			return;
	}
}
