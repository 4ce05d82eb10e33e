#include "cache/schedule/plan.h"

#define LONGEST_LEAP 8
/* Duplicates can have thousands of claims on one block. The near ones come first. */
#define CLAIMS_SEARCHED 32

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
		claim->entry->claims.due += sign;
		claim->plan->due_bytes += sign * claim_cost(claim);
	} else {
		claim->entry->claims.pinned += sign;
		claim->plan->pinned_bytes += sign * claim_cost(claim);
	}
}

static void claim_set_state(struct claim *claim, enum claim_state state)
{
	claim_count(claim, -1);
	claim->state = state;
	claim_count(claim, +1);
}

static void claim_free(struct claim *claim)
{
	struct plan *plan = claim->plan;

	if (plan->horizon == &claim->in_plan)
		plan->horizon = claim->in_plan.next;
	claim_count(claim, -1);
	list_remove(&claim->in_plan);
	list_remove(&claim->in_entry);
	block_table_charge(plan->blocks, -(int64_t)CLAIM_OVERHEAD_BYTES);
	block_settle(plan->blocks, claim->entry);
	free(claim);
}

struct plan *plan_new(const struct plan_source *source, struct block_table *blocks)
{
	struct plan *plan = malloc(sizeof(*plan));

	if (!plan)
		return NULL;
	*plan = (struct plan){
		.source = *source,
		.blocks = blocks,
		.horizon = &plan->claims,
		.cursor = source->next_position,
		.low_offset = UINT64_MAX,
	};
	list_init(&plan->claims);
	return plan;
}

static void add_claim(struct plan *plan, const struct planned_read *read, const struct piece *piece,
                      bool opens_sample)
{
	struct claim *claim = malloc(sizeof(*claim));
	struct block_entry *entry = claim ? block_table_get(plan->blocks, piece) : NULL;

	if (!entry) {
		free(claim);
		plan_end(plan, PLAN_OVER);
		return;
	}
	*claim = (struct claim){
		.plan = plan,
		.entry = entry,
		.position = read->position,
		.opens_sample = opens_sample,
		.is_partial = read->to - read->from < read->piece.block.bytes,
	};
	claim->end_bytes = plan->end_bytes += claim_cost(claim);
	claim_count(claim, +1);
	list_append(&plan->claims, &claim->in_plan);
	list_append(&entry->claims.list, &claim->in_entry);
	if (plan->horizon == &plan->claims)
		plan->horizon = &claim->in_plan;
	plan->low_offset = MIN(plan->low_offset, block_start(entry));
	plan->high_offset = MAX(plan->high_offset, block_end(entry));
	block_table_charge(plan->blocks, CLAIM_OVERHEAD_BYTES);
}

void plan_extend(struct plan *plan, const struct plan_source *source,
                 const struct planned_read *reads, size_t count, bool in_slices)
{
	plan->source = *source;
	for (size_t i = 0; i < count; i++) {
		const struct planned_read *read = &reads[i];
		bool is_sliced = in_slices && read->to - read->from <= BLOCK_BYTES - SLICE_BYTES &&
		                 piece_can_be_sliced(&read->piece);

		for (uint64_t at = read->from; at < read->to && plan->outcome == PLAN_RUNNING;) {
			struct piece piece =
				is_sliced ? piece_slice(&read->piece, at) : read->piece;

			add_claim(plan, read, &piece, read->opens_sample && at == read->from);
			at = piece_end(&piece);
		}
	}
}

void plan_end(struct plan *plan, enum plan_outcome outcome)
{
	LIST_FOR_EACH(link, &plan->claims)
		claim_free(claim_at(plan, link));
	if (plan->outcome == PLAN_RUNNING)
		plan->outcome = outcome;
}

uint64_t plan_advance_horizon(struct plan *plan, struct elevator *elevator)
{
	struct claim *claim = claim_at(plan, plan->horizon);

	if (!claim)
		return 0;
	claim_set_state(claim, CLAIM_DUE);
	plan->horizon = claim->in_plan.next;
	plan->horizon_bytes = claim->end_bytes;
	elevator_add(elevator, claim->entry->place.key);
	block_settle(plan->blocks, claim->entry);
	return claim_cost(claim);
}

void plan_advance_horizon_by(struct plan *plan, double bytes, struct elevator *elevator)
{
	plan->credit_bytes += bytes;
	while (plan->credit_bytes > 0 && plan->ahead_count && !plan_horizon_is_past_end(plan))
		plan->credit_bytes -= (double)plan_advance_horizon(plan, elevator);
}

void plan_halt_horizon(struct plan *plan)
{
	plan->credit_bytes = 0;
}

bool plan_retract_horizon(struct plan *plan)
{
	struct claim *claim = claim_at(plan, plan->horizon->previous);

	if (!claim)
		return false;
	claim_set_state(claim, CLAIM_AHEAD);
	plan->horizon = &claim->in_plan;
	plan->horizon_bytes = claim->end_bytes - claim_cost(claim);
	block_settle(plan->blocks, claim->entry);
	return true;
}

bool plan_horizon_is_past_end(const struct plan *plan)
{
	const struct claim *next = claim_at(plan, plan->horizon);
	uint64_t end = plan->share.expected_end;

	return next && end && plan->cursor <= end && next->position > end + plan->source.spread;
}

