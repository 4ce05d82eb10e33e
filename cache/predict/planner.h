/*
 * The one entry to predict/, which works out what will be read. It shows each access to the
 * predictors (predictor.h), and keeps the scheduler supplied with plans and with pieces to fill.
 *
 * One lock guards the predictors and their orders. It is held while the index is read, so only
 * planner_step() and planner_hint() take it, and no reader ever waits for it. It comes before the
 * scheduler's. There is no clock and no thread here: a mount and a replay each bring their own.
 */
#pragma once

#include "cache/predict/fill_planner.h"
#include "cache/predict/hint.h"

struct planner;

enum search_pace {
	SEARCH_PAUSED,
	SEARCH_GENTLY,
	SEARCH_HARD, /* the storage is so slow that the processors have little else to do */
};

/* These are called with the lock held, and must not block. */
struct planner_host {
	void *context;
	/* Lets the search go on, or pauses it. False once it is over and no step of it runs. */
	bool (*run_search)(void *context, struct search *search, enum search_pace pace);
	/* Has index_preload() called. */
	void (*preload_index)(void *context);
	bool (*has_ended)(uint32_t process);
};

struct planner_options {
	struct index *index;
	struct store *store; /* NULL without a disk cache */
	struct scheduler *scheduler;
	bool predict;
	uint64_t usual_cache_bytes; /* from budget_usual_cache_bytes() */
	FILE *trace;                /* gets every access; may be NULL */
};

/* NULL if out of memory. */
struct planner *planner_new(const struct planner_options *options, const struct planner_host *host);

/* Removes its plans from the scheduler. No step of a search may be running. */
void planner_free(struct planner *planner);

/* Catches up with the accesses and the scheduler's needs. Returns when it is due again. */
uint64_t planner_step(struct planner *planner, uint64_t now_ns);

/* As hint_receive(). It returns once the scheduler has the order. */
int planner_hint(struct planner *planner, void *payload, size_t length, size_t capacity,
                 struct hint_sender sender);

/* The rest never block. */

/* For `warm`, which begins with the next step. */
struct fill_planner *planner_fill(struct planner *planner);

/* Fills in what it knows of @stats. */
void planner_describe(struct planner *planner, struct cache_stats *stats);
uint64_t planner_memory_bytes(struct planner *planner);
