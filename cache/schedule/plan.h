/*
 * An order as the scheduler follows it: one claim for each block that a coming sample will read.
 *
 *   expired or read | pinned and due, mixed | ahead | not yet looked up
 *                     ^ cursor               ^ horizon
 */
#pragma once

#include "cache/schedule/block_table.h"
#include "cache/schedule/elevator.h"
#include "cache/stats.h"

enum claim_state {
	CLAIM_AHEAD,  /* beyond the horizon: it serves only to recognise the read */
	CLAIM_DUE,    /* waiting for the sweep */
	CLAIM_PINNED, /* passed by the sweep, so its block stays until it is read */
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
};

#define CLAIM_OVERHEAD_BYTES (sizeof(struct claim) + ALLOCATION_OVERHEAD_BYTES)

enum plan_outcome {
	PLAN_RUNNING,
	PLAN_OVER, /* finished, replaced or abandoned */
	PLAN_WRONG,
};

struct plan {
	struct list link;
	const char *predictor;
	uint32_t owner;
	uint32_t spread;
	bool sequential;
	bool is_certain;
	enum plan_outcome outcome;

	struct list claims;
	struct list *horizon; /* the first claim ahead, or the head of the list */
	uint64_t ahead_count;
	uint64_t cursor;        /* about the furthest position read */
	uint64_t next_position; /* the first not wholly claimed */
	bool starved;           /* its order has no more samples for now */
	bool complete;          /* nor ever will */

	/* Places along the plan, in the unit of claim.end_bytes. */
	uint64_t cursor_bytes;
	uint64_t horizon_bytes;
	uint64_t end_bytes;
	uint64_t due_bytes, pinned_bytes;
	uint64_t read_bytes;
	uint64_t low_offset, high_offset; /* of all its blocks so far */

	int64_t doubt;      /* rises with each sample skipped, and falls with each one read */
	uint32_t overtakes; /* rises with each read beyond the horizon, and falls with any other */
	uint64_t followed, skipped;

	/* Set by the plans. */
	bool active;
	uint64_t last_read, last_sample; /* by the plans's counts */
	uint64_t expected_end;           /* where its loader last broke off; 0 if it did not */
	uint64_t window_bytes;
	double credit_bytes;
};

/* A guessed run along the disk is soon found again. Any other plan is worth keeping. */
static inline bool plan_spans_epoch(const struct plan *plan)
{
	return !plan->sequential || plan->is_certain;
}

void plan_init(struct plan *plan, uint64_t start);

int plan_add_claim(struct plan *plan, struct block_table *blocks, uint64_t position,
                   const struct piece *piece, bool opens_sample);

struct loader_stats plan_describe(const struct plan *plan);

/* Drops all claims. */
void plan_end(struct plan *plan, struct block_table *blocks, enum plan_outcome outcome);

/* Makes the first claim ahead due. Returns its cost, or 0 if there is none. */
uint64_t plan_advance_horizon(struct plan *plan, struct block_table *blocks,
                              struct elevator *elevator);

/* Whether the horizon has passed the expected end, and the loader has not. */
bool plan_horizon_is_past_end(const struct plan *plan);

/* Whether the horizon divides blocks that lie side by side on the disk. */
bool plan_horizon_cuts_run(const struct plan *plan);

/* Takes back the claim that is due last. False if none is due. */
bool plan_retract_horizon(struct plan *plan, struct block_table *blocks);

/* Whether one of the loader's workers could be reading this now. */
bool claim_is_near(const struct claim *claim);

/* Its block is being read. This expires the claims left far behind, and may end the plan. */
void claim_consume(struct claim *claim, struct block_table *blocks);

/* The sweep passes @entry, which is loading or ready. */
void claims_pin(struct block_entry *entry, struct block_table *blocks);
