#include "cache/schedule/plan.h"

#include <errno.h>
#include <stdlib.h>

#define LONGEST_LEAP 8

/* For every block in memory about one more is due and absent, with bookkeeping of its own. */
static uint64_t claim_cost(const struct claim *claim)
{
	return claim->entry->bytes + ALLOCATION_OVERHEAD_BYTES +
	       2 * (ENTRY_OVERHEAD_BYTES + CLAIM_OVERHEAD_BYTES);
}

static struct claim *claim_at(const struct plan *plan, struct list *link)
{
	return link == &plan->claims ? NULL : CONTAINER_OF(link, struct claim, in_plan);
}

static void claim_count(struct claim *claim, int sign)
{
	if (claim->state == CLAIM_AHEAD) {
		claim->plan->ahead_count += sign;
	} else if (claim->state == CLAIM_DUE) {
		claim->entry->due += sign;
		claim->plan->due_bytes += sign * claim_cost(claim);
	} else {
		claim->entry->pins += sign;
		claim->plan->pinned_bytes += sign * claim_cost(claim);
	}
}

static void claim_set_state(struct claim *claim, enum claim_state state)
{
	claim_count(claim, -1);
	claim->state = state;
	claim_count(claim, +1);
}

static void claim_free(struct claim *claim, struct block_table *blocks)
{
	if (claim->plan->horizon == &claim->in_plan)
		claim->plan->horizon = claim->in_plan.next;
	claim_count(claim, -1);
	list_remove(&claim->in_plan);
	list_remove(&claim->in_entry);
	blocks->used_bytes -= CLAIM_OVERHEAD_BYTES;
	block_table_settle(blocks, claim->entry);
	free(claim);
}

void plan_init(struct plan *plan, uint64_t start)
{
	*plan = (struct plan){.cursor = start, .next_position = start, .low_offset = UINT64_MAX};
	list_init(&plan->link);
	list_init(&plan->claims);
	plan->horizon = &plan->claims;
}

int plan_add_claim(struct plan *plan, struct block_table *blocks, uint64_t position,
                   const struct piece *piece, bool opens_sample)
{
	struct claim *claim = malloc(sizeof(*claim));
	struct block_entry *entry = claim ? block_table_get(blocks, piece) : NULL;

	if (!entry) {
		free(claim);
		return -ENOMEM;
	}
	*claim = (struct claim){
		.plan = plan,
		.entry = entry,
		.position = position,
		.opens_sample = opens_sample,
	};
	claim->end_bytes = plan->end_bytes += claim_cost(claim);
	claim_count(claim, +1);
	list_append(&plan->claims, &claim->in_plan);
	list_append(&entry->claims, &claim->in_entry);
	if (plan->horizon == &plan->claims)
		plan->horizon = &claim->in_plan;
	plan->low_offset = MIN(plan->low_offset, entry_start(entry));
	plan->high_offset = MAX(plan->high_offset, entry_end(entry));
	blocks->used_bytes += CLAIM_OVERHEAD_BYTES;
	return 0;
}

struct loader_stats plan_describe(const struct plan *plan)
{
	struct loader_stats loader = {
		.process = plan->owner,
		.active = plan->active,
		.ended = plan->outcome != PLAN_RUNNING,
		.position = plan->cursor,
		.followed = plan->followed,
		.skipped = plan->skipped,
		.held_bytes = plan->pinned_bytes,
	};

	snprintf(loader.predictor, sizeof(loader.predictor), "%s", plan->predictor);
	return loader;
}

void plan_end(struct plan *plan, struct block_table *blocks, enum plan_outcome outcome)
{
	LIST_FOR_EACH(link, &plan->claims)
		claim_free(claim_at(plan, link), blocks);
	if (plan->outcome == PLAN_RUNNING)
		plan->outcome = outcome;
	plan->active = false;
}

uint64_t plan_advance_horizon(struct plan *plan, struct block_table *blocks,
                              struct elevator *elevator)
{
	struct claim *claim = claim_at(plan, plan->horizon);