bool plan_horizon_cuts_run(const struct plan *plan)
{
	const struct claim *last = claim_at(plan, plan->horizon->previous);
	const struct claim *next = claim_at(plan, plan->horizon);

	return last && next && block_start(next->entry) >= block_start(last->entry) &&
	       block_start(next->entry) <= block_end(last->entry);
}

uint64_t plan_check(const struct plan *plan, uint64_t *counted)
{
	uint64_t bytes[CLAIM_PINNED + 1] = {0}, count = 0, ahead_count = 0, position = 0;

	LIST_FOR_EACH(link, &plan->claims) {
		const struct claim *claim = claim_at(plan, link);

		ahead_count += ahead_count || link == plan->horizon;
		assert((claim->state == CLAIM_AHEAD) == (ahead_count > 0));
		assert(claim->plan == plan && claim->position >= position);
		position = claim->position;
		bytes[claim->state] += claim_cost(claim);
		*counted += claim->state != CLAIM_AHEAD && !claim->entry->is_detached;
		count++;
	}
	assert(ahead_count == plan->ahead_count && (plan->outcome == PLAN_RUNNING || count == 0));
	assert(bytes[CLAIM_DUE] == plan->due_bytes && bytes[CLAIM_PINNED] == plan->pinned_bytes);
	return count;
}

/* Whether one of the loader's workers could be reading this now. */
static bool claim_is_near(const struct claim *claim)
{
	const struct plan *plan = claim->plan;
	uint64_t first_position = claim_at(plan, plan->claims.next)->position;

	return claim->position <= MAX(plan->cursor, first_position) + plan->source.spread;
}

/*
 * The reader's own plans come first, since two jobs may be reading the same files in the same
 * order. Then the one read last: validation must not use up the next epoch by chance.
 */
static uint64_t precedence(const struct plan *plan, const struct access *access)
{
	bool is_own = plan->source.owner == access->process || plan->source.owner == access->parent;

	return (uint64_t)is_own << 63 | plan->share.last_read;
}

struct claim *claim_find(const struct block_entry *entry, const struct access *access)
{
	struct claim *found = NULL;
	int searched = 0;

	LIST_FOR_EACH(link, &entry->claims.list) {
		struct claim *claim = CONTAINER_OF(link, struct claim, in_entry);

		if (++searched > CLAIMS_SEARCHED)
			break;
		if (claim_is_near(claim) && (!found || (claim->plan != found->plan &&
		                                        precedence(claim->plan, access) >=
		                                                precedence(found->plan, access))))
			found = claim;
	}
	return found;
}

struct plan *claim_rival(const struct claim *claim)
{
	int searched = 0;

	LIST_FOR_EACH(link, &claim->entry->claims.list) {
		const struct claim *other = CONTAINER_OF(link, struct claim, in_entry);

		if (++searched > CLAIMS_SEARCHED)
			break;
		if (other->plan != claim->plan && plan_is_active(other->plan) &&
		    other->plan->source.owner == claim->plan->source.owner && claim_is_near(other))
			return other->plan;
	}
	return NULL;
}

static void expire_claims(struct plan *plan)
{
	LIST_FOR_EACH(link, &plan->claims) {
		struct claim *claim = claim_at(plan, link);

		if (claim->position + plan->source.spread >= plan->cursor)
			break;
		plan->skipped += claim->opens_sample;
		plan->skip_score += claim->opens_sample;
		claim_free(claim);
	}
}

void claim_consume(struct claim *claim)
{
	struct plan *plan = claim->plan;
	const struct plan_source *source = &plan->source;

	/* In a shuffle, a read that is near by chance must not expire the others' claims. */
	uint64_t reach = source->sequential ? UINT64_MAX : plan->cursor + LONGEST_LEAP;

	plan->cursor = MAX(plan->cursor, MIN(claim->position, reach));
	plan->cursor_bytes = MAX(plan->cursor_bytes, claim->end_bytes);
	plan->read_bytes += claim_cost(claim);
	plan->followed += claim->opens_sample;
	/* Reading one sample in three is still worth following. */
	plan->skip_score = MAX(plan->skip_score - 2 * claim->opens_sample, 0);
	if (claim->state == CLAIM_AHEAD)
		plan->overtakes += claim->opens_sample;
	else if (plan->overtakes)
		plan->overtakes -= claim->opens_sample;
	claim_free(claim);
	expire_claims(plan);

	/* Up to `spread` samples were read before the plan began, and expire without fault. */
	bool is_skipped = plan->skip_score > (int64_t)source->spread + 16;
	/* Its window is stuck on samples that nobody comes for. */
	bool is_left_behind =
		!plan_spans_epoch(source) && plan->overtakes > 128 + source->spread / 4;

	if (is_skipped || is_left_behind)
		plan_end(plan, PLAN_WRONG);
}

void claims_pin(struct block_entry *entry, struct block_table *blocks)
{
	LIST_FOR_EACH(link, &entry->claims.list) {
		struct claim *claim = CONTAINER_OF(link, struct claim, in_entry);

		if (!entry->claims.due)
			break;
		if (claim->state == CLAIM_DUE)
			claim_set_state(claim, CLAIM_PINNED);
	}
	block_settle(blocks, entry);
}
