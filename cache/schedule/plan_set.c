#include "cache/schedule/plan_set.h"

#include <string.h>

#define READS_PER_BALANCE 64
#define FIRST_WINDOW_BYTES MIB

void plan_set_init(struct plan_set *plans, struct block_table *blocks,
                   const struct storage_profile *storage)
{
	*plans = (struct plan_set){.blocks = blocks, .storage = storage};
	list_init(&plans->plans);
}

void plan_set_destroy(struct plan_set *plans)
{
	elevator_clear(&plans->windows);
	elevator_clear(&plans->laps);
}

bool plan_set_is_lapping(const struct plan_set *plans, const struct plan *plan)
{
	return !plan->source.sequential && plans->storage->seek_bound;
}

static struct elevator *elevator_of(struct plan_set *plans, const struct plan *plan)
{
	return plan_set_is_lapping(plans, plan) ? &plans->laps : &plans->windows;
}

/*
 * A trainer that starts a loader, or returns to one after a pause, has most likely left its others.
 * If not, their next read says so.
 */
static void make_others_yield(const struct plan_set *plans, const struct plan *plan)
{
	FOR_EACH_PLAN(other, plans)
		if (other->source.owner == plan->source.owner && !list_is_empty(&other->claims))
			other->share.has_yielded = true;
}

void plan_set_note_activity(struct plan_set *plans, struct plan *plan)
{
	bool was_active = plan_is_active(plan);

	if (!plan->share.is_reading && plan_spans_epoch(&plan->source))
		make_others_yield(plans, plan);
	plan->share.is_reading = true;
	plan->share.has_yielded = false;
	plan->share.last_read = plans->reads;
	plan->share.last_sample = plans->samples;
	if (!was_active)
		plan_set_balance(plans);
}

void plan_set_add(struct plan_set *plans, struct plan *plan)
{
	const struct short_epoch *last = &plans->short_epochs[plan->source.owner % MAX_PLANS];

	plan->share.expected_end = last->owner == plan->source.owner ? last->end : 0;
	list_append(&plans->plans, &plan->share.link);
	plan_set_note_activity(plans, plan);
}

static bool is_at_end(const struct plan *plan)
{
	return plan->source.is_complete &&
	       plan->cursor + plan->source.spread >= plan->source.next_position;
}

/* To fill the cache for an epoch that uses little of it would be slower than seeking. */
static void note_epoch_length(struct plan_set *plans, const struct plan *plan)
{
	bool was_short = !is_at_end(plan) && plan->read_bytes < plan->share.window_bytes;

	if (plan_set_is_lapping(plans, plan) && plan->followed)
		plans->short_epochs[plan->source.owner % MAX_PLANS] =
			(struct short_epoch){plan->source.owner, was_short ? plan->cursor : 0};
}

static struct loader_stats describe_plan(const struct plan *plan)
{
	struct loader_stats loader = {
		.process = plan->source.owner,
		.active = plan_is_active(plan),
		.ended = plan->outcome != PLAN_RUNNING,
		.position = plan->cursor,
		.followed = plan->followed,
		.skipped = plan->skipped,
		.held_bytes = plan->pinned_bytes,
	};

	snprintf(loader.predictor, sizeof(loader.predictor), "%s", plan->source.predictor);
	return loader;
}

uint32_t plan_set_describe(const struct plan_set *plans, struct loader_stats *loaders)
{
	uint32_t count = 0;

	FOR_EACH_PLAN(plan, plans)
		if (count < MAX_REPORTED_LOADERS)
			loaders[count++] = describe_plan(plan);
	for (size_t i = 0; i < ARRAY_SIZE(plans->ended) && plans->ended[i].followed; i++)
		if (count < MAX_REPORTED_LOADERS)
			loaders[count++] = plans->ended[i];
	return count;
}

void plan_set_remove(struct plan_set *plans, struct plan *plan)
{
	bool any_scattered = false;

	note_epoch_length(plans, plan);
	plan_end(plan, PLAN_OVER);
	list_remove(&plan->share.link);
	plans->wrong_plans += plan->outcome == PLAN_WRONG;
	if (plan->followed) {
		memmove(plans->ended + 1, plans->ended,
		        sizeof(plans->ended) - sizeof(plans->ended[0]));
		plans->ended[0] = describe_plan(plan);
	}
	FOR_EACH_PLAN(other, plans)
		any_scattered |= !other->source.sequential;
	if (!any_scattered)
		elevator_clear(&plans->laps);
	plan_set_balance(plans);
}

/*
 * A loader counts as paused once others have read a good deal and it has read nothing. Ranks take
 * turns by whole batches, however large their samples, and must not seem paused in between.
 */
