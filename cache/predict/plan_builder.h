/* Looks an order's samples up in the index, and feeds their blocks to a plan in the scheduler. */
#pragma once

#include "cache/predict/predictor.h"
#include "cache/schedule/scheduler.h"

struct plan_builder {
	struct order *order;
	struct scheduler *scheduler;
	struct plan *plan;
	struct plan_feedback feedback; /* the latest */
	bool spans_epoch;

	/* How far the looking up has come. */
	uint64_t position;
	struct span spans[MAX_SPANS];
	int span_count;
	int span;
	bool opens_sample;
	int status; /* of the order's last answer */
	ARRAY(struct planned_read) found;
};

/* Adds a plan to the scheduler. Takes over the order, also on failure. */
struct plan_builder *plan_builder_new(struct order *order, struct scheduler *scheduler);

/* Removes the plan, and frees the order. */
void plan_builder_free(struct plan_builder *builder);

/*
 * Feeds the blocks that the plan last wanted, and returns whether it wants more. An order that had
 * run out is asked again only if @has_news. May block on the index.
 */
bool plan_builder_feed(struct plan_builder *builder, struct index *index, bool has_news);
