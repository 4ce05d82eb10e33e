#include "cache/schedule/plan_set.h"

#define READS_PER_BALANCE 64
#define FIRST_WINDOW_BYTES MIB
/* Duplicates can have thousands of claims on one block. The near ones come first. */
#define CLAIMS_SEARCHED 32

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
	return !plan->sequential && plans->storage->seek_bound;
}

static struct elevator *elevator_of(struct plan_set *plans, const struct plan *plan)
{
	return plan_set_is_lapping(plans, plan) ? &plans->laps : &plans->windows;
}

void plan_set_note_activity(const struct plan_set *plans, struct plan *plan)
{
	plan->last_read = plans->reads;
	plan->last_sample = plans->samples;
}

void plan_set_add(struct plan_set *plans, struct plan *plan)
{
	const struct short_epoch *last = &plans->short_epochs[plan->owner % MAX_PLANS];

	plan->expected_end = last->owner == plan->owner ? last->end : 0;
	plan_set_note_activity(plans, plan);
	list_append(&plans->plans, &plan->link);
	plan_set_balance(plans);
}

static bool is_at_end(const struct plan *plan)
{
	return plan->complete && plan->cursor + plan->spread >= plan->next_position;
}

/* To fill the cache for an epoch that uses little of it would be slower than seeking. */
static void note_epoch_length(struct plan_set *plans, const struct plan *plan)
{
	bool was_short = !is_at_end(plan) && plan->read_bytes < plan->window_bytes;

	if (plan_set_is_lapping(plans, plan) && plan->followed)
		plans->short_epochs[plan->owner % MAX_PLANS] =
			(struct short_epoch){plan->owner, was_short ? plan->cursor : 0};
}

void plan_set_remove(struct plan_set *plans, struct plan *plan)
{
	bool any_scattered = false;

	note_epoch_length(plans, plan);
	plan_end(plan, plans->blocks, PLAN_OVER);
	list_remove(&plan->link);
	FOR_EACH_PLAN(other, plans)
		any_scattered |= !other->sequential;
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
	uint64_t idle_reads = plan_spans_epoch(plan) ? (plans->samples - plan->last_sample) /
	                                                       (MAX(plans->lasting_plans, 2) - 1)
	                                             : plans->reads - plan->last_read;
	uint64_t pause_reads = 512 + 2 * (uint64_t)plan->spread;

	plan->active = plan->outcome == PLAN_RUNNING && idle_reads < pause_reads;

	if ((!plan_spans_epoch(plan) && idle_reads > 16 * pause_reads) ||
	    (is_at_end(plan) && !plan->active) || (plan->complete && list_is_empty(&plan->claims)))
		plan_end(plan, plans->blocks, PLAN_OVER);
}

/* A plan may fetch more as it proves itself, so that a short run wastes little. */
static uint64_t earned_bytes(const struct plan *plan)
{
	return 2 * plan->read_bytes + FIRST_WINDOW_BYTES * (plan->sequential ? 1 : 8);
}

static uint64_t window_bytes(const struct plan_set *plans, const struct plan *plan,
                             unsigned windows)
{
	unsigned parts = !plan->sequential ? 2 : plan->is_certain ? 4 : 8;
	uint64_t share = plans->blocks->capacity_bytes / MAX(windows, 1) / parts;
	uint64_t ample = plans->storage->seek_bound && !plan->is_certain ? 64 * MIB : 256 * MIB;

	return MAX(MIN(MIN(share, ample), earned_bytes(plan)), FIRST_WINDOW_BYTES);
}

static bool retract_paused_plan(struct plan_set *plans)
{
	FOR_EACH_PLAN(plan, plans)
		if (!plan->active && plan->pinned_bytes &&
		    plan_retract_horizon(plan, plans->blocks))
			return true;
	return false;
}

/* Ranks that began earlier have taken the share of a late one, for which all of them will wait. */
static bool retract_greedy_plan(struct plan_set *plans)
{
	struct plan *largest = NULL;
	bool any_starves = false;

	FOR_EACH_PLAN(plan, plans) {
		if (!plan->active || !plan_set_is_lapping(plans, plan))
			continue;
		any_starves |= plan->due_bytes > 2 * plan->pinned_bytes;
		if (plan->pinned_bytes > (largest ? largest->pinned_bytes : 0))
			largest = plan;
	}
	return largest && largest->pinned_bytes > largest->window_bytes * (any_starves ? 1 : 2) &&
	       plan_retract_horizon(largest, plans->blocks);
}

static bool retract_largest_plan(struct plan_set *plans)
{
	struct plan *largest = NULL;

	FOR_EACH_PLAN(plan, plans)
		if (plan->pinned_bytes > (largest ? largest->pinned_bytes : 0))
			largest = plan;
	return largest && plan_retract_horizon(largest, plans->blocks);
}

