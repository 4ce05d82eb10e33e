/* Turns an order's samples into a plan's claims, in two steps so that no lock spans index I/O. */
#pragma once

#include "base/array.h"
#include "cache/predict/predictor.h"
#include "cache/schedule/plan.h"

struct looked_up {
	uint64_t position;
	struct piece piece;
	uint64_t from, to; /* what the sample reads of it, as offsets in the file */
	bool opens_sample;
};

struct plan_builder {
	struct order *order;
	struct plan plan; /* the scheduler's, between its add_plan() and remove_plan() */
	bool scheduled;
	bool retired;
	uint64_t wanted;

	/* How far the looking up has come. */
	uint64_t position;
	struct span spans[MAX_SPANS];
	int span_count;
	int span;
	bool opens_sample;
	int status; /* of the order's last answer */
	ARRAY(struct looked_up) found;
};

/* Takes over the order, also on failure. */
struct plan_builder *plan_builder_new(struct order *order);
void plan_builder_free(struct plan_builder *builder);

/* Looks up `wanted` blocks. May block on the index. */
void plan_builder_look_up(struct plan_builder *builder, struct index *index);

/* Adds them to the plan. With @in_slices, a block that is read in part is claimed in part. */
void plan_builder_claim(struct plan_builder *builder, struct block_table *blocks, bool in_slices);