	if (!claim)
		return 0;
	claim_set_state(claim, CLAIM_DUE);
	plan->horizon = claim->in_plan.next;
	plan->horizon_bytes = claim->end_bytes;
	elevator_add(elevator, claim->entry->place.key);
	block_table_settle(blocks, claim->entry);
	return claim_cost(claim);
}

bool plan_horizon_is_past_end(const struct plan *plan)
{
	const struct claim *next = claim_at(plan, plan->horizon);

	return next && plan->expected_end && plan->cursor <= plan->expected_end &&
	       next->position > plan->expected_end + plan->spread;
}

bool plan_horizon_cuts_run(const struct plan *plan)
{
	const struct claim *last = claim_at(plan, plan->horizon->previous);
	const struct claim *next = claim_at(plan, plan->horizon);

	return last && next && entry_start(next->entry) >= entry_start(last->entry) &&
	       entry_start(next->entry) <= entry_end(last->entry);
}

bool plan_retract_horizon(struct plan *plan, struct block_table *blocks)
{
	struct claim *claim = claim_at(plan, plan->horizon->previous);

	if (!claim)
		return false;
	claim_set_state(claim, CLAIM_AHEAD);
	plan->horizon = &claim->in_plan;
	plan->horizon_bytes = claim->end_bytes - claim_cost(claim);
	block_table_settle(blocks, claim->entry);
	return true;
}

bool claim_is_near(const struct claim *claim)
{
	const struct plan *plan = claim->plan;
	uint64_t first_position = claim_at(plan, plan->claims.next)->position;

	return claim->position <= MAX(plan->cursor, first_position) + plan->spread;
}

static void expire_claims(struct plan *plan, struct block_table *blocks)
{
	LIST_FOR_EACH(link, &plan->claims) {
		struct claim *claim = claim_at(plan, link);

		if (claim->position + plan->spread >= plan->cursor)
			break;
		plan->skipped += claim->opens_sample;
		plan->doubt += claim->opens_sample;
		claim_free(claim, blocks);
	}
}

void claim_consume(struct claim *claim, struct block_table *blocks)
{
	struct plan *plan = claim->plan;

	/* In a shuffle, a read that is near by chance must not expire the others' claims. */
	uint64_t reach = plan->sequential ? UINT64_MAX : plan->cursor + LONGEST_LEAP;

	plan->cursor = MAX(plan->cursor, MIN(claim->position, reach));
	plan->cursor_bytes = MAX(plan->cursor_bytes, claim->end_bytes);
	plan->read_bytes += claim_cost(claim);
	plan->followed += claim->opens_sample;
	/* Reading one sample in three is still worth following. */
	plan->doubt = MAX(plan->doubt - 2 * claim->opens_sample, 0);
	if (claim->state == CLAIM_AHEAD)
		plan->overtakes += claim->opens_sample;
	else if (plan->overtakes)
		plan->overtakes -= claim->opens_sample;
	claim_free(claim, blocks);
	expire_claims(plan, blocks);

	/* Up to `spread` samples were read before the plan began, and expire without fault. */
	bool is_skipped = plan->doubt > (int64_t)plan->spread + 16;
	/* Its window is stuck on samples that nobody comes for. */
	bool is_left_behind = !plan_spans_epoch(plan) && plan->overtakes > 128 + plan->spread / 4;

	if (is_skipped || is_left_behind)
		plan_end(plan, blocks, PLAN_WRONG);
}

void claims_pin(struct block_entry *entry, struct block_table *blocks)
{
	LIST_FOR_EACH(link, &entry->claims) {
		struct claim *claim = CONTAINER_OF(link, struct claim, in_entry);

		if (!entry->due)
			break;
		if (claim->state == CLAIM_DUE)
			claim_set_state(claim, CLAIM_PINNED);
	}
	block_table_settle(blocks, entry);
}