void plan_set_balance(struct plan_set *plans)
{
	struct block_table *blocks = plans->blocks;
	uint64_t free_bytes = blocks->capacity_bytes - blocks->recent_limit_bytes;
	unsigned windows = 0, lasting = 0;

	plans->balanced_at = plans->reads;
	plans->lapping_plans = 0;
	FOR_EACH_PLAN(plan, plans) {
		judge_activity(plans, plan);
		lasting += plan->active && plan_spans_epoch(plan);
		if (plan->active)
			*(plan_set_is_lapping(plans, plan) ? &plans->lapping_plans : &windows) += 1;
	}
	plans->lasting_plans = lasting;
	FOR_EACH_PLAN(plan, plans) {
		if (plan->active && !plan_set_is_lapping(plans, plan)) {
			plan->window_bytes = window_bytes(plans, plan, windows);
			free_bytes -= MIN(plan->window_bytes, free_bytes / 2);
		}
	}
	FOR_EACH_PLAN(plan, plans)
		if (plan->active && plan_set_is_lapping(plans, plan))
			plan->window_bytes = free_bytes / MAX(plans->lapping_plans, 1);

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
	uint64_t wanted_position = plan->cursor + (plan->spread + 8) * eagerness / 2;
	uint64_t wanted_bytes =
		plan_set_is_lapping(plans, plan)
			? plan->horizon_bytes + plan->window_bytes * eagerness / 32
			: plan->cursor_bytes + plan->window_bytes * (eagerness + 1) / 2;

	if (!plan->active || plan->complete || plan->ahead_count > most_ahead * eagerness / 3)
		return 0;
	return plan->next_position <= wanted_position || plan->end_bytes < wanted_bytes ? batch : 0;
}

bool plan_set_needs_tending(const struct plan_set *plans)
{
	FOR_EACH_PLAN(plan, plans)
		if (plan->outcome != PLAN_RUNNING ||
		    (!plan->starved && plan_set_claims_wanted(plans, plan, true)))
			return true;
	return false;
}

/* Windows move in strides, so that there are neighbours to merge and few seeks between plans. */
static void slide_window(struct plan_set *plans, struct plan *plan)
{
	uint64_t target = plan->cursor_bytes + plan->window_bytes;
	uint64_t stride = plan->window_bytes / (plans->storage->seek_bound ? 2 : 8);

	/* The window counts from the foremost worker, and the others' samples come on top. */
	uint64_t allowed_bytes = earned_bytes(plan) * (1 + MIN(plan->spread / 512, 7));
	uint64_t most_bytes = MIN(plan->is_certain ? UINT64_MAX : allowed_bytes,
	                          plans->blocks->capacity_bytes * 3 / 4);

	if (plan->horizon_bytes + stride > target)
		return;
	/* An extent that is cut in two costs a second seek. */
	while ((plan->horizon_bytes < target ||
	        (plan->is_certain && plan->horizon_bytes < target + stride &&
	         plan_horizon_cuts_run(plan))) &&
	       plan->due_bytes + plan->pinned_bytes < most_bytes)
		if (!plan_advance_horizon(plan, plans->blocks, &plans->windows))
			break;
}

/* The reader's own plan comes first: two jobs may be reading the same files in the same order. */
static struct claim *find_claim(const struct block_entry *entry, struct requester reader)
{
	struct claim *found = NULL;
	int searched = 0;

	LIST_FOR_EACH(link, &entry->claims) {
		struct claim *claim = CONTAINER_OF(link, struct claim, in_entry);
		uint32_t owner = claim->plan->owner;

		if (++searched > CLAIMS_SEARCHED)
			break;
		if (!claim_is_near(claim))
			continue;
		if (owner == reader.process || owner == reader.parent)
			return claim;
		found = found ? found : claim;
	}
	return found;
}

bool plan_set_expects(const struct block_entry *entry, struct requester reader)
{
	return find_claim(entry, reader) != NULL;
}

struct plan *plan_set_consume(struct plan_set *plans, struct block_entry *entry,
                              struct requester reader, bool resumes)
{
	struct claim *claim = find_claim(entry, reader);

	/* A mapped row arrives page by page, and must not use up the claims of its neighbours. */
	if (claim && resumes && (uint32_t)claim->position != entry->position + 1)
		claim = NULL;
	if (claim)
		entry->position = claim->position;

	struct plan *plan = claim ? claim->plan : NULL;
	bool window_is_opening = false;

	plans->reads++;
	plans->samples += claim ? claim->opens_sample : !resumes;
	if (plan) {
		if (entry->state == ENTRY_ABSENT && claim->state != CLAIM_DUE)
			elevator_add(elevator_of(plans, plan), entry->place.key);
		plan_set_note_activity(plans, plan);
		window_is_opening = !plan->active || plan->read_bytes < 4 * MIB;
		claim_consume(claim, plans->blocks);
	}
	if (window_is_opening || plans->reads - plans->balanced_at >= READS_PER_BALANCE)
		plan_set_balance(plans);
	if (plan && plan->active && !plan_set_is_lapping(plans, plan))
		slide_window(plans, plan);
	return plan;
}

void plan_set_slide_windows(struct plan_set *plans)
{
	FOR_EACH_PLAN(plan, plans)
		if (plan->active && !plan_set_is_lapping(plans, plan))
			slide_window(plans, plan);
}

bool plan_set_find_room(struct plan_set *plans, uint64_t bytes)
{
	while (block_table_room_ahead(plans->blocks) < bytes)
		if (!retract_paused_plan(plans) && !retract_greedy_plan(plans))
			return false;
	return true;
}