static void judge_activity(struct plan_set *plans, struct plan *plan)
{
	uint64_t idle_reads = plan_spans_epoch(&plan->source)
	                              ? (plans->samples - plan->share.last_sample) /
	                                        (MAX(plans->epoch_plans, 2) - 1)
	                              : plans->reads - plan->share.last_read;
	uint64_t pause_reads = 512 + 2 * (uint64_t)plan->source.spread;

	plan->share.is_reading = idle_reads < pause_reads;

	if ((!plan_spans_epoch(&plan->source) && idle_reads > 16 * pause_reads) ||
	    (is_at_end(plan) && !plan->share.is_reading) ||
	    (plan->source.is_complete && list_is_empty(&plan->claims)))
		plan_end(plan, PLAN_OVER);
}

/* A plan may fetch more as it proves itself, so that a short run wastes little. */
static uint64_t earned_bytes(const struct plan *plan)
{
	return 2 * plan->read_bytes + FIRST_WINDOW_BYTES * (plan->source.sequential ? 1 : 8);
}

/* What a validation pass takes from the laps for the next epoch, they have to fetch again. */
static uint64_t window_bytes(const struct plan_set *plans, const struct plan *plan,
                             unsigned windows, bool any_laps)
{
	unsigned parts = !plan->source.sequential  ? 2
	                 : any_laps                ? 16
	                 : plan->source.is_certain ? 4
	                                           : 8;
	uint64_t share = plans->blocks->capacity_bytes / MAX(windows, 1) / parts;
	uint64_t ample =
		plans->storage->seek_bound && !plan->source.is_certain ? 64 * MIB : 256 * MIB;

	return MAX(MIN(MIN(share, ample), earned_bytes(plan)), FIRST_WINDOW_BYTES);
}

static bool retract_paused_plan(struct plan_set *plans)
{
	FOR_EACH_PLAN(plan, plans)
		if (!plan_is_active(plan) && plan->pinned_bytes && plan_retract_horizon(plan))
			return true;
	return false;
}

/* Ranks that began earlier have taken the share of a late one, for which all of them will wait. */
static bool retract_greedy_plan(struct plan_set *plans)
{
	struct plan *largest = NULL;
	bool any_starves = false;

	FOR_EACH_PLAN(plan, plans) {
		if (!plan_is_active(plan) || !plan_set_is_lapping(plans, plan))
			continue;
		any_starves |= plan->due_bytes > 2 * plan->pinned_bytes;
		if (plan->pinned_bytes > (largest ? largest->pinned_bytes : 0))
			largest = plan;
	}
	return largest &&
	       largest->pinned_bytes > largest->share.window_bytes * (any_starves ? 1 : 2) &&
	       plan_retract_horizon(largest);
}

static bool retract_largest_plan(struct plan_set *plans)
{
	struct plan *largest = NULL;

	FOR_EACH_PLAN(plan, plans)
		if (plan->pinned_bytes > (largest ? largest->pinned_bytes : 0))
			largest = plan;
	return largest && plan_retract_horizon(largest);
}

void plan_set_balance(struct plan_set *plans)
{
	struct block_table *blocks = plans->blocks;
	uint64_t free_bytes = blocks->capacity_bytes - blocks->eviction.recent_limit_bytes;
	unsigned windows = 0, epochs = 0;
	bool any_laps = false;

	plans->balanced_at = plans->reads;
	plans->lapping_plans = 0;
	FOR_EACH_PLAN(plan, plans) {
		judge_activity(plans, plan);
		any_laps |= plan_set_is_lapping(plans, plan) && plan->pinned_bytes;
		epochs += plan_is_active(plan) && plan_spans_epoch(&plan->source);
		if (plan_is_active(plan))
			*(plan_set_is_lapping(plans, plan) ? &plans->lapping_plans : &windows) += 1;
	}
	plans->epoch_plans = epochs;
	FOR_EACH_PLAN(plan, plans) {
		if (plan_is_active(plan) && !plan_set_is_lapping(plans, plan)) {
			plan->share.window_bytes = window_bytes(plans, plan, windows, any_laps);
			free_bytes -= MIN(plan->share.window_bytes, free_bytes / 2);
		}
	}
	free_bytes += scratch_capacity_bytes(&blocks->scratch);
	FOR_EACH_PLAN(plan, plans)
		if (plan_is_active(plan) && plan_set_is_lapping(plans, plan))
			plan->share.window_bytes = free_bytes / MAX(plans->lapping_plans, 1);

	while (!block_table_make_room(blocks, 0))
		if (!retract_paused_plan(plans) && !retract_largest_plan(plans))
			break;
}

