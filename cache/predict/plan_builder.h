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

struct follower {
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
struct follower *follower_new(struct order *order);
void follower_free(struct follower *follower);

/* Looks up `wanted` blocks. May block on the index. */
void follower_look_up(struct follower *follower, struct index *index);

/* Adds them to the plan. With @in_slices, a block that is read in part is claimed in part. */
void follower_claim(struct follower *follower, struct shelf *shelf, bool in_slices);
