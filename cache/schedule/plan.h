/*
 * An order as the scheduler follows it: one claim for each block that a coming sample will read.
 *
 *   expired or read | pinned and due, mixed | ahead | not yet looked up
 *                     ^ cursor               ^ horizon
 *
 * Claims are listed in the order of their positions. Those from the horizon on are ahead, and no
 * others. Each is counted once in its plan's sums and once in its entry's, and a plan that has
 * ended has none. plan_check() asserts this.
 */
#pragma once

#include "cache/access.h"
#include "cache/schedule/block_table.h"
#include "cache/schedule/elevator.h"

enum claim_state {
	CLAIM_AHEAD,  /* beyond the horizon: it serves only to recognise the read */
	CLAIM_DUE,    /* waiting for the arm */
	CLAIM_PINNED, /* passed by the arm, so its block stays until it is read */
};

struct claim {
	struct list in_plan;
	struct list in_entry;
	struct plan *plan;
	struct block_entry *entry;
	uint64_t position;
	uint64_t end_bytes; /* the cost of the plan's claims up to and including this one */
	enum claim_state state;
	bool opens_sample;
	bool is_partial; /* its sample reads only a part of the block */
};

#define CLAIM_OVERHEAD_BYTES (sizeof(struct claim) + ALLOCATION_OVERHEAD_BYTES)

enum plan_outcome {
	PLAN_RUNNING,
	PLAN_OVER, /* finished, replaced or abandoned */
	PLAN_WRONG,
};

/* What the planner knows of the order. The first five fields are those of a struct order. */
struct plan_source {
	const char *predictor;
	uint32_t owner;
	uint32_t spread;
	bool sequential;
	bool is_certain;
	uint64_t next_position; /* the first not wholly looked up */
	bool is_starved;        /* it has no more samples for now */
	bool is_complete;       /* nor ever will */
};

/* One block of a coming sample. */
struct planned_read {
	uint64_t position;
	struct piece piece;
	uint64_t from, to; /* what the sample reads of it, as offsets in the file */
	bool opens_sample;
};

/* Written by plan_set.c. */
struct plan_share {
	struct list link;
	bool is_reading;  /* its loader has not paused */
	bool has_yielded; /* its owner has turned to another order since it was last read */
	uint64_t last_read, last_sample; /* by the set's counts */
	uint64_t expected_end;           /* where its loader last broke off; 0 if it did not */
	uint64_t window_bytes;
};

struct plan {
	struct plan_source source;
	struct plan_share share;
	struct block_table *blocks;
	enum plan_outcome outcome;

	struct list claims;
	struct list *horizon; /* the first claim ahead, or the head of the list */
	uint64_t ahead_count;
	uint64_t cursor; /* about the furthest position read */

	/* Places along the plan, in the unit of claim.end_bytes. */
	uint64_t cursor_bytes;
	uint64_t horizon_bytes;
	uint64_t end_bytes;
	uint64_t due_bytes, pinned_bytes;
	uint64_t read_bytes;
	double credit_bytes;              /* by which the horizon has yet to advance */
	uint64_t low_offset, high_offset; /* of all its blocks so far */

	int64_t skip_score; /* rises with each sample skipped, and falls with each one read */
	uint32_t overtakes; /* rises with each read beyond the horizon, and falls with any other */
	uint64_t followed, skipped;
};

/* A guessed run along the disk is soon found again. Any other plan is worth keeping. */
static inline bool plan_spans_epoch(const struct plan_source *source)
{
	return !source->sequential || source->is_certain;
}

static inline bool plan_is_active(const struct plan *plan)
{
	return plan->outcome == PLAN_RUNNING && plan->share.is_reading && !plan->share.has_yielded;
}

/* NULL if out of memory. Release it with plan_end() and free(). */
struct plan *plan_new(const struct plan_source *source, struct block_table *blocks);

/* Claims the blocks. With @in_slices, one that is read in part is claimed in part. */
void plan_extend(struct plan *plan, const struct plan_source *source,
                 const struct planned_read *reads, size_t count, bool in_slices);

/* Drops all claims. */
void plan_end(struct plan *plan, enum plan_outcome outcome);

/* Makes the first claim ahead due. Returns its cost, or 0 if there is none. */
uint64_t plan_advance_horizon(struct plan *plan, struct elevator *elevator);

/* Advances it by @bytes, on average over many calls. */
void plan_advance_horizon_by(struct plan *plan, double bytes, struct elevator *elevator);
void plan_halt_horizon(struct plan *plan);

/* Takes back the claim that is due last. False if none is due. */
bool plan_retract_horizon(struct plan *plan);

/* Whether the horizon has passed the expected end, and the loader has not. */
bool plan_horizon_is_past_end(const struct plan *plan);

/* Whether the horizon divides blocks that lie side by side on the disk. */
bool plan_horizon_cuts_run(const struct plan *plan);

/* Returns the number of its claims. Adds to *@counted those that the table's entries count. */
uint64_t plan_check(const struct plan *plan, uint64_t *counted);

/* The claim on @entry that this reader could be coming for now, or NULL. */
struct claim *claim_find(const struct block_entry *entry, const struct access *access);

/* Another active plan of the same owner that expects this read too, or NULL. */
struct plan *claim_rival(const struct claim *claim);

/* Its block is being read. This expires the claims left far behind, and may end the plan. */
void claim_consume(struct claim *claim);

/* The arm passes @entry, which is loading or ready. */
void claims_pin(struct block_entry *entry, struct block_table *blocks);