uint64_t plan_set_claims_wanted(const struct plan_set *plans, const struct plan *plan, bool urgent)
{
	const uint64_t batch = 1024;
	uint64_t most_ahead =
		plans->blocks->capacity_bytes / 32 / (ENTRY_OVERHEAD_BYTES + CLAIM_OVERHEAD_BYTES);
	uint64_t eagerness = urgent ? 2 : 3;
	uint64_t wanted_position = plan->cursor + (plan->source.spread + 8) * eagerness / 2;
	uint64_t wanted_bytes =
		plan_set_is_lapping(plans, plan)
			? plan->horizon_bytes + plan->share.window_bytes * eagerness / 32
			: plan->cursor_bytes + plan->share.window_bytes * (eagerness + 1) / 2;

	if (!plan_is_active(plan) || plan->source.is_complete ||
	    plan->ahead_count > most_ahead * eagerness / 3)
		return 0;
	return plan->source.next_position <= wanted_position || plan->end_bytes < wanted_bytes
	               ? batch
	               : 0;
}

bool plan_set_needs_planner(const struct plan_set *plans)
{
	FOR_EACH_PLAN(plan, plans)
		if (plan->outcome != PLAN_RUNNING ||
		    (!plan->source.is_starved && plan_set_claims_wanted(plans, plan, true)))
			return true;
	return false;
}

/* Windows move in strides, so that there are neighbours to merge and few seeks between plans. */
static void slide_window(struct plan_set *plans, struct plan *plan)
{
	uint64_t target = plan->cursor_bytes + plan->share.window_bytes;
	uint64_t stride = plan->share.window_bytes / (plans->storage->seek_bound ? 2 : 8);

	/* The window counts from the foremost worker, and the others' samples come on top. */
	uint64_t allowed_bytes = earned_bytes(plan) * (1 + MIN(plan->source.spread / 512, 7));
	uint64_t most_bytes = MIN(plan->source.is_certain ? UINT64_MAX : allowed_bytes,
	                          plans->blocks->capacity_bytes * 3 / 4);

	if (plan->horizon_bytes + stride > target)
		return;
	/* An extent that is cut in two costs a second seek. */
	while ((plan->horizon_bytes < target ||
	        (plan->source.is_certain && plan->horizon_bytes < target + stride &&
	         plan_horizon_cuts_run(plan))) &&
	       plan->due_bytes + plan->pinned_bytes < most_bytes)
		if (!plan_advance_horizon(plan, &plans->windows))
			break;
}

void plan_set_note_read(struct plan_set *plans, struct claim *claim, bool resumes)
{
	struct plan *plan = claim ? claim->plan : NULL;
	bool shares_change = false;

	plans->reads++;
	plans->samples += claim ? claim->opens_sample : !resumes;
	if (plan) {
		if (claim->entry->state == BLOCK_ABSENT && claim->state != CLAIM_DUE)
			elevator_add(elevator_of(plans, plan), claim->entry->place.key);

		/* Of two orders for one loader, such as a poor hint and an inference, one will do.
		 */
		struct plan *rival = claim_rival(claim);

		if (rival)
			rival->share.has_yielded = true;
		shares_change = rival || plan->read_bytes < 4 * MIB;
		claim_consume(claim);
		plan_set_note_activity(plans, plan);
	}
	if (shares_change || plans->reads - plans->balanced_at >= READS_PER_BALANCE)
		plan_set_balance(plans);
	if (plan && plan_is_active(plan) && !plan_set_is_lapping(plans, plan))
		slide_window(plans, plan);
}

void plan_set_slide_windows(struct plan_set *plans)
{
	FOR_EACH_PLAN(plan, plans)
		if (plan_is_active(plan) && !plan_set_is_lapping(plans, plan))
			slide_window(plans, plan);
}

void plan_set_find_lap(const struct plan_set *plans, uint64_t *low_offset, uint64_t *high_offset)
{
	uint64_t low = UINT64_MAX, high = 0;

	FOR_EACH_PLAN(plan, plans) {
		if (plan_is_active(plan) && !plan->source.sequential) {
			low = MIN(low, plan->low_offset);
			high = MAX(high, plan->high_offset);
		}
	}
	*low_offset = MIN(low, high);
	*high_offset = high;
}

/* The scratch file comes first, so that memory is left for the bookkeeping of what is in it. */
enum room plan_set_find_room(struct plan_set *plans, const struct block_entry *entry,
                             uint64_t bytes, bool may_spill)
{
	do {
		if (may_spill && scratch_has_room(&plans->blocks->scratch, entry->bytes, bytes))
			return ROOM_IN_SCRATCH;
		if (block_table_room_ahead(plans->blocks) >= bytes)
			return ROOM_IN_MEMORY;
	} while (retract_paused_plan(plans) || retract_greedy_plan(plans));
	return ROOM_NONE;
}

uint64_t plan_set_ahead_bytes(const struct plan_set *plans)
{
	uint64_t bytes = 0;

	FOR_EACH_PLAN(plan, plans)
		bytes += plan_is_active(plan) ? plan->pinned_bytes : 0;
	return bytes;
}
